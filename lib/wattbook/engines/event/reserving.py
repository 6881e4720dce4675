"""The reservation for the head of the queue: when it can start going by estimates, and on which servers.

A server is ready once enough of its tasks have ended for a part of the head to fit. The head can start at the shadow
time, when it has a ready server for each part. Of the servers that are ready by then it gets those that are ready last,
which leaves the most to use now. The reservation lasts from event to event, and only servers that changed are redone.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import CORES, GPUS, RESOURCE_COUNT, Record, covers, record_type
from wattbook.engines.event import endings, heap, room
from wattbook.engines.event.books import Books, Tasks
from wattbook.engines.event.endings import Endings
from wattbook.engines.event.fleet import Fleet, less
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.indexes import reindex
from wattbook.engines.event.room import FREE, KEPT, UNPLANNED, WITHHELD, Room
from wattbook.jit import inlined

AT_ONCE = (
    -1e15
)  # plus its number, the time of a server that is ready now, so that those are in order of number
# The reservation is for `parts` of this `request` and `partition`. The `count` servers that are ready before the
# `horizon` are listed. Those from place `cut` on are reserved, and those from `tied` to `untied` are ready together, if
# the cut falls among them. `hidden` servers have room hidden from the policy.
TERMS = record_type(
    dict.fromkeys(["shadow", "horizon"], float)
    | dict.fromkeys(["parts", "partition", "count", "cut", "tied", "untied", "hidden"], int),
    [("request", "f8", RESOURCE_COUNT), ("scratch", "f8", RESOURCE_COUNT)],
)
# A server's part in it. `time` is when it is ready, or inf if it is not listed. If it is reserved, `spare` is what it
# will have free beside the head. `free` is its true room while some is hidden.
SHARE = record_type(
    {"time": float, "is_reserved": bool, "is_tied": bool},
    [("spare", "f8", RESOURCE_COUNT), ("free", "f8", RESOURCE_COUNT)],
)


class Reservation(NamedTuple):
    """`ready` lists servers in the order of their `times`, `ready_tied` the tied among them, and `hidden` others."""

    terms: np.recarray
    shares: np.recarray
    times: np.ndarray
    ready: np.ndarray
    ready_tied: np.ndarray
    hidden: np.ndarray
    sorter: Heap
    endings: Endings


def prepare(servers: int, rows: int) -> Reservation:
    shares = np.zeros(servers, SHARE)
    shares["time"] = np.inf
    return Reservation(
        terms=np.zeros(1, TERMS).view(np.recarray),
        shares=shares.view(np.recarray),
        times=np.empty(servers),
        ready=np.empty(servers, np.int32),
        ready_tied=np.empty(servers, np.int32),
        hidden=np.empty(servers, np.int32),
        sorter=heap.empty(max(rows, servers)),
        endings=endings.prepare(servers, rows),
    )


@inlined
def update(
    head: Record, now: float, requests: np.ndarray, servers: np.recarray, space: Room, plan: Reservation
) -> None:
    """Bring the reservation up to date, and with it the room in the outlook `KEPT`."""
    terms = plan.terms[0]
    is_alike = terms.partition == head.partition and terms.parts == head.parts
    for r in range(RESOURCE_COUNT):
        is_alike &= terms.request[r] == head.request[r]
        terms.request[r] = head.request[r]
    terms.partition = head.partition
    terms.parts = head.parts

    # Moving many servers one by one would take longer than sorting them all.
    is_kept = is_alike and space.sizes[UNPLANNED] * terms.count <= 256 * len(servers)
    has_moved = False
    if is_kept:
        for place in range(space.sizes[UNPLANNED]):
            s = space.members[UNPLANNED, place]
            has_moved |= _move(s, _ready_at(s, requests, servers, space, plan), plan)
    shadow = _shadow(now, plan)
    if not is_kept or (terms.horizon < np.inf and shadow >= terms.horizon):
        _list_afresh(now, requests, servers, space, plan)
        shadow = _shadow(now, plan)
        has_moved = True
    if has_moved or shadow != terms.shadow or _is_cut_overdue(now, plan):
        _share_out(shadow, now, space, plan)

    while space.sizes[UNPLANNED]:
        s = room.take(UNPLANNED, space)
        share = plan.shares[s]
        if share.is_reserved or share.is_tied:
            _beside_the_head(servers[s], share.spare, terms)
            endings.left_after(shadow, s, share.spare, requests, plan.endings)
        for r in range(RESOURCE_COUNT):
            free = space.amounts[FREE, s, r]
            terms.scratch[r] = min(free, share.spare[r]) if share.is_reserved else free
        room.note(KEPT, s, terms.scratch, space)
        if covers(terms.scratch, space.amounts[FREE, s]):
            room.discard(WITHHELD, s, space)
        else:
            room.add(WITHHELD, s, space)


@inlined
def _shadow(now: float, plan: Reservation) -> float:
    """When enough of the listed servers are ready, or inf. Tasks that are overdue are expected to end now."""
    terms = plan.terms[0]
    return max(plan.times[terms.parts - 1], now) if terms.count >= terms.parts else np.inf


@inlined
def _is_cut_overdue(now: float, plan: Reservation) -> bool:
    """Whether the cut falls among servers that should be ready by now. More of them come to be tied as time passes."""
    terms = plan.terms[0]
    return (
        0 < terms.cut < terms.count
        and plan.times[terms.cut - 1] > AT_ONCE / 2
        and plan.times[terms.cut] <= now
    )


@inlined
def _beside_the_head(server: Record, left: np.ndarray, terms: Record) -> None:
    for r in range(RESOURCE_COUNT):
        left[r] = less(server.capacity[r], terms.request[r])


@inlined
def _ready_at(s: int, requests: np.ndarray, servers: np.recarray, space: Room, plan: Reservation) -> float:
    """When server s is expected to have room for a part of the head, or inf."""
    terms = plan.terms[0]
    server = servers[s]
    if not (
        server.open and space.may_use[terms.partition, server.pool] and covers(server.capacity, terms.request)
    ):
        return np.inf
    if covers(server.free, terms.request):
        return AT_ONCE + s
    _beside_the_head(server, terms.scratch, terms)
    return endings.left_after(-np.inf, s, terms.scratch, requests, plan.endings)


@inlined
def _move(s: int, time: float, plan: Reservation) -> bool:
    """List server s under this time, or not at all if that is beyond the horizon. Returns whether that is a change."""
    terms = plan.terms[0]
    share = plan.shares[s]
    times = plan.times
    ready = plan.ready
    if time >= terms.horizon:
        time = np.inf
    if time == share.time:
        return False
    if share.time == np.inf:
        place = terms.count
        terms.count += 1
    else:
        place = _first_from(share.time, plan)
        while ready[place] != s:
            place += 1
    while place > 0 and times[place - 1] > time:
        times[place] = times[place - 1]
        ready[place] = ready[place - 1]
        place -= 1
    while place + 1 < terms.count and times[place + 1] < time:
        times[place] = times[place + 1]
        ready[place] = ready[place + 1]
        place += 1
    times[place] = time
    ready[place] = s
    share.time = time
    if time == np.inf:
        terms.count -= 1
        share.is_reserved = False
        share.is_tied = False
    return True


@inlined
def _first_from(time: float, plan: Reservation) -> int:
    """The first place in the list with this time or a later one."""
    low = 0
    high = plan.terms[0].count
    while low < high:
        middle = (low + high) // 2
        if plan.times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _drop_last(space: Room, plan: Reservation) -> None:
    terms = plan.terms[0]
    terms.count -= 1
    s = plan.ready[terms.count]
    share = plan.shares[s]
    share.time = np.inf
    share.is_reserved = False
    share.is_tied = False
    room.add(UNPLANNED, s, space)


@inlined
def _append(s: int, time: float, plan: Reservation) -> None:
    terms = plan.terms[0]
    plan.times[terms.count] = time
    plan.ready[terms.count] = s
    plan.shares[s].time = time
    terms.count += 1


@inlined
def _list_afresh(
    now: float, requests: np.ndarray, servers: np.recarray, space: Room, plan: Reservation
) -> None:
    """List the servers that are ready by the shadow time.

    Any servers that are enough for the head set a `limit` to that time. A server or block in which nothing ends by
    then is passed over at a glance, as nearly all are for a narrow head.
    """
    terms = plan.terms[0]
    while terms.count:
        _drop_last(space, plan)
    heap.clear(plan.sorter)
    horizon = np.inf
    limit = np.inf
    latest = now
    found = 0
    floors = plan.endings.floors
    for block in range(space.ceilings.shape[1]):
        if not space.may_use_block[terms.partition, block]:
            continue
        may_fit = terms.request[CORES] == 0 or covers(space.ceilings[FREE, block], terms.request)
        if floors[block] > limit and not may_fit:
            horizon = min(horizon, floors[block])
            continue
        if may_fit:
            room.lower_ceiling(FREE, block, space)
        floors[block] = np.inf
        first, stop = room.in_block(block, space)
        for s in range(first, stop):
            time = plan.endings.first_end[s]
            floors[block] = min(floors[block], time)
            if time <= limit or (may_fit and covers(space.amounts[FREE, s], terms.request)):
                time = _ready_at(s, requests, servers, space, plan)
            if time > limit or time == np.inf:
                horizon = min(horizon, time)
                continue
            if time == AT_ONCE + s:
                _append(s, time, plan)
            else:
                heap.push(plan.sorter, time, s)
            latest = max(latest, time)
            found += 1
            if found == terms.parts:
                limit = latest
                latest = now
                found = 0
    while heap.size(plan.sorter) and heap.first(plan.sorter) <= _shadow(now, plan):
        time = heap.first(plan.sorter)
        _append(heap.pop(plan.sorter), time, plan)
    terms.horizon = min(horizon, heap.first(plan.sorter))
    terms.shadow = -np.inf  # so that every share is worked out again


@inlined
def _share_out(shadow: float, now: float, space: Room, plan: Reservation) -> None:
    """Reserve the last servers that are ready by the shadow time. If that is inf, there is nothing to protect."""
    terms = plan.terms[0]
    while terms.count and plan.times[terms.count - 1] > shadow:
        terms.horizon = plan.times[terms.count - 1]
        _drop_last(space, plan)
    cut = terms.count - terms.parts if shadow < np.inf else terms.count
    if cut == 0 and terms.cut == 0 and shadow == terms.shadow and not _is_any_new(space, plan):
        return
    terms.cut = cut
    terms.tied = cut
    terms.untied = cut
    if 0 < cut < terms.count and plan.times[cut - 1] > AT_ONCE / 2:
        time = max(plan.times[cut], now)
        if max(plan.times[cut - 1], now) == time:
            terms.tied = _first_from(time if time > now else AT_ONCE / 2, plan)
            terms.untied = _first_from(np.nextafter(time, np.inf), plan)
    for place in range(terms.count):
        s = plan.ready[place]
        share = plan.shares[s]
        is_reserved = place >= terms.untied
        is_tied = terms.tied <= place < terms.untied
        has_other_spare = shadow != terms.shadow and _ends_between(s, shadow, terms.shadow, plan)
        if has_other_spare or is_reserved != share.is_reserved or is_tied != share.is_tied:
            room.add(UNPLANNED, s, space)
        share.is_reserved = is_reserved
        share.is_tied = is_tied
    terms.shadow = shadow


@inlined
def _is_any_new(space: Room, plan: Reservation) -> bool:
    """Whether a server has joined the list and has no share yet."""
    for place in range(space.sizes[UNPLANNED]):
        share = plan.shares[space.members[UNPLANNED, place]]
        if share.time < np.inf and not share.is_reserved:
            return True
    return False


@inlined
def _ends_between(s: int, shadow: float, before: float, plan: Reservation) -> bool:
    """Whether a task of server s may end between two shadow times, so that its spare room is not the same at both."""
    links = plan.endings.links
    last = links[s].earlier
    return last != s and links[last].end > min(shadow, before)


@inlined
def is_tie_in_the_way(waiter: Record, space: Room, plan: Reservation) -> bool:
    """Whether it matters to a waiting task which of the servers that are ready together are reserved."""
    terms = plan.terms[0]
    for place in range(terms.tied, terms.untied):
        s = plan.ready[place]
        if room.takes(FREE, s, waiter, space) and not covers(plan.shares[s].spare, space.amounts[FREE, s]):
            return True
    return False


@inlined
def hide(fleet: Fleet, space: Room, plan: Reservation) -> None:
    """Hide from the policy what the head will need on the reserved servers."""
    for place in range(space.sizes[WITHHELD]):
        _hide(space.members[WITHHELD, place], fleet, plan)


@inlined
def hide_tied(now: float, tasks: Tasks, fleet: Fleet, books: Books, plan: Reservation) -> None:
    """Do the same on the servers that are ready together. Their order is that in which a heap gives up their tasks."""
    terms = plan.terms[0]
    for place in range(terms.tied, terms.untied):
        s = plan.ready[place]
        for r in range(RESOURCE_COUNT):
            plan.shares[s].free[r] = fleet.servers[s].free[r]
    heap.clear(plan.sorter)
    for entry in range(1, heap.size(books.running) + 1):
        row = books.running.items[entry]
        if row >= 0:
            heap.push(plan.sorter, max(plan.endings.links[endings.link_of(row, plan.endings)].end, now), row)
    place = terms.tied
    while place < terms.untied:
        row = heap.pop(plan.sorter)
        s = books.server[row]
        share = plan.shares[s]
        if not share.is_tied or covers(share.free, terms.request):
            continue
        for r in range(tasks.requests.shape[1]):
            share.free[r] = less(share.free[r], -tasks.requests[books.task[row], r])
        if covers(share.free, terms.request):
            if place >= terms.cut:
                plan.ready_tied[place] = s
            place += 1
    for place in range(terms.cut, terms.untied):
        _hide(plan.ready_tied[place], fleet, plan)


@inlined
def _hide(s: int, fleet: Fleet, plan: Reservation) -> None:
    terms = plan.terms[0]
    share = plan.shares[s]
    server = fleet.servers[s]
    for r in range(RESOURCE_COUNT):
        share.free[r] = server.free[r]
        server.free[r] = min(server.free[r], share.spare[r])
    _relieve(1, s, share, fleet)
    plan.hidden[terms.hidden] = s
    terms.hidden += 1


@inlined
def show(fleet: Fleet, plan: Reservation) -> None:
    """Show the policy again whatever is hidden."""
    terms = plan.terms[0]
    for place in range(terms.hidden):
        s = plan.hidden[place]
        share = plan.shares[s]
        for r in range(RESOURCE_COUNT):
            fleet.servers[s].free[r] = share.free[r]
        _relieve(-1, s, share, fleet)
    terms.hidden = 0


@inlined
def _relieve(sign: int, s: int, share: Record, fleet: Fleet) -> None:
    """What is hidden must not count as drawing power, nor be found by an index."""
    server = fleet.servers[s]
    server.relief += sign * max(share.free[CORES] - share.spare[CORES], 0.0)
    server.gpu_relief += sign * max(share.free[GPUS] - share.spare[GPUS], 0.0)
    reindex(s, fleet.servers, fleet.state)
