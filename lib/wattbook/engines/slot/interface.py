"""What a policy of the slot engine sees and answers. `searching` has the functions that it can call.

Time moves in slots of five minutes, and CPU is the only resource. In each slot the engine asks
``choose(task, machines, state)`` about every waiting task. The answer is a machine's number, or one of:

WAIT
    Ask again in the next slot.
WAIT_ALL
    The same, and also for every other task in this queue that may wait. The engine can then skip them.
LATER
    Ask again in this slot, after the other tasks of this queue, with ``task.again`` set.

``room(machine, state)`` says how many more cores a machine can be expected to hold, and `next_with_room` goes by it.

The classes `Task` and `Machine` only describe. A policy gets NumPy records with the same fields, which numba can compile.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import record_type
from wattbook.engines.compiling import MAX_PARAMETERS
from wattbook.jit import inlined

WAIT = -1
WAIT_ALL = -2
LATER = -3
LOW, MEDIUM, HIGH = range(3)  # the latency classes
AHEAD = 36  # slots for which the wind is looked at: three hours
BLOCK = 32  # machines that a search can skip together
NEAR = 32  # slots ahead that a block's summary covers


class Task:
    """The task on offer.

    Attributes
    ----------
    number, latency
        Its row in the workload, and its class: `LOW`, `MEDIUM` or `HIGH`.
    may_wait
        Whether it is of the low class, within `max_delay_s` and its deadline, and there is wind to wait for.
    use, slots
        Its cores and its length as predicted. A clairvoyant policy gets its true use in its first slot, and its true length.
    expected
        Yours to change: the cores that the engine adds to its machine's `use` and `booked`. It starts as `use`.
    again
        Whether the answer for it in this slot was `LATER`.
    """

    use: float
    expected: float
    number: int
    latency: int
    slots: int
    may_wait: bool
    again: bool


class Machine:
    """One machine, as ``machines[m]``.

    Attributes
    ----------
    use
        What its running tasks used in the slot before, plus what is expected of those placed in this one.
        A clairvoyant policy gets the true use in this slot.
    measured
        The first of those two parts alone.
    measured_squares, expected_squares
        The sums of the squares of the terms of each part.
    booked
        What is expected of the tasks that, by their predicted lengths, are on it now.
    busy
        Whether it runs any task.
    busy_for
        For a clairvoyant policy, the slots until its last task ends.
    """

    use: float
    measured: float
    measured_squares: float
    expected_squares: float
    booked: float
    number: int
    busy_for: int
    busy: bool


TASK = record_type(Task.__annotations__)
MACHINE = record_type(Machine.__annotations__)
# A block's summary, for tasks of one length. Each machine of the block has at most this `room` now, or at least this
# `use` in a later slot of such a task's run. `changes` is the block's count of changes when the summary was made.
SUMMARY = record_type({"room": float, "use": float, "changes": int})
TALLY = record_type(
    {},
    [
        ("now", "i8"),
        ("column", "i8"),  # that of the present slot, in the arrays that have a column for each slot
        ("running", "i8"),
        ("running_before", "i8"),
        ("used", "i8"),  # no machine from this number on has had a task yet
        ("arguments", "f8", (2, MAX_PARAMETERS)),  # the settings of a built-in `choose` and `room`
    ],
)
FIELDS = [name for kind in (TASK, MACHINE, TALLY) for name in kind.names or ()]


class State(NamedTuple):
    """The cluster beyond its machines.

    Attributes
    ----------
    cores, full
        The cores of each machine, and the same with a margin for rounding.
    wind
        ``wind[k]`` is how many machines the wind is expected to keep running for the next k + 1 slots.
    tally
        ``tally[0]`` has the slot `now`, the machines `running`, and those `running_before` this slot's tasks were placed.
    by_end
        For a clairvoyant policy, the machines' numbers in order of when their last task ends or ended. Those that
        sleep come first. Of two that end together, the higher number comes first.
    notes
        64 floats of your own.
    settings
        The policy's settings, in alphabetical order of their names.

    Notes
    -----
    The other fields serve `searching`, which explains them.
    """

    cores: float
    full: float
    wind: np.ndarray
    tally: np.recarray
    by_end: np.ndarray
    notes: np.ndarray
    settings: np.ndarray
    room: np.ndarray  # the policy's last answer for each machine, and -inf to fill up the last block
    ceilings: np.ndarray  # for each block, a number that no machine's room exceeds
    high: np.ndarray  # one row: for each slot, the machines that are expected to run a task of the high class
    ahead: np.ndarray  # each machine's true use in each slot; empty unless the policy is clairvoyant
    offsets: np.ndarray  # where each task's true use begins in `profiles`; likewise
    profiles: np.ndarray  # the tasks' true use in each slot of their runs; likewise
    tight_slot: np.ndarray  # for each machine, the slot in which a task last failed to fit
    tight_use: np.ndarray  # its use in that slot
    summaries: np.recarray  # a `SUMMARY` for each length of task up to `NEAR`, and each block
    changes: np.ndarray  # for each block, how often its machines have changed


@inlined
def forget_block(block: int, state: State) -> None:
    """Have searches look at a block again, since its machines may have more room."""
    state.ceilings[block] = np.inf
    state.changes[block] += 1
    for length in range(len(state.summaries)):
        state.summaries[length, block].room = np.inf
