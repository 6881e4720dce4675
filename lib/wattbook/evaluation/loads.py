"""What a schedule asks of each server over time, in chunks, since profiles can make tens of millions of rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core.schedule import Schedule, Timeline, entry, floats, integers, slack, timeline
from wattbook.core.workload import SLOT_S, Profiles, column, read_only
from wattbook.jit import kernel


class Loads(NamedTuple):
    """What servers are asked for in a stretch of time: rows of ``server, start, end, cores``, and their timeline."""

    start: float
    end: float
    rows: pd.DataFrame
    timeline: Timeline


def loads(schedule: Schedule, chunk: int = 2_000_000) -> Iterator[Loads]:
    """The placements themselves, or with profiles the use in each step, about `chunk` rows at a time.

    With profiles, one row must show whether its server is overloaded. So wherever tasks may use more than they
    hold, the rows of each server are added up.
    """
    rows = schedule.placements
    if schedule.usage is None or rows.empty:
        yield Loads(-np.inf, np.inf, rows, schedule.timeline)
    elif schedule.slotted and _fill_whole_slots(rows):
        yield from _by_slot(rows, schedule.usage, chunk)
    else:
        for load in _by_step(rows, schedule.usage, chunk):
            within_requests = not schedule.slotted and (load.rows["cores"] <= load.rows["held"]).all()
            yield load if within_requests else _per_server(load)


def _fill_whole_slots(rows: pd.DataFrame) -> bool:
    """Whether every placement starts and ends on the edge of a slot."""
    for name in ("start", "end"):
        slots = (floats(rows, name) - rows.start.min()) / SLOT_S
        if (SLOT_S * abs(slots - np.rint(slots))).max() > slack(rows.end.max()):
            return False
    return True


def _per_server(load: Loads) -> Loads:
    """The same load as a row for each stretch in which a server's total stays the same."""
    rows = load.rows
    cores = floats(rows, "cores")
    work = read_only(cores * column(rows, "speed", 1.0))
    found = _add_up(load.timeline, integers(rows, "server"), cores, work)
    server, start, end, total_cores, total_work = found.T
    table = pd.DataFrame({"server": server.astype(int), "start": start, "end": end, "cores": total_cores})
    if "speed" in rows:
        table["speed"] = total_work / total_cores
    return _with_timeline(load.start, load.end, table)


def _with_timeline(start: float, end: float, rows: pd.DataFrame) -> Loads:
    return Loads(start, end, rows, timeline(floats(rows, "start"), floats(rows, "end")))


@kernel
def _add_up(changes: Timeline, server: np.ndarray, cores: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Rows of server, start, end, cores in use and the rate of work."""
    size = server.max() + 1 if len(server) else 0
    since = np.zeros(size)
    tasks = np.zeros(size, np.int64)
    totals = np.zeros((size, 2))
    found = np.empty((len(changes.time), 5))
    count = 0
    for i in range(len(changes.time)):
        row, sign = entry(changes, i)
        s = server[row]
        now = changes.time[i]
        if now > since[s] and totals[s, 0] > 0:
            found[count] = float(s), since[s], now, totals[s, 0], totals[s, 1]
            count += 1
        since[s] = now
        tasks[s] += sign
        totals[s, 0] = totals[s, 0] + sign * cores[row] if tasks[s] else 0.0
        totals[s, 1] = totals[s, 1] + sign * work[row] if tasks[s] else 0.0
    return found[:count]


def _by_step(rows: pd.DataFrame, usage: Profiles, chunk: int) -> Iterator[Loads]:
    """Each placement cut into its profile's steps. The parts of a wide task share its use by their cores."""
    task = integers(rows, "task")
    start = floats(rows, "start")
    end = floats(rows, "end")
    held = floats(rows, "cores")
    parts = np.bincount(task, held)[task] / held
    step_s = usage.step_s / column(rows, "speed", 1.0)
    profile_steps = np.diff(usage.offsets)[task]
    chunks = 1 + int(((end - start) / step_s).sum() // chunk)
    cuts = np.linspace(start.min(), end.max(), chunks + 1)
    for low, high in pairwise([-np.inf, *cuts[1:-1], np.inf]):
        # The steps of each placement's profile that fall between `low` and `high`.
        first = np.floor((np.maximum(start, low) - start) / step_s)
        stop = np.ceil((np.minimum(end, high) - start) / step_s)
        counts = (np.minimum(stop, profile_steps) - first).clip(0).astype(np.int64)

        # A new row for each of those steps: the placement that it comes from, and its number in the profile.
        row = np.arange(len(rows)).repeat(counts)
        rows_before = counts.cumsum() - counts
        step = np.arange(len(row)) - (rows_before - first.astype(np.int64))[row]
        table = rows.iloc[row].assign(
            start=np.minimum(start[row] + step * step_s[row], end[row]).clip(low, high),
            end=np.minimum(start[row] + (step + 1) * step_s[row], end[row]).clip(low, high),
            cores=usage.values[usage.offsets[task[row]] + step] / parts[row],
            held=held[row],
        )
        yield _with_timeline(low, high, table)


def _by_slot(rows: pd.DataFrame, usage: Profiles, chunk: int) -> Iterator[Loads]:
    """A row for each busy server in each slot."""
    origin = rows.start.min()
    server = integers(rows, "server")
    task = integers(rows, "task")
    first = np.rint((floats(rows, "start") - origin) / SLOT_S).astype(np.int64)
    stop = np.rint((floats(rows, "end") - origin) / SLOT_S).astype(np.int64)
    servers = server.max() + 1
    width = max(chunk // servers, 1)  # slots in a chunk
    for low in range(0, stop.max(), width):
        grid = np.zeros((servers, width))
        _add_profiles(grid, low, server, task, first, stop, usage.offsets, usage.values)
        slot, busy = np.nonzero(grid.T)
        start = origin + SLOT_S * (low + slot)
        table = pd.DataFrame(
            {"server": busy, "start": start, "end": start + SLOT_S, "cores": grid[busy, slot]}, copy=False
        )
        high = low + width
        begins = origin + SLOT_S * low if low > 0 else -np.inf
        ends = origin + SLOT_S * high if high < stop.max() else np.inf
        yield _with_timeline(begins, ends, table)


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
    """Add each placement's use to a grid of servers by slots, which begins at the slot `low`."""
    high = low + grid.shape[1]
    for row in range(len(task)):
        if first[row] < high and stop[row] > low:
            offset = offsets[task[row]]
            length = offsets[task[row] + 1] - offset
            for slot in range(max(first[row], low), min(stop[row], first[row] + length, high)):
                grid[server[row], slot - low] += values[offset + slot - first[row]]
