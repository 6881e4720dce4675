"""Admitting bags of tasks with deadlines to processors that scale their voltage.

From the slides of Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85. A processor picks its level when a
task joins it or finishes there. Work is in seconds at full speed.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook import dvs, stopping
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, REJECTED, Schedule, always_awake, outcome_table
from wattbook.dvs import ROUNDING
from wattbook.engines.record import Policy
from wattbook.errors import InputError
from wattbook.jit import inlined, kernel
from wattbook.stopping import stop_if_asked

ROW = np.dtype(
    [("task", "i4"), ("server", "i4"), ("start", "f8"), ("end", "f8"), ("cores", "f8"), ("speed", "f8")]
)
NOTE = np.dtype(
    [(name, "f8") for name in ("room", "energy", "early", "late", "per_s", "late_floor")], align=True
)
WORK, DUE, TASK = range(3)  # the columns of a processor's queue, which is in order of deadline


class Rules(NamedTuple):
    """`shared` is proportional share, and otherwise EDF. `costs` is each level's energy for a unit of work.

    `floors` is the least such energy at mean speeds from 0 to 1 in equal steps.
    """

    shared: bool
    mixing: bool
    work_value: float
    job_value: float
    speeds: np.ndarray
    costs: np.ndarray
    floors: np.ndarray


def schedule(
    tasks: pd.DataFrame, cluster: Cluster, policy: Policy, *, awake: str = "always", seed: int = 0
) -> Schedule:
    """Slide 17: each task of a job goes where it adds the least energy, and a job runs whole or not at all.

    The policy's rule `voltage` is ``"dvs"`` for every level, or ``"max"`` or ``"min"`` for one. Beyond the slides,
    ``"mix"`` switches between two levels to run at just the speed needed, the setting `longest_first` places a
    job's tasks in that order, and a job is rejected if it adds more energy than it is worth: `work_value` times
    its own work, plus `job_value` times the mean work of the jobs so far, both at the top voltage.
    The processors are always on, and nothing here is random.
    """
    if not isinstance(awake, str) or awake != "always":
        raise InputError(f"{policy.name} keeps its processors on, so awake can only be 'always'")
    settings = dict(policy.settings)
    longest_first = settings.pop("longest_first")
    rules = _rules(cluster, **policy.rules, **settings)
    job = _jobs(tasks)
    submit, work, due = (workload.column(tasks, name, np.nan) for name in ("submit", "duration", "deadline"))
    origin = workload.first_submission(tasks)  # times near zero keep their precision
    order = np.lexsort((-work, job, submit) if longest_first else (job, submit))
    firsts = np.append(np.flatnonzero(np.diff(job[order], prepend=-1)), len(order))
    columns = order, firsts, submit[order] - origin, work[order], due[order] - origin

    depth, room, count = 16, 4 * len(tasks), -1
    while not 0 <= count <= room:  # the longest queue and the number of rows are found by trying
        depth, room = (4 * depth, room) if count == -2 else (depth, max(room, count))
        rows, accepted = np.empty(room, ROW).view(np.recarray), np.zeros(len(tasks), bool)
        queues, sizes = np.empty((2, cluster.size + 1, depth, 3)), np.zeros((2, cluster.size + 1), np.int64)
        since, notes = np.zeros(cluster.size), np.zeros(cluster.size, NOTE).view(np.recarray)
        count = stopping.run(partial(_admit, *columns, rules, queues, sizes, since, notes, rows, accepted))

    placements = pd.DataFrame(rows[:count])
    placements[["start", "end"]] += origin
    started = np.where(accepted & (work == 0), submit, np.nan)
    np.fmin.at(started, rows["task"][:count], placements.start.to_numpy())
    outcomes = outcome_table(np.where(accepted, COMPLETED, REJECTED), started - submit)
    states = always_awake(cluster.size)
    end = max(placements.end.to_numpy().max(initial=origin), submit[accepted].max(initial=origin))
    return Schedule(placements, states, outcomes, origin, float(end), obeys=frozenset(["job"]))


def _rules(cluster: Cluster, shared: bool, voltage: str, work_value: float, job_value: float) -> Rules:
    levels = cluster.servers[0].levels
    if not (work_value >= 0 and 0 <= job_value < np.inf):
        raise InputError(f"work_value and job_value must be zero or more, not {work_value} and {job_value}")
    if not levels or any((kind.levels, kind.cores, kind.speed) != (levels, 1, 1) for kind in cluster.servers):
        raise InputError(
            "a DVS policy needs servers of one core and speed 1 that share their levels, as in the cluster 'dvs'"
        )
    volts, speeds = dvs.points(levels)
    used = {"dvs": slice(None), "mix": slice(None), "max": slice(-1, None), "min": slice(1)}[voltage]
    speeds, costs = speeds[used].copy(), dvs.energy(volts[used], 1.0)
    floors = dvs.least_energy(np.linspace(0, 1, 513), speeds, costs) * (1 - 1e-6)
    return Rules(
        shared, voltage == "mix", work_value * costs[-1], job_value * costs[-1], speeds, costs, floors
    )


def _jobs(tasks: pd.DataFrame) -> np.ndarray:
    """Each task's job, numbered by first appearance. A task without one is a job of its own."""
    job, own = pd.factorize(tasks["job"])[0] if "job" in tasks else -1, np.arange(len(tasks))
    _, first, job = np.unique(np.where(job < 0, ~own, job), return_index=True, return_inverse=True)
    submit, due, first = tasks["submit"].to_numpy(), tasks["deadline"].to_numpy(), first[job]
    faults = {
        "must use one core": tasks["cores"].to_numpy() != 1,
        "has its deadline before its submission; a deadline is a time, not a duration": due < submit,
        "differs from the rest of its job in submit or deadline": (submit != submit[first])
        | (due != due[first]),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"task {rows.argmax()} {fault}")
    return first


