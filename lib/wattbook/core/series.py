"""A series: a pandas Series over time, whose values each hold until the next stamp.

The index is dates, or seconds on the workload's clock. The last value holds for one usual step, and NaN is a gap.
"""

from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from wattbook.core.clock import UNZONED, when
from wattbook.core.options import OPTIONS, SITE_OPTIONS
from wattbook.errors import InputError, unknown

__all__ = ["add", "integrals", "means", "over", "steps", "to_year"]

SIGNALS = ["carbon", "price", "supply"]  # the series that a policy can look at
# Each option of a run that can be a series, with the kind that `read_series` reads it as.
KINDS = {name: option.series_kind for name, option in OPTIONS.items() if option.series_kind}
NAMES = [name for name in KINDS if name in SITE_OPTIONS]  # the series that a run can be metered with
HOUR = 3600.0
DAY = 86400.0
WEEK = 7 * DAY
USUAL_STEPS = 5  # the last value of a series holds for the median of so many steps before it
EPOCH = pd.Timestamp(0, tz="UTC")

Forecast: TypeAlias = (
    pd.Series | pd.DataFrame
)  # a series that is known a day ahead, or a table from `wb.forecast`


def named(given: dict[str, Any]) -> dict[str, pd.Series]:
    """Those of the `NAMES` that are given, with a list of series added up. Other names are errors."""
    for name in given:
        if name not in NAMES:
            raise unknown("series", name, NAMES)
    for name, values in [("carbon", "carbon intensities"), ("weather", "temperatures")]:
        if isinstance(given.get(name), list | tuple) and len(given[name]) > 1:
            raise InputError(f"{values} cannot be added up, so give one series of {name}")
    return {
        name: add(*series) if isinstance(series, list | tuple) else series
        for name, series in given.items()
        if series is not None
    }


