"""The room on each server as backfilling sees it, and where room has appeared.

A task that had no room can only have some once a server gains it. So each waiting task remembers how many servers it
lacks, and is held against the few that have gained since, and not against the whole cluster.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record, covers
from wattbook.engines.event.fleet import less
from wattbook.jit import inlined

# Two outlooks of the room: all that is free, and what is left of that while the head's share is kept for it.
FREE, KEPT = OUTLOOKS = range(2)
# Sets of servers.
GAINED = 0  # plus an outlook: those that have gained room in it, and still have free cores
CHANGED = 2  # since their room was last noted
UNPLANNED = 3  # changed since the reservation was last brought up to date
WITHHELD = 4  # those with less room in `KEPT` than in `FREE`
SETS = 5
BLOCK = 32  # consecutive servers, which a search can pass over together
ROUNDING = 1e-6  # cores, more than a sum of them can be off by


class Room(NamedTuple):
    """``amounts[outlook, s]`` is the room of server s, which is none if it is closed, and ``cores[outlook]`` that of all.

    A set has ``sizes[set]`` servers in ``members[set]``, and ``places[set, s]`` is where s is among them, or -1.
    ``gained_in[outlook, s]`` is the step of backfilling in which s last gained room, and ``steps[0]`` the present one.
    None of the servers that have gained has more room than ``most_gained[outlook]``, and none of a block that has free
    cores has more than ``ceilings[outlook, block]``.
    """

    amounts: np.ndarray
    cores: np.ndarray
    sizes: np.ndarray
    members: np.ndarray
    places: np.ndarray
    gained_in: np.ndarray
    most_gained: np.ndarray
    ceilings: np.ndarray
    steps: np.ndarray
    pool: np.ndarray
    may_use: np.ndarray  # by partition and pool
    may_use_block: np.ndarray  # by partition and block: whether it may use any server there


def prepare(pool: np.ndarray, may_use: np.ndarray) -> Room:
    """The room of servers in these pools, all of which have yet to be noted."""
    count = len(pool)
    block_starts = np.arange(0, count, BLOCK)
    room = Room(
        amounts=np.zeros((len(OUTLOOKS), count, RESOURCE_COUNT)),
        cores=np.zeros(len(OUTLOOKS)),
        sizes=np.zeros(SETS, np.int64),
        members=np.empty((SETS, count), np.uint32),
        places=np.full((SETS, count), -1, np.int32),
        gained_in=np.zeros((len(OUTLOOKS), count), np.int64),
        most_gained=np.zeros((len(OUTLOOKS), RESOURCE_COUNT)),
        ceilings=np.zeros((len(OUTLOOKS), len(block_starts), RESOURCE_COUNT)),
        steps=np.zeros(1, np.int64),
        pool=pool.astype(np.uint16),
        may_use=np.array(may_use, bool, order="C"),
        may_use_block=np.ascontiguousarray(np.logical_or.reduceat(may_use[:, pool], block_starts, axis=1)),
    )
    room.sizes[CHANGED] = count
    room.members[CHANGED] = np.arange(count)
    room.places[CHANGED] = np.arange(count)
    return room


@inlined
def add(which: int, s: int, room: Room) -> None:
    """Put server s in a set, unless it is there."""
    if room.places[which, s] < 0:
        room.places[which, s] = room.sizes[which]
        room.members[which, room.sizes[which]] = s
        room.sizes[which] += 1


@inlined
def discard(which: int, s: int, room: Room) -> None:
    """Take server s out of a set, if it is there. The last member takes its place."""
    place = room.places[which, s]
    if place >= 0:
        room.sizes[which] -= 1
        last = room.members[which, room.sizes[which]]
        room.members[which, place] = last
        room.places[which, last] = place
        room.places[which, s] = -1


@inlined
def take(which: int, room: Room) -> int:
    """Take any server out of a set."""
    room.sizes[which] -= 1
    s = int(room.members[which, room.sizes[which]])
    room.places[which, s] = -1
    return s


@inlined
def note(outlook: int, s: int, amounts: np.ndarray, room: Room) -> None:
    """Record that server s now has these amounts of room in an outlook."""
    noted = room.amounts[outlook, s]
    has_gained = not covers(noted, amounts)
    room.cores[outlook] = less(room.cores[outlook], noted[CORES] - amounts[CORES])
    for r in range(RESOURCE_COUNT):
        noted[r] = amounts[r]
    if amounts[CORES] <= 0:
        discard(GAINED + outlook, s, room)
    elif has_gained:
        add(GAINED + outlook, s, room)
        room.gained_in[outlook, s] = room.steps[0]
        _raise_to(amounts, room.most_gained[outlook])
        _raise_to(amounts, room.ceilings[outlook, s // BLOCK])
    if not room.sizes[GAINED + outlook]:
        _reset(room.most_gained[outlook])


@inlined
def _raise_to(amounts: np.ndarray, ceiling: np.ndarray) -> None:
    for r in range(RESOURCE_COUNT):
        ceiling[r] = max(ceiling[r], amounts[r])


@inlined
def _reset(ceiling: np.ndarray) -> None:
    for r in range(RESOURCE_COUNT):
        ceiling[r] = 0.0


@inlined
def in_block(block: int, room: Room) -> tuple[int, int]:
    """The first server of a block, and the one after its last."""
    return block * BLOCK, min((block + 1) * BLOCK, len(room.pool))


@inlined
def lower_ceiling(outlook: int, block: int, room: Room) -> None:
    """Make a block's ceiling exact. It is left too high as room is taken, until a search enters the block in vain."""
    ceiling = room.ceilings[outlook, block]
    _reset(ceiling)
    first, stop = in_block(block, room)
    for s in range(first, stop):
        if room.amounts[outlook, s, CORES] > 0:
            _raise_to(room.amounts[outlook, s], ceiling)


