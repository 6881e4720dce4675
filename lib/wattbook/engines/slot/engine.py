"""The slot engine: in each slot, measure the machines, and then offer the waiting tasks queue by queue."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.core.workload import Profiles
from wattbook.engines.slot.interface import (
    BLOCK,
    HIGH,
    LATER,
    WAIT,
    WAIT_ALL,
    Machine,
    State,
    Task,
    forget_block,
)
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked

MARGIN = 1024  # slots that the bookings hold beyond the longest task, so that they seldom need to slide
# A run has stalled once the cluster has stood empty for a week's slots, with tasks in the queue and no wind to wait for.
PATIENCE = 2016
NEVER = np.iinfo(np.int64).max
DONE, STALLED = range(2)


class Tasks(NamedTuple):
    """The workload, with an entry for each task.

    Attributes
    ----------
    slot, latest
        The first slot in which it may start, and the slot from which it may no longer wait for wind.
    latency, use, slots
        What the policy is told of it, as in `interface.Task`.
    usage
        Its true use in each slot of its run.
    """

    slot: np.ndarray
    latest: np.ndarray
    latency: np.ndarray
    use: np.ndarray
    slots: np.ndarray
    usage: Profiles


class Queues(NamedTuple):
    """All the queues, end to end in shared arrays. Queue q has the places from ``firsts[q]`` up to ``firsts[q + 1]``.

    Attributes
    ----------
    order
        The tasks in the order in which they join their queues. Those before place ``arrived[q]`` have joined.
    waiting
        The tasks that are in the queues now, up to place ``stops[q]``. A task t that is put off until `LATER` is ~t.
    due
        For each queue, the earliest `latest` among its waiting tasks.
    """

    order: np.ndarray
    firsts: np.ndarray
    arrived: np.ndarray
    waiting: np.ndarray
    stops: np.ndarray
    due: np.ndarray


class Books(NamedTuple):
    """What the engine keeps from the policy, and what it decides.

    Attributes
    ----------
    offer
        ``offer[0]`` is the task that the policy is asked about.
    lag
        The slots by which use is measured late: 0 for a clairvoyant policy, and otherwise 1.
    use, squares, booked
        The bookings, with a row for each machine and a column for each slot: the sums of its tasks' use, of the squares
        of that, and of their expected use. The last two have no rows unless the policy looks at them.
    busy_until, high_until
        The slot at which each machine's last task ends, and at which its last high task is expected to.
    wind
        `State.wind` for each slot.
    server, start
        Each task's machine, or -1, and its starting slot.
    """

    offer: np.recarray
    lag: int
    use: np.ndarray
    squares: np.ndarray
    booked: np.ndarray
    busy_until: np.ndarray
    high_until: np.ndarray
    wind: np.ndarray
    server: np.ndarray
    start: np.ndarray


@inlined
def run(choose: Callable, room: Callable, arguments: tuple[Tasks, Queues, np.recarray, State, Books]) -> int:
    """Fill in each task's server and starting slot. Returns `DONE`, or `STALLED` if tasks are left waiting for ever."""
    tasks, queues, machines, state, books = arguments
    tally = state.tally[0]
    for m in range(len(machines)):
        state.room[m] = room(machines[m], state)
    now = -1
    oldest = 0  # the slot in column 0 of the bookings
    idle_slots = 0
    while True:
        stop_if_asked()
        now = _next_slot(now, tasks, queues)
        if now == NEVER:
            return DONE
        if now - oldest >= MARGIN:
            for bookings in (books.use, books.squares, books.booked):
                _slide(bookings, tally.used, now - oldest)
            _slide(state.high, 1, now - oldest)
            oldest = now
        tally.now = now
        tally.column = now - oldest
        _measure(room, machines, state, books)
        for q in range(len(queues.stops)):
            _admit(q, now, tasks, queues)
            for again in (False, True):
                any_later = _serve(choose, room, q, again, tasks, queues, machines, state, books)
                if not any_later:
                    break
        idle_slots = 0 if tally.running or now < len(books.wind) else idle_slots + 1
        if idle_slots > PATIENCE:
            return STALLED


@inlined
def _next_slot(now: int, tasks: Tasks, queues: Queues) -> int:
    """The next slot in which any task waits or arrives, or `NEVER`."""
    soonest = NEVER
    for q in range(len(queues.stops)):
        if queues.stops[q] > queues.firsts[q]:
            return now + 1
        if queues.arrived[q] < queues.firsts[q + 1]:
            soonest = min(soonest, tasks.slot[queues.order[queues.arrived[q]]])
    return soonest


@inlined
def _slide(bookings: np.ndarray, rows: int, slots: int) -> None:
    """Drop the oldest slots. Bookings reach only as far as the longest task, so memory does not grow with the run."""
    width = bookings.shape[1]
    for m in range(min(rows, len(bookings))):
        for i in range(width):
            bookings[m, i] = bookings[m, i + slots] if i + slots < width else 0


@inlined
def _measure(room: Callable, machines: np.recarray, state: State, books: Books) -> None:
    """Bring what the policy sees up to the present slot."""
    tally = state.tally[0]
    running = 0
    for m in range(tally.used):
        machine = machines[m]
        machine.measured = books.use[m, tally.column]
        machine.use = machine.measured
        machine.expected_squares = 0.0
        if len(books.squares):
            machine.measured_squares = books.squares[m, tally.column]
        if len(books.booked):
            machine.booked = books.booked[m, tally.column]
        _note_busy(machine, tally.now, books)
        running += int(machine.busy)
        state.room[m] = room(machine, state)
    tally.running = running
    tally.running_before = running
    for block in range(len(state.ceilings)):
        forget_block(block, state)
    for k in range(len(state.wind)):
        state.wind[k] = books.wind[tally.now, k] if tally.now < len(books.wind) else 0


