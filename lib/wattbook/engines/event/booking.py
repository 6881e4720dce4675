"""The calendar: the cores and GPUs that are booked in each quarter of an hour, for work that is running, queued or held.

The engine keeps it, going by estimates, for a policy that reads it. A held task is booked from its planned start, one
in the queue from when it joined, and a running one from when it began. A finished task is put down as it really ran.

The calendar has a column for each *slot* of a quarter of an hour. It has a row for the cluster's cores and one for its
GPUs, and then two such rows for each partition. *Urgent* work, of a latency class above 0, is booked apart from the
rest, since more of it is expected than has yet arrived.
"""

import numpy as np

from wattbook.core.hardware import Hardware, Record, gpus_w, heat_removal_w, record_type
from wattbook.core.series import DAY
from wattbook.engines.event.books import Tasks
from wattbook.engines.event.interface import MAX_CALENDAR_ROWS, SLOT, State
from wattbook.jit import inlined, jitable

SLOT_S = 900.0
SLOTS_A_DAY = int(DAY / SLOT_S)
REACH_S = 60 * DAY  # how far the calendar goes on after the last release
MAX_SLOTS = 4_000_000  # over a century
ALL_CORES, ALL_GPUS = range(2)  # the first two rows
# One task's entry. It has none while its `end` is not after its `start`.
BOOKING = record_type(
    {"start": float, "end": float, "cores": float, "gpus": float, "partition": int, "is_urgent": bool}
)