@inlined
def _need(queue: Any, k: int, first: int, size: int, now: float, shared: bool) -> float:
    """The least speed that meets every deadline: Σ e/d when shared, or the steepest running sum under EDF."""
    need, work = 0.0, 0.0
    for i in range(first, size):
        work += queue[k, i, WORK]
        left = queue[k, i, DUE] - now
        need = need + queue[k, i, WORK] / left if shared else max(need, work / left)
    return need


@inlined
def _level(need: float, speeds: np.ndarray) -> int:
    return min(dvs.lowest_level(need, speeds), len(speeds) - 1) if need == need else len(speeds) - 1


@inlined
def _pace(queue: Any, k: int, first: int, size: int, now: float, rules: Rules) -> tuple[float, float, float]:
    """The speed, the needed speed, and the time until the task with the earliest deadline finishes."""
    need = _need(queue, k, first, size, now, rules.shared)
    speed, left = rules.speeds[_level(need, rules.speeds)], queue[k, first, DUE] - now
    if rules.mixing and need < speed * (1 - ROUNDING):
        speed = max(need, rules.speeds[0])
    return speed, need, min((left * need if rules.shared else queue[k, first, WORK]) / speed, left)


@inlined
def _mix(speed: float, rules: Rules) -> tuple[int, float]:
    """The lowest level that reaches a speed, and the share of time spent on the level below to average it."""
    level = _level(speed, rules.speeds)
    above = rules.speeds[level]
    return level, (above - speed) / (above - rules.speeds[level - 1]) if speed < above else 0.0


@inlined
def _share(queue: Any, k: int, i: int, now: float, need: float, shared: bool) -> float:
    return queue[k, i, WORK] / (queue[k, i, DUE] - now) / need if shared else 1.0


@inlined
def _run(
    queue: Any, k: int, first: int, size: int, now: float, part: float, shared: bool
) -> tuple[int, float]:
    """Do this part of the work up to the next completion. Returns the first unfinished task and the work done."""
    done, left, stop = 0.0, queue[k, first, DUE] - now, size if shared else first + 1
    for i in range(first, stop):
        work = queue[k, i, WORK] * part * (left / (queue[k, i, DUE] - now) if shared else 1.0)
        queue[k, i, WORK] -= work
        done += work
    while first < size and not queue[k, first, WORK] > 0:
        first += 1
    return first, done


