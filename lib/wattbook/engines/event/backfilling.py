"""EASY backfilling: a task may overtake the head of the queue if, going by estimates, it does not delay it.

`line` keeps the waiting tasks in order, `reserving` keeps the head's reservation, and `room` tells which tasks are not
worth offering to the policy. The engine reports to them through the functions here, which do nothing without EASY.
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
from wattbook.engines.event.indexes import RANKING
from wattbook.engines.event.line import Line
from wattbook.engines.event.placing import ask, describe, free_cores, pace, start
from wattbook.engines.event.reserving import Reservation
from wattbook.engines.event.room import CHANGED, FREE, GAINED, KEPT, UNPLANNED, Room
from wattbook.jit import inlined, jitable

DEPTH = 500  # how many waiting tasks are tried each time, as in Slurm by default
FULL_CORES = 2e-6  # with fewer free cores, the cluster is full
# `boot_s` is the longest of any server, and `remembers` is whether `choose` may note what it is asked. So many `rows` of
# placements and `planned` servers have been seen.
NOTES = record_type(
    {"boot_s": float, "rows": int, "planned": int, "remembers": bool}, [("no_room", "f8", RESOURCE_COUNT)]
)


class Easy(NamedTuple):
    """All that backfilling keeps from one event to the next."""

    notes: np.recarray
    line: Line
    room: Room
    reservation: Reservation


def prepare(choose: Callable, servers: np.recarray, books: Books) -> Easy:
    """What a run starts with, under a policy with this `choose`."""
    notes = np.zeros(1, NOTES)
    notes["boot_s"] = servers.boot_s.max()
    is_ours = inspecting.is_built_in(choose)
    notes["remembers"] = not is_ours or "notes" in inspecting.fields_read({"choose": choose})
    return Easy(
        notes=notes.view(np.recarray),
        line=line.prepare(len(books.outcome), servers.speed.min()),
        room=room.prepare(servers.pool, books.may_use[:, ALL]),
        reservation=reserving.prepare(len(servers), len(books.task)),
    )


@inlined
def note_joined(t: int, tasks: Tasks, books: Books, easy: Easy | None) -> None:
    """Task t has been pushed on the queue."""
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
    """The placement in this row has ended or, if it is below zero, server ~row is up."""
    if easy is not None:
        s = books.server[row] if row >= 0 else ~row
        room.add(CHANGED, s, easy.room)
        if row >= 0:
            endings.remove(row, s, easy.reservation.endings)


@inlined
def note_plan(fleet: Fleet, books: Books, easy: Easy | None) -> None:
    """A plan or `how_many` may have opened or closed servers."""
    if easy is not None:
        before = easy.notes[0].planned
        after = books.progress[0].planned
        for place in range(min(before, after), max(before, after)):
            room.add(CHANGED, fleet.state.orders[RANKING, 0, place], easy.room)
        easy.notes[0].planned = after


@inlined
def lacks_room(t: int, easy: Easy | None) -> bool:
    """Whether waiting task t lacked more servers than can have gained room since it was tried."""
    if easy is None:
        return False
    waiter = easy.line.waiters[t]
    return waiter.outlook == FREE and waiter.lacks > easy.room.sizes[CHANGED] + easy.room.sizes[GAINED + FREE]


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
    """Try the tasks behind the head. One that would still run at the head's start gets only what it leaves."""
    if free_cores(fleet.state.modules) < FULL_CORES:
        return WAITS
    marks = easy.line.marks[0]
    stop = min(DEPTH, heap.size(books.queue))
    first_step = easy.room.steps[0]
    reserves = marks.kept_out > 0  # otherwise the reservation can wait until a task is found to have room
    place = 0
    while True:
        _note_changes(fleet, books, easy)
        shadow = _reserve(tasks, fleet, books, easy) if reserves else np.inf
        easy.room.steps[0] += 1
        place = _next_with_room(place, stop, shadow, fleet, books, easy)
        if place == stop:
            room.forget_gains(first_step, easy.room)
            return WAITS
        if not reserves:
            reserves = True
            continue

        status = _offer(line.task_at(place, easy.line), choose, how_fast, tasks, control, fleet, books, easy)
        if status > WAITS:
            return status
        if status == CHOSEN:
            start(tasks, control, fleet, books)
            line.leave(place, easy.line, books.queue)
            stop -= 1
        else:
            marks.settled = min(marks.settled, place)
            place += 1


