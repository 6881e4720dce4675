"""The event engine: one loop over the instants at which something happens.

What happens at the same instant is taken in this order:

1. Tasks finish, and servers that have booted are opened.
2. The plan of awake servers is followed. The policy gets the news of its series, and `how_many` is asked.
3. The queue is served from its head, and then the tasks that arrive.
4. Under EASY, the tasks behind a head that has to wait are tried.
5. Servers whose idle time has run out go to sleep. The loop does this at the start of its next turn.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event import backfilling, heap
from wattbook.engines.event.backfilling import Easy, backfill, pop_head
from wattbook.engines.event.books import CHOSEN, DONE, OUT_OF_NEWS, STALLED, WAITS, Books, Tasks
from wattbook.engines.event.capping import NOBODY, is_capped, next_change
from wattbook.engines.event.controlling import (
    Control,
    ask_how_many,
    ask_when,
    gather_due,
    publish_news,
    rebook,
)
from wattbook.engines.event.fleet import Fleet, follow_plan, open_if_booted, sleep_before
from wattbook.engines.event.interface import State
from wattbook.engines.event.placing import ask, finish, put_on_offer, servers_with_room, start
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked


class Plan(NamedTuple):
    """From each time on, so many servers from the top of the ranking are awake. Empty means no plan."""

    times: np.ndarray
    counts: np.ndarray


def at_once(task: Record, state: State) -> float:
    """The default answer to `when`."""
    return task.now


def full_speed(task: Record, server: Record, state: State) -> float:
    """The default answer to `how_fast`."""
    return 1.0


def as_before(tick: Record, servers: np.recarray, state: State) -> float:
    """The default answer to `how_many`."""
    return tick.wanted


DEFAULTS: dict[str, Callable] = {"when": at_once, "how_fast": full_speed, "how_many": as_before}


def run(
    choose: Callable,
    when: Callable,
    how_fast: Callable,
    how_many: Callable,
    tasks: Tasks,
    plan: Plan,
    queue_limit: int,
    easy: Easy | None,
    control: Control | None,
    fleet: Fleet,
    books: Books,
) -> int:
    """Schedule tasks until `DONE`, `PAUSED`, `FULL` or `OUT_OF_NEWS`, or return what the policy did wrong.

    numba leaves out the code for `easy` and `control` where they are None, so a run pays only for what it uses.
    """
    offer = books.offer[0]
    progress = books.progress[0]
    while True:
        # Find the next instant at which something happens.
        next_task = tasks.release[progress.released] if progress.released < len(tasks.release) else np.inf
        next_step = plan.times[progress.steps] if progress.steps < len(plan.times) else np.inf
        if control is not None:
            next_task = min(next_task, heap.first(control.held))
        now = min(next_task, heap.first(books.running), next_step)
        has_work = next_task < np.inf or progress.rows > fleet.state.tally[0].finished
        if control is not None:
            # Servers that are still booting need no more ticks.
            if not has_work and not heap.size(books.queue):
                control.timer[0].next_tick = np.inf
            now = min(now, control.timer[0].next_tick)
            if is_capped(control.cap) and heap.size(books.queue):
                now = min(now, _next_try_under_cap(next_step, tasks, easy, control, fleet, books))
            if control.timer[0].news_until < now < np.inf:
                control.timer[0].news_until = now
                return OUT_OF_NEWS

        # If nothing more will happen, the run is over, or the head of the queue can never start.
        if now == np.inf:
            if not heap.size(books.queue):
                sleep_before(fleet, now)
                return DONE
            put_on_offer(tasks, pop_head(books, easy), books)
            if servers_with_room(offer, fleet.servers) >= offer.parts:
                return STALLED
            now = offer.now  # the plan never opens enough servers for that task, so it stays rejected
        offer.now = now

        # Bring the servers up to this instant.
        if heap.first(fleet.timers) < now:
            sleep_before(fleet, now)
        while heap.first(books.running) <= now:
            row = heap.pop(books.running)
            backfilling.note_event(row, books, easy)
            if row >= 0:
                finish(row, now, tasks, control, fleet, books)
            else:
                open_if_booted(fleet, ~row, now)
        if next_step <= now:
            follow_plan(fleet, progress.planned, plan.counts[progress.steps], now, books.running)
            progress.planned = plan.counts[progress.steps]
            progress.steps += 1
        if control is not None:
            publish_news(now, control, fleet.state)
            while next_change(control.cap) <= now:
                control.cap.now[0].step += 1
            if control.timer[0].next_tick <= now:
                status = ask_how_many(how_many, now, has_work, control, fleet, books)
                if status != CHOSEN:
                    return status
            control.cap.now[0].stopped = NOBODY
            gather_due(now, tasks, control, books)
        backfilling.note_plan(fleet, books, easy)

        # Start what can start.
        status = _serve(choose, when, how_fast, tasks, queue_limit, easy, control, fleet, books)
        # No task may overtake a head that waits for power, since it would take that power.
        if (
            easy is not None
            and status == WAITS
            and heap.size(books.queue) > 1
            and not _cap_holds_head(control, books)
        ):
            status = backfill(choose, how_fast, tasks, control, fleet, books, easy)
        if status > WAITS:
            return status


@inlined
def _cap_holds_head(control: Control | None, books: Books) -> bool:
    """Whether the head of the queue waits for power, and not for a server."""
    if control is None:
        return False
    return control.cap.now[0].stopped == heap.least(books.queue)


@inlined
def _next_try_under_cap(
    next_step: float, tasks: Tasks, easy: Easy | None, control: Control, fleet: Fleet, books: Books
) -> float:
    """The next time at which a cap may let a waiting task start though no task ends: a server sleeps, or the cap changes.

    If the cap holds the head and nothing to come could help, the head is rejected, and the queue is tried again at once.
    """
    offer = books.offer[0]
    if heap.first(fleet.timers) <= offer.now:
        sleep_before(fleet, np.nextafter(offer.now, np.inf))
        return offer.now
    next_event = min(
        heap.first(books.running), heap.first(fleet.timers), next_step, control.timer[0].next_tick
    )
    is_at_rest = next_event == np.inf
    if is_at_rest and _cap_holds_head(control, books) and not control.cap.may_ease[control.cap.now[0].step]:
        put_on_offer(tasks, pop_head(books, easy), books)
        _reject(control, fleet, books)
        return offer.now
    return min(heap.first(fleet.timers), next_change(control.cap))


@inlined
def _reject(control: Control, fleet: Fleet, books: Books) -> None:
    """Take the task on offer, which stays rejected, out of the calendar and the counts."""
    offer = books.offer[0]
    rebook(offer.number, 0.0, 0.0, control, fleet.state)
    control.tick[0].rejected += 1
    control.tick[0].waiting_cores -= offer.cores * offer.parts


@inlined
def _serve(
    choose: Callable,
    when: Callable,
    how_fast: Callable,
    tasks: Tasks,
    queue_limit: int,
    easy: Easy | None,
    control: Control | None,
    fleet: Fleet,
    books: Books,
) -> int:
    """Offer the head of the queue until one has to wait, and then take the tasks that arrive at this instant.

    An arrival is offered at once if it ranks before every waiting task. Otherwise, or if it has to wait, it joins the queue.
    Returns `WAITS` when no task is left to offer, or else the policy's mistake.
    """
    queue = books.queue
    head_waits = False
    while True:
        stop_if_asked()
        from_queue = heap.size(queue) > 0 and not head_waits
        t = heap.least(queue) if from_queue else _next_arrival(tasks, control, books)
        if t == NOBODY:
            return WAITS
        put_on_offer(tasks, t, books)
        books.offer[0].waiting = heap.size(queue) - 1 if from_queue else heap.size(queue)

        rank = -np.inf  # the head goes before all others
        if not from_queue:
            if control is not None:
                status = ask_when(when, control, fleet.state, books)
                if status == WAITS:
                    continue
                if status != CHOSEN:
                    return status
            rank = tasks.rank[t] + books.progress[0].joined
            books.progress[0].joined += 1

        is_asked = rank < heap.first(queue) and not (from_queue and backfilling.lacks_room(t, easy))
        status = ask(choose, how_fast, control, fleet, books) if is_asked else WAITS
        if status > WAITS:
            return status
        if status == CHOSEN:
            if from_queue:
                pop_head(books, easy)
            start(tasks, control, fleet, books)
            continue
        head_waits = True
        if from_queue:
            continue
        if heap.size(queue) < queue_limit:
            heap.push(queue, rank, t)
            backfilling.note_joined(t, tasks, books, easy)
        elif control is not None:
            _reject(control, fleet, books)


@inlined
def _next_arrival(tasks: Tasks, control: Control | None, books: Books) -> int:
    """The next task that is released, or was held until, this instant. Or `NOBODY`."""
    if control is not None:
        return heap.pop(control.due) if heap.size(control.due) else NOBODY
    progress = books.progress[0]
    if progress.released == len(tasks.release) or tasks.release[progress.released] > books.offer[0].now:
        return NOBODY
    progress.released += 1
    return tasks.arrivals[progress.released - 1]
