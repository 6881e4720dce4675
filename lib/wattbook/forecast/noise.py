"""The truth with a stated error, to ask how good a forecast would have to be."""

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.series import DAY
from wattbook.errors import InputError


def noisy_truth(truth: pd.Series, error: float = 0.05, seed: int = 0) -> pd.Series:
    """A forecast that is the series itself plus independent normal noise. A run that uses it is `clairvoyant`.

    Like any series it is known a day ahead. `known_ahead` lets a policy see further.

    Parameters
    ----------
    truth
        Carbon, price or supply. A series with no negative value gets none.
    error
        The noise's standard deviation, as a share of the series' mean size.
    seed
        Seeds the noise.

    Returns
    -------
    pandas.Series
        The forecast, with the truth's index and unit, for a run's `forecast`.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> carbon = pd.Series([400.0, 300.0, 200.0], index=[0, 3600, 7200])
    >>> wb.forecast.noisy_truth(carbon, error=0.05).round().tolist()
    [402.0, 298.0, 210.0]
    """
    if not 0 <= error < np.inf:
        raise InputError(f"error must be a share, zero or more, not {error}")
    noisy = truth + np.random.default_rng(seed).normal(0, error * truth.abs().mean(), len(truth))
    if truth.min() >= 0:
        noisy = noisy.clip(lower=0)
    noisy.attrs = truth.attrs | {"clairvoyant": True}
    return noisy


def known_ahead(forecast: pd.Series, days: float) -> pd.DataFrame:
    """A series as a table by horizon, so that a policy always sees at least so many days of it.

    No real forecast stays the same from one issue to the next, so a run that uses the table is `clairvoyant`.

    Parameters
    ----------
    forecast
        Carbon, price or supply, such as the result of `noisy_truth`.
    days
        How far ahead it is known, in days. A row is issued once a day, and reaches a day further than this.

    Returns
    -------
    pandas.DataFrame
        A row for each time of issue, and a column for each step ahead, named by the seconds to that step's end.
        Values beyond the end of the series are NaN.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> daily = pd.Series([400, 300, 200], index=[0, 86_400, 172_800])
    >>> wb.forecast.known_ahead(daily, days=1)
            86400.0   172800.0
    0          400.0     300.0
    86400      300.0     200.0
    172800     200.0       NaN
    """
    if not 0 < days < np.inf:
        raise InputError(f"days must be a number above zero, not {days}")
    edges, values = series.steps(forecast)
    step_s = np.diff(edges).min()
    # A table needs two rows, so a series of a day or less is issued again at its last step.
    daily = np.searchsorted(edges, np.arange(edges[0], edges[-1], DAY), "right") - 1
    issues = np.union1d(daily, [len(values) - 1])
    reach_s = min((days + 1) * DAY, edges[-1] - edges[0])
    horizons_s = step_s * np.arange(1, np.ceil(reach_s / step_s) + 1)
    middles = edges[issues, None] + horizons_s - step_s / 2
    steps = np.searchsorted(edges, middles, "right") - 1
    table = pd.DataFrame(np.append(values, np.nan)[steps], forecast.index[issues], horizons_s)
    table.attrs = forecast.attrs | {"clairvoyant": True}
    return table
