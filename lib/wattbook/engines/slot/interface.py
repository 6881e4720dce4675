"""What a policy of the slot engine sees, and the searches that it can call.

Time moves in slots of five minutes, and CPU is the only resource. In each slot the engine asks
``choose(task, machines, state)`` about every waiting task. The answer is a machine's number, or one of:

WAIT
    Ask again in the next slot.
WAIT_ALL
    The same, and so it would be for every task in this queue that may wait. The engine can then skip them.
LATER
    Ask again in this slot, after the other tasks of this queue, with ``task.again`` set.

``room(machine, state)`` says how many more cores a machine can be expected to hold, and `next_with_room` goes by it.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import Record, record_type
from wattbook.engines.compiling import MAX_PARAMETERS
from wattbook.jit import inlined

WAIT, WAIT_ALL, LATER = -1, -2, -3
LOW, MEDIUM, HIGH = range(3)  # the latency classes
AHEAD = 36  # slots for which the wind is looked at: three hours
BLOCK = 32  # machines that share a ceiling on their room, so that a search can skip them together
NEAR = 32  # slots ahead within which a block remembers that its machines are full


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
# For tasks of some length, each machine of a block has at most this `room` now, or at least this `use` later in their run.
REFUSAL = record_type({"room": float, "use": float, "changes": int})
TALLY = np.dtype(
    (
        np.record,
        [
            *((name, "i8") for name in ("now", "at", "running", "running_before", "used")),
            ("arguments", "f8", (2, MAX_PARAMETERS)),
        ],
    )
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

    The other fields serve the helpers. `ahead` and `profiles` are empty unless the policy is clairvoyant.
    `tight_slot` is the slot in which each machine last refused a task, and `tight_use` its use in that slot.
    `refusals` sums those up, with a row for each length of task up to `NEAR`, and a column for each block.
    `changes` counts how often each block's machines have changed, so that it is summed up again only if they have.
    """

    cores: float
    full: float
    wind: np.ndarray
    tally: np.recarray
    by_end: np.ndarray
    notes: np.ndarray
    settings: np.ndarray
    room: np.ndarray
    ceilings: np.ndarray
    high: np.ndarray
    ahead: np.ndarray
    offsets: np.ndarray
    profiles: np.ndarray
    tight_slot: np.ndarray
    tight_use: np.ndarray
    refusals: np.recarray
    changes: np.ndarray


@inlined
def next_with_room(first: int, stop: int, cores: float, state: State) -> int:
    """The lowest machine from `first` up to `stop` with `room` for so many cores, or `WAIT`."""
    room = state.room
    stop = min(stop, state.tally[0].used + 1)  # the machines that have never been used are all alike
    m = first
    while m < stop:
        block = m // BLOCK
        if cores <= state.ceilings[block]:
            for other in range(m, (block + 1) * BLOCK):
                if cores <= room[other]:
                    return other if other < stop else WAIT
            if m % BLOCK == 0:  # the whole block was searched in vain, so lower its ceiling
                most = room[m]
                for other in range(m, m + BLOCK):
                    most = max(most, room[other])
                state.ceilings[block] = most
        m = (block + 1) * BLOCK
    return WAIT


