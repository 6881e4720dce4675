"""What a schedule asks of each server over time, in chunks, since profiles can make tens of millions of rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.jit import kernel
from wattbook.schedule import Schedule, Timeline, floats, integers, timeline
from wattbook.workload import SLOT_S, Profiles, column


class Loads(NamedTuple):
    """What servers are asked for in a stretch of time: rows of ``server, start, end, cores``, and their timeline."""

    start: float
    end: float
    rows: pd.DataFrame
    timeline: Timeline


def loads(schedule: Schedule, chunk: int = 2_000_000) -> Iterator[Loads]:
    """The placements themselves, or with profiles the use in each step, about `chunk` rows at a time."""
    rows = schedule.placements
    if schedule.usage is None or rows.empty:
        yield Loads(-np.inf, np.inf, rows, schedule.timeline)
        return
    yield from (_by_slot if schedule.slotted else _by_step)(rows, schedule.usage, chunk)


def _by_step(rows: pd.DataFrame, usage: Profiles, chunk: int) -> Iterator[Loads]:
    """Each placement cut into its profile's steps. The parts of a wide task share its use."""
    task, start, end = integers(rows, "task"), floats(rows, "start"), floats(rows, "end")
    step_s, parts = usage.step_s / column(rows, "speed", 1.0), np.bincount(task)[task]
    cuts = np.linspace(start.min(), end.max(), 2 + int(((end - start) / step_s).sum() // chunk))
    for low, high in pairwise([-np.inf, *cuts[1:-1], np.inf]):
        first, stop = (
            np.floor((np.maximum(start, low) - start) / step_s),
            np.ceil((np.minimum(end, high) - start) / step_s),
        )
        counts = (np.minimum(stop, np.diff(usage.offsets)[task]) - first).clip(0).astype(np.int64)
        row = np.arange(len(rows)).repeat(counts)
        step = np.arange(len(row)) - (counts.cumsum() - counts - first.astype(np.int64))[row]
        begins, ends = (
            np.minimum(start[row] + (step + i) * step_s[row], end[row]).clip(low, high) for i in (0, 1)
        )
        cores = np.minimum(
            usage.values[usage.offsets[task[row]] + step] / parts[row], floats(rows, "cores")[row]
        )
        table = rows.iloc[row].assign(start=begins, end=ends, cores=cores)
        yield Loads(low, high, table, timeline(floats(table, "start"), floats(table, "end")))


def _by_slot(rows: pd.DataFrame, usage: Profiles, chunk: int) -> Iterator[Loads]:
    """A row for each busy server in each slot."""
    origin, server, task = rows.start.min(), integers(rows, "server"), integers(rows, "task")
    first, stop = (
        np.rint((floats(rows, name) - origin) / SLOT_S).astype(np.int64) for name in ("start", "end")
    )
    width = max(chunk // (server.max() + 1), 1)
    for low in range(0, stop.max(), width):
        grid = np.zeros((server.max() + 1, width))
        _add_profiles(grid, low, server, task, first, stop, *usage[:2])
        slot, busy = np.nonzero(grid.T)
        start = origin + SLOT_S * (low + slot)
        table = pd.DataFrame(
            {"server": busy, "start": start, "end": start + SLOT_S, "cores": grid[busy, slot]}, copy=False
        )
        begins, ends = origin + SLOT_S * low, origin + SLOT_S * (low + width)
        changes = timeline(floats(table, "start"), floats(table, "end"))
        yield Loads(begins if low else -np.inf, ends if low + width < stop.max() else np.inf, table, changes)


@kernel
def _add_profiles(
    grid: np.ndarray,
    low: int,
    server: np.ndarray,
    task: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in range(len(task)):
        if first[row] < low + grid.shape[1] and stop[row] > low:
            offset, length = offsets[task[row]], offsets[task[row] + 1] - offsets[task[row]]
            for slot in range(max(first[row], low), min(stop[row], first[row] + length, low + grid.shape[1])):
                grid[server[row], slot - low] += values[offset + slot - first[row]]
