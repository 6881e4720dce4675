"""EDF and proportional share with voltage scaling, from the slides of Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85.

They run on the deadline engine, whose `processors` describes the arguments. A task's `work` is the slides' remaining
execution time e, and ``task.due - now`` is their remaining deadline d. `to_deadline` takes the idea to the event engine.
"""

import numpy as np

from wattbook.core.hardware import Record, Records
from wattbook.dvs import ROUNDING, lowest_level
from wattbook.engines.deadline.processors import Task
from wattbook.engines.event.interface import State, starts_at
from wattbook.jit import inlined


@inlined
def next_level(speed: float, speeds: np.ndarray) -> float:
    """Round a speed up to the lowest of the `speeds` that reaches it. If none does, take the highest."""
    return speeds[min(lowest_level(speed, speeds), len(speeds) - 1)]


@inlined
def edf_room(tasks: Records, now: float, due: float, top_speed: float) -> float:
    """EDF's schedulability test (slide 22), solved for the most work that a new task with the deadline `due` may have.

    The test is that Σ e / d is at most the top speed at every deadline, where the sum is over the tasks due by then.
    """
    room = top_speed * (due - now)
    work = 0.0
    for task in tasks:
        work += task.work
        room = min(room, top_speed * (max(task.due, due) - now) - work)
    return room


@inlined
def edf_utilisation(tasks: Records, now: float) -> float:
    """The highest temporary utilisation u_i = (e_1 + ... + e_i) / d_i of the tasks, in order of deadline (slide 20)."""
    highest = 0.0
    work = 0.0
    for task in tasks:
        work += task.work
        highest = max(highest, work / (task.due - now))
    return highest


@inlined
def edf_speed(tasks: Records, now: float, speeds: np.ndarray) -> float:
    """EDF's speed (slide 20): the lowest level that reaches the highest utilisation."""
    return next_level(edf_utilisation(tasks, now), speeds)


@inlined
def edf_share(task: Task, place: int, now: float) -> float:
    """The task with the earliest deadline has the whole processor (slide 19)."""
    return 1.0 if place == 0 else 0.0


@inlined
def pshare_room(tasks: Records, now: float, due: float, top_speed: float) -> float:
    """Proportional share's schedulability test (slide 24), solved for the most work that a new task may have.

    The test is that Σ e / d, over all tasks and the new one, is at most the top speed.
    """
    needed = 0.0
    for task in tasks:
        needed += task.work / (task.due - now)
    return (top_speed - needed) * (due - now)


@inlined
def pshare_speed(tasks: Records, now: float, speeds: np.ndarray) -> float:
    """Proportional share's speed (slide 23): the lowest level that reaches Σ e / d."""
    needed = 0.0
    for task in tasks:
        needed += task.work / (task.due - now)
    return next_level(needed, speeds)


@inlined
def pshare_share(task: Task, place: int, now: float) -> float:
    """Each task's share of the processor is in proportion to its e / d (slide 23)."""
    return task.work / (task.due - now)


@inlined
def mixed_speed(tasks: Records, now: float, speeds: np.ndarray) -> float:
    """Ours: just the speed that EDF needs, which the processor reaches by switching between two levels."""
    needed = edf_utilisation(tasks, now)
    level = next_level(needed, speeds)
    return needed if needed < level * (1 - ROUNDING) else level


@inlined
def to_deadline(task: Record, server: Record, state: State) -> float:
    """A `how_fast`: the speed e / d that just meets the deadline and any timeout. Without a deadline, full speed."""
    left_s = task.deadline - starts_at(task, server)
    allowed_s = min(left_s, task.timeout * (1 - 1e-9))  # short of the timeout by more than rounding
    if left_s == np.inf or allowed_s <= 0:
        return 1.0
    return task.estimate / server.speed / allowed_s
