"""PCPB, from section 4.2 of Globa et al. (2019), doi:10.5772/intechopen.86874. Its scaling is in `monitoring`."""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.indexes import WAIT
from wattbook.engines.event.interface import State, added_w, awake_servers, can_wake, first_spare, fits
from wattbook.jit import inlined_array, jitable


@jitable
def pcpb(task: Record, servers: np.recarray, state: State) -> int:
    """Among the servers with room, the best sum of places by added power (Eq. 3) and by flops.

    Equal values share a place. Equal marks go to the least added power. Looks at every awake server.
    """
    numbers, copies = candidates(task, servers, state)
    table = np.zeros((3, len(numbers)))
    microwatts = table[0]  # whole numbers, so that rounding error breaks no tie
    slowness = table[1]
    marks = table[2]
    for i, s in enumerate(numbers):
        microwatts[i] = np.rint(1e6 * added_w(task, servers[s], state))
        slowness[i] = -servers[s].cores * servers[s].speed
    add_places(microwatts, copies, marks)
    add_places(slowness, copies, marks)
    best = 0
    for i in range(len(numbers)):
        if (-marks[i], microwatts[i], numbers[i]) < (-marks[best], microwatts[best], numbers[best]):
            best = i
    return numbers[best] if len(numbers) else WAIT


@inlined_array
def candidates(task: Record, servers: np.recarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """The servers with room, and how many each stands for: one sleeping server stands for all of its group."""
    found = np.empty((2, state.tally[0].awake + len(state.groups)), np.int64)
    count = 0
    for s in awake_servers(state):
        if fits(task, servers[s]):
            found[0, count] = s
            found[1, count] = 1
            count += 1
    for group in state.groups:
        s = first_spare(group, task, servers, state) if can_wake(group, task, servers) else WAIT
        if s != WAIT:
            found[0, count] = s
            found[1, count] = group.spare
            count += 1
    return found[0, :count], found[1, :count]


@inlined_array
def add_places(costs: np.ndarray, copies: np.ndarray, marks: np.ndarray) -> None:
    """Add to each mark how many servers have a higher cost."""
    if len(costs) <= 32:  # where counting is quicker than sorting
        for i in range(len(costs)):
            worse = 0
            for j in range(len(costs)):
                worse += copies[j] if costs[j] > costs[i] else 0
            marks[i] += worse
        return
    passed = worse = 0
    last = np.inf
    for i in np.argsort(costs)[::-1]:
        if costs[i] < last:
            worse = passed
            last = costs[i]
        marks[i] += worse
        passed += copies[i]
