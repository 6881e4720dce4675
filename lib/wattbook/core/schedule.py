"""A schedule: what a policy decided, with nothing about energy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from wattbook.core.ordering import FEW, in_order
from wattbook.core.workload import Profiles, numbers, stored
from wattbook.errors import InputError
from wattbook.jit import inlined, kernel

OUTCOMES = ["completed", "rejected", "interrupted"]
OUTCOME = pd.CategoricalDtype(OUTCOMES)
COMPLETED, REJECTED, INTERRUPTED = range(3)
OVERFULL = 1e-7  # a server is overloaded beyond this share over its cores: profiles have single precision


class Timeline(NamedTuple):
    """The starts and ends of intervals, together in order of time.

    `row` says what happens at each `time`: it is r for the start of row r, and ~r for its end. `entry` decodes it.
    """

    time: np.ndarray
    row: np.ndarray


@inlined
def entry(changes: Timeline, i: int | np.integer) -> tuple[np.uint32, int]:
    """The row that a timeline's entry is about, and 1 for its start or -1 for its end."""
    # Starts and ends alternate unpredictably, so this is done by arithmetic and not by a slow branch.
    sign = changes.row[i] >> 31  # -1 for an end, and 0 for a start
    row = np.uint32(changes.row[i] ^ sign)  # this undoes the ~, and an unsigned index is quicker
    return row, 1 + 2 * sign


@dataclass(frozen=True)
class Schedule:
    """What a policy decided: where and when each task ran, and when each server was awake.

    A run has one as ``run.schedule``. You can also make your own, and give it to `wb.meter`, `wb.audit` or
    `wb.compare`. All times are in seconds on the workload's clock.

    Parameters
    ----------
    placements
        A row for each stretch of a task on a server: `task` (its row in the workload), `server`, `start`, `end`, and
        the `cores` held. It also has the relative `speed` where that is not always 1, and `gpus` where tasks hold some.
    states
        A row for each time that a `server` is woken. It boots from `wake`, is awake from `ready`, and sleeps from
        `sleep`. `wake` and `ready` are -inf if it is awake from the outset, and `sleep` is inf if it never sleeps.
    outcomes
        A row for each task, in the workload's order: its `outcome`, which is ``"completed"``, ``"rejected"`` or
        ``"interrupted"``, and its `wait_s` from submission to start.
    start, end
        The window over which the schedule is metered.
    usage
        The cores that tasks really use over their runs. If it is given, power follows it and not the `cores` held.
    slotted
        Whether tasks are also packed by `usage`, and start on its steps.
    overbooks
        Whether the schedule may ask more of a server than it has.
    obeys
        Further columns of the workload that the audit holds the schedule to: ``"job"`` if jobs run whole or not at
        all, and ``"machine"`` if tasks run where that column says.
    window
        ``"whole"`` if the window holds the whole schedule, ``"set"`` if the user set it, and ``"open"`` if the user
        set only its start.

    Examples
    --------
    One task holds half of a server for an hour.

    >>> import wattbook as wb
    >>> import pandas as pd
    >>> schedule = wb.Schedule(
    ...     placements=pd.DataFrame({"task": [0], "server": [0], "start": [0], "end": [3600], "cores": [2]}),
    ...     states=pd.DataFrame({"server": [0], "wake": [0], "ready": [0], "sleep": [3600]}),
    ...     outcomes=pd.DataFrame({"outcome": ["completed"], "wait_s": [0]}),
    ...     start=0,
    ...     end=3600,
    ... )
    >>> cluster = wb.read_cluster({"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]})
    >>> round(float(wb.meter(schedule, cluster).total_kwh), 3)
    0.2
    """

    placements: pd.DataFrame
    states: pd.DataFrame
    outcomes: pd.DataFrame
    start: float
    end: float
    usage: Profiles | None = None
    slotted: bool = False
    overbooks: bool = False
    obeys: frozenset[str] = frozenset()
    window: Literal["whole", "open", "set"] = "whole"

    @property
    def codes(self) -> np.ndarray:
        """Each task's outcome as a number: 0 if completed, 1 if rejected, 2 if interrupted, and -1 for any other word."""
        outcome = stored(self.outcomes, "outcome")
        if outcome.dtype is OUTCOME:
            return outcome.codes
        return labels(*OUTCOMES).get_indexer(self.outcomes["outcome"].astype(object))

    @property
    def timeline(self) -> Timeline:
        """The placements' starts and ends in order, sorted once for the meter, the bound and the audit."""
        starts = floats(self.placements, "start")
        ends = floats(self.placements, "end")
        kept = vars(self).get("_sorted")
        if kept is None or not (np.array_equal(kept.starts, starts) and np.array_equal(kept.ends, ends)):
            kept = _sorted(self.placements, starts, ends)
            vars(self)["_sorted"] = kept  # a frozen dataclass refuses a plain assignment
        return kept.timeline


