"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469, and two policies of ours.

They run on the slot engine, whose `interface` describes the arguments and the answers.
"""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.slot.interface import (
    AHEAD,
    HIGH,
    LATER,
    WAIT,
    WAIT_ALL,
    State,
    fits_throughout,
    high_machines,
    least_used,
    next_with_room,
)
from wattbook.jit import inlined

# follow-wind's constants were chosen on generated tasks under the wind of May 2014.
SIGMAS = 3.0  # standard deviations of use that a machine keeps free
SKEW = 1.5  # a new task's expected use, and its standard deviation, as multiples of its predicted use
WANDER = 0.4  # a measured task's standard deviation, as a share of its use in the slot before


def by_class(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's order: a queue for each latency class, high first.

    Each order gives every task's queue, and its rank among those that join that queue in the same slot.
    """
    return HIGH - latency, np.zeros_like(latency)


def by_class_and_length(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A queue for each class, with the longest of each slot's tasks first."""
    return HIGH - latency, slots.max(initial=0) - slots


def by_arrival(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One queue, with the highest class of each slot's tasks first."""
    return np.zeros_like(latency), HIGH - latency


@inlined
def unused_cores(machine: Record, state: State) -> float:
    """The room of CB and CP-A: whatever is not in use."""
    return state.full - machine.use


@inlined
def cb(task: Record, machines: np.recarray, state: State) -> int:
    """CB, the clairvoyant baseline: the first machine on which the task's true use fits in every slot of its run."""
    m = next_with_room(0, len(machines), task.use, state)
    while m != WAIT and not fits_throughout(task, machines[m], state):
        m = next_with_room(m + 1, len(machines), task.use, state)
    return m


@inlined
def cp_a(task: Record, machines: np.recarray, state: State, hold_low: bool = True) -> int:
    """CP-A: as CB, but a low task may use only the machines that the wind will run for as long as the task does.

    With `hold_low`, as in section 3.2, it also waits while those are fewer than the machines that run now.
    Without, as in section 3.3.2, it may also use as many machines as high tasks keep on anyway.
    """
    allowed = len(machines)
    if task.may_wait:
        running = state.tally[0].running
        allowed = state.wind[min(task.slots, AHEAD) - 1]
        if not hold_low:
            allowed = max(allowed, high_machines(task, state))
        elif state.wind[0] < max(running, 1):  # the wind does not even cover what runs now
            return WAIT_ALL
        elif allowed < running:
            return WAIT
    m = next_with_room(0, allowed, task.use, state)
    while m != WAIT and not fits_throughout(task, machines[m], state):
        m = next_with_room(m + 1, allowed, task.use, state)
    return m


@inlined
def room_within_buffer(machine: Record, state: State, buffer: float = 0.8, count_new: bool = True) -> float:
    """The room of N-CP-A: present use stays within the buffer, and predicted use within the machine.

    Present use is what was measured, with `count_new` plus the predictions for tasks placed in this slot.
    """
    present = machine.use if count_new else machine.measured
    return min(buffer * state.full - present, state.full - machine.booked)


@inlined
def n_cp_a(
    task: Record, machines: np.recarray, state: State, buffer: float = 0.8, hold_low: bool = True
) -> int:
    """N-CP-A: CP-A on predictions. A high task never waits, and so may overload a machine.

    With `hold_low`, a low task waits as under CP-A, by its predicted length and the forecast wind. If it does not wait,
    it may use the machines that the forecast wind will run for three hours, or that high tasks keep on anyway.
    """
    task.expected = min(task.use, buffer * state.cores)
    allowed = len(machines)
    if task.may_wait:
        running = state.tally[0].running
        if hold_low and state.wind[0] < max(running, 1):
            return WAIT_ALL
        if hold_low and state.wind[min(task.slots, AHEAD) - 1] < running:
            return WAIT
        allowed = max(state.wind[AHEAD - 1], high_machines(task, state))
    m = next_with_room(0, allowed, task.expected, state)
    if m == WAIT and task.latency == HIGH:
        return least_used(machines)
    return m


@inlined
def align_wind(task: Record, machines: np.recarray, state: State) -> int:
    """Ours: as CP-A, but on the first machine that is busy until the task ends, or else the one that is busy longest.

    The wind limits how many machines run, and not which. A task that may still wait wakes none.
    """
    if task.may_wait:
        needed = max(state.tally[0].running, 1)
        if state.wind[0] < needed:
            return WAIT_ALL
        if state.wind[min(task.slots, AHEAD) - 1] < needed:
            return WAIT
    best = WAIT
    longest = -1
    m = next_with_room(0, len(machines), task.use, state)
    while m != WAIT:
        if machines[m].busy_for > longest and fits_throughout(task, machines[m], state):
            best = m
            longest = machines[m].busy_for
            if longest >= task.slots:
                break
        m = next_with_room(m + 1, len(machines), task.use, state)
    return WAIT if task.may_wait and longest == 0 else best


@inlined
def variance(machine: Record) -> float:
    """Of a machine's use in this slot. The errors of independent tasks add in squares."""
    return WANDER**2 * machine.measured_squares + machine.expected_squares


@inlined
def room_within_margin(machine: Record, state: State) -> float:
    """The room of follow-wind. Many small tasks need less margin than one large one, where N-CP-A keeps a fifth free."""
    return state.cores - machine.use - SIGMAS * np.sqrt(variance(machine))


@inlined
def follow_wind(task: Record, machines: np.recarray, state: State) -> int:
    """Ours: first fit by measured use and its uncertainty, with no knowledge of the future.

    A task that may wait does so if it would wake a machine that the wind cannot run, or a second machine in one slot:
    waking them all as the wind returns leaves long tasks strewn over them.
    """
    if task.may_wait and not task.again:
        return LATER
    need = task.expected = SKEW * task.use
    m = next_with_room(0, len(machines), min(need, state.cores), state)
    while m != WAIT and machines[m].use > 0:
        margin = SIGMAS * np.sqrt(variance(machines[m]) + need**2)
        if need <= state.cores - machines[m].use - margin:
            break
        m = next_with_room(m + 1, len(machines), min(need, state.cores), state)
    if not task.may_wait:
        return least_used(machines) if m == WAIT else m
    tally = state.tally[0]
    may_wake = tally.running < min(state.wind[0], tally.running_before + 1)
    return m if m != WAIT and (machines[m].busy or may_wake) else WAIT
