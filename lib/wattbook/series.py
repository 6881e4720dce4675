"""A series: a pandas Series over time, whose values each hold until the next stamp.

The index is dates, or seconds on the workload's clock. The last value holds for one usual step, and NaN is a gap.
"""

import numpy as np
import pandas as pd

from wattbook.clock import when
from wattbook.errors import InputError, unknown

NAMES = ["carbon", "price", "supply"]  # the series that a run can be given
EPOCH = pd.Timestamp(0, tz="UTC")


def named(given: dict[str, pd.Series | None]) -> dict[str, pd.Series]:
    """Those of `carbon`, `price` and `supply` that are given. Any other name is an error."""
    if strange := given.keys() - set(NAMES):
        raise unknown("series", strange.pop(), NAMES)
    return {name: series for name, series in given.items() if series is not None}


def steps(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the steps in seconds, with dates as Unix time, and the value on each."""
    if not isinstance(series, pd.Series) or len(series) < 2:
        raise InputError("a series must be a pandas Series of two or more values; see read_series")
    index = series.index
    if isinstance(index, pd.DatetimeIndex):
        index = ((index if index.tz else index.tz_localize("UTC")) - EPOCH) / pd.Timedelta(seconds=1)
    times = index.to_numpy(float)
    if not (np.diff(times) > 0).all():
        raise InputError(f"the stamps of the series {series.name or ''} must rise")
    return np.append(times, times[-1] + np.median(np.diff(times[-100:]))), series.to_numpy(float)


def over(series: pd.Series, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The `steps` within a window, which the series must cover without a gap."""
    edges, values = steps(series)
    name = f"the series {series.name!r}" if series.name else "the series"
    if start < edges[0] or end > edges[-1]:
        advice = (
            "place the trace at another date with start_at (--start-at)"
            if end - start <= edges[-1] - edges[0]
            else "use a longer series or meter a shorter window (--window)"
        )
        raise InputError(
            f"{name} covers {when(edges[0])} to {when(edges[-1])}, but the run lasts from {when(start)} to "
            f"{when(end)}; {advice}"
        )
    first = min(int(np.searchsorted(edges, start, "right")) - 1, len(values) - 1)
    stop = max(int(np.searchsorted(edges, end)), first + 1)
    if (gaps := ~np.isfinite(values[first:stop])).any():
        raise InputError(
            f"{name} has a gap from {when(edges[first + gaps.argmax()])}, within the run; bridge longer gaps with "
            "the reader's max_gap_s, or move the trace with start_at (--start-at)"
        )
    return edges[first : stop + 1].clip(start, end), values[first:stop]


def means(series: pd.Series, edges: np.ndarray) -> np.ndarray:
    """The exact mean of the series between each two edges."""
    own, values = over(series, edges[0], edges[-1])
    return np.diff(np.interp(edges, own, np.append(0, np.cumsum(values * np.diff(own))))) / np.diff(edges)
