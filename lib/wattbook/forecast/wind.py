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
    """The last known power, for every horizon."""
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
    """Section 5 of Osnes et al. (2022): a support vector regression per horizon, from present power and speed.

    The Gaussian kernel and its settings are assumed.

    Parameters
    ----------
    turbine
        `power_w`, and `speed` if known, every ten minutes.
    start, days
        The forecasts cover so many days from this date.
    months, every
        Training uses one row in `every`, of so many months before `start`.
    tolerance
        The SVR's epsilon, as a share of the peak power. Smaller errors cost it nothing, so in a dead calm it may
        forecast that much.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be a share from 0 to below 1, not {tolerance}")
    begin = pd.to_datetime(start, utc=True)
    known = turbine.asfreq(f"{STEP_S}s").shift(freq=f"{STEP_S}s")  # indexed by when each row became known
    past, recent = (
        known[begin - pd.DateOffset(months=months) : begin],
        known[begin : begin + pd.Timedelta(days=days)].ffill(),
    )
    if len(past.dropna()) < 10 * len(HORIZONS) or recent.empty:
        raise InputError(
            f"the wind series must hold more than a day before {begin:%Y-%m-%d}, and some time after it"
        )
    scale = past.max().replace(0, 1)
    unseen = (recent / scale).fillna(0).to_numpy()

    def predict(horizon: int) -> np.ndarray:
        rows = (
            (past / scale)
            .assign(later=past.power_w.shift(-horizon // STEP_S) / scale.power_w)
            .dropna()[::every]
            .to_numpy()
        )
        return scale.power_w * _train(rows[:, :-1], rows[:, -1], unseen, tolerance)

    with ThreadPoolExecutor(2) as pool:
        columns = list(
            progress.each(pool.map(predict, HORIZONS), progress.Work("training", len(HORIZONS), "models"))
        )
    return pd.DataFrame(dict(zip(HORIZONS, columns, strict=True)), recent.index)


@cached
def _train(inputs: np.ndarray, target: np.ndarray, unseen: np.ndarray, tolerance: float) -> np.ndarray:
    from sklearn.svm import SVR

    return SVR(epsilon=tolerance).fit(inputs, target).predict(unseen).clip(0, 1)


def rmse(forecast: pd.DataFrame, power_w: pd.Series) -> pd.Series:
    """The root mean square error in watts at each horizon."""
    truth = {
        h: power_w.reindex(forecast.index + pd.Timedelta(seconds=h - STEP_S)).to_numpy() for h in forecast
    }
    return ((forecast - pd.DataFrame(truth, forecast.index)) ** 2).mean() ** 0.5
