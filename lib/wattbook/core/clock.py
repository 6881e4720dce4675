"""The one clock of a run: seconds, with dates as Unix time. One time zone serves all dates that carry none."""

from datetime import date
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from wattbook.errors import InputError

__all__ = ["unix_time", "when", "zone"]

Moment: TypeAlias = float | str | date  # seconds, or a date as ISO text, a datetime or a pandas Timestamp

UNZONED = "unzoned"  # in the attrs of a table whose dates were read as UTC for want of a zone
# The workload's columns that hold a time on the clock.
MOMENTS = ["submit", "deadline", "release", "logged_start"]
# Seconds between these, from 1979 to 2255, are shown as dates.
FIRST_DATE_S = 3e8
LAST_DATE_S = 9e9


def zone(name: str) -> ZoneInfo:
    """Look up a time zone.

    Parameters
    ----------
    name
        Its name in the IANA database, such as ``"Europe/Paris"``.

    Returns
    -------
    zoneinfo.ZoneInfo
        The zone.

    Raises
    ------
    InputError
        If there is none of that name.
    """
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
        raise InputError(f"unknown time zone {name!r}; use a name such as Europe/Paris") from None


def unix_time(moment: Moment, timezone: str = "UTC") -> float:
    """Put a moment on the clock of a run.

    Parameters
    ----------
    moment
        Seconds, which stay as they are; or a date as ISO text, a datetime or a pandas Timestamp.
    timezone
        The zone of a date that carries no offset.

    Returns
    -------
    float
        Seconds, for a date since 1970 in UTC.

    Raises
    ------
    InputError
        If it is neither seconds nor a date, or if the zone's clocks skip or repeat it.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.clock.unix_time("2024-01-01T01:00", "Europe/Paris")
    1704067200.0
    """
    try:
        return float(moment)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        pass
    try:
        stamp = pd.to_datetime(moment, format="ISO8601")
    except (TypeError, ValueError):
        stamp = pd.NaT
    if not isinstance(stamp, pd.Timestamp):
        raise InputError(f"{moment!r} is neither seconds nor a date such as 2024-03-31T12:00")
    if stamp.tz is None:
        stamp = stamp.tz_localize(zone(timezone), ambiguous="NaT", nonexistent="NaT")
    if stamp is pd.NaT:
        raise InputError(f"the clocks of {timezone} skip or repeat {moment}; add its offset, such as +01:00")
    return stamp.timestamp()


def when(seconds: float, timezone: str = "UTC") -> str:
    """Write a moment for a person to read.

    Parameters
    ----------
    seconds
        A time on the clock of a run.
    timezone
        The zone to show a date in.

    Returns
    -------
    str
        A date if the number looks like Unix time, and otherwise the second.

    Examples
    --------
    >>> import wattbook as wb
    >>> wb.clock.when(1704067200, "Europe/Paris")
    '2024-01-01 01:00 CET'
    >>> wb.clock.when(3600)
    'second 3,600'
    """
    if not FIRST_DATE_S < seconds < LAST_DATE_S:
        return f"second {seconds:,.0f}"
    return f"{pd.Timestamp(round(seconds), unit='s', tz=timezone):%Y-%m-%d %H:%M %Z}"


def zoned(table: Any, timezone: str) -> Any:
    """A series, a list of them or a forecast whose dates, if they carry no zone, are taken to be in `timezone`.

    That includes a series from a file that stated no zone, which `read_series` took to be in UTC for the time being.
    """
    if isinstance(table, list | tuple):
        return [zoned(part, timezone) for part in table]
    index = getattr(table, "index", None)
    if not isinstance(index, pd.DatetimeIndex):
        return table
    if table.attrs.get(UNZONED):
        table = table.tz_localize(None) if str(index.tz) == "UTC" else table.copy(deep=False)
        del table.attrs[UNZONED]
    if table.index.tz is not None:
        return table
    try:
        return table.tz_localize(zone(timezone), ambiguous="infer")
    except ValueError:
        name = getattr(table, "name", None) or ""
        raise InputError(
            f"the dates of the series {name} carry no time zone, and do not follow the "
            f"clock changes of {timezone}; read it with its own, as in timezone='UTC'"
        ) from None


def moved(tasks: pd.DataFrame, old_start: float, new_start: float) -> pd.DataFrame:
    """The workload with every time moved, so that `old_start` falls on `new_start`."""
    # Subtracting first puts the first submission exactly on the new start.
    times = {name: tasks[name] - old_start + new_start for name in MOMENTS if name in tasks}
    return tasks.assign(**{name: np.maximum(values, 0) for name, values in times.items()})
