"""One processor that runs its tasks by a policy's rules. Work is in seconds at full speed.

A policy of the deadline engine answers three questions. `tasks` are those on the processor, in order of deadline, each
with its remaining `work` and the time that it is `due`. Times are seconds from the first submission.

room(tasks, now, due, top_speed)
    The admission test, as the most work with this deadline that the processor can still take.
speed(tasks, now, speeds)
    The speed until a task joins or finishes. One between two of the `speeds` is reached by switching between them.
share(task, place, now)
    The task's weight. The processor's time is divided in proportion to the weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wattbook import dvs
from wattbook.core.hardware import Records, record_type
from wattbook.jit import inlined

URGENT = 1e30  # stands in for a weight that is negative, infinite or NaN, as that of an overdue task may be
LATE_S = 1e-6  # a task that would end this little after its deadline does so only by rounding


class Task:
    """A task on a processor. The class only describes: a policy gets NumPy records with these fields.

    Attributes
    ----------
    work
        Its remaining execution time, in seconds at full speed.
    due
        Its deadline, in seconds from the first submission.
    weight
        The last answer of `share` for it.
    number
        Its row in the workload.
    """

    work: float
    due: float
    weight: float
    number: int


ENTRY = record_type(Task.__annotations__)


class Levels(NamedTuple):
    """The levels that a policy may use.

    Attributes
    ----------
    speeds, costs
        Each level's relative speed, from the lowest up, and its energy for a unit of work.
    floors
        The least energy for a unit of work by any mix of levels, at mean speeds from 0 to 1 in equal steps.
    """

    speeds: np.ndarray
    costs: np.ndarray
    floors: np.ndarray


class Pace(NamedTuple):
    """How a processor runs until its next task finishes, in so many `seconds`.

    By then each task has done `work_per_weight` times its weight, and the weights add up to `weights`.
    """

    speed: float
    seconds: float
    work_per_weight: float
    weights: float


@inlined
def pace_of(speed: Callable, share: Callable, tasks: Records, now: float, levels: Levels) -> Pace:
    """Ask the policy for the speed and for each task's weight, and work out when the next task finishes."""
    wanted = speed(tasks, now, levels.speeds)
    actual = max(wanted, levels.speeds[0]) if wanted < levels.speeds[-1] else levels.speeds[-1]
    weights = 0.0
    work_per_weight = np.inf
    for place in range(len(tasks)):
        task = tasks[place]
        weight = share(task, place, now)
        task.weight = weight if 0 <= weight < URGENT else URGENT
        weights += task.weight
        if task.work < work_per_weight * task.weight:
            work_per_weight = task.work / task.weight
    if weights == 0:
        raise ValueError("share must give some task a weight above zero")
    seconds = work_per_weight * weights / actual
    left_s = tasks[0].due - now
    if left_s < seconds <= left_s + LATE_S:
        seconds = max(left_s, 0.0)
    return Pace(actual, seconds, work_per_weight, weights)


@inlined
def work_off(tasks: Records, work_per_weight: float) -> int:
    """Do each task's part of the work. Returns how many finished. The others move to the end, in their order."""
    kept = len(tasks)
    for place in range(len(tasks) - 1, -1, -1):
        task = tasks[place]
        left = task.work - work_per_weight * task.weight
        if left > 1e-13 * task.work:
            task.work = left
            kept -= 1
            if kept != place:
                tasks[kept] = task
    return kept


@inlined
def mix(speed: float, levels: Levels) -> tuple[int, float]:
    """The lowest level that reaches a speed, and the share of time spent on the level below to average it."""
    level = dvs.lowest_level(speed, levels.speeds)
    above = levels.speeds[level]
    if speed < above:
        return level, (above - speed) / (above - levels.speeds[level - 1])
    return level, 0.0


@inlined
def copy(tasks: Records, target: Records) -> int:
    """Copy tasks to the start of a row, and return their count."""
    for place in range(len(tasks)):
        target[place] = tasks[place]
    return len(tasks)


@inlined
def insert(row: Records, size: int, work: float, due: float, number: int) -> int:
    """Add a task to the first `size` of a row, behind those with the same deadline. Returns the new size."""
    place = size
    while place > 0 and row[place - 1].due > due:
        row[place] = row[place - 1]
        place -= 1
    row[place].work = work
    row[place].due = due
    row[place].number = number
    return size + 1


@inlined
def energy_to_finish(speed: Callable, share: Callable, tasks: Records, now: float, levels: Levels) -> float:
    """The energy that these tasks take if no others come. This works them off, so pass a copy."""
    energy = 0.0
    first = 0
    while first < len(tasks):
        left = tasks[first:]
        pace = pace_of(speed, share, left, now, levels)
        first += work_off(left, pace.work_per_weight)
        level, share_below = mix(pace.speed, levels)
        slow_work = share_below * pace.seconds * levels.speeds[level - 1]
        fast_work = pace.work_per_weight * pace.weights - slow_work
        energy += levels.costs[level] * fast_work + levels.costs[level - 1] * slow_work
        now += pace.seconds
    return energy


@inlined
def least_energy(work: float, per_s: float, levels: Levels) -> float:
    """A floor under the energy for this work in 1 / `per_s` seconds."""
    mean_speed = min(work * per_s, 1.0)
    return work * levels.floors[int(mean_speed * (len(levels.floors) - 1))]
