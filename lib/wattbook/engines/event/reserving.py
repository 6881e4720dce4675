"""The reservation for the head of the queue: when it can start going by estimates, and on which servers.

A server is *ready* at the time when enough of its tasks are expected to have ended for one part of the head to fit.
The *shadow time* is the earliest at which there is a ready server for each part. More servers than that may be ready
by then. The head gets those that are ready last, which leaves the most for other tasks to use now.

The servers are listed in order of when they are ready. For a head of two parts, at time 10, the list might be::

    server     7      2      5    |  9
    ready at   now    40     40   |  90

The shadow time is 40, so server 9 is left off the list. Servers 2 and 5 are reserved, and server 7 is free for any task.
A reserved server's *extra* room is what it will have free at the shadow time beside the head. While the policy is asked
about a task that would run past the shadow time, `hide` takes all but the extra room out of its sight.

Servers that are ready at the same time are *tied* if the head needs only some of them. Which it gets seldom matters, so
that is left open until a waiting task could use one of them, and `hide_tied` then settles it.

The reservation lasts from event to event, and only the servers that have changed are looked at again.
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
from wattbook.engines.event.room import EXTRA, FREE, STALE, WITHHELD, Rooms
from wattbook.jit import inlined

# A server that has room now is listed as ready at AT_ONCE plus its number. So those come first, in order of number.
AT_ONCE = -1e15
AFTER_AT_ONCE = AT_ONCE / 2  # later than all of those, and earlier than any real time
# Amending the list takes up to a step for each pair of a changed and a listed server. Making it afresh takes about so
# many of those steps for each server of the cluster.
AFRESH_COST = 256

TERMS = record_type(
    {
        "shadow": float,  # the shadow time, or inf if the open servers can never hold the head
        "horizon": float,  # a server that is not listed is not ready before this time
        "parts": int,  # the head's parts and partition
        "partition": int,
        "listed": int,  # the length of the list
        "first_reserved": int,  # the head gets as many servers as there are from this place in the list on
        "tie_start": int,  # the tied servers are from this place up to `tie_stop`; those after them are reserved
        "tie_stop": int,
        "hidden": int,  # how many servers have room hidden from the policy
    },
    [
        ("request", "f8", RESOURCE_COUNT),  # of one part of the head
        ("scratch", "f8", RESOURCE_COUNT),  # working space, since this code cannot make arrays
    ],
)
# One server's share in the reservation.
SHARE = record_type(
    {
        "ready_at": float,  # the time under which it is listed, or inf if it is not
        "is_reserved": bool,
        "is_tied": bool,
    },
    [
        ("extra", "f8", RESOURCE_COUNT),  # if it is reserved or tied, what it will have free beside the head
        ("true_free", "f8", RESOURCE_COUNT),  # what it really has free, while some of that is hidden
    ],
)


class Reservation(NamedTuple):
    """The head's reservation, and the list of servers that it is made from."""

    terms: np.recarray  # one record of `TERMS`
    shares: np.recarray  # a `SHARE` for each server
    times: np.ndarray  # for each place in the list, when its server is ready
    ready: np.ndarray  # for each place in the list, the server
    ready_tied: np.ndarray  # at the places of a tie that go to the head, the servers that `hide_tied` chose
    hidden: np.ndarray  # the servers that have room hidden
    by_time: Heap  # working space for sorting
    endings: Endings


def prepare(servers: int, rows: int) -> Reservation:
    """An empty reservation, for so many servers and placements."""
    shares = np.zeros(servers, SHARE)
    shares["ready_at"] = np.inf
    return Reservation(
        terms=np.zeros(1, TERMS).view(np.recarray),
        shares=shares.view(np.recarray),
        times=np.empty(servers),
        ready=np.empty(servers, np.int32),
        ready_tied=np.empty(servers, np.int32),
        hidden=np.empty(servers, np.int32),
        by_time=heap.empty(max(rows, servers)),
        endings=endings.prepare(servers, rows),
    )


