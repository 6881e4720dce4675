"""Offering one task to the policy, and starting and finishing it. A wide task has equal parts on several servers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.core.schedule import COMPLETED, INTERRUPTED, REJECTED
from wattbook.engines.event import heap
from wattbook.engines.event.fleet import Fleet, grains, occupy, rest, switch
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.interface import TASK, WAIT, fits
from wattbook.jit import inlined, jitable

CHOSEN, WAITS, NO_SUCH_SERVER, DOES_NOT_FIT, STALLED, DONE = range(6)


class Tasks(NamedTuple):
    """The workload's columns, with requests for each part, and what the engine needs beside them."""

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
    parts: np.ndarray
    arrivals: np.ndarray  # the tasks that need a server, in order of release
    release: np.ndarray  # when each of those may start
    rank: np.ndarray  # and its place in the order of the queue discipline


class Books(NamedTuple):
    """What a run writes. `offer[0]` is the task that the policy sees, and `rows[0]` counts the placements.

    `speed` is that of each placement's slowest part. It is empty where every server has speed 1.
    """

    offer: np.recarray
    chosen: np.ndarray
    running: Heap
    queue: Heap
    rows: np.ndarray
    task: np.ndarray
    server: np.ndarray
    start: np.ndarray
    end: np.ndarray
    speed: np.ndarray
    outcome: np.ndarray
    wait: np.ndarray


def open_books(tasks: Tasks, rows: int, servers: np.recarray, boots: int) -> Books:
    """Books in which every task is rejected until it starts, except those of no duration, which are done."""
    instant = tasks.duration == 0
    outcome, wait = np.full(len(instant), REJECTED, np.int8), np.full(len(instant), np.nan)
    outcome[instant], wait[instant] = COMPLETED, 0.0
    return Books(
        offer=np.zeros(1, TASK).view(np.recarray),
        chosen=np.zeros(len(servers), np.int64),
        running=heap.empty(rows + boots),
        queue=heap.empty(len(tasks.arrivals)),
        rows=np.zeros(1, np.int64),
        task=np.empty(rows, np.int32),
        server=np.empty(rows, np.int32),
        start=np.empty(rows),
        end=np.empty(rows),
        speed=np.empty(rows if (servers["speed"] != 1).any() else 0),
        outcome=outcome,
        wait=wait,
    )


@inlined
def request(tasks: Tasks, t: int) -> tuple[float, float, float]:
    """The cores, memory and storage of one part."""
    if tasks.memory[t] or tasks.storage[t]:
        return grains(tasks.cores[t]), grains(tasks.memory[t]), grains(tasks.storage[t])
    return grains(tasks.cores[t]), 0.0, 0.0


@inlined
def describe(tasks: Tasks, t: int, books: Books) -> None:
    """Make task t the one on offer."""
    offer = books.offer[0]
    offer.number, offer.submit, offer.estimate = t, tasks.submit[t], tasks.estimate[t]
    offer.priority, offer.deadline, offer.draw = tasks.priority[t], tasks.deadline[t], tasks.draw[t]
    offer.cores, offer.memory, offer.storage = request(tasks, t)
    offer.parts = tasks.parts[t]


@jitable
def free_cores(modules: np.recarray) -> float:
    """A little more than all free cores together."""
    free = 1e-6
    for m in range(len(modules)):
        free += modules[m].cores - modules[m].busy_cores
    return free


@inlined
def ask(choose: Callable, fleet: Fleet, books: Books) -> int:
    """Have the policy choose a server for each part on offer. Those that it has chosen are closed meanwhile."""
    offer, servers, closed = books.offer[0], fleet.servers, 0
    if offer.parts > 1 and offer.parts * offer.cores > free_cores(fleet.state.modules):
        return WAITS
    while True:
        s = books.chosen[closed] = choose(offer, servers, fleet.state)
        status = WAITS if s == WAIT else NO_SUCH_SERVER
        if 0 <= s < len(servers):
            status = CHOSEN if fits(offer, servers[s]) else DOES_NOT_FIT
        if status != CHOSEN or closed + 1 == offer.parts:
            break
        switch(fleet, s, servers[s].awake, not servers[s].open, offer.now)
        closed += 1
    if status > WAITS:
        books.chosen[0] = s
        return status
    for part in range(closed):
        s = books.chosen[part]
        switch(fleet, s, servers[s].awake, not servers[s].open, offer.now)
    return status


@inlined
def start(tasks: Tasks, fleet: Fleet, books: Books) -> None:
    """Start the task on offer once all its servers are up, at the pace of the slowest."""
    offer = books.offer[0]
    t, begin, speed = offer.number, offer.now, np.inf
    cores, memory, storage = request(tasks, t)
    for part in range(int(tasks.parts[t])):
        s = books.chosen[part]
        server = fleet.servers[s]
        if not server.awake:
            switch(fleet, s, not server.awake, server.open, offer.now)
        if not server.tasks:
            fleet.state.labels[server.slot] = offer.label
        occupy(fleet, s, 1, cores, memory, storage)
        begin, speed = max(begin, server.ready_at), min(speed, server.speed)
    needed, expected = tasks.duration[t] / speed, begin + min(tasks.estimate[t] / speed, tasks.timeout[t])
    end = begin + min(needed, tasks.timeout[t])
    books.outcome[t], books.wait[t] = (
        INTERRUPTED if needed > tasks.timeout[t] else COMPLETED,
        begin - tasks.submit[t],
    )
    for part in range(int(tasks.parts[t])):
        s, row = books.chosen[part], books.rows[0]
        fleet.servers[s].busy_until = max(fleet.servers[s].busy_until, expected)
        books.task[row], books.server[row], books.start[row], books.end[row] = t, s, begin, end
        if len(books.speed):
            books.speed[row] = speed
        books.rows[0] += 1
        heap.push(books.running, end, row)


@inlined
def finish(row: int, now: float, tasks: Tasks, fleet: Fleet, books: Books) -> None:
    t, tally = books.task[row], fleet.state.tally[0]
    tally.finished += 1
    if tasks.estimate[t] != tasks.duration[t]:
        tally.misjudged += 1 - min(tasks.estimate[t], tasks.duration[t]) / max(
            tasks.estimate[t], tasks.duration[t]
        )
    cores, memory, storage = request(tasks, t)
    occupy(fleet, books.server[row], -1, cores, memory, storage)
    rest(fleet, books.server[row], now)