@inlined
def _copy(source: Any, k: int, first: int, size: int, target: Any, to: int) -> int:
    for i in range(first, size):
        for column in range(3):
            target[to, i - first, column] = source[k, i, column]
    return size - first


@inlined
def _insert(queue: Any, k: int, size: int, work: float, due: float, task: int) -> int:
    i = size
    while i > 0 and queue[k, i - 1, DUE] > due:
        for column in range(3):
            queue[k, i, column] = queue[k, i - 1, column]
        i -= 1
    queue[k, i, WORK], queue[k, i, DUE], queue[k, i, TASK] = work, due, task
    return size + 1


@inlined
def _estimate(queue: Any, k: int, size: int, now: float, work: float, due: float, rules: Rules) -> float:
    """Slide 22: the energy to finish a processor's tasks, and perhaps one more, if no others come."""
    spare = len(queue) - 1
    size = _copy(queue, k, 0, size, queue, spare)
    if work > 0:
        size = _insert(queue, spare, size, work, due, -1)
    first, energy = 0, 0.0
    while first < size:
        speed, _, seconds = _pace(queue, spare, first, size, now, rules)
        first, done = _run(queue, spare, first, size, now, 1.0, rules.shared)
        level, below = _mix(speed, rules)
        slow = below * seconds * rules.speeds[level - 1]
        energy, now = (
            energy + rules.costs[level] * (done - slow) + rules.costs[level - 1] * slow,
            now + seconds,
        )
    return energy


@inlined
def _room(queue: Any, k: int, size: int, now: float, due: float, rules: Rules) -> float:
    """The schedulability test, as the most work with this deadline that the processor can still take."""
    top = rules.speeds[-1] * (1 + ROUNDING)
    if rules.shared:
        return (top - _need(queue, k, 0, size, now, rules.shared)) * (due - now)
    room, work = top * (due - now), 0.0
    for i in range(size):
        work += queue[k, i, WORK]
        room = min(room, top * (max(queue[k, i, DUE], due) - now) - work)
    return room


@inlined
def _floor(work: float, per_s: float, rules: Rules) -> float:
    """The least energy for this work in 1 / `per_s` seconds."""
    return work * rules.floors[int(min(work * per_s, 1.0) * (len(rules.floors) - 1))]


@inlined
def _survey(queue: Any, k: int, size: int, now: float, due: float, rules: Rules, notes: Any) -> None:
    """Note what the search needs to know of a processor, for tasks with this deadline."""
    note, early, late, latest = notes[k], 0.0, 0.0, due
    for i in range(size):
        early += queue[k, i, WORK] * (queue[k, i, DUE] <= due)
        late += queue[k, i, WORK] * (queue[k, i, DUE] > due)
        latest = max(latest, queue[k, i, DUE])
    note.room, note.early, note.late = _room(queue, k, size, now, due, rules), early, late
    note.per_s = 1 / max(latest - now, 1e-9)
    note.late_floor = _floor(late, 1 / max(latest - due, 1e-9), rules)
    note.energy = _estimate(queue, k, size, now, 0.0, due, rules) if len(rules.speeds) > 1 else 0.0


@inlined
def _least_added(note: Any, work: float, per_s: float, rules: Rules) -> float:
    """A floor under the energy that a task adds: power is convex, so the evenest speed allowed is cheapest."""
    early, total = note.early + work, note.early + work + note.late
    even, stepped = _floor(total, note.per_s, rules), _floor(early, per_s, rules) + note.late_floor
    return (stepped if early * per_s > total * note.per_s else even) - note.energy


@inlined
def _cheapest(queue: Any, sizes: Any, now: float, work: float, due: float, rules: Rules, notes: Any) -> int:
    """The processor that can take a task for the least added energy, or -1."""
    best, least, tried_idle, per_s = -1, np.inf, False, 1 / max(due - now, 1e-9)
    for k in range(len(notes)):
        hopeless = (work > notes[k].room) | (_least_added(notes[k], work, per_s, rules) >= least)
        if hopeless | (tried_idle & (sizes[k] == 0)):
            continue
        if len(rules.speeds) == 1:  # every processor would add the same energy
            return k
        added = _estimate(queue, k, sizes[k], now, work, due, rules) - notes[k].energy
        if added < least - 1e-9 * work * rules.costs[0]:
            best, least = k, added
        tried_idle |= sizes[k] == 0
    return best


