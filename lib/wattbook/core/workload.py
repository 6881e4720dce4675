"""A workload: a DataFrame with a row per task. Tasks are known by their position in it, from 0."""

import logging
import math
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from wattbook.errors import InputError

__all__ = [
    "Profiles",
    "check",
    "column",
    "demand",
    "first_submission",
    "gpu_hours",
    "left_out",
    "notes",
    "profiles",
]

MAX_TASKS = 50_000_000
MAX_SLOTS = 20 * MAX_TASKS  # of all tasks together
MAX_SECONDS = 1e10  # 317 years: room for Unix times in seconds, but not in milliseconds

SLOT_S = 300.0  # the step of a `usage` profile

REQUIRED = ["submit", "duration", "cores"]
NUMERIC = [*REQUIRED, "estimate", "memory", "storage", "deadline", "timeout", "priority"]
NUMERIC += ["nodes", "release", "latency", "use", "use_estimate", "gpus"]
NUMERIC += ["logged_wait", "logged_start", "logged_cpu_s", "logged_kwh"]
LABELS = ["job", "user", "account", "machine", "partition", "logged_hosts"]
HAS_SHORTCUT = hasattr(pd.DataFrame, "_get_column_array")  # see `stored`


def check(tasks: pd.DataFrame, place: Callable[[int], str] = "task {}".format) -> None:
    """Check that a workload can be simulated.

    Parameters
    ----------
    tasks
        The workload. It needs `submit` and `duration` in seconds, and `cores`. Its other columns may hold NaN.
    place
        How a message names a row, given its position. Readers name the line of the file.

    Raises
    ------
    InputError
        For the first column or value that cannot be used.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> wb.workload.check(pd.DataFrame({"submit": [0, 5], "duration": [60, -1], "cores": 1}))
    Traceback (most recent call last):
    wattbook.errors.InputError: task 1: duration is -1; it must be zero or more
    """
    if not isinstance(tasks, pd.DataFrame):
        raise InputError(f"the workload must be a DataFrame, not a {type(tasks).__name__}; see read_workload")
    names = tasks.columns.tolist()
    for name in REQUIRED:
        if name not in names:
            raise InputError(f"the workload has no column {name!r}; it needs {', '.join(REQUIRED)}")
    refuse_too_many(len(tasks), "the workload")
    if not len(tasks):
        return
    for name in names:
        if name not in NUMERIC:
            continue
        if names.count(name) > 1:
            raise InputError(f"the workload has two columns named {name!r}")
        _check_numbers(tasks, name, place)


def _check_numbers(tasks: pd.DataFrame, name: str, place: Callable[[int], str]) -> None:
    """Raise unless a column holds numbers within its limits."""
    values = stored(tasks, name)
    if values.dtype.kind not in "iuf":
        raise InputError(f"the column {name!r} must hold numbers, not {values.dtype}")
    if not isinstance(values, np.ndarray):
        values = numbers(tasks, name, np.float64)
    least = {"cores": math.ulp(0.0), "priority": -MAX_SECONDS}.get(name, 0.0)
    most = sys.float_info.max if name == "logged_cpu_s" else MAX_SECONDS
    if least <= float(values.min()) and float(values.max()) <= most:  # never so if there is a NaN
        return
    values = values.astype(float)
    wrong = (values < least) | (values > most)
    if name in REQUIRED:
        wrong |= np.isnan(values)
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


def stored(table: pd.DataFrame, name: str) -> Any:
    """The NumPy or pandas array behind a column. It is the table's own, so never write to it.

    A run reads some fifty columns, and a Series for each would take longer than all the rest of a small run.
    pandas has no public way around the Series, so the usual way serves if its private one is gone.
    """
    place = table.columns.get_loc(name)
    if HAS_SHORTCUT and isinstance(place, int):
        return table._get_column_array(place)
    return table[name].array


def numbers(table: pd.DataFrame, name: str, dtype: type) -> np.ndarray:
    """A column as a read-only, contiguous array of this type, without a copy if it is one already."""
    values = stored(table, name)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return read_only(np.ascontiguousarray(values, dtype))
    return read_only(np.ascontiguousarray(table[name].to_numpy(dtype)))


@lru_cache(maxsize=64)
def repeated(value: float, count: int, dtype: type = np.float64) -> np.ndarray:
    """One value many times, read-only and in the memory of one."""
    return np.ndarray(count, dtype, dtype(value).tobytes(), strides=0)


def column(tasks: pd.DataFrame, name: str, default: float | np.ndarray) -> np.ndarray:
    """Read a column of numbers that a workload may lack.

    Parameters
    ----------
    tasks
        The workload.
    name
        The column.
    default
        The value, or one for each task, wherever the column is absent or empty.

    Returns
    -------
    numpy.ndarray
        A float for each task. The array is read-only, and may share the table's memory.
    """
    if name in tasks.columns:
        values = numbers(tasks, name, np.float64)
        return values if name in REQUIRED else read_only(np.where(np.isnan(values), default, values))
    if isinstance(default, np.ndarray):
        return read_only(default.astype(float, copy=False))
    return repeated(default, len(tasks.index))


