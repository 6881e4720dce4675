"""The queue under EASY, in order of arrival, so that tasks can be tried in turn and can leave from the middle.

`Books.queue` still holds the same tasks with the head first, for all that reads it. Behind the head it is in no order.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record, record_type
from wattbook.engines.event import heap
from wattbook.engines.event.books import Tasks
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.room import FREE, KEPT
from wattbook.jit import inlined

# A waiting task. `request` is that of one part, and `run_s` its estimate on the slowest server. In the `outlook` of the
# room that it was last tried in, it `lacks` at least so many servers. `entry` is its place in `Books.queue`.
WAITER = np.dtype(
    [("request", "f8", RESOURCE_COUNT), ("all_cores", "f8"), ("run_s", "f8")]
    + [(name, "i4") for name in ("parts", "entry", "lacks")]
    + [("partition", "u2"), ("outlook", "u2")],
    align=True,
)
# The line starts at `first`. The `settled` tasks at its front, but for the head, lacked room when they were last tried, and
# `kept_out` of all its tasks were tried in the outlook `KEPT`.
MARKS = record_type({"first": int, "settled": int, "kept_out": int, "slowest": float})


class Line(NamedTuple):
    """`order` has the numbers of the waiting tasks, and `waiters` a record for each number."""

    marks: np.recarray
    order: np.ndarray
    waiters: np.recarray


def prepare(tasks: int, slowest: float) -> Line:
    """An empty line for so many tasks, on servers of which the slowest has this speed."""
    marks = np.zeros(1, MARKS)
    marks["slowest"] = slowest
    return Line(
        marks.view(np.recarray), np.empty(tasks, np.uint32), np.empty(tasks, WAITER).view(np.recarray)
    )


@inlined
def task_at(place: int, line: Line) -> int:
    """The number of the task at this place. The head is at 0."""
    return int(line.order[line.marks[0].first + place])


@inlined
def join(t: int, tasks: Tasks, line: Line, queue: Heap) -> None:
    """Put task t, which has just been pushed on the queue, at the end of the line."""
    marks = line.marks[0]
    if heap.size(queue) == 1:  # the queue may have been cleared during a pause
        marks.first = 0
        marks.settled = 0
        marks.kept_out = 0
    line.order[marks.first + heap.size(queue) - 1] = t
    waiter = line.waiters[t]
    for r in range(RESOURCE_COUNT):
        waiter.request[r] = tasks.requests[t, r] if r < tasks.requests.shape[1] else 0.0
    waiter.all_cores = tasks.requests[t, CORES] * tasks.parts[t]
    waiter.run_s = min(tasks.estimate[t] / marks.slowest, tasks.timeout[t])
    waiter.parts = tasks.parts[t]
    waiter.partition = tasks.partition[t]
    waiter.entry = heap.size(queue)
    waiter.lacks = 0
    waiter.outlook = FREE


@inlined
def look_at(outlook: int, waiter: Record, line: Line) -> None:
    """Change a task over to the other outlook on the room, in which nothing is known of it yet."""
    waiter.outlook = outlook
    waiter.lacks = 0
    line.marks[0].kept_out += 1 if outlook == KEPT else -1


@inlined
def leave(place: int, line: Line, queue: Heap) -> int:
    """Take the task at this place out of the line and the queue, and return its number."""
    marks = line.marks[0]
    t = task_at(place, line)
    ahead = line.order[marks.first : marks.first + place + 1]
    for i in range(place, 0, -1):
        ahead[np.uintp(i)] = ahead[np.uintp(i - 1)]  # unsigned, or each would be checked for being negative
    marks.first += 1
    if place < marks.settled:
        marks.settled -= 1
    if line.waiters[t].outlook == KEPT:
        marks.kept_out -= 1

    size = heap.size(queue)
    gap = line.waiters[t].entry
    if place == 0 and size > 1:
        head = task_at(0, line)
        gap = line.waiters[head].entry
        _enter(head, 1, line, queue)
    if gap < size:
        _enter(queue.items[size], gap, line, queue)
    queue.keys[size] = np.inf
    queue.items[0] = size - 1
    return t


@inlined
def _enter(t: int, entry: int, line: Line, queue: Heap) -> None:
    queue.items[entry] = t
    line.waiters[t].entry = entry
