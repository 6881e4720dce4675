"""The deadline engine: each task of a job goes where it adds the least energy, and a job runs whole or not at all."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import Record, Records, record_type
from wattbook.dvs import ROUNDING
from wattbook.engines.deadline import screening
from wattbook.engines.deadline.processors import (
    LATE_S,
    Levels,
    Pace,
    copy,
    energy_to_finish,
    insert,
    least_energy,
    mix,
    pace_of,
    work_off,
)
from wattbook.jit import inlined
from wattbook.stopping import stop_if_asked

ROW = record_type({"task": int, "server": int, "start": float, "end": float, "cores": float, "speed": float})
# What the search needs to know of a processor, for tasks with the deadline in hand: its `room`, the `energy` to finish
# its tasks, and the work that is due by that deadline and after it, with what the floors under their energy need.
SURVEY = record_type(dict.fromkeys(["room", "energy", "early", "late", "per_s", "late_floor"], float))
PACE = record_type(Pace.__annotations__)
NOWHERE = -1
TOO_DEEP = -2
UNTRIED = -1


class Jobs(NamedTuple):
    """Job j has the tasks from `firsts[j]` up to `firsts[j + 1]`, in the order in which they are placed.

    A job may add at most `per_work` energy for each unit of its work, plus `per_job` for each of the mean job's so far.
    """

    number: np.ndarray
    firsts: np.ndarray
    submit: np.ndarray
    work: np.ndarray
    due: np.ndarray
    per_work: float
    per_job: float


class Books(NamedTuple):
    """`held` has a row of tasks for each processor, as of its last event at `since`. Its next is not before `until`.

    A job is tried on `trial`, a copy that is made and brought up to date when the search first looks at a processor.
    Only the processors of an accepted job are copied back, so a rejected job leaves no trace. The search looks at those
    that are `listed`: all of them, unless there is a `screen`. `spare` is a row to compute in.
    `written[0]` counts the `rows`, even beyond their end.
    """

    held: Records
    held_sizes: np.ndarray
    since: np.ndarray
    until: np.ndarray
    paces: Records
    trial: Records
    trial_sizes: np.ndarray
    spare: Records
    surveys: Records
    listed: np.ndarray
    screen: screening.Screen | None
    rows: Records
    written: np.ndarray
    accepted: np.ndarray


@cache
def screened_by(phase: Callable) -> Callable:
    """`run`, with a screen that estimates by this `phase`."""

    def screened(room: Callable, speed: Callable, share: Callable, arguments: tuple) -> int:
        return run(room, speed, share, arguments, phase)

    return inlined(screened)


@inlined
def run(
    room: Callable,
    speed: Callable,
    share: Callable,
    arguments: tuple[Jobs, Levels, Books],
    phase: Callable | None = None,
) -> int:
    """Returns the number of rows, or `TOO_DEEP` if a processor's tasks outgrew their row."""
    jobs, levels, books = arguments
    offered_work = 0.0
    for job in range(len(jobs.firsts) - 1):
        stop_if_asked()
        members = range(jobs.firsts[job], jobs.firsts[job + 1])
        now = jobs.submit[jobs.firsts[job]]
        due = jobs.due[jobs.firsts[job]]
        for k in range(len(books.since)):
            books.trial_sizes[k] = UNTRIED
            if books.until[k] <= now:
                _catch_up(speed, share, k, now, levels, books)
        if phase is not None:
            screening.begin_job(phase, books.screen, now, due)
        for t in members:
            offered_work += jobs.work[t]

        excess = -jobs.per_job * offered_work / (job + 1)  # the energy that the job adds, less what it may
        k = 0
        for t in members:
            stop_if_asked()
            if jobs.work[t] == 0:
                continue
            count = len(books.listed)
            bound = np.inf
            if phase is not None:
                count, bound = screening.shortlist(
                    phase, books.screen, jobs.work[t], due - now, _tie(jobs.work[t], levels), books.listed
                )
            k = _cheapest(
                room, speed, share, books.listed[:count], bound, now, jobs.work[t], due, levels, books
            )
            if k == NOWHERE:
                break
            books.trial_sizes[k] = insert(
                books.trial[k], books.trial_sizes[k], jobs.work[t], due, jobs.number[t]
            )
            if books.trial_sizes[k] == len(books.spare):
                return TOO_DEEP
            if phase is not None:
                screening.keep_listed(books.screen, k)
            excess -= books.surveys[k].energy + jobs.per_work * jobs.work[t]
            _survey(room, speed, share, k, now, due, levels, books)
            excess += books.surveys[k].energy
        if k == NOWHERE or excess > 0:
            continue
        for t in members:
            books.accepted[jobs.number[t]] = True
        _accept(speed, share, now, levels, books)
    for k in range(len(books.since)):
        _catch_up(speed, share, k, np.inf, levels, books)
    return books.written[0]


@inlined
def _catch_up(speed: Callable, share: Callable, k: int, now: float, levels: Levels, books: Books) -> None:
    """Finish the tasks of processor k that end by now."""
    while books.held_sizes[k] and books.until[k] <= now:
        tasks = books.held[k, : books.held_sizes[k]]
        since = books.since[k]
        pace = books.paces[k]
        end = min(since + pace.seconds, now)
        if since <= tasks[0].due < end <= tasks[0].due + LATE_S:
            end = tasks[0].due
        _write_rows(k, end, levels, books)
        finished = work_off(tasks, pace.work_per_weight)
        _hold(speed, share, k, tasks[finished:], end, levels, books)


