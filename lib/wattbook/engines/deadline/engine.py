"""The deadline engine: each task of a job goes where it adds the least energy, and a job runs whole or not at all.

This is the admission algorithm on slide 17 of Kim, Buyya and Kim (2007). As there, k numbers the processors.
Working out a task's added energy is slow, so the search first rules processors out by a floor under that energy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import Record, Records, record_type
from wattbook.dvs import ROUNDING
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
# What the search knows of a processor, for a new task with the deadline of the job in hand.
SURVEY = record_type(
    {
        "room": float,  # the most work that it can take, by the policy's admission test
        "energy": float,  # the energy to finish its present tasks
        "early": float,  # their work that is due by that deadline
        "late": float,  # their work that is due after it
        "per_s": float,  # one over the seconds to the last deadline of all
        "late_floor": float,  # a floor under the energy of the late work, if it is all done after that deadline
    }
)
NOWHERE = -1  # no processor can take the task
TOO_DEEP = -2  # a processor has more tasks than the books have room for
ACCEPT, REJECT = range(2)


class Jobs(NamedTuple):
    """The workload, job by job.

    Attributes
    ----------
    number, submit, work, due
        Each task's row in the workload, its submission, its seconds at full speed and its deadline.
    firsts
        Job j has the tasks from ``firsts[j]`` up to ``firsts[j + 1]``, in the order in which they are placed.
    per_work, per_job
        The energy that a job may add: `per_work` times its own work, plus `per_job` times the mean job's so far.
    """

    number: np.ndarray
    firsts: np.ndarray
    submit: np.ndarray
    work: np.ndarray
    due: np.ndarray
    per_work: float
    per_job: float


class Books(NamedTuple):
    """What a run writes.

    Attributes
    ----------
    held, held_sizes, since
        For each processor, a row of its tasks, how many they are, and the time of its last event. The tasks' remaining
        work is as of that time.
    trial, trial_sizes
        A copy of those, brought up to the present, on which a job is tried. Only the processors of an accepted job
        are copied back, so a rejected job leaves no trace.
    spare
        One more row of tasks, to compute in.
    surveys
        A `SURVEY` of each processor's trial.
    rows, written
        The placements. ``written[0]`` counts them, and goes on counting when `rows` is full.
    accepted
        Whether each task of the workload was accepted.
    """

    held: Records
    held_sizes: np.ndarray
    since: np.ndarray
    trial: Records
    trial_sizes: np.ndarray
    spare: Records
    surveys: Records
    rows: Records
    written: np.ndarray
    accepted: np.ndarray


@inlined
def run(room: Callable, speed: Callable, share: Callable, arguments: tuple[Jobs, Levels, Books]) -> int:
    """Admit or reject each job in turn. Returns the number of rows of placements, or `TOO_DEEP`."""
    jobs, levels, books = arguments
    offered_work = 0.0
    for job in range(len(jobs.firsts) - 1):
        stop_if_asked()
        first = jobs.firsts[job]
        stop = jobs.firsts[job + 1]
        now = jobs.submit[first]
        for k in range(len(books.since)):
            _catch_up(speed, share, k, now, levels, books)
            _survey(room, speed, share, k, now, jobs.due[first], levels, books)
        for t in range(first, stop):
            offered_work += jobs.work[t]

        allowance = jobs.per_job * offered_work / (job + 1)
        verdict = _try_job(room, speed, share, job, allowance, jobs, levels, books)
        if verdict == TOO_DEEP:
            return TOO_DEEP
        if verdict == ACCEPT:
            for t in range(first, stop):
                books.accepted[jobs.number[t]] = True
            _accept(speed, share, now, levels, books)
    for k in range(len(books.since)):
        _catch_up(speed, share, k, np.inf, levels, books)
    return books.written[0]


@inlined
def _try_job(
    room: Callable,
    speed: Callable,
    share: Callable,
    job: int,
    allowance: float,
    jobs: Jobs,
    levels: Levels,
    books: Books,
) -> int:
    """Put each task of a job on the trial of its cheapest processor. Returns `ACCEPT`, `REJECT` or `TOO_DEEP`.

    `allowance` is the energy that the job may add beyond what its own work is worth.
    """
    now = jobs.submit[jobs.firsts[job]]
    due = jobs.due[jobs.firsts[job]]
    excess = -allowance  # the energy that the job adds, less what it may add
    for t in range(jobs.firsts[job], jobs.firsts[job + 1]):
        stop_if_asked()
        work = jobs.work[t]
        if work == 0:
            continue
        k = _cheapest(speed, share, now, work, due, levels, books)
        if k == NOWHERE:
            return REJECT
        books.trial_sizes[k] = insert(books.trial[k], books.trial_sizes[k], work, due, jobs.number[t])
        if books.trial_sizes[k] == len(books.spare):
            return TOO_DEEP
        excess -= books.surveys[k].energy + jobs.per_work * work
        _survey(room, speed, share, k, now, due, levels, books)
        excess += books.surveys[k].energy
    return REJECT if excess > 0 else ACCEPT


@inlined
def _catch_up(speed: Callable, share: Callable, k: int, now: float, levels: Levels, books: Books) -> None:
    """Finish the tasks of processor k that end by now, and copy the others to `trial` as they stand now."""
    books.trial_sizes[k] = 0
    while books.held_sizes[k]:
        tasks = books.held[k, : books.held_sizes[k]]
        since = books.since[k]
        pace = pace_of(speed, share, tasks, since, levels)
        if since + pace.seconds * (1 - ROUNDING) > now:
            books.trial_sizes[k] = copy(tasks, books.trial[k])
            for task in books.trial[k, : len(tasks)]:
                task.work -= pace.work_per_weight * task.weight * (now - since) / pace.seconds
            return
        end = min(since + pace.seconds, now)
        if since <= tasks[0].due < end <= tasks[0].due + LATE_S:  # late only by rounding
            end = tasks[0].due
        _write_rows(k, pace, end, levels, books)
        finished = work_off(tasks, pace.work_per_weight)
        books.held_sizes[k] = copy(tasks[finished:], books.held[k])
        books.since[k] = end


@inlined
def _accept(speed: Callable, share: Callable, now: float, levels: Levels, books: Books) -> None:
    """Keep the trial of each processor that gained a task."""
    for k in range(len(books.since)):
        size = books.held_sizes[k]
        if books.trial_sizes[k] > size:
            if size:
                pace = pace_of(speed, share, books.held[k, :size], books.since[k], levels)
                _write_rows(k, pace, now, levels, books)
            books.held_sizes[k] = copy(books.trial[k, : books.trial_sizes[k]], books.held[k])
            books.since[k] = now


@inlined
def _write_rows(k: int, pace: Pace, end: float, levels: Levels, books: Books) -> None:
    """Write what a processor did since its last event. A mix of two levels is written as a stretch on each."""
    start = books.since[k]
    level, share_below = mix(pace.speed, levels)
    switch = end - share_below * (end - start)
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
    """Fill in the `SURVEY` of processor k's trial, for a new task with the deadline `due`."""
    tasks = books.trial[k, : books.trial_sizes[k]]
    survey = books.surveys[k]
    if len(tasks) and tasks[0].due < now - LATE_S:  # a policy has let it fall behind, and no test holds there
        survey.room = 0.0
    else:
        survey.room = room(tasks, now, due, levels.speeds[-1] * (1 + ROUNDING))
    early = 0.0
    late = 0.0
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
    """A floor under the energy that a task adds. `per_s` is one over the seconds to its deadline.

    Power is convex in speed, so one even speed up to the last deadline is cheapest. If that is too slow for the early
    work, the next best is one speed for the early work and a lower one for the late.
    """
    early = survey.early + work
    total = early + survey.late
    even = least_energy(total, survey.per_s, levels)
    stepped = least_energy(early, per_s, levels) + survey.late_floor
    even_is_too_slow = early * per_s > total * survey.per_s
    return (stepped if even_is_too_slow else even) - survey.energy


@inlined
def _cheapest(
    speed: Callable, share: Callable, now: float, work: float, due: float, levels: Levels, books: Books
) -> int:
    """The processor that can take a task for the least added energy, or `NOWHERE`."""
    best = NOWHERE
    least = np.inf
    tried_idle = False
    per_s = 1 / max(due - now, 1e-9)
    for k in range(len(books.surveys)):
        survey = books.surveys[k]
        size = books.trial_sizes[k]
        lacks_room = work > survey.room
        cannot_win = _least_added(survey, work, per_s, levels) >= least
        is_another_idle = tried_idle & (size == 0)  # idle processors are all alike
        if lacks_room | cannot_win | is_another_idle:  # one branch is quicker here than the three of `or`
            continue
        if len(levels.speeds) == 1:  # every processor would add the same energy
            return k
        copy(books.trial[k, :size], books.spare)
        insert(books.spare, size, work, due, -1)
        added = energy_to_finish(speed, share, books.spare[: size + 1], now, levels) - survey.energy
        if added < least - 1e-9 * work * levels.costs[0]:  # by more than rounding
            best = k
            least = added
        tried_idle |= size == 0
    return best
