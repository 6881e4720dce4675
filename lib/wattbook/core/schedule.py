"""A schedule: what a policy decided, with nothing about energy."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from wattbook.core.workload import Profiles, numbers, read_only, stored
from wattbook.jit import inlined, kernel

OUTCOMES = ["completed", "rejected", "interrupted"]
OUTCOME = pd.CategoricalDtype(OUTCOMES)
COMPLETED, REJECTED, INTERRUPTED = range(3)
OVERFULL = 1e-7  # a server is overloaded beyond this share over its cores: profiles have single precision
FEW = 4000  # rows, up to which the plain way to sort or keep times is also the quickest


class Timeline(NamedTuple):
    """The starts and ends of intervals in order of time. `row` is r for row r's start and ~r for its end."""

    time: np.ndarray
    row: np.ndarray


@inlined
def entry(changes: Timeline, i: Any) -> tuple[Any, int]:
    """The row that a timeline's entry is about, and 1 for its start or -1 for its end."""
    ending = changes.row[i] >> 31  # all ones or all zeros: a branch here could not be predicted
    return np.uint32(changes.row[i] ^ ending), 1 + 2 * ending  # unsigned, so quicker as an index


@dataclass(frozen=True)
class Schedule:
    """Three tables and the window that they are metered over, in seconds on the workload's clock.

    placements
        ``task, server, start, end, cores``, with ``speed`` where it is not always 1, and ``gpus`` where tasks hold some.
    states
        ``server, wake, ready, sleep``: booting from `wake`, awake from `ready`, asleep from `sleep`.
        `wake` and `ready` are -inf for a server awake from the outset, and `sleep` is inf if it never does.
    outcomes
        ``outcome`` (completed, rejected or interrupted) and ``wait_s``, in the workload's order.

    With `usage`, power follows the workload's profiles and not the `cores` held. A `slotted` schedule also
    packs by the profiles, and its tasks start on their steps. One that `overbooks` may ask more of a server than
    it has. `obeys` names further columns that the audit holds it to: `job` if jobs run whole or not at all,
    and `machine`. The `window` holds the whole schedule, unless the user set it, or set its start and left its
    end open.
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
        """Each task's outcome as `COMPLETED`, `REJECTED` or `INTERRUPTED`, or -1 for any other word."""
        outcome = stored(self.outcomes, "outcome")
        if outcome.dtype is OUTCOME:
            return outcome.codes
        return labels(*OUTCOMES).get_indexer(self.outcomes["outcome"].astype(object))

    @property
    def timeline(self) -> Timeline:
        """The placements' starts and ends in order, sorted once for the meter, the bound and the audit."""
        times = floats(self.placements, "start"), floats(self.placements, "end")
        kept = vars(self).get("_sorted")
        if not kept or not all(map(np.array_equal, kept.times, times)):
            kept = vars(self)["_sorted"] = _sorted(self.placements, *times)
        return kept.timeline


class _Sorted(NamedTuple):
    """A timeline, and the starts and ends that it was made from, to tell whether the placements were edited since."""

    timeline: Timeline
    times: tuple[np.ndarray, np.ndarray]
    sharer: pd.DataFrame | None = None


def _sorted(placements: pd.DataFrame, starts: np.ndarray, ends: np.ndarray) -> _Sorted:
    """Few times are copied. Many are shared with a second table, so that copy-on-write keeps them as they are."""
    if len(starts) <= FEW:
        return _Sorted(timeline(starts, ends), (starts.copy(), ends.copy()))
    return _Sorted(timeline(starts, ends), (starts, ends), placements.copy(deep=False))


def floats(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column in the one array type that the judging kernels are compiled for."""
    return numbers(table, name, np.float64)


def integers(table: pd.DataFrame, name: str) -> np.ndarray:
    """Like `floats`, for task and server numbers."""
    return numbers(table, name, np.int32)


def table(columns: dict[str, Any], index: str | None = None) -> pd.DataFrame:
    """A DataFrame on these arrays, without a copy. pandas' usual way would take longer than a small run."""
    rows = pd.RangeIndex.from_range(range(len(next(iter(columns.values())))), index)
    blocks = [
        (values[None] if isinstance(values, np.ndarray) else values, np.array([place]))
        for place, values in enumerate(columns.values())
    ]
    return create_dataframe_from_blocks(blocks, rows, labels(*columns).view())


@cache
def labels(*names: str) -> pd.Index:
    """An index to take views of, which then share its lookup table."""
    return pd.Index(names)


def outcome_table(codes: np.ndarray, wait_s: np.ndarray) -> pd.DataFrame:
    """The outcomes table from a code and a wait per task."""
    outcome = pd.Categorical.from_codes(codes, dtype=OUTCOME, validate=False)
    return table({"outcome": outcome, "wait_s": wait_s}, "task")


def always_awake(servers: int) -> pd.DataFrame:
    """The states table of servers that never sleep."""
    return pd.DataFrame({"server": range(servers), "wake": -np.inf, "ready": -np.inf, "sleep": np.inf})


def slack(times: np.ndarray) -> np.ndarray:
    """What rounding can do to a time of this size."""
    return 1e-9 + 16 * np.spacing(np.abs(np.nan_to_num(times, posinf=0, neginf=0)))


def timeline(starts: np.ndarray, ends: np.ndarray) -> Timeline:
    """Merge the starts and ends of intervals. At one instant starts come first, so no count goes negative."""
    merged = Timeline(np.empty(2 * len(starts)), np.empty(2 * len(starts), np.int32))
    if len(starts):
        _merge(*_in_order(starts), *_in_order(ends), *merged)
    return merged


def _in_order(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times from the earliest on, and the row of each."""
    if (times[1:] >= times[:-1]).all():
        return read_only(times), np.arange(len(times), dtype=np.int32)
    if len(times) <= FEW:
        rows = times.argsort()
        return read_only(times[rows]), rows.astype(np.int32)
    rows = _nearly_in_order(times)
    nearly = times.take(rows)
    exactly = np.sort(nearly, kind="stable")  # this kind needs one pass where little is out of place
    misplaced = np.flatnonzero(nearly != exactly)
    rows[misplaced] = rows[misplaced[nearly[misplaced].argsort()]]
    return read_only(exactly), rows.astype(np.int32)


def stable_order(times: np.ndarray) -> np.ndarray:
    """The rows in order of time, and in their own order at one time."""
    if len(times) <= FEW:
        return times.argsort(kind="stable")
    rows = _nearly_in_order(times)
    return rows[times.take(rows).argsort(kind="stable")]


def _nearly_in_order(times: np.ndarray) -> np.ndarray:
    """The rows in order of time, except among times that differ only in their last digits.

    NumPy sorts values in under half the time that it takes to find their order. So each row's number takes the place of
    the last bits of its time, and is sorted along with it. Floats from zero up are in the same order as their bits.
    """
    row_bits = (1 << len(times).bit_length()) - 1
    with np.errstate(invalid="ignore"):  # a time may be infinite
        keys = (times - times.min()).view(np.int64)
    keys &= np.iinfo(np.int64).max - row_bits  # this also drops the sign of -0.0
    keys |= np.arange(len(times), dtype=np.int32)
    keys.sort()
    keys &= row_bits
    return keys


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

    Which comes next cannot be predicted, so there is no branch. The end is written after the start, or over it.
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