def steps(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A series as a step function.

    Parameters
    ----------
    series
        Two or more values with rising stamps, which are dates or seconds.

    Returns
    -------
    edges, values : numpy.ndarray
        The edges of the steps in seconds, with dates as Unix time, and the value on each. There is one more edge than
        there are values, since the last value holds for the median of the last five steps.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> price = pd.Series([0.1, 0.3], index=[0, 3600])
    >>> edges, values = wb.series.steps(price)
    >>> edges.tolist()
    [0.0, 3600.0, 7200.0]
    """
    if not isinstance(series, pd.Series) or len(series) < 2:
        raise InputError("a series must be a pandas Series of two or more values; see read_series")
    index = series.index
    if isinstance(index, pd.DatetimeIndex):
        in_utc = index.to_numpy(f"datetime64[{index.unit}]")
        times = (in_utc - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    else:
        times = index.to_numpy(float)
    if not (np.diff(times) > 0).all():
        raise InputError(f"the stamps of the series {series.name or ''} must rise")
    return np.append(times, _end_of_last_step(times)), series.to_numpy(float)


def _end_of_last_step(times: np.ndarray) -> float:
    return times[-1] + np.median(np.diff(times[-(USUAL_STEPS + 1) :]))


def over(series: pd.Series, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The steps of a series within a window.

    Parameters
    ----------
    series
        Two or more values with rising stamps, which are dates or seconds.
    start, end
        The window in seconds, with dates as Unix time.

    Returns
    -------
    edges, values : numpy.ndarray
        As from `steps`, with the first edge at `start` and the last at `end`.

    Raises
    ------
    InputError
        If the series does not cover the window, or has a gap in it.
    """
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
    is_gap = ~np.isfinite(values[first:stop])
    if is_gap.any():
        gap_start = edges[first + is_gap.argmax()]
        raise InputError(
            f"{name} has a gap from {when(gap_start)}, within the run; {_advice_on_gaps(values)}"
        )
    return edges[first : stop + 1].clip(start, end), values[first:stop]


def _advice_on_gaps(values: np.ndarray) -> str:
    """What to do about gaps. Many short ones are the mark of adding series of different steps with pandas."""
    advice = "bridge longer gaps with the reader's max_gap_s, or move the trace with start_at (--start-at)"
    is_gap = np.isnan(values)
    if np.count_nonzero(np.diff(is_gap)) > len(values) / 20 or is_gap.all():
        return f"to add series of different steps, use wb.series.add(a, b) and not a + b; otherwise {advice}"
    return advice


def means(series: pd.Series, edges: np.ndarray) -> np.ndarray:
    """The exact mean of a series over each of some periods.

    Parameters
    ----------
    series
        Two or more values with rising stamps, which are dates or seconds.
    edges
        The rising edges of the periods in seconds, with dates as Unix time. The series must cover them without a gap.

    Returns
    -------
    numpy.ndarray
        The mean between each two edges, in the series' unit.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> price = pd.Series([0.1, 0.3], index=[0, 3600])
    >>> wb.series.means(price, [0, 1800, 5400]).round(2).tolist()
    [0.1, 0.2]
    """
    own, values = over(series, edges[0], edges[-1])
    return integrals(own, values, edges) / np.diff(edges)


def integrals(own_edges: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The integral of a step function over each of some periods.

    Parameters
    ----------
    own_edges, values
        The function, as from `steps`. It is 0 outside its edges.
    edges
        The rising edges of the periods, in seconds.

    Returns
    -------
    numpy.ndarray
        Value times seconds between each two `edges`.
    """
    so_far = np.append(0, np.cumsum(values * np.diff(own_edges)))
    return np.diff(np.interp(edges, own_edges, so_far))


def add(*parts: pd.Series) -> pd.Series:
    """Add up series, whatever their steps. pandas' own ``a + b`` has values only at the stamps that both share.

    Parameters
    ----------
    *parts
        Series in one unit. Either all of them state a time zone, or none does.

    Returns
    -------
    pandas.Series
        The sum over the period that they all cover. A gap in one is a gap in the sum.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> sun = pd.Series([0, 100], index=[0, 3600])
    >>> wind = pd.Series([1, 2, 3, 4], index=[0, 1800, 3600, 5400])
    >>> wb.series.add(sun, wind).tolist()
    [1.0, 2.0, 103.0, 104.0]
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
    series
        A series with dates.
    year
        Where it is to begin. A series that begins on 31 December, as local years do in UTC, counts as the next year's.
    keep
        ``"weekdays"`` moves it by the nearest whole number of weeks, as suits prices and carbon. The days that this
        leaves open at one end are taken from the week beside them. ``"dates"`` keeps each date, as suits sun and
        weather. 29 February is then dropped, or repeats the 28th.

    Returns
    -------
    pandas.Series
        The same values at the new dates.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> price = pd.Series([0.1, 0.3], pd.date_range("2023-06-05", periods=2, tz="UTC"))  # from a Monday
    >>> f"{wb.series.to_year(price, 2024).index[0]:%a %Y-%m-%d}"
    'Mon 2024-06-03'
    """
    if keep not in ("weekdays", "dates"):
        raise unknown("value of keep", keep, ["weekdays", "dates"])
    edges, values = steps(series)
    is_a_year = isinstance(year, Integral) and 1970 < year < 2200
    if not (isinstance(series.index, pd.DatetimeIndex) and is_a_year):
        raise InputError(
            f"to move a series, it needs dates and the year must be from 1971 to 2199, not {year!r}"
        )
    years = pd.DateOffset(years=int(year) - _date(edges[0] + DAY).year)
    if keep == "dates":
        move = _keeping_dates(edges[0], edges[-1], years)
        if not move.start < move.end:
            raise InputError(f"{year} has no 29 February, so keep the series' weekdays")
    else:
        move = _keeping_weekdays(edges[0], edges[-1], years)
    stamps = move.stamps(edges)
    sources = stamps - move.shift_at(stamps)
    taken = (np.searchsorted(edges, sources, "right") - 1).clip(0, len(values) - 1)
    return _until(stamps, values[taken], move.end, like=series)


class _Move(NamedTuple):
    """A series' new period, in stretches. Stretch i starts at ``begins[i]``, and is taken from ``shifts[i]`` s earlier."""

    start: float
    end: float
    begins: np.ndarray
    shifts: np.ndarray

    def shift_at(self, times: np.ndarray) -> np.ndarray:
        """The shift of the stretch that each of these new times lies in."""
        return self.shifts[np.searchsorted(self.begins, times, "right") - 1]

    def stamps(self, edges: np.ndarray) -> np.ndarray:
        """The new stamps: wherever the shift changes, and each old edge that its shift brings into a stretch."""
        times = [self.begins[np.diff(self.shifts, prepend=np.nan) != 0]]
        for shift in np.unique(self.shifts):
            moved = edges + shift
            times.append(moved[self.shift_at(moved) == shift])
        stamps = np.unique(np.concatenate(times))
        return stamps[(stamps >= self.start) & (stamps < self.end)]


def _keeping_dates(old_start: float, old_end: float, years: pd.DateOffset) -> _Move:
    """Each day is a stretch, taken from the same date so many years before."""
    start = _later(old_start, years)
    if _date(start).day != _date(old_start).day:  # it begins on a 29 February that is dropped
        start = (_date(start).floor("D") + pd.Timedelta(days=1)).timestamp()
    end = max(_later(old_end, years), _later(old_end - 1, years) + 1)
    days = pd.date_range(_date(start).floor("D"), _date(end), freq="D")
    begins = (days - EPOCH).total_seconds().to_numpy().clip(start)
    shifts = (days - (days - years)).total_seconds().to_numpy()
    return _Move(start, end, begins, shifts)


def _keeping_weekdays(old_start: float, old_end: float, years: pd.DateOffset) -> _Move:
    """The series moved by whole weeks, between two stretches that fill what this leaves open at either end."""
    start = _later(old_start, years)
    end = _later(old_end, years)
    shift = WEEK * round((start - old_start) / WEEK)
    if old_end - old_start < 2 * WEEK:  # too short to have a week to spare
        start = old_start + shift
        end = old_end + shift
    begins = np.array([start, old_start + shift, old_end + shift]).clip(start)
    return _Move(start, end, begins, np.array([shift - WEEK, shift, shift + WEEK]))


def _later(seconds: float, years: pd.DateOffset) -> float:
    return (_date(seconds) + years).timestamp()


def _until(times: np.ndarray, values: np.ndarray, end: float, like: pd.Series) -> pd.Series:
    """A series that ends exactly at `end`, with the kind of index, the name and the notes of another."""
    if len(times) < 2 or abs(_end_of_last_step(times) - end) > 1e-6:
        # The last value holds for a usual step, so the last step is cut into enough equal ones to be the usual.
        values = np.append(values, [values[-1]] * USUAL_STEPS)
        times = np.append(times[:-1], np.linspace(times[-1], end, USUAL_STEPS + 2)[:-1])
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
