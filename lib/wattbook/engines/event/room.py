"""The room on each server as backfilling sees it, and where room has appeared.

A server's *room* is an amount of each resource. Backfilling knows two kinds:

- `FREE` room is all that no task holds. A task that will end by the shadow time may use it.
- `EXTRA` room is the part of that which the head of the queue will not need at the shadow time. It corresponds to the
  "extra nodes" of EASY, and any task may use it.

Backfilling asks of hundreds of waiting tasks, at every event, whether enough servers have room for them. The answer is
nearly always no, and `enough_servers` finds it without a look at every server:

- A task that had no room can only have some once a server *gains* room. So each task remembers how many servers it is
  missing, and is compared only with the few servers that have gained since.
- The servers are taken in *blocks*, each with a *ceiling*: an upper bound on the room of any server in it. A search
  skips a block whose ceiling is too low.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, RESOURCE_COUNT, Record, covers
from wattbook.engines.event.fleet import less
from wattbook.jit import inlined

# The kinds of room.
FREE = 0
EXTRA = 1
KINDS = 2
# The sets of servers that `Rooms` keeps.
GAINED = 0  # GAINED + kind is the set of those that have gained room of that kind, and still have free cores
CHANGED = 2  # those whose `FREE` room has yet to be recorded
STALE = 3  # those whose part in the reservation, and so whose `EXTRA` room, has yet to be worked out
WITHHELD = 4  # those with less `EXTRA` room than `FREE` room
SETS = 5
BLOCK = 32  # the number of consecutive servers in a block
CORES_TOLERANCE = 1e-6  # more than a sum of cores can be off by through rounding


class Rooms(NamedTuple):
    """The room of every server. Each comment says how the array is indexed, and what it holds."""

    amounts: np.ndarray  # [kind, s, resource]: the room of server s, which is none if it is closed
    cores: np.ndarray  # [kind]: the cores in the room of all servers together
    sizes: np.ndarray  # [set]: how many servers it has
    members: np.ndarray  # [set, place]: those servers, in no order
    places: np.ndarray  # [set, s]: where server s is among the members, or -1
    gained_in: np.ndarray  # [kind, s]: the step in which server s last gained room
    most_gained: np.ndarray  # [kind, resource]: a ceiling on the room of the servers that have gained
    ceilings: np.ndarray  # [kind, block, resource]: a ceiling on the room of those that have free cores
    steps: np.ndarray  # [0]: the present step. Each search for a task to offer is one.
    pool: np.ndarray  # [s]: its pool
    may_use: np.ndarray  # [partition, pool]: whether the partition has that pool
    may_use_block: np.ndarray  # [partition, block]: whether it has any server of that block


def prepare(pool: np.ndarray, may_use: np.ndarray) -> Rooms:
    """The room of servers in these pools. All start in the set `CHANGED`, so the first pass records their room."""
    count = len(pool)
    block_starts = np.arange(0, count, BLOCK)
    rooms = Rooms(
        amounts=np.zeros((KINDS, count, RESOURCE_COUNT)),
        cores=np.zeros(KINDS),
        sizes=np.zeros(SETS, np.int64),
        members=np.empty((SETS, count), np.uint32),
        places=np.full((SETS, count), -1, np.int32),
        gained_in=np.zeros((KINDS, count), np.int64),
        most_gained=np.zeros((KINDS, RESOURCE_COUNT)),
        ceilings=np.zeros((KINDS, len(block_starts), RESOURCE_COUNT)),
        steps=np.zeros(1, np.int64),
        pool=pool.astype(np.uint16),
        may_use=np.array(may_use, bool, order="C"),
        may_use_block=np.ascontiguousarray(np.logical_or.reduceat(may_use[:, pool], block_starts, axis=1)),
    )
    rooms.sizes[CHANGED] = count
    rooms.members[CHANGED] = np.arange(count)
    rooms.places[CHANGED] = np.arange(count)
    return rooms


@inlined
def add(which: int, s: int, rooms: Rooms) -> None:
    """Put server s in a set, unless it is there."""
    if rooms.places[which, s] < 0:
        rooms.places[which, s] = rooms.sizes[which]
        rooms.members[which, rooms.sizes[which]] = s
        rooms.sizes[which] += 1


@inlined
def discard(which: int, s: int, rooms: Rooms) -> None:
    """Take server s out of a set, if it is there. The last member takes its place."""
    place = rooms.places[which, s]
    if place >= 0:
        rooms.sizes[which] -= 1
        last = rooms.members[which, rooms.sizes[which]]
        rooms.members[which, place] = last
        rooms.places[which, last] = place
        rooms.places[which, s] = -1


@inlined
def take(which: int, rooms: Rooms) -> int:
    """Take any server out of a set that is not empty, and return it."""
    rooms.sizes[which] -= 1
    s = int(rooms.members[which, rooms.sizes[which]])
    rooms.places[which, s] = -1
    return s


@inlined
def record(kind: int, s: int, amounts: np.ndarray, rooms: Rooms) -> None:
    """Record that server s now has these amounts of one kind of room, and whether that is a gain."""
    recorded = rooms.amounts[kind, s]
    has_gained = not covers(recorded, amounts)
    rooms.cores[kind] = less(rooms.cores[kind], recorded[CORES] - amounts[CORES])
    for r in range(RESOURCE_COUNT):
        recorded[r] = amounts[r]
    if amounts[CORES] <= 0:
        discard(GAINED + kind, s, rooms)
    elif has_gained:
        add(GAINED + kind, s, rooms)
        rooms.gained_in[kind, s] = rooms.steps[0]
        _raise_to(amounts, rooms.most_gained[kind])
        _raise_to(amounts, rooms.ceilings[kind, s // BLOCK])
    if not rooms.sizes[GAINED + kind]:
        _reset(rooms.most_gained[kind])


@inlined
def _raise_to(amounts: np.ndarray, ceiling: np.ndarray) -> None:
    for r in range(RESOURCE_COUNT):
        ceiling[r] = max(ceiling[r], amounts[r])


@inlined
def _reset(ceiling: np.ndarray) -> None:
    for r in range(RESOURCE_COUNT):
        ceiling[r] = 0.0


@inlined
def in_block(block: int, rooms: Rooms) -> tuple[int, int]:
    """The first server of a block, and the one after its last."""
    return block * BLOCK, min((block + 1) * BLOCK, len(rooms.pool))


@inlined
def lower_ceiling(kind: int, block: int, rooms: Rooms) -> None:
    """Make a block's ceiling exact.

    A ceiling is raised as soon as room appears, but is left too high when room is taken. It is only lowered once a
    search has entered the block in vain.
    """
    ceiling = rooms.ceilings[kind, block]
    _reset(ceiling)
    first, stop = in_block(block, rooms)
    for s in range(first, stop):
        if rooms.amounts[kind, s, CORES] > 0:
            _raise_to(rooms.amounts[kind, s], ceiling)


@inlined
def has_gains(rooms: Rooms) -> bool:
    """Whether any server has gained room that some waiting task has not been compared with."""
    return rooms.sizes[GAINED + FREE] + rooms.sizes[GAINED + EXTRA] > 0


@inlined
def forget_gains(first_step: int, rooms: Rooms) -> None:
    """End a pass over the waiting tasks, by forgetting the gains that all of them have been compared with.

    A gain after the pass's `first_step` is kept, since the tasks at the front were tried before it.
    """
    for kind in range(KINDS):
        for place in range(rooms.sizes[GAINED + kind] - 1, -1, -1):
            s = rooms.members[GAINED + kind, place]
            if rooms.gained_in[kind, s] <= first_step:
                discard(GAINED + kind, s, rooms)
        if not rooms.sizes[GAINED + kind]:
            _reset(rooms.most_gained[kind])


@inlined
def has_room_on(kind: int, s: int, waiter: Record, rooms: Rooms) -> bool:
    """Whether server s is of a waiting task's partition, and has room of this kind for one part of it."""
    return covers(rooms.amounts[kind, s], waiter.request) and rooms.may_use[waiter.partition, rooms.pool[s]]