@inlined
def _hold(
    speed: Callable, share: Callable, k: int, tasks: Records, now: float, levels: Levels, books: Books
) -> None:
    """Make these the tasks of processor k from now on, and set its pace."""
    books.held_sizes[k] = copy(tasks, books.held[k])
    held = books.held[k, : len(tasks)]
    books.since[k] = now
    books.until[k] = np.inf
    kept = books.paces[k]
    if len(held):
        kept.speed, kept.seconds, kept.work_per_weight, kept.weights = pace_of(
            speed, share, held, now, levels
        )
        books.until[k] = now + kept.seconds * (1 - ROUNDING)
    screening.hold(books.screen, k, held, now, kept)


@inlined
def _begin_trial(k: int, now: float, books: Books) -> None:
    """Copy the tasks of processor k to `trial`, as they stand now."""
    pace = books.paces[k]
    books.trial_sizes[k] = copy(books.held[k, : books.held_sizes[k]], books.trial[k])
    for task in books.trial[k, : books.trial_sizes[k]]:
        task.work -= pace.work_per_weight * task.weight * (now - books.since[k]) / pace.seconds


@inlined
def _accept(speed: Callable, share: Callable, now: float, levels: Levels, books: Books) -> None:
    """Keep the trial of each processor that gained a task."""
    for k in range(len(books.since)):
        if books.trial_sizes[k] > books.held_sizes[k]:
            if books.held_sizes[k]:
                _write_rows(k, now, levels, books)
            _hold(speed, share, k, books.trial[k, : books.trial_sizes[k]], now, levels, books)


@inlined
def _write_rows(k: int, end: float, levels: Levels, books: Books) -> None:
    """Write what a processor did since its last event. A mix of two levels is written as a stretch on each."""
    start = books.since[k]
    pace = books.paces[k]
    level, below = mix(pace.speed, levels)
    switch = end - below * (end - start)
    for begin, stop, used in ((start, switch, level), (switch, end, level - 1)):
        for task in books.held[k, : books.held_sizes[k]]:
            if stop > begin and task.weight > 0:
                if books.written[0] < len(books.rows):
                    row = books.rows[books.written[0]]
                    row.task = task.number
                    row.server = k
                    row.start = begin
                    row.end = stop
                    row.cores = task.weight / pace.weights
                    row.speed = levels.speeds[used]
                books.written[0] += 1


@inlined
def _survey(
    room: Callable,
    speed: Callable,
    share: Callable,
    k: int,
    now: float,
    due: float,
    levels: Levels,
    books: Books,
) -> None:
    tasks = books.trial[k, : books.trial_sizes[k]]
    survey = books.surveys[k]
    if len(tasks) and tasks[0].due < now - LATE_S:  # a policy has let it fall behind, and no test holds there
        survey.room = 0.0
    else:
        survey.room = room(tasks, now, due, levels.speeds[-1] * (1 + ROUNDING))
    early = late = 0.0
    latest = due
    for task in tasks:
        early += task.work if task.due <= due else 0.0
        late += task.work if task.due > due else 0.0
        latest = max(latest, task.due)
    survey.early = early
    survey.late = late
    survey.per_s = 1 / max(latest - now, 1e-9)
    survey.late_floor = least_energy(late, 1 / max(latest - due, 1e-9), levels)
    if len(levels.speeds) > 1:
        size = copy(tasks, books.spare)
        survey.energy = energy_to_finish(speed, share, books.spare[:size], now, levels)


@inlined
def _least_added(survey: Record, work: float, per_s: float, levels: Levels) -> float:
    """A floor under the energy that a task adds: power is convex, so the evenest speed allowed is cheapest."""
    early = survey.early + work
    total = early + survey.late
    even = least_energy(total, survey.per_s, levels)
    stepped = least_energy(early, per_s, levels) + survey.late_floor
    return (stepped if early * per_s > total * survey.per_s else even) - survey.energy


@inlined
def _tie(work: float, levels: Levels) -> float:
    """How much less energy a task must add on a later processor for that one to be preferred."""
    return 1e-9 * work * levels.costs[0]


@inlined
def _cheapest(
    room: Callable,
    speed: Callable,
    share: Callable,
    listed: np.ndarray,
    bound: float,
    now: float,
    work: float,
    due: float,
    levels: Levels,
    books: Books,
) -> int:
    """The listed processor that can take a task for the least added energy, which is at most `bound`, or `NOWHERE`."""
    best = NOWHERE
    least = np.inf
    tried_idle = False
    per_s = 1 / max(due - now, 1e-9)
    for k in listed:
        if books.trial_sizes[k] == UNTRIED:
            _begin_trial(k, now, books)
            _survey(room, speed, share, k, now, due, levels, books)
        survey = books.surveys[k]
        size = books.trial_sizes[k]
        hopeless = (work > survey.room) | (_least_added(survey, work, per_s, levels) >= bound)
        if hopeless | (tried_idle & (size == 0)):
            continue
        if len(levels.speeds) == 1:  # every processor would add the same energy
            return k
        copy(books.trial[k, :size], books.spare)
        insert(books.spare, size, work, due, -1)
        added = energy_to_finish(speed, share, books.spare[: size + 1], now, levels) - survey.energy
        if added < least - _tie(work, levels):
            best = k
            least = added
            bound = min(bound, least)
        tried_idle |= size == 0
    return best