@inlined
def update(
    head: Record,
    now: float,
    requests: np.ndarray,
    servers: np.recarray,
    rooms: Rooms,
    reservation: Reservation,
) -> None:
    """Bring the reservation up to date for this head, and with it each server's `EXTRA` room."""
    terms = reservation.terms[0]
    is_same_request = terms.partition == head.partition and terms.parts == head.parts
    for r in range(RESOURCE_COUNT):
        is_same_request &= terms.request[r] == head.request[r]
        terms.request[r] = head.request[r]
    terms.partition = head.partition
    terms.parts = head.parts

    # Amend the list where servers have changed. Make it afresh if that is quicker, or if it does not reach far enough.
    can_amend = is_same_request and rooms.sizes[STALE] * terms.listed <= AFRESH_COST * len(servers)
    has_moved = False
    if can_amend:
        for place in range(rooms.sizes[STALE]):
            s = rooms.members[STALE, place]
            has_moved |= _relist(s, _ready_at(s, requests, servers, rooms, reservation), reservation)
    shadow = _shadow_time(now, reservation)
    if not can_amend or (terms.horizon < np.inf and shadow >= terms.horizon):
        _list_afresh(now, requests, servers, rooms, reservation)
        shadow = _shadow_time(now, reservation)
        has_moved = True
    if has_moved or shadow != terms.shadow or _has_overdue_tie(now, reservation):
        _reserve_servers(shadow, now, rooms, reservation)

    # Work out the extra room of every server that has changed, or whose share has.
    while rooms.sizes[STALE]:
        s = room.take(STALE, rooms)
        share = reservation.shares[s]
        if share.is_reserved or share.is_tied:
            _capacity_beside_head(servers[s], share.extra, terms)
            endings.subtract_running(shadow, s, share.extra, requests, reservation.endings)
        for r in range(RESOURCE_COUNT):
            free = rooms.amounts[FREE, s, r]
            terms.scratch[r] = min(free, share.extra[r]) if share.is_reserved else free
        room.record(EXTRA, s, terms.scratch, rooms)
        if covers(terms.scratch, rooms.amounts[FREE, s]):
            room.discard(WITHHELD, s, rooms)
        else:
            room.add(WITHHELD, s, rooms)


@inlined
def _shadow_time(now: float, reservation: Reservation) -> float:
    """When enough of the listed servers are ready, or inf. Tasks that are overdue are expected to end now."""
    terms = reservation.terms[0]
    return max(reservation.times[terms.parts - 1], now) if terms.listed >= terms.parts else np.inf


@inlined
def _has_overdue_tie(now: float, reservation: Reservation) -> bool:
    """Whether the head needs only some of the servers that are overdue. Such a tie grows as time passes."""
    terms = reservation.terms[0]
    return (
        0 < terms.first_reserved < terms.listed
        and reservation.times[terms.first_reserved - 1] > AFTER_AT_ONCE
        and reservation.times[terms.first_reserved] <= now
    )


@inlined
def _capacity_beside_head(server: Record, left: np.ndarray, terms: Record) -> None:
    """Set `left` to what the server would have free if it held only a part of the head."""
    for r in range(RESOURCE_COUNT):
        left[r] = less(server.capacity[r], terms.request[r])


@inlined
def _ready_at(
    s: int, requests: np.ndarray, servers: np.recarray, rooms: Rooms, reservation: Reservation
) -> float:
    """When server s is expected to have room for a part of the head, or inf."""
    terms = reservation.terms[0]
    server = servers[s]
    is_usable = server.open and rooms.may_use[terms.partition, server.pool]
    if not (is_usable and covers(server.capacity, terms.request)):
        return np.inf
    if covers(server.free, terms.request):
        return AT_ONCE + s
    _capacity_beside_head(server, terms.scratch, terms)
    return endings.subtract_running(-np.inf, s, terms.scratch, requests, reservation.endings)


@inlined
def _relist(s: int, time: float, reservation: Reservation) -> bool:
    """List server s under this time, or take it off the list if that is beyond the horizon.

    Returns whether anything changed. The server slides to its new place, as in an insertion sort.
    """
    terms = reservation.terms[0]
    share = reservation.shares[s]
    times = reservation.times
    ready = reservation.ready
    if time >= terms.horizon:
        time = np.inf
    if time == share.ready_at:
        return False
    if share.ready_at == np.inf:
        place = terms.listed  # it joins at the end
        terms.listed += 1
    else:
        place = _first_place_from(share.ready_at, reservation)
        while ready[place] != s:
            place += 1
    while place > 0 and times[place - 1] > time:
        times[place] = times[place - 1]
        ready[place] = ready[place - 1]
        place -= 1
    while place + 1 < terms.listed and times[place + 1] < time:
        times[place] = times[place + 1]
        ready[place] = ready[place + 1]
        place += 1
    times[place] = time
    ready[place] = s
    share.ready_at = time
    if time == np.inf:  # it has slid to the end, and leaves the list
        terms.listed -= 1
        share.is_reserved = False
        share.is_tied = False
    return True


@inlined
def _first_place_from(time: float, reservation: Reservation) -> int:
    """The first place in the list with this time or a later one, by bisection."""
    low = 0
    high = reservation.terms[0].listed
    while low < high:
        middle = (low + high) // 2
        if reservation.times[middle] < time:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _drop_last(rooms: Rooms, reservation: Reservation) -> None:
    """Take the last server off the list, and with that out of the reservation."""
    terms = reservation.terms[0]
    terms.listed -= 1
    s = reservation.ready[terms.listed]
    share = reservation.shares[s]
    share.ready_at = np.inf
    share.is_reserved = False
    share.is_tied = False
    room.add(STALE, s, rooms)