@inlined
def _record(
    queue: Any, k: int, size: int, start: float, end: float, rules: Rules, rows: Any, count: int
) -> int:
    """Write what a processor did since its last event. Rows beyond the array are only counted."""
    if size and end > start:
        speed, need, _ = _pace(queue, k, 0, size, start, rules)
        level, below = _mix(speed, rules)
        # A mix stands for quick switching between two levels, and is written as a stretch on each.
        for begin, stop, used in (
            (start, end - below * (end - start), level),
            (end - below * (end - start), end, level - 1),
        ):
            for i in range((size if rules.shared else 1) if stop > begin else 0):
                if count < len(rows):
                    row = rows[count]
                    row.task, row.server, row.start, row.end = queue[k, i, TASK], k, begin, stop
                    row.cores, row.speed = _share(queue, k, i, start, need, rules.shared), rules.speeds[used]
                count += 1
    return count


def _admit_all(
    tasks: np.ndarray,
    firsts: np.ndarray,
    submit: np.ndarray,
    work: np.ndarray,
    due: np.ndarray,
    rules: Rules,
    queues: np.ndarray,
    sizes: np.ndarray,
    since: np.ndarray,
    notes: np.ndarray,
    rows: np.ndarray,
    accepted: np.ndarray,
) -> int:
    """Returns the number of rows, or -2 if a queue outgrew its array.

    `held` is each processor as of its last event. A job is tried on a copy brought up to date, and only the
    processors of an accepted job are copied back, so a rejected job leaves no trace.
    """
    held, trial, held_size, trial_size = queues[0], queues[1], sizes[0], sizes[1]
    count, offered = 0, 0.0
    for job in range(len(firsts)):
        stop_if_asked()
        last = job == len(firsts) - 1
        now, deadline = (np.inf, np.inf) if last else (submit[firsts[job]], due[firsts[job]])
        for k in range(len(since)):
            part = 0.0
            while held_size[k]:
                seconds = _pace(held, k, 0, held_size[k], since[k], rules)[2]
                if since[k] + seconds * (1 - ROUNDING) > now:
                    part = (now - since[k]) / seconds
                    break
                end = min(since[k] + seconds, now, held[k, 0, DUE])
                count = _record(held, k, held_size[k], since[k], end, rules, rows, count)
                first, _ = _run(held, k, 0, held_size[k], since[k], 1.0, rules.shared)
                held_size[k], since[k] = _copy(held, k, first, held_size[k], held, k), end
            if last:
                continue
            trial_size[k] = _copy(held, k, 0, held_size[k], trial, k)
            if part > 0:
                _run(trial, k, 0, trial_size[k], since[k], part, rules.shared)
            _survey(trial, k, trial_size[k], now, deadline, rules, notes)
        if last:
            break

        for t in range(firsts[job], firsts[job + 1]):
            offered += work[t]
        best, over = 0, -rules.job_value * offered / (job + 1)
        for t in range(firsts[job], firsts[job + 1]):
            stop_if_asked()
            if work[t] == 0:
                continue
            best = _cheapest(trial, trial_size, now, work[t], deadline, rules, notes)
            if best < 0:
                break
            trial_size[best] = _insert(trial, best, trial_size[best], work[t], deadline, tasks[t])
            if trial_size[best] == trial.shape[1]:
                return -2
            over -= notes[best].energy + rules.work_value * work[t]
            _survey(trial, best, trial_size[best], now, deadline, rules, notes)
            over += notes[best].energy
        if best < 0 or over > 0:
            continue
        for t in range(firsts[job], firsts[job + 1]):
            accepted[tasks[t]] = True
        for k in range(len(since)):
            if trial_size[k] > held_size[k]:
                count = _record(held, k, held_size[k], since[k], now, rules, rows, count)
                held_size[k], since[k] = _copy(trial, k, 0, trial_size[k], held, k), now
    return count


_admit = kernel(_admit_all, _nrt=False)
