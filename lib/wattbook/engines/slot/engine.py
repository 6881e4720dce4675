"""The slot engine: in each slot, measure the machines, and then offer the waiting tasks queue by queue."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import Record
from wattbook.core.workload import Profiles
from wattbook.engines.slot.interface import BLOCK, HIGH, LATER, WAIT, WAIT_ALL, State
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked

MARGIN = 1024  # slots that the bookings hold beyond the longest task, so that they seldom need to slide
PATIENCE = (
    2016  # slots for which a policy may place nothing on an empty cluster, with no task that may wait: a week
)
NEVER = np.iinfo(np.int64).max
DONE, STALLED = range(2)


class Tasks(NamedTuple):
    """Each task's first `slot`, the slot from which it may no longer wait, and what the policy is told of it."""

    slot: np.ndarray
    latest: np.ndarray
    latency: np.ndarray
    use: np.ndarray
    slots: np.ndarray
    usage: Profiles


class Queues(NamedTuple):
    """Queue q has the tasks ``order[firsts[q]:firsts[q + 1]]``, and those before place `arrived[q]` have arrived.

    The ones that wait gather in ``waiting[firsts[q]:stops[q]]``. `due[q]` is the earliest `latest` among them.
    """

    order: np.ndarray
    firsts: np.ndarray
    arrived: np.ndarray
    waiting: np.ndarray
    stops: np.ndarray
    due: np.ndarray


class Books(NamedTuple):
    """What the engine keeps from the policy, and what it decides: each task's `server` and `start`.

    `use`, `squares` and `booked` have a row for each machine and a column for each slot, from the present one at
    ``tally.at``. The last two have no rows where the policy does not look at them. Use is measured `lag` slots late.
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
        tally.at = now - oldest
        _measure(room, machines, state, books)
        for q in range(len(queues.stops)):
            _admit(q, now, tasks, queues)
            _serve(choose, room, q, tasks, queues, machines, state, books)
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
        machine.measured = books.use[m, tally.at]
        machine.use = machine.measured
        machine.expected_squares = 0.0
        if len(books.squares):
            machine.measured_squares = books.squares[m, tally.at]
        if len(books.booked):
            machine.booked = books.booked[m, tally.at]
        _note_busy(machine, tally.now, books)
        running += int(machine.busy)
        state.room[m] = room(machine, state)
    tally.running = tally.running_before = running
    for block in range(len(state.ceilings)):
        _forget_ceilings(block, state)
    for k in range(len(state.wind)):
        state.wind[k] = books.wind[tally.now, k] if tally.now < len(books.wind) else 0


@inlined
def _forget_ceilings(block: int, state: State) -> None:
    """Have searches look at a block again, since its machines may have more room."""
    state.ceilings[block] = np.inf
    state.changes[block] += 1
    for near in range(len(state.refusals)):
        state.refusals[near, block].room = np.inf


@inlined
def _note_busy(machine: Record, now: int, books: Books) -> None:
    busy_for = max(books.busy_until[machine.number] - now, 0)
    machine.busy = busy_for > 0
    if books.lag == 0:
        machine.busy_for = busy_for


@inlined
def _move_up(m: int, end: int, by_end: np.ndarray, busy_until: np.ndarray) -> None:
    """Move machine m to the place in `by_end` that it has once it is busy until this later `end`."""
    passed = by_end[
        _place_by_end(m, busy_until[m], by_end, busy_until) : _place_by_end(m, end, by_end, busy_until)
    ]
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
    tasks: Tasks,
    queues: Queues,
    machines: np.recarray,
    state: State,
    books: Books,
) -> None:
    """Offer a queue's tasks in order, and then once more those put off until `LATER`, which are kept as ~t."""
    offer = books.offer[0]
    now = state.tally[0].now
    for again in (False, True):
        kept = queues.firsts[q]
        due = NEVER
        any_later = False
        for place in range(queues.firsts[q], queues.stops[q]):
            stop_if_asked()
            t = queues.waiting[place]
            m = WAIT
            if t < 0 or not again:
                t = max(t, ~t)
                _describe(t, now, again, tasks, offer)
                m = choose(offer, machines, state)
            if not LATER <= m < len(machines):
                raise ValueError("choose must return the number of a machine, or WAIT")
            if m >= 0:
                _place(room, machines[m], tasks, state, books)
                continue
            if m == WAIT_ALL and place == queues.firsts[q] and not again and now < queues.due[q]:
                return
            is_later = m == LATER and not again
            any_later |= is_later
            queues.waiting[kept] = ~t if is_later else t
            kept += 1
            due = min(due, tasks.latest[t])
        queues.stops[q] = kept
        queues.due[q] = due
        if not any_later:
            return


@inlined
def _describe(t: int, now: int, again: bool, tasks: Tasks, offer: Record) -> None:
    offer.number = t
    offer.latency = tasks.latency[t]
    offer.may_wait = now < tasks.latest[t]
    offer.use = offer.expected = tasks.use[t]
    offer.slots = tasks.slots[t]
    offer.again = again


@inlined
def _place(room: Callable, machine: Record, tasks: Tasks, state: State, books: Books) -> None:
    """Start the task on offer on this machine, in the present slot."""
    offer = books.offer[0]
    tally = state.tally[0]
    t = offer.number
    m = machine.number
    first = tasks.usage.offsets[t]
    length = tasks.usage.offsets[t + 1] - first
    measured_at = tally.at + books.lag
    for i in range(length - books.lag):
        books.use[m, measured_at + i] += tasks.usage.values[first + i]
    if len(books.squares):
        for i in range(length - books.lag):
            books.squares[m, measured_at + i] += np.float64(tasks.usage.values[first + i]) ** 2
    if len(books.booked):
        for i in range(offer.slots):
            books.booked[m, tally.at + i] += offer.expected
    if offer.latency == HIGH:
        for i in range(max(books.high_until[m] - tally.now, 0), offer.slots):
            state.high[0, tally.at + i] += 1
        books.high_until[m] = max(books.high_until[m], tally.now + offer.slots)

    machine.use += offer.expected
    machine.booked += offer.expected
    machine.expected_squares += offer.expected**2
    tally.running += int(not machine.busy)
    tally.used = max(tally.used, m + 1)
    if tally.now + length > books.busy_until[m]:
        _move_up(m, tally.now + length, state.by_end, books.busy_until)
        books.busy_until[m] = tally.now + length
    _note_busy(machine, tally.now, books)
    room_before = state.room[m]
    state.room[m] = room(machine, state)
    state.changes[m // BLOCK] += 1
    if not state.room[m] <= room_before:  # a user's `room` may grow
        _forget_ceilings(m // BLOCK, state)
    books.server[t] = m
    books.start[t] = tally.now
