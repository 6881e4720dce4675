"""Our placement: efficient servers first, and among those, the one where the task adds the least idle energy.

A task adds idle energy for as long as it outlasts a server's other tasks. The tasks that come next can share that
time, so it counts for less on a server with more room. A burst of long tasks thus fills one fresh server, and not the
gaps of many that would otherwise empty. Aligning lifetimes follows Barbalho et al. (MLSys 2023).
"""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.indexes import (
    AWAKE_BY_EFFICIENCY,
    BY_EFFICIENCY,
    WAIT,
    place_after,
    search,
    search_with,
)
from wattbook.engines.event.interface import State, efficient_first, estimate_error, fits
from wattbook.jit import inlined, jitable

MAX_ERROR = 0.25  # the default `max_error`
BATCH_S = 10.0  # the default `batch_s`
CANDIDATES = 16  # awake servers looked at, so that a choice costs the same in any cluster
ROOMY = 0.75  # the free share of a server beside which no other is woken
# For each awake server, the share of one server's cores that the next tasks are expected to take.
SHARERS = 1 / 8
MARGIN_S = 60.0  # added to the cost of waking, so that none is woken to gain a few seconds
ORDERING = 0.01  # the share of a batch's time in which its tasks are let go, one after the other
TURNS = 1e4  # steps within that time: few enough that the seconds of a date can tell them apart


@jitable
def auto(task: Record, servers: np.recarray, state: State, max_error: float = MAX_ERROR) -> int:
    """Among the most efficient servers with room, the first that stays awake anyway, or else the cheapest to keep.

    Parameters
    ----------
    max_error
        While `wb.estimate_error` is above this, the estimates are not used, and this is `efficient-first`.
    """
    best = efficient_first(task, servers, state)
    if best == WAIT or estimate_error(state) > max_error:
        return best
    inefficiency = servers[best].inefficiency
    least = idle_cost(task, servers[best], state)
    s = best

    # Try the next few awake servers that are as efficient.
    for _ in range(CANDIDATES):
        if least == 0:
            return best
        place = place_after(AWAKE_BY_EFFICIENCY, s, state)
        s = search(AWAKE_BY_EFFICIENCY, place, task, servers, state)
        if s == WAIT or servers[s].inefficiency > inefficiency:
            break
        cost = idle_cost(task, servers[s], state)
        if cost < least:
            best = s
            least = cost

    # Two more are worth a look: where the last long task went, and one that is nearly or wholly empty.
    last_extended = state.tally[0].extended
    roomy = roomy_server(task, servers[best], servers, state)
    for s in (last_extended, roomy):
        if s != WAIT and fits(task, servers[s]) and servers[s].inefficiency <= inefficiency:
            cost = idle_cost(task, servers[s], state)
            if cost < least:
                best = s
                least = cost
    return best


@inlined
def idle_cost(task: Record, server: Record, state: State) -> float:
    """The added seconds for which the task would keep the server awake, divided by the share that others could use.

    Waking a server counts as the seconds of idling that would take the same energy.
    """
    if server.planned:  # it stays awake whatever it runs
        return 0.0
    added_s = task.estimate / server.speed
    if not server.awake:
        switching_s = (server.switch_on_j + server.switch_off_j) / max(server.idle_w, 1.0)
        added_s += switching_s + server.boot_s + server.idle_timeout_s + MARGIN_S
    elif server.tasks:
        # Tasks that are overdue are expected to go on for as long again.
        added_s -= abs(server.busy_until - task.now)
    usable = min(server.free_cores / server.cores, SHARERS * state.tally[0].awake)
    return max(added_s, 0.0) / max(usable, 1e-9)


@jitable
def roomy_server(task: Record, like: Record, servers: np.recarray, state: State) -> int:
    """An awake server `like` this one that is nearly empty. Failing that a sleeping one, unless tasks are waiting."""
    s = search_with(ROOMY * like.cores, AWAKE_BY_EFFICIENCY, 0, task, servers, state)
    if task.waiting or (s != WAIT and servers[s].inefficiency <= like.inefficiency):
        return s
    return search_with(like.cores, BY_EFFICIENCY, 0, task, servers, state)


@jitable
def in_batches(task: Record, state: State, batch_s: float = BATCH_S, max_error: float = MAX_ERROR) -> float:
    """Hold each task until its batch is over, and then let the longest go first, so that they choose their servers first.

    Parameters
    ----------
    batch_s
        The longest that a task is held, in seconds. Batches are counted from the first submission.
    max_error
        While `wb.estimate_error` is above this, the order would be wrong, so no task is held.
    """
    if not 0 <= batch_s < np.inf:
        raise ValueError("batch_s must be finite and zero or more")
    if task.asked or batch_s == 0 or estimate_error(state) > max_error:
        return task.now
    period_s = (1 - ORDERING) * batch_s
    batch_end = (np.floor((task.now - state.origin) / period_s) + 1) * period_s
    turn = np.rint(TURNS / (1 + np.log1p(task.estimate))) / TURNS  # from 0 for the longest task to 1
    return state.origin + batch_end + turn * ORDERING * batch_s
