"""The searches that a policy of the slot engine can call.

Each gives what a plain loop over the machines would. Most machines refuse most tasks, so three shortcuts make a refusal
cheap. They work on blocks of `BLOCK` machines with consecutive numbers.

Ceilings
    A search that finds no room in a block notes the most room there. Later searches for more skip the block.
Tight slots
    A task must fit in every slot of its run. A machine remembers the slot in which a task last failed to fit. The next
    task is likely to fail there too, so that slot is tried first.
Summaries
    A block's summary bounds the room and the tight slots of all its machines, so that one test can rule them all out.

Placing a task takes room away, so a bound stays true until `forget_block` is called: in a new slot, or if room grows.

The inner loops use ``&`` for ``and``, since a branch that cannot be predicted costs more than the test that it saves.
They index by ``np.uint64``, which spares numba its check for a negative index.
"""

import numpy as np

from wattbook.core.hardware import Record
from wattbook.engines.slot.interface import BLOCK, NEAR, WAIT, Machine, State, Task
from wattbook.jit import inlined


@inlined
def next_with_room(first: int, stop: int, cores: float, state: State) -> int:
    """Find the lowest-numbered machine in a range that has room for so many cores, in a policy of the slot engine.

    A machine's room is the answer of the policy's `room` function. Later slots are not looked at.

    Parameters
    ----------
    first, stop
        The machines from `first` up to but not including `stop` are searched. Those that have never had a task are
        all alike, so only the first of them is.
    cores
        The cores wanted, such as ``task.expected``.
    state
        The `state` that the policy was given.

    Returns
    -------
    int
        The machine's number, or `wb.WAIT` if none has room.
    """
    room = state.room
    stop = min(stop, state.tally[0].used + 1)
    m = first
    while m < stop:
        block = m // BLOCK
        next_block = (block + 1) * BLOCK
        if cores <= state.ceilings[block]:
            for other in range(m, next_block):
                if cores <= room[other]:
                    return other if other < stop else WAIT
            if m % BLOCK == 0:  # the whole block was searched in vain, so lower its ceiling
                most = room[m]
                for other in range(m, m + BLOCK):
                    most = max(most, room[other])
                state.ceilings[block] = most
        m = next_block
    return WAIT


