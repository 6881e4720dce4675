"""Seeded carbon intensity, prices, temperature and sunshine with the statistics of a real region.

Each quantity is drawn as a score, which the real quantiles turn into a value. A score is a mean plus a spread times
noise. The mean follows the hour and the season, and for carbon and prices the week too. The noise of all quantities
is one vector autoregression, so weather persists, and a dull day is also a dirty one where the real data says so.
Sunshine is drawn as the sky's clearness, from which `solar.output` follows.
"""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from wattbook.core.series import HOUR
from wattbook.errors import InputError, unknown
from wattbook.inputs import calibration, solar
from wattbook.inputs.calibration import Statistics

REGIONS = ["germany", "california", "singapore", "texas", "france"]
OF_THE_GRID = ["carbon", "price"]
LEVELS = ndtr(np.linspace(-3.6, 3.6, 49))  # quantile levels, denser in the tails
LAGS_H = np.array([1, 2, 3, 12, 23, 24, 25, 26, 47, 48, 49, 96])
WARM_UP_H = 30 * 24  # the noise starts from zero so long before the first hour
YEAR_H = 365.2425 * 24
MOST_DAYS = 40_000


class Terms(NamedTuple):
    """Waves in time, with a row for each hour. A mean, or the logarithm of a spread, is a weighted sum of them."""

    mean: np.ndarray
    spread: np.ndarray


def generate_site(
    like: str | Statistics = "germany", days: float = 365, seed: int = 0, start: str = "2023-01-01"
) -> pd.DataFrame:
    """Generate hourly carbon intensity, prices, temperature and solar output like those of a real region.

    They have the region's distributions, its shapes over the day, the week and the year, and its persistence.
    `real_site` gives the data that they are fitted to.

    Parameters
    ----------
    like : str or dict, default "germany"
        ``"germany"``, ``"california"``, ``"singapore"``, ``"texas"``, ``"france"``, or a result of
        `wattbook.inputs.generated_regions.calibrate`.
    days : float, default 365
        How long the series last, rounded up to whole days. More days continue the same series.
    seed : int, default 0
        Chooses the weather. Regions with the same seed have independent weather.
    start : str, default "2023-01-01"
        The first hour, in UTC unless it states an offset. It sets the season and the weekday. There is no trend
        over the years.

    Returns
    -------
    pandas.DataFrame
        On a UTC index: `carbon` in g/kWh of direct emissions, wholesale `price` per kWh (euros in Germany, US dollars
        elsewhere), `temperature` in °C, and `solar` in W per W of panel installed. France has only `carbon`, and that
        counts the whole life cycle.

    Examples
    --------
    >>> import wattbook as wb
    >>> site = wb.generate_site("california", days=7, start="2023-06-01")
    >>> list(site)
    ['carbon', 'price', 'temperature', 'solar']
    >>> supply_w = 50_000 * site.solar  # 50 kW of panels
    """
    if not isinstance(like, dict) and like not in REGIONS:
        raise unknown("region", like, REGIONS)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number from 0 up, not {seed!r}")
    fitted = like if isinstance(like, dict) else calibration.bundled(f"site-{like}")
    times = hours(start, days)
    rng = np.random.default_rng([seed, *fitted["name"].encode()])
    noise = _noise(fitted, len(times), rng)
    terms = _terms(times, fitted["columns"])
    drawn = pd.DataFrame(index=times)
    for number, (name, column) in enumerate(fitted["columns"].items()):
        mean = terms[name].mean @ column["mean"]
        spread = np.exp(terms[name].spread @ column["log_spread"])
        drawn[name] = np.interp(mean + spread * noise[:, number], column["scores"], column["quantiles"])
    return with_solar(drawn, fitted["place"])


def hours(start: str, days: float) -> pd.DatetimeIndex:
    """The hours of whole days from `start`, in UTC."""
    if not isinstance(days, Real) or not 0 < days <= MOST_DAYS:
        raise InputError(f"days must be above 0 and at most {MOST_DAYS:,}, not {days!r}")
    first = pd.to_datetime(str(start), utc=True, format="ISO8601", errors="coerce")
    if pd.isna(first) or first != first.floor("h"):
        raise InputError(f"start must be a date such as 2023-06-01, or a whole hour of UTC, not {start!r}")
    return pd.date_range(first, periods=24 * int(np.ceil(days)), freq="h", name="time")


def with_solar(hourly: pd.DataFrame, place: list[float] | None) -> pd.DataFrame:
    """The table with `solar` instead of `clearness`, if it has one. `place` is the latitude and the longitude."""
    if place is None:
        return hourly
    latitude, longitude = place
    middles = hourly.index + pd.Timedelta(minutes=30)
    sky = hourly.clearness.to_numpy()
    output = solar.output(middles, latitude, longitude, sky, hourly.temperature.to_numpy())
    return hourly.drop(columns="clearness").assign(solar=output)


