"""The event engine: one loop over arrivals, departures and changes of plan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.hardware import Record
from wattbook.jit import inlined
from wattbook.schedule import COMPLETED, INTERRUPTED, REJECTED
from wattbook.scheduling import heap
from wattbook.scheduling.fleet import Fleet, booted, follow, grains, occupy, rest, sleep_before, switch
from wattbook.scheduling.heap import Heap
from wattbook.scheduling.interface import WAIT, fits

DONE, NO_SUCH_SERVER, DOES_NOT_FIT, STALLED = range(4)


class Tasks(NamedTuple):
    """The workload's columns, and what the engine needs beside them."""

    submit: np.ndarray
    duration: np.ndarray
    cores: np.ndarray
    estimate: np.ndarray
    memory: np.ndarray
    storage: np.ndarray
    priority: np.ndarray
    deadline: np.ndarray
    timeout: np.ndarray
    draw: np.ndarray
    arrivals: np.ndarray  # the tasks that need a server, in order of release
    release: np.ndarray  # when each of those may start
    rank: np.ndarray  # and its place in the order of the queue discipline


class Plan(NamedTuple):
    """From each time on, so many servers from the top of the ranking are awake. Empty means on demand."""

    times: np.ndarray
    counts: np.ndarray
    ranking: np.ndarray


class Books(NamedTuple):
    """What a run writes. `offer[0]` is the task that the policy sees, and `rows[0]` counts the placements."""

    offer: np.recarray
    running: Heap
    queue: Heap
    rows: np.ndarray
    task: np.ndarray
    server: np.ndarray
    start: np.ndarray
    end: np.ndarray
    outcome: np.ndarray
    wait: np.ndarray


def run(
    choose: Callable, tasks: Tasks, plan: Plan, queue_limit: int, fleet: Fleet, books: Books
) -> tuple[int, int]:
    """Schedule every task. Returns `DONE`, or what the policy did wrong and the server that it named."""
    queue, running, offer = books.queue, books.running, books.offer[0]
    arrived, step, planned = 0, 0, 0
    while True:
        next_arrival = tasks.release[arrived] if arrived < len(tasks.release) else np.inf
        next_step = plan.times[step] if step < len(plan.times) else np.inf
        now = min(next_arrival, heap.first(running), next_step)
        if now == np.inf:
            if not heap.size(queue):
                sleep_before(fleet, now)
                return DONE, 0
            if _fits_somewhere(offer, tasks, tasks.arrivals[queue.items[1]], fleet):
                return STALLED, 0
            heap.pop(queue)  # the plan never opens a server for it, so it stays rejected
            now = offer.now
        if heap.first(fleet.timers) < now:
            sleep_before(fleet, now)
        while heap.first(running) <= now:
            row = heap.pop(running)
            if row >= 0:
                _finish(row, now, tasks, fleet, books)
            else:
                booted(fleet, ~row, now)
        if next_step <= now:
            follow(fleet, plan.ranking, planned, plan.counts[step], now, running)
            step, planned = step + 1, plan.counts[step]

        # Offer the head of the queue until it has to wait, and then each newcomer that would go before it.
        offer.now, blocked = now, False
        while True:
            from_queue = heap.size(queue) > 0 and not blocked
            if from_queue:
                place = queue.items[1]
            elif arrived < len(tasks.release) and tasks.release[arrived] <= now:
                place, arrived = arrived, arrived + 1
            else:
                break
            s = WAIT
            if from_queue or tasks.rank[place] < heap.first(queue):
                offer.waiting = heap.size(queue) - from_queue
                _describe(offer, tasks, tasks.arrivals[place])
                s = choose(offer, fleet.servers, fleet.state)
            if s == WAIT:
                if not from_queue and heap.size(queue) < queue_limit:
                    heap.push(queue, tasks.rank[place], place)
                blocked = True
                continue
            if not 0 <= s < len(fleet.servers):
                return NO_SUCH_SERVER, s
            if not fits(offer, fleet.servers[s]):
                return DOES_NOT_FIT, s
            if from_queue:
                heap.pop(queue)
            _start(offer, s, tasks, fleet, books)


@inlined
def _describe(offer: Record, tasks: Tasks, t: int) -> None:
    offer.number, offer.submit, offer.estimate = t, tasks.submit[t], tasks.estimate[t]
    offer.priority, offer.deadline, offer.draw = tasks.priority[t], tasks.deadline[t], tasks.draw[t]
    offer.cores, offer.memory, offer.storage = _request(tasks, t)


@inlined
def _request(tasks: Tasks, t: int) -> tuple[float, float, float]:
    if tasks.memory[t] or tasks.storage[t]:
        return grains(tasks.cores[t]), grains(tasks.memory[t]), grains(tasks.storage[t])
    return grains(tasks.cores[t]), 0.0, 0.0


@inlined
def _fits_somewhere(offer: Record, tasks: Tasks, t: int, fleet: Fleet) -> bool:
    _describe(offer, tasks, t)
    found = False
    for s in range(len(fleet.servers)):
        found |= fits(offer, fleet.servers[s])
    return found


@inlined
def _start(offer: Record, s: int, tasks: Tasks, fleet: Fleet, books: Books) -> None:
    server, t, row = fleet.servers[s], offer.number, books.rows[0]
    if not server.awake:
        switch(fleet, s, not server.awake, server.open, offer.now)
    cores, memory, storage = _request(tasks, t)
    if not server.tasks:
        fleet.state.labels[server.slot] = offer.label
    occupy(fleet, s, 1, cores, memory, storage)
    start, needed = max(offer.now, server.ready_at), tasks.duration[t] / server.speed
    end = start + min(needed, tasks.timeout[t])
    server.busy_until = max(
        server.busy_until, start + min(tasks.estimate[t] / server.speed, tasks.timeout[t])
    )
    books.task[row], books.server[row], books.start[row], books.end[row] = t, s, start, end
    books.outcome[t] = INTERRUPTED if needed > tasks.timeout[t] else COMPLETED
    books.wait[t] = start - tasks.submit[t]
    books.rows[0] += 1
    heap.push(books.running, end, row)


@inlined
def _finish(row: int, now: float, tasks: Tasks, fleet: Fleet, books: Books) -> None:
    cores, memory, storage = _request(tasks, books.task[row])
    occupy(fleet, books.server[row], -1, cores, memory, storage)
    rest(fleet, books.server[row], now)


def open_books(tasks: Tasks, offer: np.recarray, boots: int) -> Books:
    """Books in which every task is rejected until it starts, except those of no duration, which are done."""
    count, instant = len(tasks.arrivals), tasks.duration == 0
    outcome, wait = np.full(len(instant), REJECTED, np.int8), np.full(len(instant), np.nan)
    outcome[instant], wait[instant] = COMPLETED, 0.0
    rows = (np.empty(count, dtype) for dtype in (np.int32, np.int32, float, float))
    return Books(
        offer, heap.empty(count + boots), heap.empty(count), np.zeros(1, np.int64), *rows, outcome, wait
    )  # type: ignore[call-arg]
