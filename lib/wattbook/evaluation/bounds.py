"""How little energy the same work could have taken."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import dvs
from wattbook.battery import JOULES_PER_KWH
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster, remembered
from wattbook.core.hardware import (
    FAN,
    NO_PLANTS,
    Hardware,
    Plant,
    Plants,
    curve_w,
    gpus_w,
    heat_removal_w,
    one_of_each_kind,
    plant_in,
)
from wattbook.core.schedule import Schedule, Timeline, entry, floats
from wattbook.core.workload import read_only
from wattbook.errors import InputError
from wattbook.evaluation.loads import loads
from wattbook.jit import inlined, kernel

GRID = np.linspace(1e-9, 1, 1001)


def energy_bound(schedule: Schedule, cluster: Cluster, weather: pd.Series | None = None) -> float:
    """A lower bound, in kWh, for every schedule that serves the same demand at the same instants.

    Above its sleep power, an awake server draws at least a toll, the same for all, plus a slope of its own times
    its load. So no placement needs less than filling servers in order of slope, plus the toll for as many of
    the largest server as the demand needs. When that number falls and rises again, the servers between either
    keep paying the toll or pay for switching, whichever is less. We try no toll and the highest possible one.
    Heat removal is convex, so heat is cheapest spread evenly over the best number of modules. Booting is free.
    GPUs are bounded in the same way, and added.
    Where cooling follows the `weather`, a series in °C, each instant has the plant of its own temperature.
    """
    cluster.check_weather(weather is not None)
    edges = np.array([schedule.start, schedule.end], float)
    outside_c = None
    if weather is not None:
        edges, outside_c = series.over(weather, schedule.start, schedule.end)
    plants = cluster.plants(outside_c)
    window = _Window(edges, plants)
    at_rest_w = _resting_w(cluster) if weather is None else resting_w(cluster, plants)
    resting_j = (at_rest_w * (edges[1:] - edges[:-1])).sum()
    cores_j = _least_j(schedule, cluster, _of_cores(cluster), window).max()
    if "gpus" not in schedule.placements or not cluster.has_gpus:
        return float(cores_j + resting_j) / JOULES_PER_KWH

    # The toll is paid once. First let the servers that the cores need pay it, and add the GPUs.
    hardware = cluster.hardware()
    kinds = one_of_each_kind(hardware.servers)
    gpu_toll_w = gpus_w(kinds, 0.0)[kinds.gpus > 0].min()
    of_gpus = [
        _costs(cluster, "gpus", gpu_slopes(cluster, toll), toll, overheads=False)
        for toll in {gpu_toll_w, 0.0}
    ]
    by_cores_j = cores_j + _least_j(schedule, cluster, of_gpus, window).max()

    # Then let the servers that the GPUs need pay it, and add the cores.
    toll_w = _highest_toll_w(hardware)
    untolled = _costs(cluster, "cores", slopes(cluster, hardware, toll_w), 0.0, overheads=False)
    tolled = _costs(cluster, "gpus", gpu_slopes(cluster, gpu_toll_w), toll_w + gpu_toll_w, overheads=True)
    by_gpus_j = sum(_least_j(schedule, cluster, [costs], window)[0] for costs in (untolled, tolled))
    return float(max(by_cores_j, by_gpus_j) + resting_j) / JOULES_PER_KWH


class _Window(NamedTuple):
    """The edges of the weather's steps, and the cooling plant in each."""

    edges: np.ndarray
    plants: Plants


class _Curve(NamedTuple):
    """The least watts for a demand, with the kinds of server filled in order of `slope`, their W for a unit of work.

    Those before kind k have ``capacity[k]`` and draw ``watts[k]``. Each server that the demand needs, were all as big
    as the `largest`, adds `toll_w`, and `switch_j` if it has to be woken.
    """

    capacity: np.ndarray
    watts: np.ndarray
    slope: np.ndarray
    largest: float
    toll_w: float
    switch_j: float


class _Costs(NamedTuple):
    """What a resource costs at least, in servers and in the cooling of each module."""

    resource: str
    curve: _Curve
    plant: Plant


