"""EASY backfilling: a task may overtake the head of the queue if, going by estimates, it does not delay it.

When the head cannot start, it gets a *reservation*: the servers that it will run on, and the *shadow time* at which
enough of their tasks are expected to have ended. The tasks behind it are then tried in order of arrival:

- A *short* task, which is expected to end by the shadow time, may use any free room.
- A *long* task may only use the *extra* room, which the head will not need at the shadow time.

The policy still chooses the server. It knows nothing of reservations: while it is asked about a long task, the head's
room is hidden from it.

Done plainly, that would try hundreds of tasks on every server at every event. Instead the state is kept from one event
to the next. `line` keeps the waiting tasks in order, `room` tells which of them still cannot fit, and `reserving` keeps
the reservation with the help of `endings`. ``tests/engines/test_wide_jobs.py`` has the plain form, and compares the two.

The engine reports what happens through the functions here. Without EASY, `easy` is None and the reports compile to nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook import inspecting
from wattbook.core.hardware import RESOURCE_COUNT, covers, record_type
from wattbook.engines.event import endings, heap, line, reserving, room
from wattbook.engines.event.books import ALL, CHOSEN, WAITS, Books, Tasks
from wattbook.engines.event.controlling import Control
from wattbook.engines.event.fleet import Fleet
from wattbook.engines.event.indexes import RANKING, SERVER_AT
from wattbook.engines.event.line import Line
from wattbook.engines.event.placing import ask, free_cores, pace, put_on_offer, start
from wattbook.engines.event.reserving import Reservation
from wattbook.engines.event.room import CHANGED, EXTRA, FREE, GAINED, STALE, Rooms
from wattbook.jit import inlined, jitable

DEPTH = 500  # how many waiting tasks are tried each time, as in Slurm by default
LEAST_CORES = 2e-6  # with fewer free cores than this, the cluster is full
TRACKING = record_type(
    {
        "boot_s": float,  # the longest boot of any server
        "rows": int,  # the placements that backfilling has seen
        "planned": int,  # the servers that the plan kept awake when backfilling last looked
        "has_memory": bool,  # whether `choose` may remember what it was asked, as round robin does
    },
    [("no_room", "f8", RESOURCE_COUNT)],  # zeros, for the room of a closed server
)


class Easy(NamedTuple):
    """All that backfilling keeps from one event to the next."""

    tracking: np.recarray  # one record of `TRACKING`
    line: Line
    rooms: Rooms
    reservation: Reservation


def prepare(choose: Callable, servers: np.recarray, books: Books) -> Easy:
    """What a run starts with, under a policy with this `choose`."""
    tracking = np.zeros(1, TRACKING)
    tracking["boot_s"] = servers.boot_s.max()
    is_ours = inspecting.is_built_in(choose)
    tracking["has_memory"] = not is_ours or "notes" in inspecting.fields_read({"choose": choose})
    return Easy(
        tracking=tracking.view(np.recarray),
        line=line.prepare(len(books.outcome), servers.speed.min()),
        rooms=room.prepare(servers.pool, books.may_use[:, ALL]),
        reservation=reserving.prepare(len(servers), len(books.task)),
    )


@inlined
def note_joined(t: int, tasks: Tasks, books: Books, easy: Easy | None) -> None:
    """Report that task t has been pushed on the queue."""
    if easy is not None:
        line.join(t, tasks, easy.line, books.queue)


@inlined
def pop_head(books: Books, easy: Easy | None) -> int:
    """Take the head out of the queue, and return its number."""
    if easy is None:
        return heap.pop(books.queue)
    return line.leave(0, easy.line, books.queue)


@inlined
def note_event(row: int, books: Books, easy: Easy | None) -> None:
    """Report that the placement in this row has ended or, if the row is negative, that server ``~row`` has booted."""
    if easy is not None:
        s = books.server[row] if row >= 0 else ~row
        room.add(CHANGED, s, easy.rooms)
        if row >= 0:
            endings.remove(row, s, easy.reservation.endings)


@inlined
def note_plan(fleet: Fleet, books: Books, easy: Easy | None) -> None:
    """Report that a plan or `how_many` may have opened or closed servers."""
    if easy is not None:
        before = easy.tracking[0].planned
        after = books.progress[0].planned
        for place in range(min(before, after), max(before, after)):
            room.add(CHANGED, fleet.state.orders[RANKING, SERVER_AT, place], easy.rooms)
        easy.tracking[0].planned = after


@inlined
def lacks_room(t: int, easy: Easy | None) -> bool:
    """Whether waiting task t surely has no room yet: it was missing more servers than can have gained room since."""
    if easy is None:
        return False
    waiter = easy.line.waiters[t]
    return (
        waiter.room_kind == FREE
        and waiter.missing > easy.rooms.sizes[CHANGED] + easy.rooms.sizes[GAINED + FREE]
    )


@jitable
def backfill(
    choose: Callable,
    how_fast: Callable,
    tasks: Tasks,
    control: Control | None,
    fleet: Fleet,
    books: Books,
    easy: Easy,
) -> int:
    """Make one pass over the tasks behind the head, and start those that the policy finds room for.

    Returns `WAITS`, or the status of a wrong answer from the policy.
    """
    if free_cores(fleet.state.modules) < LEAST_CORES:
        return WAITS
    counts = easy.line.counts[0]
    stop = min(DEPTH, heap.size(books.queue))
    first_step = easy.rooms.steps[0]
    # Unless a task is known to need extra room, the reservation can wait until some task is found to have free room.
    needs_reservation = counts.need_extra > 0
    place = 0
    while True:
        _record_free_room(fleet, books, easy)
        shadow = _reserve(tasks, fleet, books, easy) if needs_reservation else np.inf
        easy.rooms.steps[0] += 1
        place = _next_candidate(place, stop, shadow, fleet, books, easy)
        if place == stop:
            room.forget_gains(first_step, easy.rooms)
            return WAITS
        if not needs_reservation:
            needs_reservation = True  # so look at this task again, now with the shadow time
            continue

        status = _offer(line.task_at(place, easy.line), choose, how_fast, tasks, control, fleet, books, easy)
        if status > WAITS:
            return status
        if status == CHOSEN:
            start(tasks, control, fleet, books)
            line.leave(place, easy.line, books.queue)
            stop -= 1
        else:  # the policy left it waiting though it may have room, so ask again at the next event
            counts.blocked = min(counts.blocked, place)
            place += 1


@inlined
def _record_free_room(fleet: Fleet, books: Books, easy: Easy) -> None:
    """Record the free room of the servers on which tasks have started or ended, or that were opened or closed."""
    tracking = easy.tracking[0]
    for row in range(tracking.rows, books.progress[0].rows):
        room.add(CHANGED, books.server[row], easy.rooms)
    tracking.rows = books.progress[0].rows
    while easy.rooms.sizes[CHANGED]:
        s = room.take(CHANGED, easy.rooms)
        server = fleet.servers[s]
        if server.open:
            room.record(FREE, s, server.free, easy.rooms)
        else:
            room.record(FREE, s, tracking.no_room, easy.rooms)
        room.add(STALE, s, easy.rooms)


@inlined
def _reserve(tasks: Tasks, fleet: Fleet, books: Books, easy: Easy) -> float:
    """Bring the head's reservation up to date, and return its shadow time."""
    reservation = easy.reservation
    before = reservation.terms[0].shadow
    endings.add_new(tasks, books, reservation.endings)
    head = easy.line.waiters[line.task_at(0, easy.line)]
    reserving.update(head, books.offer[0].now, tasks.requests, fleet.servers, easy.rooms, reservation)
    counts = easy.line.counts[0]
    if reservation.terms[0].shadow > before and counts.need_extra:  # tasks that were long may now be short
        counts.blocked = 0
    return reservation.terms[0].shadow


