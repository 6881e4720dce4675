"""How servers change during a run: taking and releasing work, waking, sleeping and following a plan."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record
from wattbook.engines.event import heap
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.indexes import RANKING, SERVER_AT, reindex
from wattbook.engines.event.interface import State, awake_w
from wattbook.jit import inlined, jitable

GRAIN = 1e9  # requests and free room are whole billionths, so that adding and removing them never drifts
# One period in which a server is awake: when it was woken, when it had booted, and when it went back to sleep.
STINT = np.dtype([("server", "i4"), ("wake", "f8"), ("ready", "f8"), ("sleep", "f8")], align=True)


class Fleet(NamedTuple):
    """The servers, and the record of when each was awake."""

    servers: np.recarray
    state: State
    stints: np.recarray  # a `STINT` for each time that a server was woken
    wakings: np.ndarray  # ``wakings[0]`` of those are filled in
    timers: Heap  # the empty servers, by the time at which they are to sleep


def grains(requests: np.ndarray) -> np.ndarray:
    """Requests rounded down to whole billionths, so that ten tenths, or three thirds, fit in one."""
    rounded = requests * GRAIN
    rounded *= 1 + 1e-15
    np.floor(rounded, out=rounded)
    rounded /= GRAIN
    return rounded


@inlined
def less(free: float, taken: float) -> float:
    """``free - taken``, rounded to whole billionths."""
    return np.rint((free - taken) * GRAIN) / GRAIN


@inlined
def occupy(fleet: Fleet, s: int, sign: int, requests: np.ndarray, t: int) -> None:
    """Let a part of task t hold its resources on server s (`sign` 1), or release them (`sign` -1)."""
    server = fleet.servers[s]
    module = fleet.state.modules[server.module]
    server.tasks += sign
    module.busy_cores = less(module.busy_cores, -sign * requests[t, CORES])
    if server.tasks:
        for r in range(requests.shape[1]):
            server.free[r] = less(server.free[r], sign * requests[t, r])
    else:
        for r in range(RESOURCE_COUNT):
            server.free[r] = server.capacity[r]
        server.gpu_relief = 0.0
        server.relief = 0.0
        server.busy_until = -np.inf
        server.label = 0.0
    _refresh(fleet, s)


@inlined
def _refresh(fleet: Fleet, s: int) -> None:
    """Bring a server's power, its module's power and the indexes up to date after it changed."""
    server = fleet.servers[s]
    state = fleet.state
    watts = awake_w(server, 0.0, 0.0, state) if server.awake else server.sleep_w
    state.modules[server.module].power_w += watts - server.power_w
    server.power_w = watts
    reindex(s, fleet.servers, state)


@jitable
def switch(fleet: Fleet, s: int, awake: bool, is_open: bool, now: float) -> None:
    """Wake a server or put it to sleep, and open or close it to new tasks."""
    server = fleet.servers[s]
    state = fleet.state
    tally = state.tally[0]
    is_spare = is_open and not awake
    was_spare = server.open and not server.awake
    state.groups[server.group].spare += int(is_spare) - int(was_spare)
    if awake and not server.awake:
        server.ready_at = now + server.boot_s
        server.stint = fleet.wakings[0]
        fleet.wakings[0] += 1
        stint = fleet.stints[server.stint]
        stint.server = s
        stint.wake = now
        stint.ready = server.ready_at
        stint.sleep = np.inf
        server.awake_place = tally.awake
        state.awake[server.awake_place] = s
    elif server.awake and not awake:
        fleet.stints[server.stint].sleep = now
        last = state.awake[tally.awake - 1]  # takes this server's place in the list
        state.awake[server.awake_place] = last
        fleet.servers[last].awake_place = server.awake_place
    more_awake = int(awake) - int(server.awake)
    tally.awake += more_awake
    state.modules[server.module].awake += more_awake
    server.awake = awake
    server.open = is_open
    _refresh(fleet, s)


@inlined
def set_awake(fleet: Fleet, s: int, awake: bool, now: float) -> None:
    """Wake server s, or put it to sleep."""
    # Without `bool`, numba compiles `switch` for each literal.
    switch(fleet, s, bool(awake), fleet.servers[s].open, now)


@inlined
def set_open(fleet: Fleet, s: int, is_open: bool, now: float) -> None:
    """Open server s to new tasks, or close it."""
    switch(fleet, s, fleet.servers[s].awake, bool(is_open), now)


@inlined
def start_idle_timer(fleet: Fleet, s: int, now: float) -> None:
    """Start the countdown to sleep of a server that is empty, unless the plan keeps it awake."""
    server = fleet.servers[s]
    if _may_sleep(server):
        server.sleep_at = now + server.idle_timeout_s if server.open else now
        if not server.has_timer:  # one timer per server: a timer that rings early is set again
            server.has_timer = True
            heap.push(fleet.timers, server.sleep_at, s)


@inlined
def _may_sleep(server: Record) -> bool:
    return server.tasks == 0 and server.awake and not server.planned


@jitable
def sleep_before(fleet: Fleet, now: float) -> None:
    """Put to sleep the servers whose time ran out before now. At one instant, sleep comes last."""
    while heap.first(fleet.timers) < now:
        s = heap.pop(fleet.timers)
        server = fleet.servers[s]
        server.has_timer = _may_sleep(server) and server.sleep_at >= now
        if server.has_timer:
            heap.push(fleet.timers, server.sleep_at, s)
        elif _may_sleep(server):
            set_awake(fleet, s, False, server.sleep_at)


@jitable
def follow_plan(fleet: Fleet, before: int, after: int, now: float, events: Heap) -> None:
    """Keep the first `after` servers of the ranking awake, where the plan had `before`.

    The others finish their tasks and sleep. A server takes no tasks while it boots. So ``~s``, which is negative, is
    added to the `events` for the moment that it is up.
    """
    for place in range(min(before, after), max(before, after)):
        s = fleet.state.orders[RANKING, SERVER_AT, place]
        wanted = place < after
        server = fleet.servers[s]
        server.planned = wanted
        switch(fleet, s, wanted or server.awake, wanted and server.open, now)
        if wanted and server.ready_at > now:
            heap.push(events, server.ready_at, ~s)
        open_if_booted(fleet, s, now)
        start_idle_timer(fleet, s, now)


@jitable
def open_if_booted(fleet: Fleet, s: int, now: float) -> None:
    """Open a server to tasks if it is up and the plan still wants it."""
    server = fleet.servers[s]
    if server.planned and server.ready_at <= now:
        set_open(fleet, s, True, now)
