"""Best fit and round robin. First fit and efficient-first are searches, in `interface`."""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.indexes import ASLEEP_BY_SIZE, BY_NUMBER, WAIT, search
from wattbook.engines.event.interface import State, tightest
from wattbook.jit import jitable


@jitable
def best_fit(task: Record, servers: np.recarray, state: State) -> int:
    """The server with room that has the fewest free cores. Equal ones go by number."""
    awake = tightest(task, servers, state)
    asleep = search(ASLEEP_BY_SIZE, 0, task, servers, state)
    if awake == WAIT or asleep == WAIT:
        return max(awake, asleep)
    return awake if (servers[awake].free_cores, awake) < (servers[asleep].free_cores, asleep) else asleep


@jitable
def round_robin(task: Record, servers: np.recarray, state: State) -> int:
    """The next server with room after the one chosen last."""
    s = search(BY_NUMBER, int(state.notes[0]), task, servers, state)
    if s == WAIT:
        s = search(BY_NUMBER, 0, task, servers, state)
    if s != WAIT:
        state.notes[0] = s + 1
    return s
