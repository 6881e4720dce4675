"""Answers to `when` that wait for less carbon, a lower price or more supply. `max_delay_s` picks one of them.

Each plans a task's start for when its energy is expected to cost the least, among the times at which the cluster has
room, and plans again as that time comes nearer. Only tasks of `latency` class 0 are held, which is all of them where
the workload has no such column.

The three differ only in what a kWh from the grid costs: its carbon, its price, or simply one kWh. That cost is the
function ``per_kwh(signal, start, end)``.
"""

from collections.abc import Callable

import numpy as np

from wattbook.core.hardware import Record, Records
from wattbook.core.series import HOUR
from wattbook.engines.event.booking import (
    booked_cores,
    booked_gpus,
    booked_share,
    booked_w,
    has_room,
    run_time,
)
from wattbook.engines.event.interface import State
from wattbook.forecast.history import HORIZONS
from wattbook.forecast.signals import deviation, expected
from wattbook.jit import inlined

WORTHWHILE = 0.001  # a smaller share of a run's carbon, cost or energy is not worth a wait
LOOK_AHEAD_S = HORIZONS * HOUR
MARGIN = 1 / 6  # the share of a task's slack that a full cluster keeps in hand, for the queue
MAX_MARGIN_S = 2 * HOUR
FIRST_DOUBT = 0.2  # how far off the supply of this moment may be, as a share of its size
FULL_DOUBT_S = 6 * HOUR  # from this far ahead, it may be off by all of it


@inlined
def for_carbon(task: Record, state: State) -> float:
    """Hold a task until the start with the least expected carbon from the grid."""
    return best_start(task, state, state.carbon, expected)


@inlined
def for_price(task: Record, state: State) -> float:
    """Hold a task until the start with the least expected cost."""
    return best_start(task, state, state.price, expected)


@inlined
def for_supply(task: Record, state: State) -> float:
    """Hold a task until the start with the least expected energy from the grid."""
    return best_start(task, state, state.supply, one_kwh)


BY_SERIES = {"carbon": for_carbon, "price": for_price, "supply": for_supply}  # in order of preference


@inlined
def one_kwh(signal: Records, start: float, end: float) -> float:
    """The cost of a kWh where only energy counts."""
    return 1.0


@inlined
def best_start(task: Record, state: State, signal: Records, per_kwh: Callable) -> float:
    """Plan a task's start. Return now, or else a time about halfway to that start, at which to plan again."""
    if task.latency != 0:
        return task.now
    # Starts are counted from the task's own arrival, so that tasks which came one by one also start one by one.
    stride_s = HOUR if run_time(task) < HOUR / 2 else HOUR / 2
    delay_s = best_delay(task, state, signal, per_kwh, stride_s)
    if delay_s == 0:
        return task.now
    task.planned_start = task.now + delay_s
    halfway_s = stride_s * np.ceil(delay_s / 2 / stride_s)
    return task.now + min(halfway_s, delay_s)


@inlined
def best_delay(task: Record, state: State, signal: Records, per_kwh: Callable, stride_s: float) -> float:
    """The delay, in steps of `stride_s`, to the cheapest start with room. It is 0 if waiting makes little difference."""
    at_once = cost_of(task, state, signal, per_kwh, task.now)
    slack_s = last_start(task, state, signal) - task.now
    if slack_s <= 0:
        return 0.0
    trivial = WORTHWHILE * abs(per_kwh(signal, task.now, task.now + run_time(task)))
    least = at_once if has_room(task, state, task.now) else np.inf
    best_delay_s = 0.0
    for trial in range(1, int(np.ceil(slack_s / stride_s)) + 1):
        delay_s = min(trial * stride_s, slack_s)
        cost = cost_of(task, state, signal, per_kwh, task.now + delay_s)
        if cost < least - trivial and has_room(task, state, task.now + delay_s):
            best_delay_s = delay_s
            least = cost
    if abs(least - at_once) > trivial:
        return best_delay_s
    return 0.0  # waiting for room alone is left to the queue


@inlined
def last_start(task: Record, state: State, signal: Records) -> float:
    """The last start to plan for. It is within the series, and the busier the cluster, the further from the limit."""
    last = min(task.latest, task.now + LOOK_AHEAD_S, signal[-1].end - run_time(task))
    if len(state.supply):
        last = min(last, state.supply[-1].end - run_time(task))
    utilisation = min(booked_share(task, state, task.now, last), 1.0)
    margin_s = utilisation * min(MARGIN * (task.latest - task.submit), MAX_MARGIN_S)
    margin_min = max(np.round(margin_s / 60), 0)
    return min(last, task.latest - 60 * margin_min)


@inlined
def cost_of(task: Record, state: State, signal: Records, per_kwh: Callable, start: float) -> float:
    """The carbon, money or grid energy that is expected for each kWh of a run from this start."""
    run_s = run_time(task)
    if not len(state.supply):  # then all of it comes from the grid
        return expected(signal, start, start + run_s)
    # One hour's surplus does not make up for another's lack.
    pieces = int(min(run_s, LOOK_AHEAD_S) / HOUR) + 1
    total = 0.0
    for piece in range(pieces):
        begin = start + run_s * piece / pieces
        end = begin + run_s / pieces
        total += per_kwh(signal, begin, end) * grid_share(task, state, begin, end)
    return total / pieces


@inlined
def grid_share(task: Record, state: State, start: float, end: float) -> float:
    """The share of a task's power that is expected to come from the grid. Booked work takes the supply first."""
    cores = booked_cores(state, start, end)
    gpus = booked_gpus(state, start, end)
    without_w = booked_w(state, cores, gpus)
    with_w = booked_w(state, cores + task.cores * task.parts, gpus + task.gpus * task.parts)
    supply_w = expected(state.supply, start, end)
    if not (supply_w > 0 and with_w > without_w):
        return 1.0
    # The forecast's likely error grows with the time ahead, and a steady supply has none. Allowing for it makes a lull
    # worth waiting through, and a present surplus better than a forecast one.
    ahead = min(((start + end) / 2 - task.now) / FULL_DOUBT_S, 1.0)
    swing_w = 3 * deviation(state.supply)
    doubt_w = (FIRST_DOUBT + (1 - FIRST_DOUBT) * ahead) * (swing_w if swing_w < supply_w else supply_w)
    added_w = _shortfall_w(with_w - supply_w, doubt_w) - _shortfall_w(without_w - supply_w, doubt_w)
    return added_w / (with_w - without_w)


@inlined
def _shortfall_w(lack_w: float, doubt_w: float) -> float:
    """The mean of ``max(lack_w + error, 0)``, where the error has Student's t distribution with two degrees of freedom."""
    return (lack_w + np.sqrt(lack_w**2 + doubt_w**2)) / 2