@inlined
def next_that_fits(first: int, stop: int, task: Record, state: State) -> int:
    """The lowest machine from `first` up to `stop` that the task `fits_on`, or `WAIT`."""
    _require_profiles(state)
    stop = min(stop, state.tally[0].used + 1)
    near = min(task.slots, NEAR)
    least_later = 2 * state.full
    for use in state.profiles[state.offsets[task.number] :][1:near]:
        least_later = min(least_later, use)

    for block in range(first // BLOCK, -(-stop // BLOCK)):
        refusal = state.refusals[near - 1, block]
        if (task.use > refusal.room) & (refusal.use + least_later > state.full):
            continue
        m = max(block * BLOCK, first)
        block_stop = min((block + 1) * BLOCK, stop)
        while m < block_stop:
            # Nothing is written in this inner loop, which keeps it quick.
            while m < block_stop and not _may_fit(task, m, state):
                m += 1
            if m < block_stop and _fits_later(task, m, state):
                return m
            m += 1
        if refusal.changes != state.changes[block]:
            _sum_up(block, near, refusal, state)
    return WAIT


@inlined
def _sum_up(block: int, near: int, refusal: Record, state: State) -> None:
    """Note what limits a block's machines within so many slots, so that later searches can skip it."""
    most_room = -np.inf
    least_use = np.inf
    for m in range(np.uint64(block * BLOCK), np.uint64((block + 1) * BLOCK)):
        ahead = state.tight_slot[m] - state.tally[0].now
        use = state.tight_use[m]
        is_tighter_later = (ahead > 0) & (ahead < near) & (state.full - use < state.room[m])
        most_room = max(most_room, -np.inf if is_tighter_later else state.room[m])
        least_use = min(least_use, use if is_tighter_later else np.inf)
    refusal.room = most_room
    refusal.use = least_use
    refusal.changes = state.changes[block]


@inlined
def fits_on(task: Record, m: int, state: State) -> bool:
    """Whether machine m has `room` for the task now, and its true use fits there in every later slot of its run."""
    return _may_fit(task, m, state) and _fits_later(task, m, state)


@inlined
def _may_fit(task: Record, m: int, state: State) -> bool:
    """Whether the task fits now and in the machine's tight slot. It is one test, since two would be mispredicted."""
    machine = np.uint64(m)  # an index without a sign is quicker
    lacking = task.use - state.room[machine]
    excess = _excess_where_tight(task, machine, state)
    return (excess if excess > lacking else lacking) <= 0


@inlined
def fits_throughout(task: Record, machine: Record, state: State) -> bool:
    """Whether the task's true use fits on the machine in every later slot of its run."""
    return _excess_where_tight(task, machine.number, state) <= 0 and _fits_later(task, machine.number, state)


@inlined
def _excess_where_tight(task: Record, m: int | np.uint64, state: State) -> float:
    """The cores too many in the slot in which machine m last refused a task. It is likely to refuse the next there too."""
    _require_profiles(state)
    ahead = state.tight_slot[m] - state.tally[0].now
    i = min(max(ahead, 0), task.slots - 1)
    use = state.tight_use[m] + state.profiles[np.uint64(state.offsets[task.number] + i)]
    return (use - state.full) * ((i == ahead) & (i > 0))


@inlined
def _require_profiles(state: State) -> None:
    if not len(state.profiles):
        raise ValueError("only a clairvoyant policy, such as cb, knows the use of its tasks")


@inlined
def _fits_later(task: Record, m: int, state: State) -> bool:
    tally = state.tally[0]
    first = state.offsets[task.number]
    for i in range(1, task.slots):
        use = state.ahead[m, tally.at + i]
        if use + state.profiles[first + i] > state.full:
            state.tight_slot[m] = tally.now + i
            state.tight_use[m] = use
            state.changes[m // BLOCK] += 1
            return False
    return True


@inlined
def ending_within(slots: int, machines: np.recarray, state: State) -> int:
    """How many machines are busy for fewer than so many slots. They are the first ones in ``state.by_end``."""
    if not len(state.by_end):
        raise ValueError("only a clairvoyant policy, such as cb, knows when its machines fall idle")
    low = 0
    high = len(machines)
    while low < high:
        middle = (low + high) // 2
        if machines[state.by_end[middle]].busy_for < slots:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def high_machines(task: Record, state: State) -> int:
    """How many machines are expected to run a task of the high class until this task's last slot."""
    return state.high[0, state.tally[0].at + task.slots - 1]


@inlined
def least_used(machines: np.recarray) -> int:
    """The first of the machines with the least `use`."""
    best = 0
    for m in range(len(machines)):
        if machines[m].use < machines[best].use:
            best = m
    return best
