"""Offering one task to the policy, and starting and finishing it."""

from collections.abc import Callable

import numpy as np

from wattbook.core.hardware import GPUS, Record
from wattbook.core.schedule import COMPLETED, INTERRUPTED
from wattbook.engines.event import heap
from wattbook.engines.event.books import (
    ALL,
    CHOSEN,
    DOES_NOT_FIT,
    NO_NUMBER,
    NO_SUCH_SERVER,
    WAITS,
    WITHOUT_GPUS,
    Books,
    Tasks,
)
from wattbook.engines.event.capping import add_rise, allows_the_rise, is_capped
from wattbook.engines.event.controlling import Control, ask_how_fast, level_of, rebook
from wattbook.engines.event.fleet import Fleet, occupy, set_awake, set_open, start_idle_timer
from wattbook.engines.event.indexes import WAIT
from wattbook.engines.event.interface import NO_ANSWER, State, awake_w, first_fit, fits
from wattbook.jit import inlined, jitable


@inlined
def put_on_offer(tasks: Tasks, t: int, books: Books) -> None:
    """Make task t the one on offer."""
    offer = books.offer[0]
    offer.number = t
    offer.submit = tasks.submit[t]
    offer.estimate = tasks.estimate[t]
    offer.priority = tasks.priority[t]
    offer.latency = tasks.latency[t]
    offer.deadline = tasks.deadline[t]
    offer.timeout = tasks.timeout[t]
    offer.latest = tasks.latest[t]
    offer.draw = tasks.draw[t]
    offer.parts = tasks.parts[t]
    for r in range(tasks.requests.shape[1]):
        offer.request[r] = tasks.requests[t, r]
    if books.may_use.shape[2] > 1:  # the cluster has several pools
        offer.partition = tasks.partition[t]
        _allow(ALL, offer, books.may_use)


@inlined
def _allow(which: int, task: Record, may_use: np.ndarray) -> None:
    """Let the task use `ALL` pools of its partition, or only those `WITHOUT_GPUS`."""
    for pool in range(may_use.shape[2]):
        task.may_use[pool] = may_use[task.partition, which, pool]


@inlined
def _spare_gpus(task: Record, fleet: Fleet, may_use: np.ndarray) -> None:
    """Keep a task that needs no GPU off the servers that have some, if another has room."""
    _allow(WITHOUT_GPUS, task, may_use)
    if _first_with_room(task, fleet.servers, fleet.state) == WAIT:
        _allow(ALL, task, may_use)


@jitable
def _first_with_room(task: Record, servers: np.recarray, state: State) -> int:
    """First fit, but not inlined, so that clusters without GPUs carry no second search in their loop."""
    return first_fit(task, servers, state)


@jitable
def free_cores(modules: np.recarray) -> float:
    """The free cores of the whole cluster, and a little more to allow for rounding."""
    free = 1e-6
    for m in range(len(modules)):
        free += modules[m].cores - modules[m].busy_cores
    return free


@jitable
def servers_with_room(task: Record, servers: np.recarray) -> int:
    """How many servers may take a part of the task now."""
    count = 0
    for s in range(len(servers)):
        if fits(task, servers[s]):
            count += 1
    return count


@inlined
def ask(choose: Callable, how_fast: Callable, control: Control | None, fleet: Fleet, books: Books) -> int:
    """Have the policy choose a server and a speed for each part of the task on offer.

    Returns `CHOSEN` with the servers in ``books.chosen``, `WAITS`, or the policy's mistake. No two parts may share a
    server, so each chosen server is closed while the policy is asked about the further parts.
    """
    offer = books.offer[0]
    if offer.parts > 1 and offer.parts * offer.cores > free_cores(fleet.state.modules):
        return WAITS
    has_pools = books.may_use.shape[2] > 1
    spares_gpus = has_pools and fleet.state.tally[0].second_resource == GPUS and not offer.gpus
    closed = 0
    while True:
        if spares_gpus:
            _spare_gpus(offer, fleet, books.may_use)
        s = choose(offer, fleet.servers, fleet.state)
        books.chosen[closed] = s
        if spares_gpus:  # a policy may still choose a server with GPUs on purpose
            _allow(ALL, offer, books.may_use)
        status = _judge(s, offer, fleet.servers)
        if status != CHOSEN or closed + 1 == offer.parts:
            break
        set_open(fleet, s, False, offer.now)
        closed += 1
    if status > WAITS:
        books.chosen[0] = s  # for the message
        return status
    for part in range(closed):
        set_open(fleet, books.chosen[part], True, offer.now)
    if control is not None and status == CHOSEN:
        status = ask_how_fast(how_fast, control, fleet, books)
        if status == CHOSEN and is_capped(control.cap) and not _stays_within_cap(control, fleet, books):
            control.cap.now[0].stopped = offer.number
            return WAITS
    return status


