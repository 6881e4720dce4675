"""The waiting tasks under EASY, in order of arrival.

The engine's own queue is a heap, which can only give up its head. Backfilling must go through the tasks in order, and
take one out from the middle, so it keeps them in a plain array as well: the *line*. Beside each task it notes what is
known about its lack of room, so that the next event need not find that out again.

`Books.queue` still holds the same tasks with the head first, for the code that reads its size or its head. Behind the
head it is in no order.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record, record_type
from wattbook.engines.event import heap
from wattbook.engines.event.books import Tasks
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.room import EXTRA, FREE
from wattbook.jit import inlined

# What backfilling knows about a waiting task.
WAITER = np.dtype(
    [
        ("request", "f8", RESOURCE_COUNT),  # of one part
        ("all_cores", "f8"),  # of all parts together
        ("run_s", "f8"),  # its estimated run time on the slowest server
        ("parts", "i4"),
        ("entry", "i4"),  # its place in `Books.queue`
        ("missing", "i4"),  # it needs room on at least so many more servers; 0 if that is not known
        ("partition", "u2"),
        ("room_kind", "u2"),  # the kind of room that `missing` is about: `FREE` or `EXTRA`
    ],
    align=True,
)
COUNTS = record_type(
    {
        "first": int,  # where the head is in `Line.order`
        "blocked": int,  # so many tasks at the front, the head aside, had no room when they were last tried
        "need_extra": int,  # the waiting tasks whose `room_kind` is `EXTRA`
        "slowest": float,  # the speed of the slowest server
    }
)


class Line(NamedTuple):
    """The waiting tasks. A task's *place* is its distance from the head."""

    counts: np.recarray  # one record of `COUNTS`
    order: np.ndarray  # their numbers, from ``counts[0].first`` on
    waiters: np.recarray  # a `WAITER` for each task of the workload, by number


def prepare(tasks: int, slowest: float) -> Line:
    """An empty line for so many tasks, on servers of which the slowest has this speed."""
    counts = np.zeros(1, COUNTS)
    counts["slowest"] = slowest
    return Line(
        counts=counts.view(np.recarray),
        order=np.empty(tasks, np.uint32),
        waiters=np.empty(tasks, WAITER).view(np.recarray),
    )


@inlined
def task_at(place: int, line: Line) -> int:
    """The number of the task at this place. The head is at 0."""
    return int(line.order[line.counts[0].first + place])


@inlined
def join(t: int, tasks: Tasks, line: Line, queue: Heap) -> None:
    """Put task t, which has just been pushed on the queue, at the end of the line."""
    counts = line.counts[0]
    if heap.size(queue) == 1:  # start afresh, since the queue may have been cleared during a pause
        counts.first = 0
        counts.blocked = 0
        counts.need_extra = 0
    line.order[counts.first + heap.size(queue) - 1] = t
    waiter = line.waiters[t]
    for r in range(RESOURCE_COUNT):
        waiter.request[r] = tasks.requests[t, r] if r < tasks.requests.shape[1] else 0.0
    waiter.all_cores = tasks.requests[t, CORES] * tasks.parts[t]
    waiter.run_s = min(tasks.estimate[t] / counts.slowest, tasks.timeout[t])
    waiter.parts = tasks.parts[t]
    waiter.partition = tasks.partition[t]
    waiter.entry = heap.size(queue)
    waiter.missing = 0
    waiter.room_kind = FREE


@inlined
def set_kind(kind: int, waiter: Record, line: Line) -> None:
    """Change a task over to the other kind of room. How many servers it is missing there is not yet known."""
    waiter.room_kind = kind
    waiter.missing = 0
    line.counts[0].need_extra += 1 if kind == EXTRA else -1


@inlined
def leave(place: int, line: Line, queue: Heap) -> int:
    """Take the task at this place out of the line and the queue, and return its number."""
    counts = line.counts[0]
    t = task_at(place, line)

    # Close the gap by moving the tasks ahead of it back by one. There are at most `backfilling.DEPTH` of them.
    ahead = line.order[counts.first : counts.first + place + 1]
    for i in range(place, 0, -1):
        ahead[np.uintp(i)] = ahead[np.uintp(i - 1)]  # unsigned, or each would be checked for being negative
    counts.first += 1
    if place < counts.blocked:
        counts.blocked -= 1
    if line.waiters[t].room_kind == EXTRA:
        counts.need_extra -= 1

    # In the queue, a new head moves to the front, and the last entry fills whichever gap is left.
    size = heap.size(queue)
    gap = line.waiters[t].entry
    if place == 0 and size > 1:
        head = task_at(0, line)
        gap = line.waiters[head].entry
        _put_in_queue(head, 1, line, queue)
    if gap < size:
        _put_in_queue(queue.items[size], gap, line, queue)
    queue.keys[size] = np.inf
    queue.items[0] = size - 1
    return t


@inlined
def _put_in_queue(t: int, entry: int, line: Line, queue: Heap) -> None:
    queue.items[entry] = t
    line.waiters[t].entry = entry
