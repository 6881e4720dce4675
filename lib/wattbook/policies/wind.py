"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469, and two policies of ours.

They run on the slot engine, whose `interface` describes the arguments and the answers. Time is in slots of five
minutes. ``state.wind[k]`` is how many machines the wind will keep running for the next k + 1 slots.
"""

import numpy as np

from wattbook.engines.slot.interface import AHEAD, HIGH, WAIT, WAIT_ALL, Machine, State, Task
from wattbook.engines.slot.searching import (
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
    """The paper's order (section 3.1): a queue for each latency class, high first.

    Returns every task's queue, and its rank among those that join that queue in the same slot.
    """
    return HIGH - latency, np.zeros_like(latency)


def by_class_and_length(latency: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes in turn, and in each a queue for every factor of √2 in length, longest first."""
    grade = np.log2(slots.clip(1) ** 2).astype(np.int64)
    top_grade = grade.max(initial=0)
    queue = (HIGH - latency) * (top_grade + 1) + top_grade - grade
    rank = slots.max(initial=0) - slots
    return queue, rank


@inlined
def unused_cores(machine: Machine, state: State) -> float:
    """The room of CB and CP-A: whatever is not in use."""
    return state.full - machine.use


@inlined
def cb(task: Task, machines: np.recarray, state: State) -> int:
    """CB, the clairvoyant baseline (section 3.1, Algorithms 1 and 2).

    The task goes to the first machine on which its true use fits in every slot of its run.
    """
    return next_that_fits(0, len(machines), task, state)


@inlined
def cp_a(task: Task, machines: np.recarray, state: State, hold_low: bool = True) -> int:
    """CP-A (section 3.2): as CB, but a low task may use only the machines that the wind will run while it does.

    Parameters
    ----------
    hold_low
        If true, as in section 3.2, a low task also waits while those machines are fewer than the ones that run now.
        If false, as in section 3.3.2, it may also use as many machines as high tasks keep on anyway.
    """
    max_machines = len(machines)
    if task.may_wait:
        running = state.tally[0].running
        max_machines = state.wind[min(task.slots, AHEAD) - 1]  # the wind is known for three hours at most
        if not hold_low:
            max_machines = max(max_machines, high_machines(task, state))
        elif state.wind[0] < max(running, 1):  # the wind does not even cover what runs now
            return WAIT_ALL
        elif max_machines < running:  # it will not do so for the whole run
            return WAIT
    return next_that_fits(0, max_machines, task, state)


@inlined
def room_within_buffer(machine: Machine, state: State, buffer: float = 0.8, count_new: bool = True) -> float:
    """The room of N-CP-A (section 3.3.2): present use stays within the buffer, and predicted use within the machine.

    Parameters
    ----------
    buffer
        The share of a machine that its present use may reach.
    count_new
        Whether present use includes the predictions for the tasks placed in this slot, or is only what was measured.
    """
    present = machine.use if count_new else machine.measured
    return min(buffer * state.full - present, state.full - machine.booked)


@inlined
def n_cp_a(
    task: Task, machines: np.recarray, state: State, buffer: float = 0.8, hold_low: bool = True
) -> int:
    """N-CP-A (section 3.3.2, Algorithm 3): CP-A on predictions. A high task never waits, so it may overload a machine.

    A low task may use as many machines as the forecast wind will run for three hours, or as high tasks keep on anyway.

    Parameters
    ----------
    buffer
        The share of a machine that its present use may reach. No task is expected to use more, so each fits somewhere.
    hold_low
        Whether a low task also waits as under CP-A, by its predicted length and the forecast wind.
    """
    task.expected = min(task.use, buffer * state.cores)
    max_machines = len(machines)
    if task.may_wait:
        running = state.tally[0].running
        if hold_low and state.wind[0] < max(running, 1):
            return WAIT_ALL
        if hold_low and state.wind[min(task.slots, AHEAD) - 1] < running:
            return WAIT
        max_machines = max(state.wind[AHEAD - 1], high_machines(task, state))  # line 3
    m = next_with_room(0, max_machines, task.expected, state)
    if m == WAIT and task.latency == HIGH:
        return least_used(machines)
    return m


@inlined
def align_wind(task: Task, machines: np.recarray, state: State) -> int:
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
    for m in state.by_end[too_soon:stop]:  # those that outlast the task, from the soonest to end
        if fits_on(task, m, state):
            return m
    for m in state.by_end[:too_soon][::-1]:  # the others, from the last to end
        if fits_on(task, m, state):
            return m
    return WAIT


@inlined
def room_below_fill(machine: Machine, state: State) -> float:
    """The room of follow-wind. The rest of the machine is for the swings in its tasks' use."""
    return FILL * state.cores - machine.use


@inlined
def follow_wind(task: Task, machines: np.recarray, state: State) -> int:
    """Ours: first fit by measured use, with a margin on each prediction until the task has been measured.

    A task that may wait takes any room on a machine that is awake, since that costs no idle power. It wakes a machine
    only if the wind can run it, and only one in a slot: waking many as the wind returns scatters long tasks over them.
    """
    task.expected = min(CAUTION * task.use, FILL * state.cores)
    m = next_with_room(0, len(machines), task.expected, state)
    if not task.may_wait:
        return least_used(machines) if m == WAIT else m
    tally = state.tally[0]
    may_wake = tally.running < min(state.wind[0], tally.running_before + 1)
    if m != WAIT and (machines[m].busy or may_wake):
        return m
    return WAIT