def with_calendar(
    state: State, tasks: Tasks, may_use: np.ndarray, hardware: Hardware, always_awake: bool
) -> State:
    """The state with an empty calendar from the first submission on. Memory is only touched as it fills.

    `may_use` has the pools of each partition. An empty server counts as idle if `always_awake`, and otherwise as asleep.
    """
    servers = hardware.servers
    sizes = []
    for pools in may_use[: MAX_CALENDAR_ROWS // 2]:
        in_partition = pools[servers.pool]
        sizes += [servers.cores[in_partition].sum(), servers.gpus[in_partition].sum()]
    state.tally["bookable"][0, : len(sizes)] = sizes
    _note_watts(state.tally[0], hardware, always_awake)
    if not len(tasks.release):
        return state
    slots = min((tasks.release[-1] - state.origin + REACH_S) / SLOT_S, MAX_SLOTS)
    return state._replace(calendar=np.zeros((len(sizes), int(slots)), SLOT).view(np.recarray))


def _note_watts(tally: Record, hardware: Hardware, always_awake: bool) -> None:
    """The site's watts with cooling when it is empty and when all cores are busy, and what each held GPU adds."""
    servers = hardware.servers

    def with_cooling(watts: np.ndarray) -> float:
        heat_w = watts.sum()
        cooling_w = heat_removal_w(heat_w / hardware.modules, hardware.plant) + hardware.plant.air_handler_w
        return float(heat_w + hardware.modules * cooling_w)

    free_gpus_w = gpus_w(servers, 0.0) if always_awake else 0.0
    tally.empty_w = with_cooling(servers.idle_w + free_gpus_w if always_awake else servers.sleep_w)
    tally.full_w = with_cooling(servers.peak_w + free_gpus_w)
    with_gpus_w = with_cooling(servers.peak_w + gpus_w(servers, servers.gpus))
    tally.gpu_w = (with_gpus_w - tally.full_w) / (servers.gpus.sum() or 1)


@inlined
def _in_slots(time: float, state: State) -> float:
    """A time as a number of slots since the first submission, kept within the calendar."""
    return min(max((time - state.origin) / SLOT_S, 0.0), state.calendar.shape[1])


@inlined
def _own_row(partition: int, state: State) -> int:
    """The row of a partition's cores, which that of its GPUs follows. Without rows of its own, it has the cluster's."""
    return 2 * partition if 2 * partition < len(state.calendar) else ALL_CORES


@inlined
def _enter(booking: Record, sign: int, state: State) -> None:
    """Add a booking to the calendar (sign 1), or take it out (sign -1)."""
    start = _in_slots(booking.start, state)
    end = _in_slots(booking.end, state)
    own = _own_row(booking.partition, state)
    _add(booking, sign, start, end, ALL_CORES, state.calendar)
    if own != ALL_CORES:
        _add(booking, sign, start, end, own, state.calendar)


@jitable
def _add(booking: Record, sign: int, start: float, end: float, row: int, calendar: np.recarray) -> None:
    """Enter its cores in a row and its GPUs in the next, between two times that are counted in slots."""
    for slot in range(int(start), int(np.ceil(end))):
        share = sign * (min(end, slot + 1) - max(start, slot))
        _add_to(calendar[row, slot], share * booking.cores, booking.is_urgent)
        if booking.gpus:
            _add_to(calendar[row + 1, slot], share * booking.gpus, booking.is_urgent)


@inlined
def _add_to(slot: Record, amount: float, is_urgent: bool) -> None:
    if is_urgent:
        slot.urgent += amount
    else:
        slot.deferrable += amount


@inlined
def move(booking: Record, start: float, end: float, state: State) -> None:
    """Put a task's booking at another time. An empty period cancels it."""
    if start != booking.start or end != booking.end:
        if booking.end > booking.start:
            _enter(booking, -1, state)
        booking.start = start
        booking.end = end
        if end > start:
            _enter(booking, 1, state)


@inlined
def book(booking: Record, task: Record, start: float, state: State) -> None:
    """Book a task that has no booking, for its estimate."""
    booking.cores = task.cores * task.parts
    booking.gpus = task.gpus * task.parts
    booking.partition = task.partition
    booking.is_urgent = task.latency != 0
    move(booking, start, start + run_time(task), state)


@inlined
def note_urgent_load(now: float, state: State) -> None:
    """Once in each slot, take the mean of the urgent work of the day before it."""
    tally = state.tally[0]
    slot = int(_in_slots(now, state))
    if slot > tally.slot:
        tally.slot = slot
        for row in range(len(state.calendar)):
            total = 0.0
            for earlier in range(max(slot - SLOTS_A_DAY, 0), slot):
                total += state.calendar[row, earlier].urgent
            tally.usual_urgent[row] = total / min(slot, SLOTS_A_DAY)


@inlined
def run_time(task: Record) -> float:
    """The seconds for which a task is booked: its estimate, or its timeout if that is less."""
    return min(task.estimate, task.timeout)


@inlined
def _booked_in(row: int, slot: int, state: State) -> float:
    """What is booked in one slot of a row, with at least the usual urgent work."""
    usual_urgent = state.tally[0].usual_urgent[row]
    if slot >= state.calendar.shape[1]:
        return usual_urgent
    return state.calendar[row, slot].deferrable + max(state.calendar[row, slot].urgent, usual_urgent)


@inlined
def _mean_booked(row: int, state: State, start: float, end: float) -> float:
    """The mean of what is booked in a row between two times in seconds."""
    first = _in_slots(start, state)
    last = _in_slots(end, state)
    if last <= int(first) + 1:
        return _booked_in(row, int(first), state)
    total = 0.0
    for slot in range(int(first), int(np.ceil(last))):
        total += _booked_in(row, slot, state) * (min(last, slot + 1) - max(first, slot))
    return total / (last - first)


@inlined
def booked_cores(state: State, start: float, end: float) -> float:
    """The mean number of cores that are booked between two times, for tasks that are running, queued or held.

    Bookings go by estimates. Tasks of a `latency` class above 0 are expected to keep coming, so they count for at least
    their mean of the last day. The task that `when` is asked about is not counted.

    Parameters
    ----------
    state
        The `State` that the policy was given.
    start, end
        Times in seconds, from the present on. Bookings are kept as means over quarters of an hour.

    Returns
    -------
    float
        The mean number of cores.

    Examples
    --------
    The second task finds the first booked with four cores for half of the next two hours.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def looks_ahead(task, state):
    ...     print(wb.booked_cores(state, task.now, task.now + 7200))
    ...     return task.now
    >>> tasks = pd.DataFrame({"submit": 0, "duration": 3600, "cores": [4, 1]})
    >>> cluster = {"servers": [{"count": 2, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, wb.policy("first-fit", when=looks_ahead), compiled=False)
    0.0
    2.0
    """
    return _mean_booked(ALL_CORES, state, start, end)


@inlined
def booked_gpus(state: State, start: float, end: float) -> float:
    """The mean number of GPUs that are booked between two times, counted as in `booked_cores`.

    Parameters
    ----------
    state
        The `State` that the policy was given.
    start, end
        Times in seconds, from the present on. Bookings are kept as means over quarters of an hour.

    Returns
    -------
    float
        The mean number of GPUs, which is 0 on a cluster without any.
    """
    return _mean_booked(ALL_GPUS, state, start, end) if state.tally[0].bookable[ALL_GPUS] else 0.0


@inlined
def booked_share(task: Record, state: State, start: float, end: float) -> float:
    """How full the task's partition is between two times: the share of its cores or, if the task needs any, its GPUs."""
    own = _own_row(task.partition, state)
    share = 0.0
    for row in range(own, own + 2 if task.gpus else own + 1):
        share = max(share, _mean_booked(row, state, start, end) / state.tally[0].bookable[row])
    return share


@inlined
def booked_w(state: State, cores: float, gpus: float = 0.0) -> float:
    """About how much power the site draws, with cooling, while so many cores and GPUs are held.

    It is a straight line between the site's power when it is empty and when all its cores are busy::

        empty_w + (full_w - empty_w) * cores / all_cores + gpus * gpu_w

    `gpu_w` is what a held GPU adds on average. An empty server counts as idle under ``awake="always"``, and
    otherwise as asleep.

    Parameters
    ----------
    state
        The `State` that the policy was given.
    cores
        The cores that are held, such as a result of `booked_cores`.
    gpus
        The GPUs that are held, by default none.

    Returns
    -------
    float
        The power in watts.
    """
    tally = state.tally[0]
    of_cores_w = (tally.full_w - tally.empty_w) * cores / tally.bookable[ALL_CORES]
    return tally.empty_w + of_cores_w + gpus * tally.gpu_w


@inlined
def has_room(task: Record, state: State, start: float) -> bool:
    """Whether there are the cores and GPUs to run a task from a given time, beside all that is booked.

    It goes by estimates, as `booked_cores` does, and by the totals of the cluster and of the task's partition. So it does
    not promise that any one server will fit the task. Only a workload's first 31 partitions are counted apart.

    Parameters
    ----------
    task
        The task that the policy is asked about: a `Task`.
    state
        The `State` that the policy was given.
    start
        When the task would start, in seconds. It would run for its estimate, or its timeout if that is less.

    Returns
    -------
    bool
        True if every quarter of an hour of that run has enough to spare.

    Examples
    --------
    This policy holds each task until the first hour from noon on that has room.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> def from_noon(task, state):
    ...     start = max(task.now, 12 * 3600)
    ...     while not wb.has_room(task, state, start):
    ...         start += 3600
    ...     return start
    >>> tasks = pd.DataFrame({"submit": [0, 60, 120], "duration": 3600, "cores": 4})
    >>> cluster = {"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> run = wb.simulate(tasks, cluster, wb.policy("first-fit", when=from_noon), compiled=False)
    >>> (run.schedule.placements.start / 3600).tolist()
    [12.0, 13.0, 14.0]
    """
    first = _in_slots(start, state)
    last = _in_slots(start + run_time(task), state)
    if not _has_spare(ALL_CORES, task.cores * task.parts, first, last, state):
        return False
    return not (task.gpus or task.partition) or _has_gpus_and_partition(task, first, last, state)


@jitable
def _has_gpus_and_partition(task: Record, first: float, last: float, state: State) -> bool:
    """Whether the cluster has the task's GPUs to spare, and its partition both its cores and its GPUs.

    It is not inlined, so that tasks with neither GPUs nor a partition do not pay for it.
    """
    own = _own_row(task.partition, state)
    gpus = task.gpus * task.parts
    for row, amount in ((ALL_GPUS, gpus), (own, task.cores * task.parts), (own + 1, gpus)):
        if amount and not _has_spare(row, amount, first, last, state):
            return False
    return True


@inlined
def _has_spare(row: int, amount: float, first: float, last: float, state: State) -> bool:
    """Whether a row has this amount to spare in every slot between two times that are counted in slots."""
    limit = state.tally[0].bookable[row] * (1 + 1e-9)
    for slot in range(int(first), int(np.ceil(last))):
        if _booked_in(row, slot, state) + amount * (min(last, slot + 1) - max(first, slot)) > limit:
            return False
    return True