@inlined
def _note_changes(fleet: Fleet, books: Books, easy: Easy) -> None:
    """Note the room of the servers on which tasks have started or ended, or that were opened or closed."""
    notes = easy.notes[0]
    for row in range(notes.rows, books.progress[0].rows):
        room.add(CHANGED, books.server[row], easy.room)
    notes.rows = books.progress[0].rows
    while easy.room.sizes[CHANGED]:
        s = room.take(CHANGED, easy.room)
        server = fleet.servers[s]
        if server.open:
            room.note(FREE, s, server.free, easy.room)
        else:
            room.note(FREE, s, notes.no_room, easy.room)
        room.add(UNPLANNED, s, easy.room)


@inlined
def _reserve(tasks: Tasks, fleet: Fleet, books: Books, easy: Easy) -> float:
    """Bring the head's reservation up to date, and return its shadow time."""
    plan = easy.reservation
    before = plan.terms[0].shadow
    endings.file_new(tasks, books, plan.endings)
    head = easy.line.waiters[line.task_at(0, easy.line)]
    reserving.update(head, books.offer[0].now, tasks.requests, fleet.servers, easy.room, plan)
    marks = easy.line.marks[0]
    if plan.terms[0].shadow > before and marks.kept_out:  # tasks that were too long may now end in time
        marks.settled = 0
    return plan.terms[0].shadow


@inlined
def _next_with_room(place: int, stop: int, shadow: float, fleet: Fleet, books: Books, easy: Easy) -> int:
    """The first place from this one on, behind the head, whose task is worth offering. Or `stop`."""
    marks = easy.line.marks[0]
    earliest = books.offer[0].now + easy.notes[0].boot_s
    free = free_cores(fleet.state.modules)
    if not room.has_gains(easy.room):
        place = max(place, marks.settled)
    while True:
        place = _past_unaffected(place, easy)
        if place == stop:
            return place
        waiter = easy.line.waiters[line.task_at(place, easy.line)]
        outlasts = place > 0 and earliest + waiter.run_s > shadow
        if waiter.outlook == KEPT and not outlasts:
            line.look_at(FREE, waiter, easy.line)
        # Asking about a wide task that cannot start still moves a policy such as round robin on.
        has_room = room.is_enough(1 if easy.notes[0].remembers else waiter.parts, waiter, easy.room)
        if has_room and outlasts and waiter.outlook == FREE:
            line.look_at(KEPT, waiter, easy.line)
            continue
        if has_room and place > 0:
            if free >= max(waiter.all_cores, FULL_CORES):
                return place
            marks.settled = min(marks.settled, place)
        elif marks.settled == place:
            marks.settled += 1
        place += 1


@inlined
def _past_unaffected(place: int, easy: Easy) -> int:
    """Pass over settled tasks to which the room that was gained is of no use. Most of the time in a long queue goes here."""
    marks = easy.line.marks[0]
    if place == 0 or place >= marks.settled:
        return place
    for t in easy.line.order[marks.first + place : marks.first + marks.settled]:
        waiter = easy.line.waiters[t]
        if not waiter.lacks or covers(easy.room.most_gained[waiter.outlook], waiter.request):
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
    """Ask the policy about task t, with the head's room hidden if the task would outlast the shadow time."""
    now = books.offer[0].now
    plan = easy.reservation
    waiter = easy.line.waiters[t]
    earliest = now + easy.notes[0].boot_s
    shadow = plan.terms[0].shadow
    outlasts = earliest + waiter.run_s > shadow
    describe(tasks, t, books)
    while True:  # a second time if `how_fast` slows the task so much that it outlasts the head's start
        if outlasts:
            if reserving.is_tie_in_the_way(waiter, easy.room, plan):
                reserving.hide_tied(now, tasks, fleet, books, plan)
            reserving.hide(fleet, easy.room, plan)
        status = ask(choose, how_fast, control, fleet, books)
        if status != CHOSEN or outlasts:
            reserving.show(fleet, plan)
            return status
        outlasts = earliest + min(tasks.estimate[t] / pace(control, fleet, books), tasks.timeout[t]) > shadow
        if not outlasts:
            return status
