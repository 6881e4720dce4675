"""Best fit and round robin. First fit and efficient-first are in the event engine's `interface`."""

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
    if awake == WAIT:
        return asleep
    if asleep == WAIT:
        return awake
    if (servers[awake].free_cores, awake) < (servers[asleep].free_cores, asleep):
        return awake
    return asleep


@jitable
def round_robin(task: Record, servers: np.recarray, state: State) -> int:
    """The next server with room after the one chosen last."""
    first = int(state.notes[0])  # kept from the last choice
    s = search(BY_NUMBER, first, task, servers, state)
    if s == WAIT:  # start again from the top
        s = search(BY_NUMBER, 0, task, servers, state)
    if s != WAIT:
        state.notes[0] = s + 1
    return s
