"""What an agent pays for work that waits or is lost, beside the meter's figure and in the same unit."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import CORES, Records, gpus_w, record_type
from wattbook.core.series import HOUR
from wattbook.engines.event import heap
from wattbook.engines.event.events import Simulation
from wattbook.engines.event.heap import Heap
from wattbook.errors import InputError, unknown
from wattbook.evaluation import bounds
from wattbook.experiments.learning.running_meter import NEEDS, PER_KWH
from wattbook.jit import inlined

NAMES = ["waiting", "overdue", "rejected", "unfinished"]
WAITING, OVERDUE, REJECTED, UNFINISHED = range(4)
# The defaults for an hour of waiting, as multiples of what the same cores cost in an hour of running.
WAITING_SHARE = 0.002
OVERDUE_SHARE = 2.0
LOSS_FACTOR = 2.0  # by default, losing work costs so many times the most that doing it could

# A task `is_done` waiting once it has started or is lost. `seen_at` is when it was last found in the queue or held.
TASK = record_type(
    {"cores": float, "server_hours": float, "seen_at": float, "is_done": bool}, [("since", "f8", 2)]
)
# For `WAITING` and for `OVERDUE`: so many tasks have been `counted` in, and so many `tasks` and `cores` still count.
CLOCK = record_type({"cores": float, "tasks": int, "counted": int})
# Among the arrivals, all before the `oldest` are done waiting.
CURSOR = record_type({"now": float, "rows": int, "oldest": int})


class Waits(NamedTuple):
    """The books of waiting. ``order[clock]`` lists the tasks by when they begin to count on that clock."""

    cursor: np.ndarray
    clocks: np.ndarray
    tasks: np.ndarray
    order: np.ndarray
    arrivals: np.ndarray
    placed: np.ndarray
    starts: np.ndarray
    queue: Heap
    held: Heap


def server_hours(simulation: Simulation) -> np.ndarray:
    """The size of each task if it is lost: its run and an hour more, on each server that it spans."""
    tasks = simulation.tasks
    return tasks.parts * (np.minimum(tasks.duration, tasks.timeout) / HOUR + 1)


def prices(
    chosen: Any, cluster: Cluster, given: dict[str, pd.Series], objective: str, hours_per_server_hour: float
) -> dict[str, float]:
    """Each penalty for one core hour or server hour: as the user has chosen, or else by default.

    `hours_per_server_hour` is the longest that an episode can last, over the `server_hours` of all its tasks.
    """
    hardware = cluster.hardware()
    servers = hardware.servers
    outside_c = given["weather"].dropna().to_numpy(float) if "weather" in given else None
    most_kw = bounds.most_w(hardware, cluster.plants(outside_c)) / 1000
    rates = np.ones(1)
    if objective in PER_KWH:
        values = series.steps(given[NEEDS[objective]])[1]
        rates = np.abs(values[np.isfinite(values)]) * PER_KWH[objective]
    core_hour = rates.mean() * most_kw / servers.cores.sum()

    peak_w = servers.peak_w + gpus_w(servers, servers.gpus)
    switching_j = (servers.switch_on_j + servers.switch_off_j).max() + hardware.plant.switch_j
    alone_kwh = most_kw * peak_w.max() / (peak_w.sum() or 1.0)
    alone_kwh += hardware.plant.air_handler_w / 1000 + switching_j / JOULES_PER_KWH
    lost = LOSS_FACTOR * rates.max() * max(alone_kwh, most_kw * hours_per_server_hour)
    defaults = [WAITING_SHARE * core_hour, OVERDUE_SHARE * core_hour, lost, lost]
    return dict(zip(NAMES, map(float, defaults), strict=True)) | _checked(chosen)


def _checked(chosen: Any) -> dict[str, float]:
    if chosen is None:
        return {}
    if not isinstance(chosen, Mapping):
        raise InputError(f"penalties must be a dict with some of {', '.join(NAMES)}, not {chosen!r:.60}")
    for name, price in chosen.items():
        if name not in NAMES:
            raise unknown("penalty", name, NAMES)
        if isinstance(price, bool) or not (isinstance(price, Real) and 0 <= float(price) < np.inf):
            raise InputError(f"the penalty {name} must be a finite number, zero or more, not {price!r:.60}")
    return {name: float(price) for name, price in chosen.items()}


def prepare(simulation: Simulation, table: pd.DataFrame) -> Waits:
    """The books at the start of a simulation of the tasks in `table`. Those that could never run are left out."""
    assert simulation.control is not None
    columns = simulation.tasks
    release = np.maximum(workload.column(table, "release", 0), columns.submit)
    tasks = np.zeros(len(table), TASK)
    tasks["cores"] = simulation.asked_for[:, CORES]
    tasks["server_hours"] = server_hours(simulation)
    tasks["seen_at"] = np.nan
    since = np.stack([release, np.where(columns.latency == 0, np.maximum(columns.latest, release), release)])
    tasks["since"] = since.T
    arrivals = np.array(columns.arrivals, np.int32)
    order = np.stack([arrivals[np.argsort(times[arrivals], kind="stable")] for times in since])
    cursor = np.zeros(1, CURSOR)
    cursor["now"] = simulation.fleet.state.origin
    books = simulation.books
    held = simulation.control.held
    return Waits(
        cursor, np.zeros(2, CLOCK), tasks, order, arrivals, books.task, books.start, books.queue, held
    )


def count(waits: Waits, progress: Records, ticks: Records, until: float, amounts: np.ndarray) -> None:
    """Fill `amounts` with the core hours of waiting, and the server hours lost, from the last count up to a time."""
    cursor = waits.cursor[0]
    amounts[REJECTED] = 0.0
    amounts[UNFINISHED] = 0.0
    for kind in (WAITING, OVERDUE):
        amounts[kind] = _core_s_if_none_started(waits, kind, until)
    while cursor.rows < progress[0].rows:
        _stop_waiting(waits, waits.placed[cursor.rows], waits.starts[cursor.rows], until, amounts)
        cursor.rows += 1
    if ticks[0].rejected:
        _find_lost(waits, progress[0].released, REJECTED, until, amounts)
    for kind in (WAITING, OVERDUE):
        amounts[kind] = max(amounts[kind], 0.0) / HOUR
    cursor.now = until


def give_up(waits: Waits, amounts: np.ndarray) -> None:
    """Add the tasks that were given up at the closing tick, which has just been counted up to."""
    _find_lost(waits, len(waits.arrivals), UNFINISHED, waits.cursor[0].now, amounts)


@inlined
def _core_s_if_none_started(waits: Waits, kind: int, until: float) -> float:
    clock = waits.clocks[kind]
    core_s = clock.cores * (until - waits.cursor[0].now)
    while clock.counted < len(waits.arrivals):
        task = waits.tasks[waits.order[kind, clock.counted]]
        if task.since[kind] >= until:
            break
        clock.counted += 1
        if not task.is_done:
            clock.tasks += 1
            clock.cores += task.cores
            core_s += task.cores * (until - task.since[kind])
    return core_s


@inlined
def _stop_waiting(waits: Waits, t: int, time: float, until: float, amounts: np.ndarray) -> None:
    """Take back what was counted for a task beyond the time at which it stopped waiting."""
    task = waits.tasks[t]
    if task.is_done:
        return
    task.is_done = True
    for kind in (WAITING, OVERDUE):
        if task.since[kind] < until:
            clock = waits.clocks[kind]
            clock.tasks -= 1
            clock.cores = clock.cores - task.cores if clock.tasks else 0.0
            amounts[kind] -= task.cores * (until - max(time, task.since[kind]))


@inlined
def _find_lost(waits: Waits, arrived: int, kind: int, now: float, amounts: np.ndarray) -> None:
    """Add up those of the first so many arrivals that have not started, and are neither in the queue nor held."""
    cursor = waits.cursor[0]
    for line in (waits.queue, waits.held):
        for place in range(1, heap.size(line) + 1):
            waits.tasks[line.items[place]].seen_at = now
    while cursor.oldest < arrived and waits.tasks[waits.arrivals[cursor.oldest]].is_done:
        cursor.oldest += 1
    for t in waits.arrivals[cursor.oldest : arrived]:
        task = waits.tasks[t]
        if not task.is_done and (kind == UNFINISHED or task.seen_at != now):
            amounts[kind] += task.server_hours
            _stop_waiting(waits, t, now, now, amounts)
