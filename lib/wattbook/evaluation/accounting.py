"""Accounts: the meter's energy, carbon and cost, divided among the tasks or their owners."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import Schedule, floats, integers
from wattbook.core.series import HOUR
from wattbook.core.site import Surroundings
from wattbook.errors import unknown
from wattbook.evaluation import metering, readings
from wattbook.evaluation.loads import loads


def accounts(
    schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster, around: Surroundings, by: str = "task"
) -> pd.DataFrame:
    """Energy, and carbon and cost if there are series, for each task or for each value of a column such as `user`.

    `own_kwh` is what a task used. At each instant a server's power, without its GPUs, is divided among its tasks by the
    cores that they hold, and each task has the power of its own GPUs, which is also shown as `gpu_kwh`.

    `shared_kwh` is its part of the rest: cooling, switching, empty servers and free GPUs. That is divided at each
    instant by the tasks' own power, and while nothing runs, by their own energy. So the rows add up to the meter's
    totals. If nothing ran at all, a row named "nobody" holds what was drawn.

    A battery buys at one time for the tasks of another. So carbon and cost are first worked out without it, and what it
    saves or costs is then divided among the rows by their size.
    """
    if by != "task" and by not in tasks:
        raise unknown("column", by, ["task", *tasks.columns])
    ledger = ledger_of(schedule, cluster)
    found = readings.metered(schedule, cluster, around, np.append(ledger.start, ledger.end))
    amounts = readings.amounts(found, replace(around, battery=None))
    table = _own_use(schedule, cluster, ledger, len(tasks))
    own_kwh = table["own_kwh"].to_numpy()
    sizes = own_kwh if own_kwh.any() else table["core_hours"].to_numpy()

    all_own_j = _own_joules(ledger, found.edges)
    for name in ("total_kwh", "carbon_kg", "cost"):
        if name in amounts:
            while_running = _by_own_power(amounts[name], found.edges, all_own_j, ledger)
            while_empty = amounts[name][all_own_j == 0].sum()
            table[name] = np.bincount(ledger.task, while_running, len(tasks)) + _by_size(while_empty, sizes)
    table.insert(table.columns.get_loc("total_kwh"), "shared_kwh", (table["total_kwh"] - own_kwh).clip(0))

    if by != "task":
        table = table.groupby(tasks[by].set_axis(table.index), dropna=False, observed=True).sum()
    if not sizes.any() and amounts["total_kwh"].any():
        table.index = table.index.astype(str)
        drawn = amounts | {"shared_kwh": amounts["total_kwh"]}
        table.loc["nobody"] = [drawn[name].sum() if name in drawn else 0.0 for name in table]
    if around.battery:
        with_battery = readings.amounts(found, around)
        for name in table.columns.intersection(["carbon_kg", "cost"]):
            change = with_battery[name].sum() - amounts[name].sum()
            row_sizes = table[name].abs() if table[name].any() else table["total_kwh"]
            table[name] += _by_size(change, row_sizes.to_numpy())
    return table


class Ledger(NamedTuple):
    """Who held each server within the window, and what it drew.

    Attributes
    ----------
    task, start, end, cores, gpu_w
        For each placement: its task, its times within the window, the cores that it holds and the power of its GPUs.
    first, last
        For each placement, the places in `time` at which it starts and ends.
    time
        When anything changes on a server, in order of server and then of time.
    server_w, w_per_core
        What the server draws from each change to the next, in all and for each core that is held. Both leave out
        its GPUs, and are 0 while it has no task.
    """

    task: np.ndarray
    start: np.ndarray
    end: np.ndarray
    cores: np.ndarray
    gpu_w: np.ndarray
    first: np.ndarray
    last: np.ndarray
    time: np.ndarray
    server_w: np.ndarray
    w_per_core: np.ndarray


def ledger_of(schedule: Schedule, cluster: Cluster) -> Ledger:
    """The ledger of a schedule."""
    rows = schedule.placements
    start = metering.in_window(schedule, rows, "start")
    end = metering.in_window(schedule, rows, "end")

    # Each period is two changes: its start, among the first half of them, and its end, among the second.
    periods = _periods(schedule, cluster, start, end)
    server = np.tile(integers(periods, "server"), 2)
    time = np.append(periods["start"], periods["end"]).clip(schedule.start, schedule.end)
    order = np.lexsort((time, server))
    place = np.empty_like(order)
    place[order] = np.arange(len(order))

    def after_each_change(name: str) -> np.ndarray:
        return np.append(periods[name], -periods[name])[order].cumsum()

    is_busy = after_each_change("tasks") > 0
    held = after_each_change("held")
    server_w = np.zeros(len(order))
    server_w[is_busy] = _power_w(cluster, server[order[is_busy]], after_each_change("load")[is_busy])
    gpu_idle_w = cluster.hardware().servers.gpu_idle_w[integers(rows, "server")]
    return Ledger(
        task=integers(rows, "task"),
        start=start,
        end=end,
        cores=floats(rows, "cores"),
        gpu_w=workload.column(rows, "gpus", 0) * gpu_idle_w + metering.above_idle_gpu_w(rows, cluster),
        first=place[: len(rows)],
        last=place[len(periods) : len(periods) + len(rows)],
        time=time[order],
        server_w=server_w,
        w_per_core=np.divide(server_w, held, np.zeros(len(held)), where=is_busy & (held > 0)),
    )


def _periods(schedule: Schedule, cluster: Cluster, start: np.ndarray, end: np.ndarray) -> pd.DataFrame:
    """The periods in which something adds to a server's `tasks`, its `held` cores or its `load`.

    The placements come first, and say who holds a server. With profiles, the load has rows of its own.
    """
    server = integers(schedule.placements, "server")
    cores = floats(schedule.placements, "cores")
    placements = pd.DataFrame({"server": server, "start": start, "end": end, "tasks": 1, "held": cores})
    of_profiles = []
    for chunk in loads(schedule):
        core_load, _ = cluster.level_loads(chunk.rows)
        load = floats(chunk.rows, "cores") * core_load
        if schedule.usage is None:
            placements["load"] = load
        else:
            of_profiles.append(chunk.rows[["server", "start", "end"]].assign(load=load))
    return pd.concat([placements, *of_profiles]).fillna(0)


def _power_w(cluster: Cluster, server: np.ndarray, load: np.ndarray) -> np.ndarray:
    """What each of these servers draws under its load in cores, without its GPUs."""
    servers = cluster.hardware().servers
    utilisation = (load / servers.cores[server]).clip(0, 1)
    watts = np.zeros(len(server))
    for kind, of_kind in pd.Series(server).groupby(servers.kind[server]).indices.items():
        watts[of_kind] = cluster.servers[kind].power_w(utilisation[of_kind])
    return watts


def _own_use(schedule: Schedule, cluster: Cluster, ledger: Ledger, tasks: int) -> pd.DataFrame:
    """The hours for which each of so many tasks held cores and GPUs, and the energy that it used itself."""

    def by_task(of_placements: np.ndarray) -> np.ndarray:
        return np.bincount(ledger.task, of_placements, tasks).astype(float)

    running_h = (ledger.end - ledger.start) / HOUR
    table = pd.DataFrame({"core_hours": by_task(running_h * ledger.cores)}).rename_axis("task")
    if cluster.has_gpus:
        table["gpu_hours"] = by_task(running_h * workload.column(schedule.placements, "gpus", 0))
        table["gpu_kwh"] = by_task(running_h * ledger.gpu_w) / 1000
    window = np.array([schedule.start, schedule.end])
    table["own_kwh"] = by_task(_weighted(ledger, window, window - window[0])) / JOULES_PER_KWH
    return table


def _by_size(amount: float, sizes: np.ndarray) -> np.ndarray:
    """An amount divided in proportion to the sizes."""
    return amount * sizes / (sizes.sum() or 1)


def _by_own_power(
    amounts: np.ndarray, edges: np.ndarray, all_own_j: np.ndarray, ledger: Ledger
) -> np.ndarray:
    """Each step's amount divided among the placements that run in it, in proportion to their own power."""
    per_watt = np.divide(amounts * np.diff(edges), all_own_j, np.zeros(len(amounts)), where=all_own_j > 0)
    return _weighted(ledger, edges, np.append(0, per_watt.cumsum()))


