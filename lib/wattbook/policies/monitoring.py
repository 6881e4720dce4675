"""Answers to `how_many` that follow the live load. `scaling` plans the same rules ahead, for a load that is given."""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.event.interface import State, servers_for
from wattbook.jit import inlined
from wattbook.policies.headroom import load_to_keep

MAX_HISTORY = 24
# Where `by_loss` keeps its numbers in ``tick.notes``.
NEXT_LOOK, LOAD_SUM, LOAD_COUNT, FORECAST, JOB_CORES, ERRORS = range(6)
SHORTFALLS = ERRORS + MAX_HISTORY
# Where `autoscale` keeps its own. From MEMORY on they belong to `load_to_keep`, with room for MAX_AHEAD steps.
TICKS_PER_STEP, AHEAD, PLANNED_CORES, MET_CAP, MEMORY = range(5)
MAX_AHEAD = 50
GROWTH_UNDER_CAP = 1.05  # per tick, since idle servers would take the power that tasks wait for


@inlined
def remember(recent: np.ndarray, value: float) -> None:
    """Drop the oldest of some values, and add this one at the end."""
    for i in range(len(recent) - 1):
        recent[i] = recent[i + 1]
    recent[-1] = value


@inlined
def mean(values: np.ndarray) -> float:
    """The mean, summed in order, so that compiled code and plain Python round alike."""
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@inlined
def update_correction(errors: np.ndarray, shortfalls: np.ndarray, error: float, missed: float) -> float:
    """Eq. 13 of Globa et al. (2019): what to add to the statistical forecast, which is the mean of the recent errors.

    It first notes the latest `error`. For Eq. 12 it also notes the shortfall, which is `missed` if that is above zero.
    """
    remember(errors, error)
    remember(shortfalls, max(missed, 0.0))
    return mean(errors)


@inlined
def monitoring_interval(interval: float, gain: float, shortfall: float) -> float:
    """Eq. 12, W = I·(1 - K·shortfall): look again sooner after the load was above the forecast."""
    return interval * (1 - gain * shortfall)


@inlined
def fewest_for_loss(load: float, loss: float) -> int:
    """Eqs. 10-11 with no waiting room: the fewest servers that lose at most this share of a load in erlangs.

    The loss with n servers is Erlang's B(n) = load·B(n - 1) / (n + load·B(n - 1)), from B(0) = 1.
    """
    count = 1
    lost = load / (1 + load)
    while lost > loss:
        count += 1
        lost = load * lost / (count + load * lost)
    return count


@inlined
def with_rejected(cores: float, tick: Record) -> float:
    """So many cores, scaled up by the share of the arrivals that were rejected."""
    admitted = max(tick.arrivals - tick.rejected, 1)
    return cores * max(tick.arrivals / admitted, 1.0)


@inlined
def offered_cores(tick: Record) -> float:
    """The cores that tasks hold or wait for, and that the rejected ones would."""
    return with_rejected(tick.busy_cores + tick.waiting_cores, tick)


@inlined
def longest_boot_s(servers: np.recarray) -> float:
    """The longest that any server takes to boot."""
    longest = 0.0
    for server in servers:
        longest = max(longest, server.boot_s)
    return longest


@inlined
def enough_for(cores: float, tick: Record, servers: np.recarray, state: State) -> int:
    """The servers for so many cores, at least one. While tasks wait, or all are rejected, at least one more than before.

    While the power cap holds the queue, another server would only take the power that it waits for, so none is added.
    """
    if tick.capped:
        return tick.wanted
    count = max(servers_for(cores, servers, state), 1)
    all_rejected = tick.arrivals > 0 and tick.rejected == tick.arrivals
    is_stuck = tick.waiting > 0 or all_rejected
    return max(count, tick.wanted + 1) if is_stuck else count


