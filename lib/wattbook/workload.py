"""A workload: a DataFrame with a row per task. Tasks are known by their position in it, from 0."""

import logging
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from wattbook.errors import InputError

MAX_TASKS = 50_000_000
MAX_SECONDS = 1e10  # 317 years: room for Unix times in seconds, but not in milliseconds

REQUIRED = ["submit", "duration", "cores"]
NUMERIC = [*REQUIRED, "estimate", "memory", "storage", "deadline", "timeout", "priority"]
LABELS = ["job", "user"]


def check(tasks: pd.DataFrame, place: Callable[[int], str] = "task {}".format) -> None:
    """Raise an `InputError` for the first value that cannot be simulated. Optional values may be NaN."""
    if not isinstance(tasks, pd.DataFrame):
        raise InputError(f"the workload must be a DataFrame, not a {type(tasks).__name__}; see read_workload")
    if missing := [name for name in REQUIRED if name not in tasks]:
        raise InputError(f"the workload has no column {missing[0]!r}; it needs {', '.join(REQUIRED)}")
    refuse_too_many(len(tasks), "the workload")
    for name in tasks.columns.intersection(NUMERIC) if len(tasks) else ():
        if tasks[name].dtype.kind not in "iuf":
            raise InputError(f"the column {name!r} must hold numbers, not {tasks[name].dtype}")
        values = tasks[name].to_numpy(float)
        least = {"cores": np.nextafter(0, 1), "priority": -MAX_SECONDS}.get(name, 0.0)
        if least <= values.min() and values.max() <= MAX_SECONDS:
            continue
        wrong = (values < least) | (values > MAX_SECONDS) | (np.isnan(values) & (name in REQUIRED))
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"{place(row)}: {name} {_fault(values[row])}")


def _fault(value: float) -> str:
    if np.isnan(value):
        return "is empty or not a number"
    if value > MAX_SECONDS:
        return f"is {value:g}, over the limit of {MAX_SECONDS:g} (times are in seconds)"
    return f"is {value:g}; it must be {'above zero' if value == 0 else 'zero or more'}"


def refuse_too_many(count: float, source: object, advice: str = "") -> None:
    """Raise before memory is spent on more tasks than the limit."""
    if count > MAX_TASKS:
        raise InputError(f"{source}: {count:,.0f} tasks are over the limit of {MAX_TASKS:,}{advice}")


def column(tasks: pd.DataFrame, name: str, default: float | np.ndarray) -> np.ndarray:
    """A column as read-only floats, with the default wherever it is absent or empty."""
    if name not in tasks:
        return np.broadcast_to(np.asarray(default, float), len(tasks))
    values = tasks[name].to_numpy(float)
    return np.broadcast_to(
        values if name in REQUIRED else np.where(np.isnan(values), default, values), len(tasks)
    )


def note_left_out(tasks: pd.DataFrame, source: str, omissions: Iterable[tuple[str, int, float]]) -> None:
    """Record and log (reason, rows, core seconds) for what a reader did not turn into tasks."""
    counted = [(why, int(rows), float(core_s) / 3600) for why, rows, core_s in omissions if rows]
    tasks.attrs["left_out"] = counted
    if counted:
        lines = "".join(
            f"\n  {rows:>11,} rows {hours:>14,.1f} core hours  {why}" for why, rows, hours in counted
        )
        hours = float(tasks["duration"] @ tasks["cores"]) / 3600
        logging.getLogger("wattbook").warning(
            "%s", f"{source}: read {len(tasks):,} tasks of {hours:,.1f} core hours, and left out{lines}"
        )


def left_out(tasks: pd.DataFrame) -> pd.DataFrame:
    """What the reader of this workload left out and why, in rows of the file and in CPU time."""
    counted = tasks.attrs.get("left_out", [])
    return pd.DataFrame(counted, columns=["reason", "rows", "core_hours"]).set_index("reason")
