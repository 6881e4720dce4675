"""Asking `when`, `how_fast` and `how_many`, and telling the policy the news of its series.

`Control` holds what these need, and the cap on power too. A run that needs none of them has no `Control`, and its
engine is compiled without this code.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook import dvs
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import Record, record_type
from wattbook.core.series import DAY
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
from wattbook.engines.event.fleet import Fleet, follow_plan
from wattbook.engines.event.heap import Heap
from wattbook.engines.event.interface import State
from wattbook.engines.event.views import TICK
from wattbook.forecast.signals import NO_NEWS, publish
from wattbook.jit import inlined, jitable

MAX_ASKS = 100_000  # of `when` about one task that has no limit: over two months, once a minute
# How long `how_many` may leave tasks waiting while nothing runs and nothing more will come. Both must have passed.
PATIENCE_S = 7 * DAY
PATIENCE_TICKS = 100
TIMER = record_type(
    {
        "next_tick": float,  # when `how_many` is next asked, or inf
        "pause_at": float,  # the engine pauses at the first tick from this time on
        "last_busy": float,  # the latest tick at which a task was running or still to come
        "news_until": float,  # the time up to which `Control.news` has been prepared
        "told": int,  # how many of its items have been published
    }
)
# A speed, and what a core and a GPU draw above idle at it, all relative to the top.
LEVEL = record_type({"speed": float, "core_load": float, "gpu_load": float})


class Control(NamedTuple):
    """The state of a run beyond its placements."""

    tick: np.recarray  # one record: what `how_many` is told
    timer: np.recarray  # one record of `TIMER`
    news: np.recarray  # the readings and forecasts of the series, in order of when they become known
    held: Heap  # the tasks that `when` is holding, by the time at which to ask again
    due: Heap  # the tasks to ask `when` about at this instant, by number
    asked: np.ndarray  # for each task, how often `when` has been asked
    bookings: np.recarray  # each task's entry in the calendar; empty if none is kept
    # ``levels[kind, holds_gpus]`` has each `LEVEL` that a task can have on a kind of server.
    levels: np.ndarray
    speeds: np.ndarray  # the speeds of those levels, as plain arrays to search
    chosen_level: np.ndarray  # for each part of the task on offer
    relief: np.ndarray  # what each placement adds to its server's `relief` and `gpu_relief`; see `views`
    cap: Cap


def prepare(
    cluster: Cluster, tasks: int, rows: int, origin: float, control_s: float, keeps_calendar: bool, cap: Cap
) -> Control:
    """The state before the first event, for so many tasks and placements. `control_s` is the time between ticks, or inf."""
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
    found = {}
    for number, kind in enumerate(cluster.servers):
        if kind.has_levels or kind.gpu_levels:
            found[number, 0] = kind.levels_for(False)
            found[number, 1] = kind.levels_for(True)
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
    holds_gpus = int(books.offer[0].gpus > 0)
    return control.levels[kind, holds_gpus, control.chosen_level[part]]


@inlined
def publish_news(now: float, control: Control, state: State) -> None:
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
    """Enter a task in the calendar, if one is kept."""
    if len(control.bookings):
        booking.book(control.bookings[task.number], task, start, state)


@inlined
def gather_due(now: float, tasks: Tasks, control: Control, books: Books) -> None:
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
    """Ask `when` about the task on offer.

    Returns `CHOSEN` if it joins the queue now, `WAITS` if it is held, or else the policy's mistake.
    """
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
    """Ask `how_fast` for each part of the task on offer, and note its level. Returns `CHOSEN` or a mistake."""
    offer = books.offer[0]
    progress = books.progress[0]
    progress.asking = HOW_FAST
    for part in range(offer.parts):
        progress.server = books.chosen[part]
        server = fleet.servers[progress.server]
        speed = how_fast(offer, server, fleet.state)
        if np.isnan(speed):
            return NO_NUMBER
        holds_gpus = int(offer.gpus > 0)
        speeds = control.speeds[server.kind, holds_gpus]
        control.chosen_level[part] = dvs.lowest_level(min(speed, 1.0), speeds)
    progress.asking = CHOOSE
    return CHOSEN


@jitable
def ask_how_many(
    how_many: Callable, now: float, has_work: bool, control: Control, fleet: Fleet, books: Books
) -> int:
    """Ask `how_many` at a tick, and wake or close servers to match its answer.

    `has_work` is whether any task is running or still to come. Nothing has changed if this returns `PAUSED` or `FULL`,
    so the engine can come back to the same tick.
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
    if tick.waiting and now - timer.last_busy > max(PATIENCE_S, PATIENCE_TICKS * tick.step_s):
        progress.asking = HOW_MANY
        return STALLED

    progress.asking = HOW_MANY
    answer = how_many(tick, fleet.servers, fleet.state)
    if np.isnan(answer):
        return NO_NUMBER
    progress.asking = CHOOSE
    count = int(np.ceil(min(max(answer, 0.0), len(fleet.servers)) - 1e-9))
    since = now if tick.number else -np.inf  # the first answer holds from the outset, as a first pattern does
    follow_plan(fleet, progress.planned, count, since, books.running)
    progress.planned = count
    tick.wanted = count

    tick.number += 1
    tick.arrivals = 0
    tick.rejected = 0
    tick.arrived_cores = 0.0
    tick.arrived_work = 0.0
    timer.next_tick = fleet.state.origin + tick.number * tick.step_s
    return CHOSEN


@inlined
def _measure(now: float, control: Control, state: State, books: Books) -> None:
    """Fill in the fields of the tick that describe the present moment."""
    tick = control.tick[0]
    tick.now = now
    tick.waiting = heap.size(books.queue)
    tick.capped = tick.waiting > 0 and control.cap.now[0].stopped == heap.least(books.queue)
    tick.held = heap.size(control.held)
    tick.awake = state.tally[0].awake
    if not tick.waiting:
        tick.waiting_cores = 0.0  # sheds the rounding of a running sum
    tick.busy_cores = 0.0
    for module in state.modules:
        tick.busy_cores += module.busy_cores
