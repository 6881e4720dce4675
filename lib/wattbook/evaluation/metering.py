"""The meter: any schedule in, power and energy out. Energy is the exact integral between events."""

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.hardware import (
    Plants,
    gpus_w,
)
from wattbook.core.schedule import OVERFULL, Schedule, check_is_schedule, floats, integers, timeline
from wattbook.core.workload import column, read_only
from wattbook.errors import InputError
from wattbook.evaluation.integrating import COLUMNS, Draw, Switches, all_asleep, sweep
from wattbook.evaluation.loads import loads


def measure(
    schedule: Schedule,
    cluster: Cluster,
    edges: np.ndarray,
    outside_c: np.ndarray | None = None,
    keeps_draw: bool = False,
) -> tuple[np.ndarray, Draw]:
    """A row of `integrating.COLUMNS` for each step between the edges, and the draw from event to event.

    `outside_c` has the temperature in each step, for cooling that follows it. The draw has a row for every event, so it
    is empty unless `keeps_draw` asks for it.
    """
    woken = integers(schedule.states, "server")
    used = integers(schedule.placements, "server")
    for servers in (used, woken):
        if len(servers) and not 0 <= servers.min() <= servers.max() < cluster.size:
            raise InputError(f"the schedule names a server outside this cluster's 0 to {cluster.size - 1}")
    switches = _switches(schedule, cluster, woken)
    plant = cluster.hardware().plant
    plants = cluster.plants(outside_c)
    sums = np.zeros((len(edges) - 1, COLUMNS))
    draws = []
    for start, end, rows, changes in loads(schedule):
        if max(start, edges[0]) >= min(end, edges[-1]):
            continue
        placed = used if rows is schedule.placements else integers(rows, "server")
        cores = floats(rows, "cores")
        load = cores
        if "speed" in rows:
            load = read_only(cores * cluster.level_loads(rows)[0])

        # Only the steps that this chunk of the load touches are swept.
        first = max(int(edges.searchsorted(start, "right")) - 1, 0)
        stop = edges.searchsorted(end)
        own_edges = np.minimum(np.maximum(edges[first : stop + 1], start), end)
        own_plants = Plants(plants.model[first:stop], plants.cop[first:stop])
        own_sums = sums[first:stop]
        room = len(changes.time) + len(switches.timeline.time) + len(own_edges) if keeps_draw else 0
        draw = Draw(np.empty(room), np.empty(room))
        site = all_asleep(cluster)
        count = sweep(
            changes, placed, cores, load, switches, plant, own_edges, own_plants, own_sums, draw, site
        )
        draws.append(Draw(draw.ends[:count], draw.watts[:count]))
    return sums, _joined(draws)


def _switches(schedule: Schedule, cluster: Cluster, woken: np.ndarray) -> Switches:
    """The periods awake and, behind them, those of the tasks with GPUs. Each adds constant watts to a server."""
    server = woken
    start = floats(schedule.states, "wake")
    end = floats(schedule.states, "sleep")
    gpu_w = np.zeros(0)
    if "gpus" in schedule.placements:
        rows = schedule.placements[floats(schedule.placements, "gpus") > 0]
        server = read_only(np.append(server, integers(rows, "server")))
        start = read_only(np.append(start, floats(rows, "start")))
        end = read_only(np.append(end, floats(rows, "end")))
        gpu_w = above_idle_gpu_w(rows, cluster)
    return Switches(timeline(start, end), server, gpu_w, len(woken))


def _joined(draws: list[Draw]) -> Draw:
    if not draws:
        return Draw(np.zeros(0), np.zeros(0))
    if len(draws) == 1:
        return draws[0]
    ends = np.concatenate([draw.ends for draw in draws])
    watts = np.concatenate([draw.watts for draw in draws])
    return Draw(ends, watts)


def above_idle_gpu_w(rows: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """What each placement's GPUs draw, at its level, beyond what they would if they were free."""
    servers = cluster.hardware().servers
    span_w = (servers.gpu_peak_w - servers.gpu_idle_w)[integers(rows, "server")]
    _, gpu_load = cluster.level_loads(rows)
    return column(rows, "gpus", 0) * gpu_load * span_w


def in_window(schedule: Schedule, table: pd.DataFrame, name: str) -> np.ndarray:
    """A column of times, with any that is outside the schedule's window moved to its nearer end."""
    return floats(table, name).clip(schedule.start, schedule.end)


def gpu_use(schedule: Schedule, cluster: Cluster) -> dict[str, float]:
    """The hours for which GPUs are held within the window, and what all GPUs draw, which is part of the servers' energy."""
    rows = schedule.placements
    states = schedule.states
    running_s = in_window(schedule, rows, "end") - in_window(schedule, rows, "start")
    awake_s = in_window(schedule, states, "sleep") - in_window(schedule, states, "wake")
    idle_w = gpus_w(cluster.hardware().servers, 0.0)[integers(states, "server")]
    joules = idle_w @ awake_s + above_idle_gpu_w(rows, cluster) @ running_s
    return {"gpu_hours": column(rows, "gpus", 0) @ running_s / 3600, "gpu_kwh": joules / JOULES_PER_KWH}


def work_done(schedule: Schedule, cluster: Cluster) -> float:
    """The core hours, at speed 1, that are served within the schedule's window."""
    if schedule.usage is None:
        return _core_seconds(schedule, schedule.placements, floats(schedule.placements, "cores")) / 3600
    capacity = cluster.hardware().servers.cores
    core_s = 0.0
    for load in loads(schedule):
        served = np.minimum(floats(load.rows, "cores"), capacity[integers(load.rows, "server")])
        core_s += _core_seconds(schedule, load.rows, served)
    return core_s / 3600


def _core_seconds(schedule: Schedule, rows: pd.DataFrame, cores: np.ndarray) -> float:
    start = floats(rows, "start")
    end = floats(rows, "end")
    if start.min(initial=np.inf) < schedule.start or end.max(initial=-np.inf) > schedule.end:
        start = in_window(schedule, rows, "start")
        end = in_window(schedule, rows, "end")
    return float(np.einsum("i,i,i", end - start, cores, column(rows, "speed", 1.0)))


def overload(schedule: Schedule, cluster: ClusterLike) -> pd.Series:
    """The share of the time in which each server is asked for more cores than it has.

    That happens where a policy overbooks, and its tasks' use profiles then add up to more than it expected.

    Parameters
    ----------
    schedule
        A run's schedule. Without use profiles, no server counts as overloaded.
    cluster
        The cluster that it ran on.

    Returns
    -------
    pandas.Series
        A share of the schedule's window, from 0 to 1, for each server that ever has a task.
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    capacity = cluster.hardware().servers.cores
    seconds = np.zeros(cluster.size)
    if schedule.usage is not None:
        for load in loads(schedule):
            over = load.rows[load.rows.cores > capacity[load.rows.server] * (1 + OVERFULL)]
            over_s = in_window(schedule, over, "end") - in_window(schedule, over, "start")
            seconds += np.bincount(over.server, over_s, cluster.size)
    shares = pd.Series(seconds / (schedule.end - schedule.start)).rename_axis("server")
    return shares[np.unique(schedule.placements.server)]
