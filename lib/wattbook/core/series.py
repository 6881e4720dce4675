"""A series: a pandas Series over time, whose values each hold until the next stamp.

The index is dates, or seconds on the workload's clock. The last value holds for one usual step, and NaN is a gap.
"""

from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from wattbook.core.clock import UNZONED, when
from wattbook.core.options import OPTIONS, SITE_OPTIONS
from wattbook.errors import InputError, unknown

SIGNALS = ["carbon", "price", "supply"]  # the series that a policy can look at
# Each option of a run that can be a series, with the kind that `read_series` reads it as.
KINDS = {name: option.series_kind for name, option in OPTIONS.items() if option.series_kind}
NAMES = [name for name in KINDS if name in SITE_OPTIONS]  # the series that a run can be metered with
HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
EPOCH = pd.Timestamp(0, tz="UTC")

Forecast: TypeAlias = (
    pd.Series | pd.DataFrame
)  # a series that is known a day ahead, or a table from `wb.forecast`


def named(given: dict[str, Any]) -> dict[str, pd.Series]:
    """Those of the `NAMES` that are given, with a list of series added up. Other names are errors."""
    if strange := given.keys() - set(NAMES):
        raise unknown("series", strange.pop(), NAMES)
    for name, values in [("carbon", "carbon intensities"), ("weather", "temperatures")]:
        if isinstance(given.get(name), list | tuple) and len(given[name]) > 1:
            raise InputError(f"{values} cannot be added up, so give one series of {name}")
    return {
        name: add(*series) if isinstance(series, list | tuple) else series
        for name, series in given.items()
        if series is not None
    }