@inlined
def _stays_within_cap(control: Control, fleet: Fleet, books: Books) -> bool:
    """Whether the site stays within its cap if the task on offer starts on its chosen servers and levels."""
    offer = books.offer[0]
    for part in range(offer.parts):
        server = fleet.servers[books.chosen[part]]
        level = level_of(part, control, fleet, books)
        watts = awake_w(server, offer.cores * level.core_load, offer.gpus * level.gpu_load, fleet.state)
        add_rise(control.cap, server.module, watts - server.power_w)
    return allows_the_rise(control.cap, fleet.state)


@inlined
def _judge(s: int, task: Record, servers: np.recarray) -> int:
    """The status for an answer of `choose`. An answer of None means to wait, but only if no server has room."""
    if 0 <= s < len(servers):
        return CHOSEN if fits(task, servers[s]) else DOES_NOT_FIT
    if s == NO_ANSWER:
        return NO_NUMBER if servers_with_room(task, servers) else WAITS
    return WAITS if s == WAIT else NO_SUCH_SERVER


@inlined
def pace(control: Control | None, fleet: Fleet, books: Books) -> float:
    """The speed of the task on offer on its chosen servers: that of its slowest part."""
    slowest = np.inf
    for part in range(books.offer[0].parts):
        server = fleet.servers[books.chosen[part]]
        speed = server.speed
        if control is not None:
            speed *= level_of(part, control, fleet, books).speed
        slowest = min(slowest, speed)
    return slowest


@inlined
def start(tasks: Tasks, control: Control | None, fleet: Fleet, books: Books) -> None:
    """Put the task on offer on its chosen servers, and record its placements. It begins once they have all booted."""
    offer = books.offer[0]
    progress = books.progress[0]
    t = offer.number

    # Take the resources, and wake the servers that sleep.
    begin = offer.now
    for part in range(offer.parts):
        s = books.chosen[part]
        server = fleet.servers[s]
        if not server.awake:
            set_awake(fleet, s, True, offer.now)
        if not server.tasks:
            server.label = offer.label
        if control is not None:
            level = level_of(part, control, fleet, books)
            control.relief[progress.rows + part, 0] = offer.cores * (1 - level.core_load)
            control.relief[progress.rows + part, 1] = offer.gpus * (1 - level.gpu_load)
            _add_relief(server, progress.rows + part, 1, control)
            control.tick[0].waiting_cores -= offer.cores
        occupy(fleet, s, 1, tasks.requests, t)
        begin = max(begin, server.ready_at)

    # The engine goes by the true duration. The policy is told only of the end that the estimate gives.
    speed = pace(control, fleet, books)
    needed_s = tasks.duration[t] / speed
    end = begin + min(needed_s, tasks.timeout[t])
    expected_end = begin + min(tasks.estimate[t] / speed, tasks.timeout[t])
    if control is not None:
        rebook(t, begin, expected_end, control, fleet.state)
    books.outcome[t] = INTERRUPTED if needed_s > tasks.timeout[t] else COMPLETED
    books.wait[t] = begin - tasks.submit[t]

    # Record a placement for each part.
    for part in range(offer.parts):
        s = books.chosen[part]
        if expected_end > fleet.servers[s].busy_until:
            fleet.servers[s].busy_until = expected_end
            fleet.state.tally[0].extended = s
        row = progress.rows
        progress.rows += 1
        books.task[row] = t
        books.server[row] = s
        books.start[row] = begin
        books.end[row] = end
        if len(books.speed):
            books.speed[row] = speed
        heap.push(books.running, end, row)


@inlined
def _add_relief(server: Record, row: int, sign: int, control: Control) -> None:
    """Count a placement's lower level in its server's power (`sign` 1), or stop counting it (`sign` -1)."""
    server.relief += sign * control.relief[row, 0]
    server.gpu_relief += sign * control.relief[row, 1]


@inlined
def finish(row: int, now: float, tasks: Tasks, control: Control | None, fleet: Fleet, books: Books) -> None:
    """Give back what a placement held, and note how far its estimate was off."""
    t = books.task[row]
    s = books.server[row]
    tally = fleet.state.tally[0]
    tally.finished += 1
    if tally.doubt and tasks.estimate[t] != tasks.duration[t]:  # without doubt, all estimates are exact
        shorter = min(tasks.estimate[t], tasks.duration[t])
        tally.misjudged += 1 - shorter / max(tasks.estimate[t], tasks.duration[t])
    if control is not None:
        _add_relief(fleet.servers[s], row, -1, control)
        rebook(t, books.start[row], now, control, fleet.state)
    occupy(fleet, s, -1, tasks.requests, t)
    start_idle_timer(fleet, s, now)
