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

FEW = 32  # up to this many servers, counting their places is quicker than sorting them


@jitable
def pcpb(task: Record, servers: np.recarray, state: State) -> int:
    """PCPB (section 4.2, Figure 5): of the servers with room, the one with the highest mark.

    The servers are listed twice, from worst to best: by the power that the task would add (Eq. 3), and by flops.
    A server's mark is the sum of its two places. Equal values share a place, and equal marks go to the least added power.
    """
    winner = first_in_both(task, servers, state)  # a shortcut, which changes no choice
    if winner != WAIT:
        return winner

    numbers, copies = candidates(task, servers, state)  # step 2
    if len(numbers) == 0:
        return WAIT
    table = np.zeros((3, len(numbers)))
    microwatts = table[0]
    slowness = table[1]
    marks = table[2]
    for i, s in enumerate(numbers):
        microwatts[i] = added_microwatts(task, servers[s], state)  # step 3
        slowness[i] = -flops(servers[s])
    add_places(microwatts, copies, marks)
    add_places(slowness, copies, marks)

    best = 0
    for i in range(len(numbers)):
        if (-marks[i], microwatts[i], numbers[i]) < (-marks[best], microwatts[best], numbers[best]):
            best = i
    return numbers[best]


@inlined
def flops(server: Record) -> float:
    """A server's performance, in cores at speed 1. Only the order of these values matters."""
    return server.cores * server.speed


@inlined
def added_microwatts(task: Record, server: Record, state: State) -> float:
    """ΔP of Eq. 3, the power that the task would add. It is a whole number, so that rounding error breaks no tie."""
    return np.rint(1e6 * added_w(task, server, state))


@jitable
def first_in_both(task: Record, servers: np.recarray, state: State) -> int:
    """The server that adds the least power and also has the most flops, and so needs no marks. `WAIT` if none does."""
    best = WAIT
    least_added = np.inf
    best_flops = 0.0
    most_flops = 0.0
    for g, group in enumerate(state.groups):
        asleep = sleeper_of(group, task, servers, state)
        for s in (least_added_in(g, task, servers, state), asleep):
            if s == WAIT:
                continue
            added = added_microwatts(task, servers[s], state)
            own_flops = flops(servers[s])
            most_flops = max(most_flops, own_flops)
            if (added, -own_flops, s) < (least_added, -best_flops, best):
                best = s
                least_added = added
                best_flops = own_flops
    return best if best_flops == most_flops else WAIT


@inlined
def sleeper_of(group: Record, task: Record, servers: np.recarray, state: State) -> int:
    """A sleeping server of the group that could take the task, or `WAIT`."""
    return first_spare(group, task, servers, state) if can_wake(group, task, servers) else WAIT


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
    numbers = found[0]
    copies = found[1]
    count = 0
    s = next_awake(WAIT, task, servers, state)
    while s != WAIT:
        numbers[count] = s
        copies[count] = 1
        count += 1
        s = next_awake(s, task, servers, state)
    for group in state.groups:
        s = sleeper_of(group, task, servers, state)
        if s != WAIT:
            numbers[count] = s
            copies[count] = group.spare
            count += 1
    return numbers[:count], copies[:count]


@inlined_array
def add_places(costs: np.ndarray, copies: np.ndarray, marks: np.ndarray) -> None:
    """Add to each mark how many servers have a higher cost. Entry i stands for ``copies[i]`` servers."""
    if len(costs) <= FEW:
        for i in range(len(costs)):
            worse = 0
            for j in range(len(costs)):
                worse += copies[j] if costs[j] > costs[i] else 0
            marks[i] += worse
        return
    passed = 0
    worse = 0
    last = np.inf
    for i in np.argsort(costs)[::-1]:
        if costs[i] < last:
            worse = passed
            last = costs[i]
        marks[i] += worse
        passed += copies[i]