def _costs(cluster: Cluster, resource: str, slope: np.ndarray, toll_w: float, overheads: bool) -> _Costs:
    """Switching and the air handlers may be counted only once, so only by costs that have `overheads`."""
    servers, _, plant, _ = cluster.hardware()
    _, firsts, counts = np.unique(servers.kind, return_index=True, return_counts=True)
    full = servers[resource][firsts] * servers.speed[firsts]
    order = np.argsort(np.where(full > 0, slope, np.inf))[: np.count_nonzero(full)]
    curve = _Curve(
        capacity=np.append(0, np.cumsum((full * counts)[order])),
        watts=np.append(0, np.cumsum((slope * full * counts)[order])),
        slope=slope[order],
        largest=float(full.max()),
        toll_w=float(toll_w),
        switch_j=float((servers.switch_on_j + servers.switch_off_j).min()) if overheads else 0.0,
    )
    return _Costs(resource, curve, plant if overheads else plant._replace(air_handler_w=0.0))


@remembered
def _of_cores(cluster: Cluster) -> list[_Costs]:
    """The costs of cores with the highest toll and, if the servers differ, with none."""
    hardware = cluster.hardware()
    toll_w = _highest_toll_w(hardware)
    tolls = {toll_w, 0.0} if len(cluster.servers) > 1 else {toll_w}
    return [_costs(cluster, "cores", slopes(cluster, hardware, toll), toll, overheads=True) for toll in tolls]


def _highest_toll_w(hardware: Hardware) -> float:
    """The least that any server draws when awake, above its sleep power."""
    kinds = one_of_each_kind(hardware.servers)
    least_w = kinds.idle_w.copy()  # a rising concave curve is lowest when empty
    for number in np.flatnonzero(kinds.curve > FAN):
        least_w[number] = _least_w(kinds[number], hardware)
    return float((least_w - kinds.sleep_w).min())


def _least_j(schedule: Schedule, cluster: Cluster, trials: list[_Costs], window: _Window) -> np.ndarray:
    """The joules above rest that the schedule's demand for one resource needs, by each of these costs."""
    servers, _, _, modules = cluster.hardware()
    resource = trials[0].resource
    # When each level of the count was last needed. Servers that were awake at the outset need no waking.
    needed = np.full((len(trials), len(servers)), -np.inf)
    if any(costs.curve.switch_j for costs in trials):
        awake_at_first = np.count_nonzero(floats(schedule.states, "wake") < schedule.start)
        needed[:, :awake_at_first] = np.inf

    joules = np.zeros(len(trials))
    for _, _, rows, changes in loads(schedule if resource == "cores" else replace(schedule, usage=None)):
        demand = floats(rows, resource)
        if resource == "cores" and schedule.usage is not None:  # only what was served counts
            demand = read_only(np.minimum(demand, servers.cores[rows.server]))
        if "speed" in rows:
            demand = read_only(demand * floats(rows, "speed"))
        for trial, (_, curve, plant) in enumerate(trials):
            joules[trial] += _sweep(changes, demand, window, curve, needed[trial], plant, modules)
    return joules


def gpu_slopes(cluster: Cluster, toll_w: float) -> np.ndarray:
    """For each kind of server, the least watts for a GPU's unit of work, above the toll."""
    found = np.zeros(len(cluster.servers))
    for number, kind in enumerate(cluster.servers):
        if kind.gpus and kind.gpu_idle_w is not None and kind.gpu_peak_w is not None:
            levels = kind.levels_for(holds_gpus=True)
            held_w = (kind.gpu_peak_w - kind.gpu_idle_w) * (levels.gpu_loads / levels.speeds).min()
            found[number] = held_w + (kind.gpu_idle_w - toll_w / kind.gpus) / kind.speed
    return found


def resting_w(cluster: Cluster, plants: Plants = NO_PLANTS) -> np.ndarray:
    """The least that the data centre can draw with each of the plants: every server asleep, and the heat spread evenly."""
    servers, _, plant, modules = cluster.hardware()
    sleep_w = servers.sleep_w.sum()
    return sleep_w + modules * _heat_removal_w(sleep_w / modules, plant, plants)