def first_submission(tasks: pd.DataFrame) -> float:
    """Where a run's window starts, and slots are counted from.

    Parameters
    ----------
    tasks
        The workload.

    Returns
    -------
    float
        The earliest `submit` in seconds, or 0 for an empty workload.
    """
    submit = column(tasks, "submit", np.nan)
    return float(submit.min()) if len(submit) else 0.0


def read_only(values: np.ndarray) -> np.ndarray:
    """pandas hands out arrays that cannot be written to, so kernels are compiled for those alone."""
    view = values.view()
    view.setflags(write=False)
    return view


class Profiles(NamedTuple):
    """The cores that each task uses over its run, step by step.

    Attributes
    ----------
    offsets
        Task t has ``values[offsets[t]:offsets[t + 1]]``.
    values
        The cores in use in each step, task after task.
    step_s
        The length of a step in seconds.
    """

    offsets: np.ndarray
    values: np.ndarray
    step_s: float = SLOT_S

    def column(self) -> pd.api.extensions.ExtensionArray:
        """The profiles as a workload's `usage` column, without a copy.

        Returns
        -------
        pandas.api.extensions.ExtensionArray
            A list of cores for each task.
        """
        return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(self.offsets, self.values))


def demand(tasks: pd.DataFrame) -> Profiles | None:
    """The cores that tasks really use, from the column `usage` or else `use`.

    Parameters
    ----------
    tasks
        The workload.

    Returns
    -------
    Profiles or None
        None if the workload has neither column, so that tasks use just what they ask for.
    """
    if "usage" in tasks:
        return profiles(tasks)
    if "use" not in tasks:
        return None
    use = column(tasks, "use", column(tasks, "cores", np.nan))
    return Profiles(np.arange(len(tasks) + 1), use, MAX_SECONDS)  # one step, as long as any task


def profiles(tasks: pd.DataFrame) -> Profiles:
    """The cores that each task uses in each step of its run.

    Parameters
    ----------
    tasks
        The workload. Its column `usage` has a list for each task, with a value for each `usage_step_s` or else for each
        300 s. Without that column, tasks use their `use` or else their `cores` throughout.

    Returns
    -------
    Profiles
        The values of all tasks in one array.
    """
    step_s = float(column(tasks, "usage_step_s", SLOT_S).max(initial=1e-3))
    slots = np.ceil(tasks["duration"].to_numpy(float) / step_s).astype(np.int64)
    if "usage" not in tasks:
        if slots.sum() > MAX_SLOTS:
            raise InputError(f"the tasks run for {slots.sum():,} slots, over the limit of {MAX_SLOTS:,}")
        use = column(tasks, "use", column(tasks, "cores", np.nan)).astype(np.float32)
        return Profiles(np.append(0, slots.cumsum()), read_only(use.repeat(slots)))
    lists = pa.array(tasks["usage"], pa.large_list(pa.float32()))
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    offsets = lists.offsets.to_numpy() - lists.offsets[0].as_py()
    values = lists.flatten().to_numpy(zero_copy_only=False)
    wrong = np.diff(offsets) != slots
    if wrong.any():
        raise InputError(f"task {wrong.argmax()}: usage needs a value for each {step_s:g} s of its duration")
    if not 0 <= values.min(initial=0) <= values.max(initial=0) < np.inf:
        raise InputError("usage must be finite, and zero or more")
    return Profiles(offsets, values, step_s)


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


def gpu_hours(tasks: pd.DataFrame) -> float:
    """The hours of GPU that the tasks ask for.

    Parameters
    ----------
    tasks
        The workload.

    Returns
    -------
    float
        The sum of `gpus` times `duration`, in hours. It is 0 without that column.
    """
    if "gpus" not in tasks:
        return 0.0
    return float(column(tasks, "gpus", 0) @ column(tasks, "duration", np.nan)) / 3600


def notes(tasks: pd.DataFrame, has_gpus: bool = True) -> list[str]:
    """What every result of a workload must say.

    Parameters
    ----------
    tasks
        The workload.
    has_gpus
        Whether the cluster that it runs on has GPUs.

    Returns
    -------
    list of str
        What its reader noted, and any GPU hours that the cluster leaves out.
    """
    found = list(tasks.attrs.get("notes", []))
    hours = 0.0 if has_gpus else gpu_hours(tasks)
    if hours:
        found.append(
            f"Left out, since the cluster file gives no server any gpus: the energy of {hours:,.1f} GPU hours."
        )
    return found


def left_out(tasks: pd.DataFrame) -> pd.DataFrame:
    """What the reader of a workload did not turn into tasks, and why.

    Parameters
    ----------
    tasks
        A workload from `read_workload`.

    Returns
    -------
    pandas.DataFrame
        For each reason, the `rows` of the file and their `core_hours`. It is empty if nothing was left out.
    """
    counted = tasks.attrs.get("left_out", [])
    return pd.DataFrame(counted, columns=["reason", "rows", "core_hours"]).set_index("reason")