@inlined
def has_gains(room: Room) -> bool:
    return room.sizes[GAINED + FREE] + room.sizes[GAINED + KEPT] > 0


@inlined
def forget_gains(first_step: int, room: Room) -> None:
    """End a pass over the waiting tasks. Room that appeared after its first step is still news to some of them."""
    for outlook in range(KEPT + 1):
        for place in range(room.sizes[GAINED + outlook] - 1, -1, -1):
            s = room.members[GAINED + outlook, place]
            if room.gained_in[outlook, s] <= first_step:
                discard(GAINED + outlook, s, room)
        if not room.sizes[GAINED + outlook]:
            _reset(room.most_gained[outlook])


@inlined
def takes(outlook: int, s: int, waiter: Record, room: Room) -> bool:
    """Whether server s has room for a part of a waiting task."""
    return covers(room.amounts[outlook, s], waiter.request) and room.may_use[waiter.partition, room.pool[s]]


@inlined
def _count_gained(outlook: int, enough: int, waiter: Record, room: Room) -> int:
    """How many of the servers that have gained have room for a part, counting no further than `enough`."""
    found = 0
    for place in range(room.sizes[GAINED + outlook]):
        if takes(outlook, room.members[GAINED + outlook, place], waiter, room):
            found += 1
            if found == enough:
                break
    return found


@inlined
def _count_all(outlook: int, enough: int, waiter: Record, room: Room) -> int:
    """The same among all servers."""
    found = 0
    for block in range(room.ceilings.shape[1]):
        if (
            covers(room.ceilings[outlook, block], waiter.request)
            and room.may_use_block[waiter.partition, block]
        ):
            found_before = found
            first, stop = in_block(block, room)
            for s in range(first, stop):
                if takes(outlook, s, waiter, room):
                    found += 1
                    if found == enough:
                        return found
            if found == found_before:
                lower_ceiling(outlook, block, room)
    return found


@inlined
def is_enough(needed: int, waiter: Record, room: Room) -> bool:
    """Whether so many servers have room for a part of a task, in its outlook. If not, it notes how many it `lacks`."""
    if waiter.request[CORES] == 0:  # less than a billionth, which fits even on a full server
        return True
    outlook = waiter.outlook
    cores = room.cores[outlook] + ROUNDING
    if needed * waiter.request[CORES] > cores:
        waiter.lacks = max(waiter.lacks - room.sizes[GAINED + outlook], 1)
        return False
    if waiter.lacks > 0:
        waiter.lacks -= _count_gained(outlook, waiter.lacks, waiter, room)
        if waiter.lacks > 0 or needed == 1:
            return waiter.lacks == 0
    waiter.lacks = needed - _count_all(outlook, needed, waiter, room)
    return waiter.lacks == 0