_resting_w = remembered(resting_w)  # where there is no weather


def _heat_removal_w(heat_w: float, plant: Plant, plants: Plants) -> np.ndarray:
    """The power to remove a module's heat with each of the plants, or with the one plant if there are none."""
    watts = np.full(max(len(plants.cop), 1), heat_removal_w(heat_w, plant))
    for model in np.unique(plants.model):
        steps = np.flatnonzero(plants.model == model)
        watts[steps] = heat_removal_w(heat_w, plant._replace(model=model, cop=plants.cop[steps]))
    return watts


def deadline_bound(tasks: pd.DataFrame, cluster: ClusterLike) -> float:
    """The least kWh above idle that these tasks need to meet their deadlines on servers with linear power curves.

    Power is convex in speed, so a task is cheapest alone, on the best kind of server, at the one speed that just
    meets its deadline, mixed from the levels beside it. Sharing processors can only cost more, so this is loose
    on a busy cluster. A task draws its cores' share of a server's power above idle.
    Its GPUs are bounded likewise, and added.
    """
    workload.check(tasks)
    if "usage" in tasks:
        raise InputError("deadline_bound cannot honour the column 'usage'; give each task's mean as 'use'")
    duration = workload.column(tasks, "duration", np.nan)
    cores = workload.column(tasks, "use", workload.column(tasks, "cores", np.nan))
    allowed_s = workload.column(tasks, "deadline", np.inf) - workload.column(tasks, "submit", np.nan)
    least_j = np.full(len(tasks), np.inf)  # for a core second of work
    least_gpu_j = np.full(len(tasks), np.inf)  # for a GPU second
    needed_speed = duration / allowed_s.clip(1e-9)
    for kind in read_cluster(cluster).servers:
        if kind.curve != "linear" or kind.table or kind.polynomial:
            raise InputError("deadline_bound needs servers with idle_w and peak_w on a linear curve")
        speeds, costs = kind.operating_points()
        top_j = (kind.power_w(1.0) - kind.power_w(0.0)) / (kind.cpus * kind.speed)
        least_j = np.minimum(least_j, top_j * dvs.least_energy(needed_speed, speeds, costs))
        if kind.gpu_peak_w is not None and kind.gpu_idle_w is not None:
            levels = kind.levels_for(holds_gpus=True)
            share = dvs.least_energy(needed_speed, levels.speeds, levels.gpu_loads / levels.speeds)
            least_gpu_j = np.minimum(least_gpu_j, (kind.gpu_peak_w - kind.gpu_idle_w) * share)
    gpus = workload.column(tasks, "gpus", 0)
    joules = (duration * cores) @ least_j + (duration * gpus) @ np.nan_to_num(least_gpu_j, posinf=0)
    return float(joules) / JOULES_PER_KWH


def slopes(cluster: Cluster, hardware: Hardware, toll_w: float) -> np.ndarray:
    """For each kind of server, the least watts for a unit of work, above its sleep power and the toll."""
    kinds = one_of_each_kind(hardware.servers)
    base_w = kinds.sleep_w + toll_w
    watts = kinds.peak_w - base_w  # a rising concave curve is at its best when full
    for number in np.flatnonzero(kinds.curve > FAN):
        watts[number] = _least_w(kinds[number], hardware, base_w[number])
    for place, kind in enumerate(cluster.servers if cluster.has_levels else ()):
        if kind.has_levels:  # at best, all work is done at the cheapest level
            watts[place] -= (kind.power_w(1.0) - kind.power_w(0.0)) * (1 - kind.operating_points()[1].min())
    return np.maximum(watts, 0.0) / (kinds.cores * kinds.speed)


def most_w(hardware: Hardware, plants: Plants) -> float:
    """What the data centre draws with every server at full load, in the worst weather."""
    servers = hardware.servers
    heat = np.bincount(servers.module, servers.peak_w + gpus_w(servers, servers.gpus))
    heats_w, modules = np.unique(heat, return_counts=True)
    cooling_w = [_heat_removal_w(heat_w, hardware.plant, plants).max() for heat_w in heats_w]
    return float(modules @ (heats_w + cooling_w + hardware.plant.air_handler_w))


