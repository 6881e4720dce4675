"""Asking `when`, `how_fast` and `how_many`. A policy that answers only `choose` runs without any of this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook import dvs
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import Record, record_type
from wattbook.engines.event import booking, heap
from wattbook.engines.event.books import (
    CHOOSE,
    CHOSEN,
    FULL,
    HELD_FOR_EVER,
    HOW_FAST,
    HOW_MANY,
    NO_NUMBER,
    PAUSED,
    STALLED,
    WAITS,
    WHEN,
    Books,
    Tasks,
)
from wattbook.engines.event.capping import Cap
from wattbook.engines.event.fleet import Fleet, follow
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.interface import State
from wattbook.engines.event.views import TICK
from wattbook.forecast.signals import NO_NEWS, publish
from wattbook.jit import inlined, jitable

MAX_ASKS = 100_000  # of `when` about one task that has no limit: over two months, once a minute
# How long `how_many` may leave tasks waiting while nothing runs and nothing more will come.
PATIENCE_S = 7 * 86400.0
# `last_busy` is the latest tick at which a task was running or still to come, and `told` counts the news published.
# The news has been prepared up to `news_until`.
TIMER = record_type(
    {"next_tick": float, "pause_at": float, "last_busy": float, "news_until": float, "told": int}
)
# A speed, and what a core and a GPU draw above idle at it, all relative to the top.
LEVEL = record_type({"speed": float, "core_load": float, "gpu_load": float})


class Control(NamedTuple):
    """The books of the three further questions.

    `held` has the tasks that wait outside the queue, by time, and `due` those to ask about now, by number.
    ``levels[kind, holds_gpus]`` are those of a task on a kind of server, and `chosen_level` has one for each part of the
    task on offer.
    `bookings` has each task's entry in the calendar, if one is kept.
    """

    tick: np.recarray
    timer: np.recarray
    news: np.recarray
    held: Heap
    due: Heap
    asked: np.ndarray
    bookings: np.recarray
    levels: np.ndarray
    speeds: np.ndarray  # of the levels, as plain arrays to search
    chosen_level: np.ndarray
    relief: np.ndarray  # of each placement's cores and GPUs, as in `views.SERVER`
    cap: Cap


def prepare(
    cluster: Cluster, tasks: int, rows: int, origin: float, control_s: float, keeps_calendar: bool, cap: Cap
) -> Control:
    """`control_s` is the time between ticks, or inf for none."""
    levels = _levels(cluster)
    tick = np.zeros(1, TICK).view(np.recarray)
    tick.step_s = control_s
    first_tick = origin if control_s < np.inf else np.inf
    return Control(
        tick=tick,
        timer=np.array([(first_tick, np.inf, origin, np.inf, 0)], TIMER).view(np.recarray),
        news=NO_NEWS,
        held=heap.empty(tasks),
        due=heap.empty(tasks),
        asked=np.zeros(tasks, np.int32),
        bookings=np.zeros(tasks if keeps_calendar else 0, booking.BOOKING).view(np.recarray),
        levels=levels,
        speeds=np.ascontiguousarray(levels["speed"]),
        chosen_level=np.zeros(cluster.size, np.int64),
        relief=np.empty((rows, 2)),
        cap=cap,
    )


def _levels(cluster: Cluster) -> np.ndarray:
    """A table of `LEVEL` by kind of server, by whether the task holds GPUs, and by level. Short rows repeat the top."""
    adjustable = {
        number: kind for number, kind in enumerate(cluster.servers) if kind.has_levels or kind.gpu_levels
    }
    found = {
        (number, holds): kind.levels_for(bool(holds))
        for number, kind in adjustable.items()
        for holds in (0, 1)
    }
    most = max((len(own.speeds) for own in found.values()), default=1)
    levels = np.ones((len(cluster.servers), 2, most), LEVEL)
    for place, own in found.items():
        row = levels[place][: len(own.speeds)]
        row["speed"] = own.speeds / own.speeds[-1]
        row["core_load"] = own.core_loads
        row["gpu_load"] = own.gpu_loads
    return levels


@inlined
def level_of(part: int, control: Control, fleet: Fleet, books: Books) -> Record:
    """The level that was chosen for a part of the task on offer."""
    kind = fleet.servers[books.chosen[part]].kind
    return control.levels[kind, int(books.offer[0].gpus > 0), control.chosen_level[part]]


@inlined
def tell_news(now: float, control: Control, state: State) -> None:
    """Let the policy know the readings and forecasts that have come out by now."""
    timer = control.timer[0]
    while timer.told < len(control.news) and control.news[timer.told].time <= now:
        item = control.news[timer.told]
        publish(item, (state.carbon, state.price, state.supply)[item.signal])
        timer.told += 1
    if len(control.bookings):
        booking.note_urgent_load(now, state)


@inlined
def rebook(t: int, start: float, end: float, control: Control, state: State) -> None:
    """Move task t in the calendar, if one is kept. An empty period cancels its booking."""
    if len(control.bookings):
        booking.move(control.bookings[t], start, end, state)


@inlined
def _book(task: Record, start: float, control: Control, state: State) -> None:
    if len(control.bookings):
        booking.book(control.bookings[task.number], task, start, state)


@inlined
def gather(now: float, tasks: Tasks, control: Control, books: Books) -> None:
    """Make due the tasks that are released now, and those that were held until now."""
    progress = books.progress[0]
    while progress.released < len(tasks.release) and tasks.release[progress.released] <= now:
        t = tasks.arrivals[progress.released]
        heap.push(control.due, t, t)
        progress.released += 1
    while heap.first(control.held) <= now:
        t = heap.pop(control.held)
        heap.push(control.due, t, t)


@inlined
def ask_when(when: Callable, control: Control, state: State, books: Books) -> int:
    """`CHOSEN` if the task on offer joins the queue now, or `WAITS` if it is held."""
    offer = books.offer[0]
    rebook(offer.number, 0.0, 0.0, control, state)
    if offer.now < offer.latest:
        offer.planned_start = offer.now
        offer.asked = control.asked[offer.number]
        control.asked[offer.number] += 1
        books.progress[0].asking = WHEN
        time = when(offer, state)
        if np.isnan(time):
            return NO_NUMBER
        books.progress[0].asking = CHOOSE
        if time > offer.now:
            if offer.latest == np.inf and (time == np.inf or offer.asked >= MAX_ASKS):
                return HELD_FOR_EVER
            heap.push(control.held, min(time, offer.latest), offer.number)
            start = offer.planned_start if offer.planned_start > time else time
            _book(offer, min(start, offer.latest), control, state)
            return WAITS
    _book(offer, offer.now, control, state)
    tick = control.tick[0]
    tick.arrivals += 1
    tick.arrived_cores += offer.cores * offer.parts
    tick.arrived_work += offer.cores * offer.parts * offer.estimate
    tick.waiting_cores += offer.cores * offer.parts
    return CHOSEN


@inlined
def ask_how_fast(how_fast: Callable, control: Control, fleet: Fleet, books: Books) -> int:
    """Find a level for each part of the task on offer, on the servers that were chosen."""
    offer = books.offer[0]
    progress = books.progress[0]
    progress.asking = HOW_FAST
    for part in range(offer.parts):
        progress.server = books.chosen[part]
        server = fleet.servers[progress.server]
        speed = how_fast(offer, server, fleet.state)
        if np.isnan(speed):
            return NO_NUMBER
        speeds = control.speeds[server.kind, int(offer.gpus > 0)]
        control.chosen_level[part] = dvs.lowest_level(min(speed, 1.0), speeds)
    progress.asking = CHOOSE
    return CHOSEN


@jitable
def ask_how_many(
    how_many: Callable, now: float, has_work: bool, control: Control, fleet: Fleet, books: Books
) -> int:
    """Take a tick. Nothing has changed if this returns `PAUSED` or `FULL`, so the engine can take it again.

    `has_work` is whether any task is running or still to come.
    """
    tick = control.tick[0]
    timer = control.timer[0]
    progress = books.progress[0]
    _measure(now, control, fleet.state, books)
    if now >= timer.pause_at:
        return PAUSED
    if fleet.wakings[0] + len(fleet.servers) > len(fleet.stints):
        return FULL
    if has_work:
        timer.last_busy = now
    if tick.waiting and now - timer.last_busy > max(PATIENCE_S, 100 * tick.step_s):
        progress.asking = HOW_MANY
        return STALLED

    progress.asking = HOW_MANY
    answer = how_many(tick, fleet.servers, fleet.state)
    if np.isnan(answer):
        return NO_NUMBER
    progress.asking = CHOOSE
    count = int(np.ceil(min(max(answer, 0.0), len(fleet.servers)) - 1e-9))
    since = now if tick.number else -np.inf  # the first answer holds from the outset, as a first pattern does
    follow(fleet, progress.planned, count, since, books.running)
    progress.planned = tick.wanted = count

    tick.number += 1
    tick.arrivals = tick.rejected = 0
    tick.arrived_cores = tick.arrived_work = 0.0
    timer.next_tick = fleet.state.origin + tick.number * tick.step_s
    return CHOSEN


@inlined
def _measure(now: float, control: Control, state: State, books: Books) -> None:
    tick = control.tick[0]
    tick.now = now
    tick.waiting = heap.size(books.queue)
    tick.capped = tick.waiting > 0 and control.cap.now[0].held == heap.least(books.queue)
    tick.held = heap.size(control.held)
    tick.awake = state.tally[0].awake
    if not tick.waiting:
        tick.waiting_cores = 0.0  # sheds the rounding of a running sum
    tick.busy_cores = 0.0
    for module in state.modules:
        tick.busy_cores += module.busy_cores
