"""What an agent pays for work that waits or is lost, beside the meter's figure and in the same unit."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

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

_TASK = record_type(
    {
        "cores": float,
        "server_hours": float,
        "seen_at": float,  # when it was last found in the queue or held
        "is_done": bool,  # with waiting, because it has started or is lost
    },
    [("since", "f8", 2)],  # from when it counts as `WAITING`, and as `OVERDUE`
)
# There is a tally for `WAITING` and one for `OVERDUE`.
_TALLY = record_type(
    {
        "cores": float,  # of the tasks that count now
        "tasks": int,  # how many do
        "counted": int,  # how many have ever begun to
    }
)
_CURSOR = record_type(
    {
        "now": float,  # the time up to which waiting is counted
        "rows": int,  # the placements that have been read
        "oldest": int,  # all arrivals before this one are done waiting
    }
)


class Waits(NamedTuple):
    """The books of waiting.

    Attributes
    ----------
    cursor, tallies, tasks
        Records of the three types above.
    order
        For each tally, the tasks in the order in which they begin to count.
    arrivals, placed, starts, queue, held
        The engine's own: the tasks in order of arrival, each placement's task and start, and the tasks that wait.
    """

    cursor: np.ndarray
    tallies: np.ndarray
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
    chosen: Mapping[str, float] | None,
    cluster: Cluster,
    given: dict[str, pd.Series],
    objective: str,
    hours_per_server_hour: float,
) -> dict[str, float]:
    """Each penalty for one core hour or server hour: as the user has chosen, or else by default.

    `hours_per_server_hour` is the longest that an episode can last, over the `server_hours` of all its tasks.
    """
    hardware = cluster.hardware()
    servers = hardware.servers
    outside_c = given["weather"].dropna().to_numpy(float) if "weather" in given else None
    most_kw = bounds.most_w(hardware, cluster.plants(outside_c)) / 1000
    per_kwh = np.ones(1)
    if objective in PER_KWH:
        _, values = series.steps(given[NEEDS[objective]])
        per_kwh = np.abs(values[np.isfinite(values)]) * PER_KWH[objective]
    core_hour = per_kwh.mean() * most_kw / servers.cores.sum()

    # A server hour takes most if the largest server is woken for it, alone in its module.
    peak_w = servers.peak_w + gpus_w(servers, servers.gpus)
    switching_j = (servers.switch_on_j + servers.switch_off_j).max() + hardware.plant.switch_j
    alone_kwh = most_kw * peak_w.max() / (peak_w.sum() or 1.0)
    alone_kwh += hardware.plant.air_handler_w / 1000 + switching_j / JOULES_PER_KWH
    # Losing every task must also cost more than the whole cluster at full load for the longest episode.
    flat_out_kwh = most_kw * hours_per_server_hour
    lost = float(LOSS_FACTOR * per_kwh.max() * max(alone_kwh, flat_out_kwh))
    defaults = {
        "waiting": float(WAITING_SHARE * core_hour),
        "overdue": float(OVERDUE_SHARE * core_hour),
        "rejected": lost,
        "unfinished": lost,
    }
    return defaults | _checked(chosen)


def _checked(chosen: Mapping[str, float] | None) -> dict[str, float]:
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
    tasks = np.zeros(len(table), _TASK)
    tasks["cores"] = simulation.asked_for[:, CORES]
    tasks["server_hours"] = server_hours(simulation)
    tasks["seen_at"] = np.nan
    overdue_from = np.where(columns.latency == 0, np.maximum(columns.latest, release), release)
    since = np.stack([release, overdue_from])
    tasks["since"] = since.T
    arrivals = np.array(columns.arrivals, np.int32)
    order = np.stack([arrivals[np.argsort(times[arrivals], kind="stable")] for times in since])
    cursor = np.zeros(1, _CURSOR)
    cursor["now"] = simulation.fleet.state.origin
    return Waits(
        cursor=cursor,
        tallies=np.zeros(2, _TALLY),
        tasks=tasks,
        order=order,
        arrivals=arrivals,
        placed=simulation.books.task,
        starts=simulation.books.start,
        queue=simulation.books.queue,
        held=simulation.control.held,
    )


def count(waits: Waits, progress: Records, ticks: Records, until: float, amounts: np.ndarray) -> None:
    """Fill `amounts` with the core hours of waiting, and the server hours lost, from the last count up to a time.

    Waiting is first counted as if no task had started meanwhile. Each that has started then takes its excess back.
    """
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
    """The core seconds of one kind of waiting since the last count. Tasks that have begun to count join its tally."""
    tally = waits.tallies[kind]
    core_s = tally.cores * (until - waits.cursor[0].now)
    while tally.counted < len(waits.arrivals):
        task = waits.tasks[waits.order[kind, tally.counted]]
        if task.since[kind] >= until:
            break
        tally.counted += 1
        if not task.is_done:
            tally.tasks += 1
            tally.cores += task.cores
            core_s += task.cores * (until - task.since[kind])
    return core_s


@inlined
def _stop_waiting(waits: Waits, number: int, time: float, until: float, amounts: np.ndarray) -> None:
    """Take back what was counted for a task beyond the time at which it stopped waiting."""
    task = waits.tasks[number]
    if task.is_done:
        return
    task.is_done = True
    for kind in (WAITING, OVERDUE):
        if task.since[kind] < until:
            tally = waits.tallies[kind]
            tally.tasks -= 1
            tally.cores = tally.cores - task.cores if tally.tasks else 0.0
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
    for number in waits.arrivals[cursor.oldest : arrived]:
        task = waits.tasks[number]
        if not task.is_done and (kind == UNFINISHED or task.seen_at != now):
            amounts[kind] += task.server_hours
            _stop_waiting(waits, number, now, now, amounts)