@inlined
def next_that_fits(first: int, stop: int, task: Task, state: State) -> int:
    """Find the lowest-numbered machine in a range that a task `fits_on`, in a clairvoyant policy of the slot engine.

    This is first fit over the task's whole run. On a large cluster it is faster than a loop over `fits_on`.

    Parameters
    ----------
    first, stop
        The machines from `first` up to but not including `stop` are searched. Those that have never had a task are
        all alike, so only the first of them is.
    task, state
        The `task` and the `state` that the policy was given.

    Returns
    -------
    int
        The machine's number, or `wb.WAIT` if the task fits on none.

    References
    ----------
    Osnes et al. (2022), doi:10.3390/en15124469, Algorithm 2.

    Examples
    --------
    Of two machines, use only the first. The second task then waits for one slot.

    >>> import wattbook as wb
    >>> import pandas as pd
    >>> def only_the_first(task, machines, state):
    ...     return wb.next_that_fits(0, 1, task, state)
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [300, 300], "cores": [3, 3]})
    >>> cluster = {"servers": [{"count": 2, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, wb.policy("cb", choose=only_the_first), compiled=False)
    >>> run.schedule.placements.start.tolist()
    [0.0, 300.0]
    """
    _require_profiles(state)
    stop = min(stop, state.tally[0].used + 1)
    length = min(task.slots, NEAR)
    least_later = _least_later_use(task, length, state)
    blocks = (stop + BLOCK - 1) // BLOCK
    for block in range(first // BLOCK, blocks):
        summary = state.summaries[length - 1, block]
        too_big_now = task.use > summary.room
        too_big_later = summary.use + least_later > state.full
        if too_big_now & too_big_later:  # each machine of the block refuses for one reason or the other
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
        if summary.changes != state.changes[block]:
            _summarise(block, length, summary, state)
    return WAIT


@inlined
def fits_on(task: Task, m: int, state: State) -> bool:
    """Test whether a task fits on a machine now and throughout its run, in a clairvoyant policy of the slot engine.

    Now, its use must be within the answer of the policy's `room` function. Later, it must pass `fits_throughout`.

    Parameters
    ----------
    task
        The `task` that the policy was given.
    m
        The machine's number.
    state
        The `state` that the policy was given.

    Returns
    -------
    bool
        Whether the task could start there in this slot and never overload the machine.
    """
    return _may_fit(task, m, state) and _fits_later(task, m, state)


@inlined
def fits_throughout(task: Task, machine: Machine, state: State) -> bool:
    """Test whether a task fits on a machine in every later slot of its run, in a clairvoyant policy of the slot engine.

    The present slot is not tested, so use this with `next_with_room`. For each i from 1 to ``task.slots - 1``::

        the machine's use in slot (now + i)  +  the task's use in its own slot i  <=  the machine's cores

    Parameters
    ----------
    task
        The `task` that the policy was given.
    machine
        One of the policy's `machines`, as ``machines[m]``.
    state
        The `state` that the policy was given.

    Returns
    -------
    bool
        Whether that holds, by the true use of the task and of those already on the machine.
    """
    return _excess_where_tight(task, machine.number, state) <= 0 and _fits_later(task, machine.number, state)


@inlined
def ending_within(slots: int, machines: np.recarray, state: State) -> int:
    """Count the machines that are busy for fewer than so many slots, in a clairvoyant policy of the slot engine.

    Parameters
    ----------
    slots
        A length of time in slots of five minutes, such as ``task.slots``.
    machines, state
        The `machines` and the `state` that the policy was given.

    Returns
    -------
    int
        Their count n, with the sleeping ones. They are ``state.by_end[:n]``, and ``state.by_end[n:]`` are the machines
        that stay busy at least that long, from the soonest to end.
    """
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
def high_machines(task: Task, state: State) -> int:
    """How many machines are expected to run a task of the high class until this task's last slot."""
    return state.high[0, state.tally[0].column + task.slots - 1]


@inlined
def least_used(machines: np.recarray) -> int:
    """The first of the machines with the least `use`."""
    best = 0
    for m in range(len(machines)):
        if machines[m].use < machines[best].use:
            best = m
    return best


@inlined
def _require_profiles(state: State) -> None:
    if not len(state.profiles):
        raise ValueError("only a clairvoyant policy, such as cb, knows the use of its tasks")


@inlined
def _may_fit(task: Task, m: int, state: State) -> bool:
    """The quick test: whether the task fits now and in the machine's tight slot."""
    machine = np.uint64(m)
    excess_now = task.use - state.room[machine]
    excess_later = _excess_where_tight(task, machine, state)
    worst = excess_later if excess_later > excess_now else excess_now
    return worst <= 0


@inlined
def _excess_where_tight(task: Task, m: int | np.uint64, state: State) -> float:
    """The cores by which the task would overload machine m in its tight slot. It is 0 unless that is later in the run."""
    _require_profiles(state)
    slots_ahead = state.tight_slot[m] - state.tally[0].now
    i = min(max(slots_ahead, 0), task.slots - 1)  # the nearest slot of the run, which is always safe to read
    use = state.tight_use[m] + state.profiles[np.uint64(state.offsets[task.number] + i)]
    is_later_in_run = (i == slots_ahead) & (i > 0)
    return (use - state.full) * int(is_later_in_run)  # a product, to avoid a branch


@inlined
def _fits_later(task: Task, m: int, state: State) -> bool:
    """The full test of every slot after the first. A slot that fails it becomes the machine's tight slot."""
    tally = state.tally[0]
    first = state.offsets[task.number]
    for i in range(1, task.slots):
        use = state.ahead[m, tally.column + i]
        if use + state.profiles[first + i] > state.full:
            state.tight_slot[m] = tally.now + i
            state.tight_use[m] = use
            state.changes[m // BLOCK] += 1
            return False
    return True


@inlined
def _least_later_use(task: Task, length: int, state: State) -> float:
    """The task's least use in its slots from 1 up to `length`. Without such a slot, it is more than any machine has."""
    least = 2 * state.full
    profile = state.profiles[state.offsets[task.number] :]
    for use in profile[1:length]:
        least = min(least, use)
    return least


@inlined
def _summarise(block: int, length: int, summary: Record, state: State) -> None:
    """Renew a block's summary for tasks of this length.

    Each machine counts by what limits it more: its room now, or its use in a tight slot within that length.
    """
    most_room = -np.inf
    least_use = np.inf
    for m in range(np.uint64(block * BLOCK), np.uint64((block + 1) * BLOCK)):
        slots_ahead = state.tight_slot[m] - state.tally[0].now
        use = state.tight_use[m]
        is_within_run = (slots_ahead > 0) & (slots_ahead < length)
        is_tighter_later = is_within_run & (state.full - use < state.room[m])
        most_room = max(most_room, -np.inf if is_tighter_later else state.room[m])
        least_use = min(least_use, use if is_tighter_later else np.inf)
    summary.room = most_room
    summary.use = least_use
    summary.changes = state.changes[block]