def calibrate(hourly: pd.DataFrame, name: str, place: list[float] | None = None) -> Statistics:
    """Fit the statistics that `generate_site` needs to a region of your own.

    Parameters
    ----------
    hourly : pandas.DataFrame
        A year or more of hours with a time zone, without gaps. Each column is generated under its own name.
    name : str
        The region's name. It is part of the seed.
    place : [float, float], optional
        The latitude and the longitude. With them, the columns `clearness` and `temperature` give `solar`.

    Returns
    -------
    dict
        The statistics, to give to `generate_site` as `like`. They can be saved as JSON.
    """
    times = hourly.index
    is_zoned = isinstance(times, pd.DatetimeIndex) and times.tz is not None
    if not is_zoned or len(times) < 365 * 24 or (times.diff()[1:] != pd.Timedelta(hours=1)).any():
        raise InputError(
            "calibrating a site needs every hour of a year or more, on an index with a time zone"
        )
    for column in hourly:
        if not np.isfinite(hourly[column]).all() or hourly[column].nunique() < 2:
            raise InputError(f"the column {column!r} has gaps or never changes, so it cannot be fitted")
    if place is not None and not {"clearness", "temperature"} <= set(hourly):
        raise InputError("place is for modelling solar output, which needs columns clearness and temperature")

    terms = _terms(times, hourly.columns)
    columns = {}
    noise = {}
    for column in hourly:
        columns[column], noise[column] = _fit_shape(hourly[column], terms[column])
    return {"name": name, "place": place, "columns": columns} | _fit_noise(pd.DataFrame(noise).to_numpy())


def _fit_shape(values: pd.Series, terms: Terms) -> tuple[dict[str, list[float]], np.ndarray]:
    """One quantity's mean, spread and quantiles, and the noise that they leave."""
    # The inverse hyperbolic sine leaves usual values as they are, and keeps spikes of price from ruling the fit.
    usual_range = values.quantile(0.75) - values.quantile(0.25) or values.std()
    scores = np.arcsinh((values - values.median()) / usual_range).to_numpy()
    mean_weights = np.linalg.lstsq(terms.mean, scores)[0].round(4)
    mean = terms.mean @ mean_weights

    # The spread is fitted as a logarithm, so that it stays above zero. Each round corrects what the last one left.
    spread_weights = np.zeros(terms.spread.shape[1])
    spread_weights[0] = np.log(np.std(scores - mean))
    for _ in range(20):
        noise = (scores - mean) / np.exp(terms.spread @ spread_weights)
        spread_weights += np.linalg.lstsq(terms.spread, (noise**2 - 1) / 2)[0]
    spread = np.exp(terms.spread @ spread_weights)

    # Each real quantile is tied to the drawn score of the same rank, so drawn values have the real distribution.
    drawn = mean + spread * np.random.default_rng(0).normal(size=(50, len(values)))
    shape = {
        "mean": mean_weights.tolist(),
        "log_spread": spread_weights.round(4).tolist(),
        "scores": np.quantile(drawn, LEVELS).round(3).tolist(),
        "quantiles": values.quantile(LEVELS).round(4).tolist(),
    }
    return shape, (scores - mean) / spread


def _fit_noise(noise: np.ndarray) -> Statistics:
    """The weights of earlier hours in each hour's noise, and a factor of the covariance of what they leave."""
    now = np.arange(LAGS_H.max(), len(noise))
    earlier = noise[now[:, None] - LAGS_H].reshape(len(now), -1)
    memory = np.linalg.lstsq(earlier, noise[now])[0]
    shocks = noise[now] - earlier @ memory
    mixing = np.linalg.cholesky(shocks.T @ shocks / len(shocks)).T
    return {"memory": memory.round(5).tolist(), "mixing": mixing.round(5).tolist()}


def _noise(fitted: Statistics, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many hours of the autoregression, with a column for each quantity."""
    memory = np.array(fitted["memory"])
    noise = rng.normal(size=(WARM_UP_H + count, len(fitted["columns"]))) @ fitted["mixing"]
    for now in range(LAGS_H.max(), len(noise)):
        noise[now] += noise.take(now - LAGS_H, axis=0).ravel() @ memory
    return noise[WARM_UP_H:]


def _terms(times: pd.DatetimeIndex, columns: Iterable[str]) -> dict[str, Terms]:
    """For each column, daily shapes that change with the season and, for a grid's series, with the day of the week.

    A grid's spread has no season. Its wide swings in winter are slow ones, and scaling all noise up to match them
    would overstate what shifting within a day saves.
    """
    elapsed_h = times.as_unit("s").asi8 / HOUR
    days = elapsed_h / 24
    years = elapsed_h / YEAR_H
    seasonal = _products(_waves(days, 4), _waves(years, 2))
    weekly = _products(_waves(days, 1), _waves(days / 7, 3)[:, 1:])
    daily = _waves(days, 2)
    grid = Terms(np.hstack([seasonal, weekly]), daily)
    weather = Terms(seasonal, _products(daily, _waves(years, 1)))
    return {column: grid if column in OF_THE_GRID else weather for column in columns}


def _waves(turns: np.ndarray, harmonics: int) -> np.ndarray:
    """A column of ones, and the cosine and the sine of each harmonic, after so many turns of a cycle."""
    angles = 2 * np.pi * np.outer(turns % 1, np.arange(1, harmonics + 1))
    return np.column_stack([np.ones(len(turns)), np.cos(angles), np.sin(angles)])


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each column of one table times each column of another."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)