@inlined
def by_loss(
    tick: Record,
    servers: np.recarray,
    state: State,
    loss: float = 0.01,
    history: float = 5,
    interval: float = 1,
    gain: float = 0.0,
) -> int:
    """PCPB's scaling, from section 4 of Globa et al. (2019): the fewest servers whose loss is within `loss`.

    The forecast is the mean of the recent loads, which is Eq. 13 with no forecast made in advance. The servers of the
    loss formula are places for a job of the usual size.

    Parameters
    ----------
    loss
        The share of arrivals that may find no place.
    history
        How many monitoring intervals the forecast is the mean of.
    interval
        The monitoring interval, in ticks.
    gain
        The share by which the interval shrinks for each core by which the load was above the forecast.
    """
    if not (0 < loss <= 1 and 1 <= history <= MAX_HISTORY):
        raise ValueError("loss must be above 0 and at most 1, and history from 1 to 24")
    notes = tick.notes
    notes[LOAD_SUM] += offered_cores(tick)
    notes[LOAD_COUNT] += 1
    if tick.arrivals:
        notes[JOB_CORES] = tick.arrived_cores / tick.arrivals

    if tick.number >= notes[NEXT_LOOK]:  # a monitoring interval is over
        observed = notes[LOAD_SUM] / notes[LOAD_COUNT]
        errors = notes[ERRORS : ERRORS + int(history)]
        shortfalls = notes[SHORTFALLS : SHORTFALLS + int(history)]
        missed = observed - notes[FORECAST]
        notes[FORECAST] = update_correction(errors, shortfalls, observed, missed)  # Eq. 13
        ticks = monitoring_interval(interval, gain, mean(shortfalls))  # Eq. 12
        notes[NEXT_LOOK] = tick.number + np.rint(ticks)
        notes[LOAD_SUM] = 0.0
        notes[LOAD_COUNT] = 0.0

    job_cores = notes[JOB_CORES] or 1.0
    places = fewest_for_loss(notes[FORECAST] / job_cores, loss)  # Eqs. 10-11
    return enough_for(places * job_cores, tick, servers, state)


@inlined
def autoscale(tick: Record, servers: np.recarray, state: State, safety: float = 5.0) -> int:
    """Ours: enough servers for the load that is forecast one boot ahead, with a margin, and for the tasks that wait.

    The forecast and its margin are those of `load_to_keep`, which takes a step about once a minute, or at every tick
    if ticks are further apart. The queue is heeded at every tick. It stays out of the forecast, so that a burst which
    has been served is soon forgotten. While tasks wait for the power cap, the spare servers are halved at each tick,
    and servers are then added only slowly until there are enough again.

    Parameters
    ----------
    safety
        The margin, in mean errors of the forecast. It must also cover the load's random swings from tick to tick.
    """
    if not 0 <= safety < np.inf:
        raise ValueError("safety must be a finite number, zero or more")
    notes = tick.notes
    if tick.number == 0:
        boot_s = longest_boot_s(servers)
        notes[TICKS_PER_STEP] = np.ceil(max(60.0, boot_s / (MAX_AHEAD - 1)) / tick.step_s)
        notes[AHEAD] = np.ceil(boot_s / (notes[TICKS_PER_STEP] * tick.step_s)) + 1
    elif tick.number % notes[TICKS_PER_STEP] == 0:
        load = with_rejected(tick.busy_cores, tick)
        step_min = notes[TICKS_PER_STEP] * tick.step_s / 60
        notes[PLANNED_CORES] = load_to_keep(load, notes[MEMORY:], int(notes[AHEAD]), safety, step_min)
    cores = max(notes[PLANNED_CORES], tick.busy_cores) + tick.waiting_cores
    count = enough_for(cores, tick, servers, state)
    return allowing_for_cap(count, tick, servers, state)


@inlined
def allowing_for_cap(count: int, tick: Record, servers: np.recarray, state: State) -> int:
    """Lower a count of `autoscale` while tasks wait for the power cap, and until there are enough servers again."""
    notes = tick.notes
    if tick.capped:
        notes[MET_CAP] = True
        in_use = max(servers_for(tick.busy_cores, servers, state), 1)
        return min(count, (in_use + count) // 2)
    if not tick.waiting and count <= tick.wanted:
        notes[MET_CAP] = False
    if notes[MET_CAP]:
        return min(count, int(GROWTH_UNDER_CAP * tick.wanted) + 1)
    return count