@inlined
def _count_gained(kind: int, enough: int, waiter: Record, rooms: Rooms) -> int:
    """How many of the servers that have gained have room for a part, counting no further than `enough`."""
    found = 0
    for place in range(rooms.sizes[GAINED + kind]):
        if has_room_on(kind, rooms.members[GAINED + kind, place], waiter, rooms):
            found += 1
            if found == enough:
                break
    return found


@inlined
def _count_all(kind: int, enough: int, waiter: Record, rooms: Rooms) -> int:
    """How many of all servers have room for a part, counting no further than `enough`."""
    found = 0
    for block in range(rooms.ceilings.shape[1]):
        if (
            covers(rooms.ceilings[kind, block], waiter.request)
            and rooms.may_use_block[waiter.partition, block]
        ):
            found_before = found
            first, stop = in_block(block, rooms)
            for s in range(first, stop):
                if has_room_on(kind, s, waiter, rooms):
                    found += 1
                    if found == enough:
                        return found
            if found == found_before:
                lower_ceiling(kind, block, rooms)
    return found


@inlined
def enough_servers(needed: int, waiter: Record, rooms: Rooms) -> bool:
    """Whether `needed` servers have room for a part of a waiting task, counting the kind of room that it may use.

    The cheapest tests come first. If the answer is no, ``waiter.missing`` is left at no more than the shortfall.
    """
    if waiter.request[CORES] == 0:  # less than a billionth, which fits even on a full server
        return True
    kind = waiter.room_kind
    cores = rooms.cores[kind] + CORES_TOLERANCE
    if needed * waiter.request[CORES] > cores:  # even all servers together have too few
        waiter.missing = max(waiter.missing - rooms.sizes[GAINED + kind], 1)
        return False
    if waiter.missing > 0:  # it was short of servers before, so only those that have gained can help
        waiter.missing -= _count_gained(kind, waiter.missing, waiter, rooms)
        if waiter.missing > 0 or needed == 1:
            return waiter.missing == 0
    # A server that had room for one of its parts may have lost it since, so all must be counted.
    waiter.missing = needed - _count_all(kind, needed, waiter, rooms)
    return waiter.missing == 0