@inlined
def _append(s: int, time: float, reservation: Reservation) -> None:
    """Put server s at the end of the list."""
    terms = reservation.terms[0]
    reservation.times[terms.listed] = time
    reservation.ready[terms.listed] = s
    reservation.shares[s].ready_at = time
    terms.listed += 1


@inlined
def _list_afresh(
    now: float, requests: np.ndarray, servers: np.recarray, rooms: Rooms, reservation: Reservation
) -> None:
    """Make the list from nothing, with the servers that are ready by the shadow time.

    The shadow time is not known until the end. But each time that the scan has found a server for every part, the latest
    of their times is an upper `limit` on it. A server or block that has no room now, and in which nothing ends by that
    limit, is skipped. For a head of few parts, nearly all are.
    """
    terms = reservation.terms[0]
    while terms.listed:
        _drop_last(rooms, reservation)
    heap.clear(reservation.by_time)
    horizon = np.inf
    limit = np.inf
    latest = now  # among the servers `found` since the limit was last set
    found = 0
    floors = reservation.endings.floors
    for block in range(rooms.ceilings.shape[1]):
        if not rooms.may_use_block[terms.partition, block]:
            continue
        may_fit = terms.request[CORES] == 0 or covers(rooms.ceilings[FREE, block], terms.request)
        if floors[block] > limit and not may_fit:
            horizon = min(horizon, floors[block])
            continue

        # The block is scanned anyway, so make its bounds exact.
        if may_fit:
            room.lower_ceiling(FREE, block, rooms)
        floors[block] = np.inf
        first, stop = room.in_block(block, rooms)
        for s in range(first, stop):
            time = reservation.endings.first_end[s]  # without room now, it cannot be ready sooner
            floors[block] = min(floors[block], time)
            if time <= limit or (may_fit and covers(rooms.amounts[FREE, s], terms.request)):
                time = _ready_at(s, requests, servers, rooms, reservation)
            if time > limit or time == np.inf:
                horizon = min(horizon, time)
                continue
            if time == AT_ONCE + s:
                _append(s, time, reservation)
            else:
                heap.push(reservation.by_time, time, s)
            latest = max(latest, time)
            found += 1
            if found == terms.parts:
                limit = latest
                latest = now
                found = 0

    # The servers with room now are listed already. The others follow in order of time.
    by_time = reservation.by_time
    while heap.size(by_time) and heap.first(by_time) <= _shadow_time(now, reservation):
        time = heap.first(by_time)
        _append(heap.pop(by_time), time, reservation)
    terms.horizon = min(horizon, heap.first(by_time))
    terms.shadow = -np.inf  # so that every share is worked out again


@inlined
def _reserve_servers(shadow: float, now: float, rooms: Rooms, reservation: Reservation) -> None:
    """Reserve the last servers that are ready by the shadow time. If that is inf, there is nothing to protect."""
    terms = reservation.terms[0]
    while terms.listed and reservation.times[terms.listed - 1] > shadow:
        terms.horizon = reservation.times[terms.listed - 1]
        _drop_last(rooms, reservation)
    first_reserved = terms.listed - terms.parts if shadow < np.inf else terms.listed
    if (
        first_reserved == 0
        and terms.first_reserved == 0
        and shadow == terms.shadow
        and not _has_unreserved_newcomer(rooms, reservation)
    ):
        return  # every listed server is reserved, as it was before

    # There is a tie if the last server that the head does not need is ready together with the first that it does.
    terms.first_reserved = first_reserved
    terms.tie_start = first_reserved
    terms.tie_stop = first_reserved
    if 0 < first_reserved < terms.listed and reservation.times[first_reserved - 1] > AFTER_AT_ONCE:
        time = max(reservation.times[first_reserved], now)
        if max(reservation.times[first_reserved - 1], now) == time:
            # All servers that are overdue count as ready now.
            terms.tie_start = _first_place_from(time if time > now else AFTER_AT_ONCE, reservation)
            terms.tie_stop = _first_place_from(np.nextafter(time, np.inf), reservation)

    # Mark the servers, and note those whose extra room must be worked out again.
    for place in range(terms.listed):
        s = reservation.ready[place]
        share = reservation.shares[s]
        is_reserved = place >= terms.tie_stop
        is_tied = terms.tie_start <= place < terms.tie_stop
        extra_may_differ = shadow != terms.shadow and _ends_between(s, shadow, terms.shadow, reservation)
        if extra_may_differ or is_reserved != share.is_reserved or is_tied != share.is_tied:
            room.add(STALE, s, rooms)
        share.is_reserved = is_reserved
        share.is_tied = is_tied
    terms.shadow = shadow


