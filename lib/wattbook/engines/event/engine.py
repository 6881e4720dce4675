"""The event engine: one loop over arrivals, departures and changes of plan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.engines.event import heap
from wattbook.engines.event.backfilling import Reservation, backfill
from wattbook.engines.event.fleet import Fleet, booted, follow, sleep_before
from wattbook.engines.event.interface import fits
from wattbook.engines.event.placing import (
    CHOSEN,
    DONE,
    STALLED,
    WAITS,
    Books,
    Tasks,
    ask,
    describe,
    finish,
    start,
)
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked


class Plan(NamedTuple):
    """From each time on, so many servers from the top of the ranking are awake. Empty means on demand."""

    times: np.ndarray
    counts: np.ndarray
    ranking: np.ndarray


def run(
    choose: Callable,
    tasks: Tasks,
    plan: Plan,
    queue_limit: int,
    easy: Reservation | None,
    fleet: Fleet,
    books: Books,
) -> int:
    """Schedule every task. Returns `DONE`, or what the policy did wrong with the task on offer."""
    queue, running, offer = books.queue, books.running, books.offer[0]
    arrived, step, planned = 0, 0, 0
    while True:
        next_arrival = tasks.release[arrived] if arrived < len(tasks.release) else np.inf
        next_step = plan.times[step] if step < len(plan.times) else np.inf
        now = min(next_arrival, heap.first(running), next_step)
        if now == np.inf:
            if not heap.size(queue):
                sleep_before(fleet, now)
                return DONE
            if _has_room(tasks.arrivals[queue.items[1]], tasks, fleet, books):
                return STALLED
            heap.pop(queue)  # the plan never opens enough servers for it, so it stays rejected
            now = offer.now
        if heap.first(fleet.timers) < now:
            sleep_before(fleet, now)
        while heap.first(running) <= now:
            row = heap.pop(running)
            if row >= 0:
                finish(row, now, tasks, fleet, books)
            else:
                booted(fleet, ~row, now)
        if next_step <= now:
            follow(fleet, plan.ranking, planned, plan.counts[step], now, running)
            step, planned = step + 1, plan.counts[step]

        # Offer the head of the queue until it has to wait, and then each newcomer that would go before it.
        offer.now, blocked = now, False
        while True:
            stop_if_asked()
            from_queue = heap.size(queue) > 0 and not blocked
            if from_queue:
                place = queue.items[1]
            elif arrived < len(tasks.release) and tasks.release[arrived] <= now:
                place, arrived = arrived, arrived + 1
            else:
                break
            status = WAITS
            if from_queue or tasks.rank[place] < heap.first(queue):
                offer.waiting = heap.size(queue) - from_queue
                describe(tasks, tasks.arrivals[place], books)
                status = ask(choose, fleet, books)
            if status > WAITS:
                return status
            if status == CHOSEN:
                if from_queue:
                    heap.pop(queue)
                start(tasks, fleet, books)
            else:
                if not from_queue and heap.size(queue) < queue_limit:
                    heap.push(queue, tasks.rank[place], place)
                blocked = True
        if easy is not None:
            status = backfill(choose, tasks, fleet, books, easy) if heap.size(queue) > 1 else WAITS
            if status > WAITS:
                return status


@inlined
def _has_room(t: int, tasks: Tasks, fleet: Fleet, books: Books) -> bool:
    describe(tasks, t, books)
    found = 0
    for s in range(len(fleet.servers)):
        found += fits(books.offer[0], fleet.servers[s])
    return found >= tasks.parts[t]