@inlined
def _next_candidate(place: int, stop: int, shadow: float, fleet: Fleet, books: Books, easy: Easy) -> int:
    """The first place from this one on whose task may have room, and so is worth offering to the policy. Or `stop`.

    The head is never returned, but its count of missing servers is kept up to date for `lacks_room`. On the way, tasks
    are moved to the kind of room that they may now use, and those without room are added to the blocked ones.
    """
    counts = easy.line.counts[0]
    start_by = books.offer[0].now + easy.tracking[0].boot_s  # even if its server has to boot
    free = free_cores(fleet.state.modules)
    if not room.has_gains(easy.rooms):
        place = max(place, counts.blocked)
    while True:
        place = _skip_still_blocked(place, easy)
        if place == stop:
            return place
        waiter = easy.line.waiters[line.task_at(place, easy.line)]
        is_long = place > 0 and start_by + waiter.run_s > shadow
        if waiter.room_kind == EXTRA and not is_long:
            line.set_kind(FREE, waiter, easy.line)
        # Asking about a wide task that cannot start still moves a policy such as round robin on. So a policy with
        # a memory is asked as soon as one part fits.
        needed = 1 if easy.tracking[0].has_memory else waiter.parts
        may_fit = room.enough_servers(needed, waiter, easy.rooms)
        if may_fit and is_long and waiter.room_kind == FREE:
            line.set_kind(EXTRA, waiter, easy.line)
            continue  # it has free room, so see whether it has extra room too
        if may_fit and place > 0:
            if free >= max(waiter.all_cores, LEAST_CORES):
                return place
            counts.blocked = min(counts.blocked, place)
        elif counts.blocked == place:
            counts.blocked += 1
        place += 1


@inlined
def _skip_still_blocked(place: int, easy: Easy) -> int:
    """Pass over the blocked tasks that are too large for any server that has gained room, and return the next place.

    With a long queue, most of a run's time is spent in this loop.
    """
    counts = easy.line.counts[0]
    if place == 0 or place >= counts.blocked:
        return place
    for t in easy.line.order[counts.first + place : counts.first + counts.blocked]:
        waiter = easy.line.waiters[t]
        if not waiter.missing or covers(easy.rooms.most_gained[waiter.room_kind], waiter.request):
            break
        place += 1
    return place


@inlined
def _offer(
    t: int,
    choose: Callable,
    how_fast: Callable,
    tasks: Tasks,
    control: Control | None,
    fleet: Fleet,
    books: Books,
    easy: Easy,
) -> int:
    """Ask the policy about task t, with the head's room hidden if the task is long. Returns what `ask` does."""
    now = books.offer[0].now
    reservation = easy.reservation
    waiter = easy.line.waiters[t]
    start_by = now + easy.tracking[0].boot_s
    shadow = reservation.terms[0].shadow
    is_long = start_by + waiter.run_s > shadow
    put_on_offer(tasks, t, books)
    while True:  # a second time if `how_fast` slows a short task so much that it becomes long
        if is_long:
            if reserving.is_tie_in_the_way(waiter, easy.rooms, reservation):
                reserving.hide_tied(now, tasks, fleet, books, reservation)
            reserving.hide(fleet, easy.rooms, reservation)
        status = ask(choose, how_fast, control, fleet, books)
        if status != CHOSEN or is_long:
            reserving.unhide(fleet, reservation)
            return status
        run_s = min(tasks.estimate[t] / pace(control, fleet, books), tasks.timeout[t])
        is_long = start_by + run_s > shadow
        if not is_long:
            return status