def check_is_schedule(given: object) -> None:
    """Raise if something else was given for a schedule, as the run that holds one easily is."""
    if not isinstance(given, Schedule):
        raise InputError(f"a schedule is needed here, such as run.schedule, and not {type(given).__name__}")


class _Sorted(NamedTuple):
    """A timeline, and the starts and ends that it was made from, to tell whether the placements were edited since."""

    timeline: Timeline
    starts: np.ndarray
    ends: np.ndarray
    shallow_copy: pd.DataFrame | None = None


def _sorted(placements: pd.DataFrame, starts: np.ndarray, ends: np.ndarray) -> _Sorted:
    """Make the timeline, and keep its times safe from later edits to the placements."""
    if len(starts) <= FEW:
        return _Sorted(timeline(starts, ends), starts.copy(), ends.copy())
    # Copying many times is slow. While a second table shares them, pandas copies a column before it writes to it.
    return _Sorted(timeline(starts, ends), starts, ends, placements.copy(deep=False))


def floats(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column as float64, the one type that the kernels of the meter and the audit are compiled for."""
    return numbers(table, name, np.float64)


def integers(table: pd.DataFrame, name: str) -> np.ndarray:
    """Like `floats`, for task and server numbers."""
    return numbers(table, name, np.int32)


def table(columns: Mapping[str, np.ndarray | pd.Categorical], index: str | None = None) -> pd.DataFrame:
    """A DataFrame on these arrays, without a copy. pandas' usual way would take longer than a small run."""
    blocks = []
    for place, values in enumerate(columns.values()):
        # pandas wants a NumPy array in two dimensions.
        block = values[None] if isinstance(values, np.ndarray) else values
        blocks.append((block, np.array([place])))
    first_column = next(iter(columns.values()))
    rows = pd.RangeIndex.from_range(range(len(first_column)), index)
    return create_dataframe_from_blocks(blocks, rows, labels(*columns).view())


@cache
def labels(*names: str) -> pd.Index:
    """An index of these names, made only once. Its views share its lookup table, which is slow to build."""
    return pd.Index(names)


def outcome_table(codes: np.ndarray, wait_s: np.ndarray) -> pd.DataFrame:
    """The outcomes table from a code and a wait per task."""
    outcome = pd.Categorical.from_codes(codes, dtype=OUTCOME, validate=False)
    return table({"outcome": outcome, "wait_s": wait_s}, "task")


def slack(times: np.ndarray) -> np.ndarray:
    """The tolerance for comparing each of these times, in seconds: the most that rounding can have moved it."""
    return 1e-9 + 16 * np.spacing(np.abs(np.nan_to_num(times, posinf=0, neginf=0)))


def timeline(starts: np.ndarray, ends: np.ndarray) -> Timeline:
    """Merge the starts and ends of intervals. At one instant starts come first, so no count goes negative."""
    merged = Timeline(np.empty(2 * len(starts)), np.empty(2 * len(starts), np.int32))
    if len(starts):
        _merge(*in_order(starts), *in_order(ends), *merged)
    return merged


@kernel
def _merge(
    starts: np.ndarray,
    start_rows: np.ndarray,
    ends: np.ndarray,
    end_rows: np.ndarray,
    time: np.ndarray,
    row: np.ndarray,
) -> None:
    """Fill `time` and `row` from starts and ends that are each in order.

    Whether a start or an end comes next cannot be predicted, so a branch would be slow. Each step writes both.
    If the start comes first, the end goes after it, where the next step overwrites it. Otherwise the end replaces it.
    """
    count = len(starts)
    i = 0
    j = 0
    while i < count and j < count:
        starts_taken = int(starts[i] <= ends[j])
        time[i + j] = starts[i]
        row[i + j] = start_rows[i]
        time[i + j + starts_taken] = ends[j]
        row[i + j + starts_taken] = ~end_rows[j]
        i += starts_taken
        j += 1 - starts_taken
    for left in range(i, count):
        time[count + left] = starts[left]
        row[count + left] = start_rows[left]
    for left in range(j, count):
        time[count + left] = ends[left]
        row[count + left] = ~end_rows[left]
