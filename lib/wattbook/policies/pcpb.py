"""PCPB, from section 4.2 of Globa et al. (2019), doi:10.5772/intechopen.86874."""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.interface import WAIT, State, added_w, awake_servers, can_wake, first_spare, fits
from wattbook.jit import inlined_array, jitable


@jitable
def pcpb(task: Record, servers: np.recarray, state: State) -> int:
    """Among the servers with room, the best sum of places by added power (Eq. 3) and by flops.

    Equal values share a place. Equal marks go to the least added power. Looks at every awake server.
    """
    return _best_mark(task, servers, state)


@inlined_array
def _best_mark(task: Record, servers: np.recarray, state: State) -> int:
    found = np.empty((5, state.tally[0].awake + len(state.groups)))
    number, copies, watts, slowness, mark = found[0], found[1], found[2], found[3], found[4]
    count = 0
    for s in awake_servers(state):
        if fits(task, servers[s]):
            number[count], copies[count], count = s, 1, count + 1
    for group in state.groups:  # one sleeping server stands for all of its kind in its module
        s = first_spare(group, task, servers, state) if can_wake(group, task, servers) else WAIT
        if s != WAIT:
            number[count], copies[count], count = s, group.spare, count + 1
    for i in range(count):
        server = servers[int(number[i])]
        watts[i], slowness[i], mark[i] = (
            np.rint(1e6 * added_w(task, server, state)),
            -server.cores * server.speed,
            0,
        )
    _add_places(watts[:count], copies, mark)
    _add_places(slowness[:count], copies, mark)
    best = 0
    for i in range(count):
        if (-mark[i], watts[i], number[i]) < (-mark[best], watts[best], number[best]):
            best = i
    return int(number[best]) if count else WAIT


@inlined_array
def _add_places(costs: np.ndarray, copies: np.ndarray, mark: np.ndarray) -> None:
    """Add to each mark how many servers have a higher cost."""
    if len(costs) <= 32:  # where counting is quicker than sorting
        for i in range(len(costs)):
            for j in range(len(costs)):
                mark[i] += copies[j] * (costs[j] > costs[i])
        return
    passed, worse, last = 0.0, 0.0, np.inf
    for i in np.argsort(costs)[::-1]:
        if costs[i] < last:
            worse, last = passed, costs[i]
        mark[i] += worse
        passed += copies[i]