def _weighted(ledger: Ledger, edges: np.ndarray, so_far: np.ndarray) -> np.ndarray:
    """For each placement, the integral over time of its own power times a weight.

    The weight is given by its own integral, `so_far`, at the edges. A weight of 1 gives joules.
    """
    at_changes = np.interp(ledger.time, edges, so_far)
    per_core = np.append(0, np.cumsum(ledger.w_per_core[:-1] * np.diff(at_changes)))
    of_server = ledger.cores * (per_core[ledger.last] - per_core[ledger.first])
    of_gpus = ledger.gpu_w * (at_changes[ledger.last] - at_changes[ledger.first])
    return of_server + of_gpus


def _own_joules(ledger: Ledger, edges: np.ndarray) -> np.ndarray:
    """What all tasks together use in each step between the edges, which include every start and end."""
    times = np.concatenate([ledger.time, ledger.start, ledger.end])
    rises_w = np.concatenate([np.diff(ledger.server_w, prepend=0), ledger.gpu_w, -ledger.gpu_w])
    instants = np.union1d(times, edges)
    watts = np.bincount(np.searchsorted(instants, times), rises_w, len(instants)).cumsum()[:-1]
    step = np.searchsorted(edges, instants[:-1], "right") - 1
    joules = np.bincount(step, watts * np.diff(instants), len(edges) - 1)
    # Rounding must not make it seem that something runs when nothing does.
    started = np.searchsorted(np.sort(ledger.start), edges[:-1], "right")
    ended = np.searchsorted(np.sort(ledger.end), edges[:-1], "right")
    return np.where((started > ended) & (joules > 1e-9 * np.diff(edges)), joules, 0.0)