@inlined
def _note_busy(machine: Machine, now: int, books: Books) -> None:
    """Tell the policy whether the machine is busy, and a clairvoyant one for how long."""
    busy_for = max(books.busy_until[machine.number] - now, 0)
    machine.busy = busy_for > 0
    if books.lag == 0:
        machine.busy_for = busy_for


@inlined
def _move_up(m: int, end: int, by_end: np.ndarray, busy_until: np.ndarray) -> None:
    """Move machine m to the place in `by_end` that it has once it is busy until this later `end`."""
    old_place = _place_by_end(m, busy_until[m], by_end, busy_until)
    stop = _place_by_end(m, end, by_end, busy_until)
    passed = by_end[old_place:stop]  # m and the machines that it passes; empty if no order is kept
    for place in range(len(passed) - 1):
        passed[place] = passed[place + 1]
    if len(passed):
        passed[-1] = m


@inlined
def _place_by_end(m: int, end: int, by_end: np.ndarray, busy_until: np.ndarray) -> int:
    """How many machines in `by_end` come before a machine m that is busy until `end`."""
    low = 0
    high = len(by_end)
    while low < high:
        middle = (low + high) // 2
        if (busy_until[by_end[middle]], -by_end[middle]) < (end, -m):
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _admit(q: int, now: int, tasks: Tasks, queues: Queues) -> None:
    """Put the tasks that have arrived at the end of their queue."""
    while queues.arrived[q] < queues.firsts[q + 1] and tasks.slot[queues.order[queues.arrived[q]]] <= now:
        t = queues.order[queues.arrived[q]]
        queues.waiting[queues.stops[q]] = t
        queues.due[q] = min(queues.due[q], tasks.latest[t])
        queues.arrived[q] += 1
        queues.stops[q] += 1


@inlined
def _serve(
    choose: Callable,
    room: Callable,
    q: int,
    again: bool,
    tasks: Tasks,
    queues: Queues,
    machines: np.recarray,
    state: State,
    books: Books,
) -> bool:
    """Offer a queue's tasks in order, and close up those that stay. Returns whether any was put off until `LATER`.

    In the second pass of a slot, which is marked by `again`, only those are offered.
    """
    offer = books.offer[0]
    now = state.tally[0].now
    kept = queues.firsts[q]  # the place for the next task that stays
    due = NEVER
    any_later = False
    for place in range(queues.firsts[q], queues.stops[q]):
        stop_if_asked()
        marked = queues.waiting[place]
        was_put_off = marked < 0
        t = ~marked if was_put_off else marked
        m = WAIT
        if was_put_off or not again:
            _describe(t, now, again, tasks, offer)
            m = choose(offer, machines, state)
        if not LATER <= m < len(machines):
            raise ValueError("choose must return the number of a machine, or WAIT")
        if m >= 0:
            _place(room, machines[m], tasks, state, books)
            continue
        if m == WAIT_ALL and place == queues.firsts[q] and not again and now < queues.due[q]:
            return False  # every task in the queue may wait, and none has moved
        is_later = m == LATER and not again
        any_later |= is_later
        queues.waiting[kept] = ~t if is_later else t
        kept += 1
        due = min(due, tasks.latest[t])
    queues.stops[q] = kept
    queues.due[q] = due
    return any_later


@inlined
def _describe(t: int, now: int, again: bool, tasks: Tasks, offer: Task) -> None:
    """Make task t the one on offer."""
    offer.number = t
    offer.latency = tasks.latency[t]
    offer.may_wait = now < tasks.latest[t]
    offer.use = tasks.use[t]
    offer.expected = tasks.use[t]
    offer.slots = tasks.slots[t]
    offer.again = again


@inlined
def _place(room: Callable, machine: Machine, tasks: Tasks, state: State, books: Books) -> None:
    """Start the task on offer on this machine, in the present slot."""
    offer = books.offer[0]
    tally = state.tally[0]
    t = offer.number
    m = machine.number
    end = tally.now + tasks.usage.offsets[t + 1] - tasks.usage.offsets[t]
    _book(offer, m, tasks.usage, state, books)

    machine.use += offer.expected
    machine.booked += offer.expected
    machine.expected_squares += offer.expected**2
    tally.running += int(not machine.busy)
    tally.used = max(tally.used, m + 1)
    if end > books.busy_until[m]:
        _move_up(m, end, state.by_end, books.busy_until)
        books.busy_until[m] = end
    _note_busy(machine, tally.now, books)

    room_before = state.room[m]
    state.room[m] = room(machine, state)
    state.changes[m // BLOCK] += 1
    if not state.room[m] <= room_before:  # a user's `room` may grow
        forget_block(m // BLOCK, state)
    books.server[t] = m
    books.start[t] = tally.now


@inlined
def _book(task: Task, m: int, usage: Profiles, state: State, books: Books) -> None:
    """Add a task that starts now to machine m's bookings: its true use, and what is expected of it."""
    tally = state.tally[0]
    first = usage.offsets[task.number]
    measured_slots = usage.offsets[task.number + 1] - first - books.lag
    measured_at = tally.column + books.lag
    for i in range(measured_slots):
        books.use[m, measured_at + i] += usage.values[first + i]
    if len(books.squares):
        for i in range(measured_slots):
            books.squares[m, measured_at + i] += np.float64(usage.values[first + i]) ** 2
    if len(books.booked):
        for i in range(task.slots):
            books.booked[m, tally.column + i] += task.expected
    if task.latency == HIGH:
        for i in range(max(books.high_until[m] - tally.now, 0), task.slots):
            state.high[0, tally.column + i] += 1
        books.high_until[m] = max(books.high_until[m], tally.now + task.slots)
