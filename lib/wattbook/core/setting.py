"""Putting a workload on the clock of a run, with the window to meter it by."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import clock, coverage, workload
from wattbook.core.clock import Moment
from wattbook.core.schedule import Schedule
from wattbook.errors import InputError

Window = tuple[Moment | None, Moment | None]


class Setting(NamedTuple):
    """A workload on the clock of a run, with the window to meter it by."""

    tasks: pd.DataFrame
    timezone: str
    old_start: float  # where the first submission was before `start_at` moved it
    new_start: float  # and where it is now
    window: tuple[float | None, float | None] | None

    def moved(self, times: pd.Series) -> pd.Series:
        """Times on the workload's own clock, on the clock of the run."""
        return times if self.old_start == self.new_start else times - self.old_start + self.new_start

    def metered(self, schedule: Schedule) -> Schedule:
        """The schedule, with the window that the user set, if any."""
        if self.window is None:
            return schedule
        start, end = self.window
        start = schedule.start if start is None else start
        if end is None:
            return replace(schedule, start=start, end=max(start, schedule.end), window="open")
        return replace(schedule, start=start, end=end, window="set")


def setting_of(
    tasks: pd.DataFrame,
    start_at: Moment | None = None,
    window: Window | None = None,
    timezone: str | None = None,
) -> Setting:
    """Check a workload, keep the period that it covers, and put it on one clock with the window."""
    workload.check(tasks)
    zone = clock.zone(timezone or tasks.attrs.get("timezone", "UTC")).key
    if zone != "UTC" and tasks.attrs.get(clock.UNZONED) and start_at is None:
        raise InputError(f"the workload's dates were read as UTC; give timezone={zone!r} to read_workload")
    start, end = _in_seconds(window, zone)
    tasks = coverage.clipped(tasks, np.inf if start is None else start)
    first = workload.first_submission(tasks)
    if window is not None and len(tasks):
        _check_overlap(start, end, tasks, zone)

    new_start = first if start_at is None else clock.unix_time(start_at, zone)
    if not 0 <= new_start <= workload.MAX_SECONDS:
        raise InputError(f"start_at must be a date from 1970 on, or seconds from 0, not {start_at!r}")
    if new_start != first:
        tasks = clock.moved(tasks, first, new_start)
        start = None if start is None else start - first + new_start
        end = None if end is None else end - first + new_start
    if timezone or start_at is not None:
        tasks = tasks.copy(deep=False)
        tasks.attrs.pop(clock.UNZONED, None)  # the user has now said where the dates belong
    if timezone:
        tasks.attrs["timezone"] = zone
    has_window = start is not None or end is not None
    return Setting(tasks, zone, first, new_start, (start, end) if has_window else None)


def _check_overlap(start: float | None, end: float | None, tasks: pd.DataFrame, zone: str) -> None:
    """Raise if a window lies wholly before or after the workload."""
    first = workload.first_submission(tasks)
    last = float((tasks["submit"] + tasks["duration"]).max())
    if (start is not None and start > last) or (end is not None and end <= first):
        raise InputError(
            f"the window misses the workload, which lasts from {clock.when(first, zone)} to "
            f"{clock.when(last, zone)}; give the window on that clock, since start_at moves it too"
        )


def _in_seconds(window: Window | None, zone: str) -> tuple[float | None, float | None]:
    """A window's start and end as seconds, with None for an end that is open."""
    if window is None:
        return None, None
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise InputError(f"window must be a start and an end, not {window!r}")
    start, end = (
        None if moment is None or moment == "" else clock.unix_time(moment, zone) for moment in window
    )
    ends = [time for time in (start, end) if time is not None]
    if not (np.isfinite(ends).all() and (np.diff(ends) > 0).all()):
        raise InputError(f"the window must end after it starts, not run from {window[0]} to {window[1]}")
    return start, end
