"""Answers to `when` that wait for less carbon, a lower price or more supply. `max_delay_s` picks one of them.

Each plans a task's start for when its energy is expected to cost the least, among the times at which the cluster has
room, and plans again as that time comes nearer. Only tasks of `latency` class 0 are held, which is all of them where
the workload has no such column.
"""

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
    return best_start(task, state, state.carbon, True)


@inlined
def for_price(task: Record, state: State) -> float:
    """Hold a task until the start with the least expected cost."""
    return best_start(task, state, state.price, True)


@inlined
def for_supply(task: Record, state: State) -> float:
    """Hold a task until the start with the least expected energy from the grid."""
    return best_start(task, state, state.supply, False)


BY_SERIES = {"carbon": for_carbon, "price": for_price, "supply": for_supply}  # in order of preference


@inlined
def best_start(task: Record, state: State, signal: Records, is_rate: bool) -> float:
    """Plan a task's start, and return when to think again. `is_rate` says that the signal weighs each kWh."""
    if task.latency != 0:
        return task.now
    rate = expected(signal, task.now, task.now + run_time(task))
    trivial = WORTHWHILE * (abs(rate) if is_rate else 1.0)
    slack_s = last_start(task, state, signal) - task.now
    if slack_s <= 0:
        return task.now

    # Starts are counted from the task's own arrival, so that tasks which came one by one also start one by one.
    stride_s = HOUR if run_time(task) < HOUR / 2 else HOUR / 2
    at_once = cost_of(task, state, signal, is_rate, task.now)
    least = at_once if has_room(task, state, task.now) else np.inf
    best_delay_s = 0.0
    for trial in range(1, int(np.ceil(slack_s / stride_s)) + 1):
        delay_s = min(trial * stride_s, slack_s)
        cost = cost_of(task, state, signal, is_rate, task.now + delay_s)
        if cost < least - trivial and has_room(task, state, task.now + delay_s):
            best_delay_s = delay_s
            least = cost
    if not abs(least - at_once) > trivial:  # waiting for room alone is left to the queue
        return task.now

    task.planned_start = task.now + best_delay_s
    halfway_s = stride_s * np.ceil(best_delay_s / 2 / stride_s)
    return task.now + min(halfway_s, best_delay_s)


@inlined
def last_start(task: Record, state: State, signal: Records) -> float:
    """The last start to plan for. It is within the series, and the busier the cluster, the further from the limit."""
    last = min(task.latest, task.now + LOOK_AHEAD_S, signal[-1].end - run_time(task))
    if len(state.supply):
        last = min(last, state.supply[-1].end - run_time(task))
    utilisation = min(booked_share(task, state, task.now, last), 1.0)
    margin_s = utilisation * min(MARGIN * (task.latest - task.submit), MAX_MARGIN_S)
    return min(last, task.latest - 60 * max(np.round(margin_s / 60), 0))


@inlined
def cost_of(task: Record, state: State, signal: Records, is_rate: bool, start: float) -> float:
    """The carbon, money or grid energy that is expected for each kWh of a run from this start."""
    run_s = run_time(task)
    if not len(state.supply):
        return expected(signal, start, start + run_s)
    # One hour's surplus does not make up for another's lack.
    pieces = int(min(run_s, LOOK_AHEAD_S) / HOUR) + 1
    total = 0.0
    for piece in range(pieces):
        begin = start + run_s * piece / pieces
        end = begin + run_s / pieces
        rate = expected(signal, begin, end) if is_rate else 1.0
        total += rate * grid_share(task, state, begin, end)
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
    # Doubt makes it worth waiting through a lull, and not worth passing over a surplus. A steady supply has none.
    ahead = min(((start + end) / 2 - task.now) / FULL_DOUBT_S, 1.0)
    swing_w = 3 * deviation(state.supply)
    doubt_w = (FIRST_DOUBT + (1 - FIRST_DOUBT) * ahead) * (swing_w if swing_w < supply_w else supply_w)
    added_w = _shortfall_w(with_w - supply_w, doubt_w) - _shortfall_w(without_w - supply_w, doubt_w)
    return added_w / (with_w - without_w)


@inlined
def _shortfall_w(lack_w: float, doubt_w: float) -> float:
    """The mean of ``max(lack_w + error, 0)``, for an error of Student's t with two degrees of freedom."""
    return (lack_w + np.sqrt(lack_w**2 + doubt_w**2)) / 2