def steps(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the steps in seconds, with dates as Unix time, and the value on each."""
    if not isinstance(series, pd.Series) or len(series) < 2:
        raise InputError("a series must be a pandas Series of two or more values; see read_series")
    index = series.index
    if isinstance(index, pd.DatetimeIndex):
        times = (index.values - np.datetime64(0, "s")) / np.timedelta64(1, "s")  # `values` are in UTC
    else:
        times = index.to_numpy(float)
    if not (np.diff(times) > 0).all():
        raise InputError(f"the stamps of the series {series.name or ''} must rise")
    return np.append(times, times[-1] + np.median(np.diff(times[-6:]))), series.to_numpy(float)


def over(series: pd.Series, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The `steps` within a window, which the series must cover without a gap."""
    edges, values = steps(series)
    name = f"the series {series.name!r}" if series.name else "the series"
    if start < edges[0] or end > edges[-1]:
        advice = (
            "place the trace at another date with start_at (--start-at), or move the series with its option year"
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
        advice = (
            "bridge longer gaps with the reader's max_gap_s, or move the trace with start_at (--start-at)"
        )
        if (np.diff(np.isnan(values)) != 0).sum() > len(values) / 20 or np.isnan(values).all():
            advice = (
                f"to add series of different steps, use wb.series.add(a, b) and not a + b; otherwise {advice}"
            )
        raise InputError(
            f"{name} has a gap from {when(edges[first + gaps.argmax()])}, within the run; {advice}"
        )
    return edges[first : stop + 1].clip(start, end), values[first:stop]


def means(series: pd.Series, edges: np.ndarray) -> np.ndarray:
    """The exact mean of the series between each two edges."""
    own, values = over(series, edges[0], edges[-1])
    return integrals(own, values, edges) / np.diff(edges)


def integrals(own_edges: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Value times seconds between each two `edges`, for `values` that hold between their `own_edges` and are 0 outside."""
    so_far = np.append(0, np.cumsum(values * np.diff(own_edges)))
    return np.diff(np.interp(edges, own_edges, so_far))


def add(*parts: pd.Series) -> pd.Series:
    """The sum of series, whatever their steps, over the period that they all cover. A gap in one is a gap in the sum.

    pandas' own ``a + b`` has values only at the stamps that both share.
    """
    if not parts:
        raise InputError("give at least one series to add")
    if len(parts) == 1:
        return parts[0]
    unzoned = [
        _is_naive(part) or bool(part.attrs.get(UNZONED)) for part in parts if isinstance(part, pd.Series)
    ]
    if any(unzoned) and not all(unzoned):
        raise InputError(
            "some of the series state no time zone and others do; read each with its timezone, "
            "or give them to simulate as a list"
        )
    stepped = [steps(part) for part in parts]
    start = max(edges[0] for edges, _ in stepped)
    end = min(edges[-1] for edges, _ in stepped)
    if not start < end:
        periods = "; ".join(f"{when(edges[0])} to {when(edges[-1])}" for edges, _ in stepped)
        raise InputError(
            f"the series share no period ({periods}); move one with its option year, or series.to_year"
        )
    times = np.unique(np.concatenate([edges for edges, _ in stepped]))
    times = times[(times >= start) & (times < end)]
    total = sum(values[np.searchsorted(edges, times, "right") - 1] for edges, values in stepped)
    found = _until(times, np.asarray(total), end, like=parts[0])
    found.attrs = {UNZONED: True} if all(unzoned) else {}
    return found.rename(" + ".join(str(part.name or "series") for part in parts))


def to_year(series: pd.Series, year: int, keep: Literal["weekdays", "dates"] = "weekdays") -> pd.Series:
    """A series moved by whole days, so that it begins in another year. Times of day stay as they are in UTC.

    Parameters
    ----------
    year
        Where it is to begin. A series that begins on 31 December, as local years do in UTC, counts as the next year's.
    keep
        ``"weekdays"`` moves it by the nearest whole number of weeks, as suits prices and carbon. The days that this
        leaves open at one end are taken from the week beside them. ``"dates"`` keeps each date, as suits sun and
        weather. 29 February is then dropped, or repeats the 28th.
    """
    if keep not in ("weekdays", "dates"):
        raise unknown("value of keep", keep, ["weekdays", "dates"])
    edges, values = steps(series)
    if not isinstance(series.index, pd.DatetimeIndex) or not (
        isinstance(year, Integral) and 1970 < year < 2200
    ):
        raise InputError(
            f"to move a series, it needs dates and the year must be from 1971 to 2199, not {year!r}"
        )
    years = pd.DateOffset(years=int(year) - _date(edges[0] + DAY).year)
    start, end = ((_date(edge) + years).timestamp() for edge in (edges[0], edges[-1]))

    # The new period falls into stretches, each of which is taken from so many seconds earlier.
    if keep == "dates":
        if _date(start).day != _date(edges[0]).day:  # it begins on a 29 February that is dropped
            start = (_date(start).floor("D") + pd.Timedelta(days=1)).timestamp()
        end = max(end, (_date(edges[-1] - 1) + years).timestamp() + 1)
        if not start < end:
            raise InputError(f"{year} has no 29 February, so keep the series' weekdays")
        days = pd.date_range(_date(start).floor("D"), _date(end), freq="D")
        begins = (days - EPOCH).total_seconds().to_numpy().clip(start)
        shifts = (days - (days - years)).total_seconds().to_numpy()
    else:
        shift = WEEK * round((start - edges[0]) / WEEK)
        if edges[-1] - edges[0] < 2 * WEEK:  # too short to have a week to spare
            start, end = edges[0] + shift, edges[-1] + shift
        begins = np.array([start, edges[0] + shift, edges[-1] + shift]).clip(start)
        shifts = np.array([shift - WEEK, shift, shift + WEEK])
    times = [begins, *(edges + shift for shift in np.unique(shifts))]
    for place, shift in enumerate(
        np.unique(shifts), 1
    ):  # of each moved copy, keep what lies in its own stretches
        times[place] = times[place][shifts[np.searchsorted(begins, times[place], "right") - 1] == shift]
    times[0] = begins[np.diff(shifts, prepend=np.nan) != 0]
    stamps = np.unique(np.concatenate(times))
    stamps = stamps[(stamps >= start) & (stamps < end)]
    sources = stamps - shifts[np.searchsorted(begins, stamps, "right") - 1]
    taken = (np.searchsorted(edges, sources, "right") - 1).clip(0, len(values) - 1)
    return _until(stamps, values[taken], end, like=series)


def _until(times: np.ndarray, values: np.ndarray, end: float, like: pd.Series) -> pd.Series:
    """A series that ends exactly at `end`, with the kind of index, the name and the notes of another."""
    if len(times) < 2 or abs(times[-1] + np.median(np.diff(times[-6:])) - end) > 1e-6:
        # The last value holds for a usual step, so the last step is cut into enough equal ones to be the usual.
        values = np.append(values, [values[-1]] * 5)
        times = np.append(times[:-1], np.linspace(times[-1], end, 7)[:-1])
    index = pd.Index(times)
    if isinstance(like.index, pd.DatetimeIndex):
        index = pd.to_datetime((times * 1e6).round().astype(np.int64), unit="us", utc=not _is_naive(like))
    found = pd.Series(values, index.rename(like.index.name), name=like.name)
    found.attrs = like.attrs
    return found


def _is_naive(series: pd.Series) -> bool:
    return isinstance(series.index, pd.DatetimeIndex) and series.index.tz is None


def _date(seconds: float) -> pd.Timestamp:
    return EPOCH + pd.Timedelta(seconds=seconds)
