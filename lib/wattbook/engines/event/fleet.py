"""How servers change during a run: taking and releasing work, waking, sleeping and following a plan."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record
from wattbook.engines.event import heap
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.indexes import RANKING, reindex
from wattbook.engines.event.interface import State, awake_w
from wattbook.jit import inlined, jitable

GRAIN = 1e9  # requests and free room are whole billionths, so that adding and removing them never drifts
STINT = np.dtype([("server", "i4"), ("wake", "f8"), ("ready", "f8"), ("sleep", "f8")], align=True)


class Fleet(NamedTuple):
    """`stints` gets a record per waking, `wakings[0]` of them so far. `timers` holds the empty servers."""

    servers: np.recarray
    state: State
    stints: np.recarray
    wakings: np.ndarray
    timers: Heap


def grains(requests: np.ndarray) -> np.ndarray:
    """Requests rounded down to whole billionths, so that ten tenths, or three thirds, fit in one."""
    rounded = requests * GRAIN
    rounded *= 1 + 1e-15
    np.floor(rounded, out=rounded)
    rounded /= GRAIN
    return rounded


@inlined
def less(free: float, taken: float) -> float:
    """The difference, back on the grid of billionths."""
    return np.rint((free - taken) * GRAIN) / GRAIN


@inlined
def occupy(fleet: Fleet, s: int, sign: int, requests: np.ndarray, t: int) -> None:
    """Give task t's resources to it (sign 1), or take them back (sign -1)."""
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
    state.groups[server.group].spare += int(is_open and not awake) - int(server.open and not server.awake)
    if awake and not server.awake:
        server.ready_at = now + server.boot_s
        server.stint = fleet.wakings[0]
        fleet.wakings[0] += 1
        stint = fleet.stints[server.stint]
        stint.server = s
        stint.wake = now
        stint.ready = server.ready_at
        stint.sleep = np.inf
        server.slot = tally.awake
        state.awake[server.slot] = s
    elif server.awake and not awake:
        fleet.stints[server.stint].sleep = now
        last = state.awake[tally.awake - 1]  # takes this server's place in the list
        state.awake[server.slot] = last
        fleet.servers[last].slot = server.slot
    tally.awake += int(awake) - int(server.awake)
    state.modules[server.module].awake += int(awake) - int(server.awake)
    server.awake = awake
    server.open = is_open
    _refresh(fleet, s)


@inlined
def set_awake(fleet: Fleet, s: int, awake: bool, now: float) -> None:
    switch(fleet, s, bool(awake), fleet.servers[s].open, now)  # a literal would compile `switch` once more


@inlined
def set_open(fleet: Fleet, s: int, is_open: bool, now: float) -> None:
    switch(fleet, s, fleet.servers[s].awake, bool(is_open), now)


@inlined
def rest(fleet: Fleet, s: int, now: float) -> None:
    """Start the countdown to sleep of a server that is empty, unless the plan keeps it awake."""
    server = fleet.servers[s]
    if _may_sleep(server):
        server.sleep_at = now + server.idle_timeout_s if server.open else now
        if not server.timed:  # one timer per server: a timer that rings early is set again
            server.timed = True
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
        server.timed = _may_sleep(server) and server.sleep_at >= now
        if server.timed:
            heap.push(fleet.timers, server.sleep_at, s)
        elif _may_sleep(server):
            set_awake(fleet, s, False, server.sleep_at)


@jitable
def follow(fleet: Fleet, before: int, after: int, now: float, events: Heap) -> None:
    """Keep the first `after` servers of the ranking awake, where the plan had `before`. The others drain.

    A server takes no tasks while it boots: ~s is added to the events for the moment that it is up.
    """
    for place in range(min(before, after), max(before, after)):
        s = fleet.state.orders[RANKING, 0, place]
        wanted = place < after
        server = fleet.servers[s]
        server.planned = wanted
        switch(fleet, s, wanted or server.awake, wanted and server.open, now)
        if wanted and server.ready_at > now:
            heap.push(events, server.ready_at, ~s)
        booted(fleet, s, now)
        rest(fleet, s, now)


@jitable
def booted(fleet: Fleet, s: int, now: float) -> None:
    """Open a server to tasks if it is up and the plan still wants it."""
    server = fleet.servers[s]
    if server.planned and server.ready_at <= now:
        set_open(fleet, s, True, now)
