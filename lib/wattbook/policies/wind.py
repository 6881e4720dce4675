"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469, and two policies of ours.

They run on the slot engine, whose `interface` describes the arguments and the answers.
"""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.slot.interface import (
    AHEAD,
    HIGH,
    WAIT,
    WAIT_ALL,
    State,
    ending_within,
    fits_on,
    high_machines,
    least_used,
    next_that_fits,
    next_with_room,
)
from wattbook.jit import inlined

# The constants of our two policies were chosen on generated tasks under the wind of 2014.
SPARE = 1.1  # the wind suffices if it could run more than this multiple of the machines that are awake
STEADY = 24  # slots for which it must suffice: two hours
SHORT = 72  # a task of fewer slots is short: six hours
LONG = 144  # a machine that is busy for so many slots is kept for tasks that are not short
FILL = 0.85  # the share of a machine that follow-wind fills
CAUTION = 1.5  # what it expects of a new task, as a multiple of the predicted use


def by_class(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's order: a queue for each latency class, high first.

    Each order gives every task's queue, and its rank among those that join that queue in the same slot.
    """
    return HIGH - latency, np.zeros_like(latency)


def by_class_and_length(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes in turn, and in each a queue for every factor of √2 in length, longest first."""
    grade = np.log2(slots.clip(1) ** 2).astype(np.int64)
    top = grade.max(initial=0)
    return (HIGH - latency) * (top + 1) + top - grade, slots.max(initial=0) - slots


@inlined
def unused_cores(machine: Record, state: State) -> float:
    """The room of CB and CP-A: whatever is not in use."""
    return state.full - machine.use


@inlined
def cb(task: Record, machines: np.recarray, state: State) -> int:
    """CB, the clairvoyant baseline: the first machine on which the task's true use fits in every slot of its run."""
    return next_that_fits(0, len(machines), task, state)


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
    return next_that_fits(0, allowed, task, state)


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
    """Ours: on the machine that ends soonest after the task, or else on the one that it prolongs least.

    A task that may wait does so until the wind covers its first two hours. While the wind has power to spare, a
    short task stays off the machines that are busy for long, even if it must wake another. That leaves their room
    to long tasks, which would otherwise keep further machines awake into the next lull.
    """
    running = state.tally[0].running
    needed = min(int(SPARE * running) + 1, len(machines))
    is_windy = state.wind[min(task.slots, STEADY) - 1] >= needed
    if task.may_wait and not is_windy:
        return WAIT_ALL if state.wind[0] < needed else WAIT

    stop = len(machines)
    if is_windy and task.slots < SHORT and running < len(machines):
        stop = ending_within(LONG, machines, state)
    too_soon = ending_within(task.slots, machines, state)
    for m in state.by_end[too_soon:stop]:
        if fits_on(task, m, state):
            return m
    for m in state.by_end[:too_soon][::-1]:
        if fits_on(task, m, state):
            return m
    return WAIT


@inlined
def room_below_fill(machine: Record, state: State) -> float:
    """The room of follow-wind. The rest of the machine is for the swings in its tasks' use."""
    return FILL * state.cores - machine.use


@inlined
def follow_wind(task: Record, machines: np.recarray, state: State) -> int:
    """Ours: first fit by measured use, with a margin on each prediction until the task has been measured.

    A task that may wait takes any room on a machine that is awake, since that costs no idle power. It wakes a machine
    only if the wind can run it, and only one in a slot: waking many as the wind returns strews long tasks over them.
    """
    task.expected = min(CAUTION * task.use, FILL * state.cores)
    m = next_with_room(0, len(machines), task.expected, state)
    if not task.may_wait:
        return least_used(machines) if m == WAIT else m
    tally = state.tally[0]
    may_wake = tally.running < min(state.wind[0], tally.running_before + 1)
    return m if m != WAIT and (machines[m].busy or may_wake) else WAIT
