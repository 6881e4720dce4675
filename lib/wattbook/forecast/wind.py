"""Predicting wind power.

A forecast is a DataFrame in watts. Its index is when it was made, and its columns are how many seconds later
the forecast step ends. A step's mean power is known only once that step is over.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from wattbook import progress
from wattbook.core import series
from wattbook.errors import InputError
from wattbook.forecast.caching import cached

STEP_S = 600
HORIZONS = range(STEP_S, 3 * 3600 + 1, STEP_S)


def persistence(power_w: pd.Series) -> pd.DataFrame:
    """Forecast that the wind power will stay as it last was.

    Parameters
    ----------
    power_w
        The power in W, every ten minutes.

    Returns
    -------
    pandas.DataFrame
        A forecast in W, made at the end of each step, with a column for every ten minutes up to three hours ahead.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> power_w = pd.Series([100, 200], pd.date_range("2023-01-01", periods=2, freq="10min", tz="UTC"))
    >>> wb.forecast.persistence(power_w)[[600, 3600]]
                                600    3600
    2023-01-01 00:10:00+00:00  100.0  100.0
    2023-01-01 00:20:00+00:00  200.0  200.0
    """
    edges, watts = series.steps(power_w)
    return pd.DataFrame(dict.fromkeys(HORIZONS, watts), pd.to_datetime(edges[1:], unit="s", utc=True))


def svr(
    turbine: pd.DataFrame,
    start: str | pd.Timestamp,
    days: float = 31,
    months: int = 11,
    every: int = 6,
    tolerance: float = 0.002,
) -> pd.DataFrame:
    """Forecast wind power by a support vector regression for each horizon, from the present power and wind speed.

    Parameters
    ----------
    turbine
        A table with `power_w` in W, and the wind's `speed` if it is known, every ten minutes.
    start, days
        The forecasts cover so many days from this date.
    months, every
        Training uses one row in `every`, of so many months before `start`.
    tolerance
        The SVR's epsilon, as a share of the peak power. Smaller errors cost it nothing, so in a dead calm it may
        forecast that much.

    Returns
    -------
    pandas.DataFrame
        A forecast in W, laid out as that of `persistence`. It is cached, so a second call is quick.

    References
    ----------
    Osnes et al. (2022), Section 5. The Gaussian kernel and its settings are assumed.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share from 0 to below 1, not {tolerance}")
    begin = pd.to_datetime(start, utc=True)
    known = turbine.asfreq(f"{STEP_S}s").shift(freq=f"{STEP_S}s")  # indexed by when each row became known
    past = known[begin - pd.DateOffset(months=months) : begin]
    recent = known[begin : begin + pd.Timedelta(days=days)].ffill()
    if len(past.dropna()) < 10 * len(HORIZONS) or recent.empty:
        raise InputError(
            f"the wind series must hold more than a day before {begin:%Y-%m-%d}, and some time after it"
        )
    scale = past.max().replace(0, 1)
    unseen = (recent / scale).fillna(0).to_numpy()

    def predict(horizon: int) -> np.ndarray:
        later = past.power_w.shift(-horizon // STEP_S) / scale.power_w
        examples = (past / scale).assign(later=later).dropna()
        rows = examples[::every].to_numpy()
        return scale.power_w * _train(rows[:, :-1], rows[:, -1], unseen, tolerance)

    work = progress.Work("training", len(HORIZONS), "models")
    with ThreadPoolExecutor(2) as pool:
        columns = list(progress.each(pool.map(predict, HORIZONS), work))
    return pd.DataFrame(dict(zip(HORIZONS, columns, strict=True)), recent.index)


@cached
def _train(inputs: np.ndarray, target: np.ndarray, unseen: np.ndarray, tolerance: float) -> np.ndarray:
    from sklearn.svm import SVR

    return SVR(epsilon=tolerance).fit(inputs, target).predict(unseen).clip(0, 1)


def rmse(forecast: pd.DataFrame, power_w: pd.Series) -> pd.Series:
    """The root mean square error of a wind forecast, at each horizon.

    Parameters
    ----------
    forecast
        A table as from `persistence` or `svr`.
    power_w
        The true power in W, every ten minutes. Forecasts for times that it lacks are left out.

    Returns
    -------
    pandas.Series
        The error in W, by the seconds ahead.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> rising_w = pd.Series(range(0, 300, 10), pd.date_range("2023-01-01", periods=30, freq="10min", tz="UTC"))
    >>> wb.forecast.rmse(wb.forecast.persistence(rising_w), rising_w)[[600, 3600]].to_dict()
    {600: 10.0, 3600: 60.0}
    """
    truth = {}
    for horizon_s in forecast:
        step_starts = forecast.index + pd.Timedelta(seconds=horizon_s - STEP_S)
        truth[horizon_s] = power_w.reindex(step_starts).to_numpy()
    errors = forecast - pd.DataFrame(truth, forecast.index)
    return (errors**2).mean() ** 0.5
