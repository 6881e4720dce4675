"""PCPB, from section 4.2 of Globa et al. (2019), doi:10.5772/intechopen.86874. Its scaling is in `monitoring`."""

import numpy as np

from wattbook.core.hardware import FAN, LINEAR, Record
from wattbook.engines.event.indexes import WAIT
from wattbook.engines.event.interface import (
    State,
    added_w,
    can_wake,
    first_spare,
    first_that_fits,
    next_awake,
    tightest,
)
from wattbook.engines.event.sorting import OF_GROUP, first_beyond
from wattbook.jit import inlined, inlined_array, jitable


@jitable
def pcpb(task: Record, servers: np.recarray, state: State) -> int:
    """Among the servers with room, the best sum of places by added power (Eq. 3) and by flops.

    Equal values share a place. Equal marks go to the least added power.
    """
    best = first_in_both(task, servers, state)
    if best != WAIT:
        return best
    numbers, copies = candidates(task, servers, state)
    table = np.zeros((3, len(numbers)))
    microwatts = table[0]
    slowness = table[1]
    marks = table[2]
    for i, s in enumerate(numbers):
        microwatts[i] = added_microwatts(task, servers[s], state)
        slowness[i] = -servers[s].cores * servers[s].speed
    add_places(microwatts, copies, marks)
    add_places(slowness, copies, marks)
    best = 0
    for i in range(len(numbers)):
        if (-marks[i], microwatts[i], numbers[i]) < (-marks[best], microwatts[best], numbers[best]):
            best = i
    return numbers[best] if len(numbers) else WAIT


@inlined
def added_microwatts(task: Record, server: Record, state: State) -> float:
    """Eq. 3 as a whole number, so that rounding error breaks no tie."""
    return np.rint(1e6 * added_w(task, server, state))


@jitable
def first_in_both(task: Record, servers: np.recarray, state: State) -> int:
    """The server that adds the least power and also has the most flops, and so needs no marks. `WAIT` if none does."""
    best = (np.inf, 0.0, WAIT)
    most_flops = 0.0
    for g, group in enumerate(state.groups):
        asleep = first_spare(group, task, servers, state) if can_wake(group, task, servers) else WAIT
        for s in (least_added_in(g, task, servers, state), asleep):
            if s != WAIT:
                flops = servers[s].cores * servers[s].speed
                most_flops = max(most_flops, flops)
                places = (added_microwatts(task, servers[s], state), -flops, s)
                if places < best:
                    best = places
    return best[2] if -best[1] == most_flops else WAIT


@inlined
def least_added_in(g: int, task: Record, servers: np.recarray, state: State) -> int:
    """The awake server of a group whose power would rise least, or `WAIT`. Equal ones go by number.

    On a straight curve all are equal. Otherwise one server is tried for each load, from the fullest on. A concave
    curve is steeper at each lower load, so the first that is worse ends the search.
    """
    first = servers[state.groups[g].first]
    if first.curve == LINEAR:
        s = next_awake(first.number - 1, task, servers, state)
        return s if s != WAIT and servers[s].group == g else WAIT
    best = WAIT
    least = np.inf
    s = tightest(task, servers, state, OF_GROUP, g)
    while s != WAIT:
        added = added_microwatts(task, servers[s], state)
        if (added, s) < (least, best):
            best = s
            least = added
        elif added > least and first.curve == FAN:
            break
        less_loaded = first_beyond(OF_GROUP, s, len(servers), servers, state)
        s = first_that_fits(less_loaded, OF_GROUP, task, servers, state)
    return best


@inlined_array
def candidates(task: Record, servers: np.recarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """The servers with room, and how many each stands for: one sleeping server stands for all of its group."""
    found = np.empty((2, state.tally[0].awake + len(state.groups)), np.int64)
    count = 0
    s = next_awake(WAIT, task, servers, state)
    while s != WAIT:
        found[0, count] = s
        found[1, count] = 1
        count += 1
        s = next_awake(s, task, servers, state)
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