def _least_w(server: np.record, hardware: Hardware, base_w: float | None = None) -> float:
    """The least of P(u), or of (P(u) - base) / u, found on ever finer grids that include a table's points."""
    points = hardware.curves[0, server["first_point"] : server["first_point"] + server["points"]]
    grid, least = np.union1d(GRID, points[points > 0]), server["idle_w"] if base_w is None else np.inf
    for width in (1e-3, 2e-6, 0):
        watts = curve_w(server, grid, hardware.curves)
        values = watts if base_w is None else (watts - base_w) / grid
        least = min(least, values.min())
        grid = np.clip(grid[values.argmin()] + np.linspace(-width, width, 1001), 1e-9, 1)
    return least if base_w is None else least * (1 - 1e-6)  # the ratio is noisy near an empty server


@inlined
def _spread_w(heat_w: float, modules: int, plant: Plant) -> float:
    return modules * (plant.air_handler_w + heat_removal_w(heat_w / modules, plant))


@inlined
def _best_spread(heat_w: float, used: int, modules: int, plant: Plant) -> tuple[int, float]:
    """The number of modules that cool this heat for least, and their watts. The cost is convex, so walk downhill."""
    if modules == 1:
        return 1, _spread_w(heat_w, 1, plant)
    cooling_w = _spread_w(heat_w, used, plant)
    for way in (1, -1):
        while 1 <= used + way <= modules and _spread_w(heat_w, used + way, plant) < cooling_w:
            used += way
            cooling_w = _spread_w(heat_w, used, plant)
    return used, cooling_w


@inlined
def _waking_j(last_needed: float, now: float, curve: _Curve) -> float:
    """The least for having one more server now: to have kept it awake since it was last needed, or to wake it."""
    if last_needed == -np.inf:
        return curve.switch_j
    if last_needed == np.inf:
        return 0.0
    return min(curve.switch_j, curve.toll_w * max(now - last_needed, 0.0))


@partial(kernel, counts_references=False)
def _sweep(
    changes: Timeline,
    demand: np.ndarray,
    window: _Window,
    curve: _Curve,
    needed: np.ndarray,
    plant: Plant,
    modules: int,
) -> float:
    """The joules above rest. The window runs over its `edges`, between which the weather stays the same."""
    edges, plants = window
    capacity, watts, slope, largest, toll_w, switch_j = curve
    opens = edges[0]
    closes = edges[-1]
    most = capacity[-1]
    joules = total = until = 0.0
    running = kind = awake = step = 0
    used = 1
    plant = plant_in(0, plants, plant)
    for i in range(len(changes.time) - 1):
        row, sign = entry(changes, np.uint64(i))
        running += sign
        total = total + sign * demand[row] if running else 0.0
        start = max(changes.time[np.uint64(i)], opens)
        end = min(changes.time[np.uint64(i + 1)], closes)
        if end <= start:
            continue
        count = min(int(np.ceil(total / largest - 1e-6)), len(needed))
        if switch_j > 0:
            for level in range(count, awake):
                needed[level] = until
            for level in range(awake, count):
                joules += _waking_j(needed[level], start, curve)
        awake = count
        until = end
        if not running:
            continue
        while kind + 1 < len(slope) and total > capacity[kind + 1]:
            kind += 1
        while kind > 0 and total < capacity[kind]:
            kind -= 1
        heat_w = toll_w * count + watts[kind] + slope[kind] * (min(total, most) - capacity[kind])
        while edges[step + 1] < end:  # the weather changes before this demand does
            if start < edges[step + 1]:
                used, cooling_w = _best_spread(heat_w, used, modules, plant)
                joules += (heat_w + cooling_w) * (edges[step + 1] - start)
                start = edges[step + 1]
            step += 1
            plant = plant_in(step, plants, plant)
        used, cooling_w = _best_spread(heat_w, used, modules, plant)
        joules += (heat_w + cooling_w) * (end - start)
    for level in range(awake):
        needed[level] = until
    return joules
