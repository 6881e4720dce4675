"""Best fit and round robin. First fit and efficient-first are searches, in `interface`."""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.indexes import ASLEEP_BY_SIZE, BY_NUMBER, WAIT, search
from wattbook.engines.event.interface import State, awake_servers, fits
from wattbook.jit import jitable


@jitable
def best_fit(task: Record, servers: np.recarray, state: State) -> int:
    """The server with room that has the fewest free cores. Looks at every awake server."""
    best = search(ASLEEP_BY_SIZE, 0, task, servers, state)
    least = np.inf if best == WAIT else servers[best].free_cores
    for s in awake_servers(state):
        free = servers[s].free_cores
        if (free >= task.cores) & (free <= least) and (free < least or s < best) and fits(task, servers[s]):
            best, least = s, free
    return best


@jitable
def round_robin(task: Record, servers: np.recarray, state: State) -> int:
    """The next server with room after the one chosen last."""
    s = search(BY_NUMBER, int(state.notes[0]), task, servers, state)
    if s == WAIT:
        s = search(BY_NUMBER, 0, task, servers, state)
    if s != WAIT:
        state.notes[0] = s + 1
    return s