@inlined
def _has_unreserved_newcomer(rooms: Rooms, reservation: Reservation) -> bool:
    """Whether a server that has changed is on the list, but is not reserved."""
    for place in range(rooms.sizes[STALE]):
        share = reservation.shares[rooms.members[STALE, place]]
        if share.ready_at < np.inf and not share.is_reserved:
            return True
    return False


@inlined
def _ends_between(s: int, shadow: float, before: float, reservation: Reservation) -> bool:
    """Whether a task of server s may end between two shadow times, so that its extra room differs at the two."""
    links = reservation.endings.links
    last = links[s].earlier
    return last != s and links[last].end > min(shadow, before)


@inlined
def is_tie_in_the_way(waiter: Record, rooms: Rooms, reservation: Reservation) -> bool:
    """Whether a waiting task fits on a tied server on which the head would need some of what is free."""
    terms = reservation.terms[0]
    for place in range(terms.tie_start, terms.tie_stop):
        s = reservation.ready[place]
        extra = reservation.shares[s].extra
        if room.has_room_on(FREE, s, waiter, rooms) and not covers(extra, rooms.amounts[FREE, s]):
            return True
    return False


@inlined
def hide(fleet: Fleet, rooms: Rooms, reservation: Reservation) -> None:
    """Hide from the policy what the head will need on the reserved servers, until `unhide`."""
    for place in range(rooms.sizes[WITHHELD]):
        _hide(rooms.members[WITHHELD, place], fleet, reservation)


@inlined
def hide_tied(now: float, tasks: Tasks, fleet: Fleet, books: Books, reservation: Reservation) -> None:
    """Decide which of the tied servers the head gets, and hide what it will need on those.

    This plays through the expected ends of all running tasks, in the order in which a heap gives them up. The tied
    servers that come to have room last go to the head. Meanwhile `true_free` holds the room that each has reached.
    """
    terms = reservation.terms[0]
    for place in range(terms.tie_start, terms.tie_stop):
        s = reservation.ready[place]
        for r in range(RESOURCE_COUNT):
            reservation.shares[s].true_free[r] = fleet.servers[s].free[r]
    heap.clear(reservation.by_time)
    for entry in range(1, heap.size(books.running) + 1):
        row = books.running.items[entry]
        if row >= 0:  # the others are servers that boot
            end = reservation.endings.links[endings.link_of(row, reservation.endings)].end
            heap.push(reservation.by_time, max(end, now), row)

    place = terms.tie_start
    while place < terms.tie_stop:
        row = heap.pop(reservation.by_time)
        s = books.server[row]
        share = reservation.shares[s]
        if not share.is_tied or covers(share.true_free, terms.request):
            continue
        for r in range(tasks.requests.shape[1]):
            share.true_free[r] = less(share.true_free[r], -tasks.requests[books.task[row], r])
        if covers(share.true_free, terms.request):
            if place >= terms.first_reserved:
                reservation.ready_tied[place] = s
            place += 1
    for place in range(terms.first_reserved, terms.tie_stop):
        _hide(reservation.ready_tied[place], fleet, reservation)


@inlined
def _hide(s: int, fleet: Fleet, reservation: Reservation) -> None:
    """Lower what server s shows as free to its extra room."""
    terms = reservation.terms[0]
    share = reservation.shares[s]
    server = fleet.servers[s]
    for r in range(RESOURCE_COUNT):
        share.true_free[r] = server.free[r]
        server.free[r] = min(server.free[r], share.extra[r])
    _account_for_hidden(1, s, share, fleet)
    reservation.hidden[terms.hidden] = s
    terms.hidden += 1


@inlined
def unhide(fleet: Fleet, reservation: Reservation) -> None:
    """Give every server its true free room back."""
    terms = reservation.terms[0]
    for place in range(terms.hidden):
        s = reservation.hidden[place]
        share = reservation.shares[s]
        for r in range(RESOURCE_COUNT):
            fleet.servers[s].free[r] = share.true_free[r]
        _account_for_hidden(-1, s, share, fleet)
    terms.hidden = 0


@inlined
def _account_for_hidden(sign: int, s: int, share: Record, fleet: Fleet) -> None:
    """Hidden room looks as if it were held, but draws no power. `sign` is 1 as it is hidden, and -1 as it comes back."""
    server = fleet.servers[s]
    server.relief += sign * max(share.true_free[CORES] - share.extra[CORES], 0.0)
    server.gpu_relief += sign * max(share.true_free[GPUS] - share.extra[GPUS], 0.0)
    reindex(s, fleet.servers, fleet.state)
