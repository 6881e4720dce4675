"""Lower bounds: how little energy the same work could have taken.

The bounds see an awake server as drawing, above its sleep power, a *fixed* power that is the same for all servers,
plus a *slope* of its own for each unit of work. For any fixed power there are slopes that no power curve falls below.
"""

from collections.abc import Callable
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
from wattbook.core.schedule import Schedule, Timeline, check_is_schedule, entry, floats
from wattbook.core.workload import read_only
from wattbook.errors import InputError
from wattbook.evaluation.loads import loads
from wattbook.jit import inlined, kernel

UTILISATIONS = np.linspace(1e-9, 1, 1001)  # where the search for a curve's least value begins
# In place of the time at which a server was last needed.
NEVER = -np.inf
AWAKE_AT_FIRST = np.inf


def energy_bound(schedule: Schedule, cluster: ClusterLike, weather: pd.Series | None = None) -> float:
    """A lower bound on the energy of every schedule that serves the same demand at the same instants.

    This is the `bound_kwh` of a run's summary.

    Parameters
    ----------
    schedule
        Its demand and its window count, and not the servers that it chose.
    cluster
        The cluster that is to serve the demand.
    weather
        The outside temperature in °C, for a cluster whose cooling follows it.

    Returns
    -------
    float
        The bound in kWh.

    Notes
    -----
    Above its sleep power, an awake server draws at least a fixed power, the same for all, plus a slope of its own
    times its load. So no placement needs less than filling the servers in order of slope, plus the fixed power of as
    many of the largest server as the demand needs. When that number falls and rises again, the servers between either
    stay awake or pay for switching, whichever is less. The bound is the higher of those with no fixed power and
    with the highest possible one. GPUs are bounded in the same way, and added.

    Heat removal is convex, so heat is cheapest spread evenly over the best number of modules. Booting is free.

    Examples
    --------
    Round robin keeps two servers half busy, where one would do.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0, 0], "duration": [3600, 3600], "cores": [2, 2]})
    >>> cluster = wb.read_cluster({"servers": [{"count": 2, "cores": 4, "idle_w": 100, "peak_w": 300}]})
    >>> schedule = wb.simulate(tasks, cluster, "round-robin").schedule
    >>> round(float(wb.meter(schedule, cluster).total_kwh), 3)
    0.4
    >>> round(wb.energy_bound(schedule, cluster), 3)
    0.3
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    cluster.check_weather(weather is not None)
    edges = np.array([schedule.start, schedule.end], float)
    outside_c = None
    if weather is not None:
        edges, outside_c = series.over(weather, schedule.start, schedule.end)
    plants = cluster.plants(outside_c)
    window = _Window(edges, plants)
    at_rest_w = _resting_w(cluster) if weather is None else resting_w(cluster, plants)
    resting_j = (at_rest_w * (edges[1:] - edges[:-1])).sum()
    above_rest_j = _least_j(schedule, cluster, _costs_of_cores(cluster), window).max()
    if "gpus" in schedule.placements and cluster.has_gpus:
        above_rest_j = _with_gpus_j(above_rest_j, schedule, cluster, window)
    return float(above_rest_j + resting_j) / JOULES_PER_KWH


class _Window(NamedTuple):
    """The edges of the weather's steps, and the cooling plant in each."""

    edges: np.ndarray
    plants: Plants


class _Curve(NamedTuple):
    """The least watts for a demand, with the kinds of server filled in order of `slope`, their W for a unit of work.

    Those before kind k have ``capacity[k]`` and draw ``watts[k]``. Each server that the demand needs, were all as big
    as the `largest`, adds `fixed_w`, and `switch_j` if it has to be woken.
    """

    capacity: np.ndarray
    watts: np.ndarray
    slope: np.ndarray
    largest: float
    fixed_w: float
    switch_j: float


class _Costs(NamedTuple):
    """What a resource costs at least, in servers and in the cooling of each module."""

    resource: str
    curve: _Curve
    plant: Plant

    def without_overheads(self) -> "_Costs":
        """Without switching and air handlers, which only one of two costs that are added may count."""
        return _Costs(
            self.resource, self.curve._replace(switch_j=0.0), self.plant._replace(air_handler_w=0.0)
        )


def _with_gpus_j(cores_j: float, schedule: Schedule, cluster: Cluster, window: _Window) -> float:
    """The joules above rest for cores and GPUs together, given those for the cores alone.

    A server's fixed power may be counted only once, so this is the higher of two ways to count it.
    """
    hardware = cluster.hardware()
    kinds = one_of_each_kind(hardware.servers)
    gpu_fixed_w = gpus_w(kinds, 0.0)[kinds.gpus > 0].min()

    # Count it for the servers that the cores need, and add the GPUs.
    of_gpus = [
        _costs(cluster, "gpus", gpu_slopes(cluster, watts), watts).without_overheads()
        for watts in {gpu_fixed_w, 0.0}
    ]
    by_cores_j = cores_j + _least_j(schedule, cluster, of_gpus, window).max()

    # Count it for the servers that the GPUs need, and add the cores.
    fixed_w = _highest_fixed_w(hardware)
    cores = _costs(cluster, "cores", slopes(cluster, fixed_w), 0.0).without_overheads()
    gpus = _costs(cluster, "gpus", gpu_slopes(cluster, gpu_fixed_w), fixed_w + gpu_fixed_w)
    by_gpus_j = sum(_least_j(schedule, cluster, [costs], window)[0] for costs in (cores, gpus))
    return max(by_cores_j, by_gpus_j)


def _costs(cluster: Cluster, resource: str, slope: np.ndarray, fixed_w: float) -> _Costs:
    """The costs of a resource, from a slope for each kind of server and the fixed power of all."""
    hardware = cluster.hardware()
    servers = hardware.servers
    _, firsts, counts = np.unique(servers.kind, return_index=True, return_counts=True)
    full = servers[resource][firsts] * servers.speed[firsts]
    # The kinds that have the resource, with the most efficient first.
    order = np.argsort(np.where(full > 0, slope, np.inf))[: np.count_nonzero(full)]
    curve = _Curve(
        capacity=np.append(0, np.cumsum((full * counts)[order])),
        watts=np.append(0, np.cumsum((slope * full * counts)[order])),
        slope=slope[order],
        largest=float(full.max()),
        fixed_w=float(fixed_w),
        switch_j=float((servers.switch_on_j + servers.switch_off_j).min()),
    )
    return _Costs(resource, curve, hardware.plant)


@remembered
def _costs_of_cores(cluster: Cluster) -> list[_Costs]:
    """The costs of cores with the highest fixed power and, if the servers differ, with none."""
    highest_w = _highest_fixed_w(cluster.hardware())
    choices_w = {highest_w, 0.0} if len(cluster.servers) > 1 else {highest_w}
    return [_costs(cluster, "cores", slopes(cluster, fixed_w), fixed_w) for fixed_w in choices_w]


def _highest_fixed_w(hardware: Hardware) -> float:
    """The least that any server draws when awake, above its sleep power."""
    kinds = one_of_each_kind(hardware.servers)
    least_w = kinds.idle_w.copy()  # a rising concave curve is lowest when empty
    for number in _of_any_shape(kinds):
        least_w[number] = _least_power_w(kinds[number], hardware)
    return float((least_w - kinds.sleep_w).min())


def _of_any_shape(kinds: np.recarray) -> np.ndarray:
    """The kinds of server whose power curve need not be rising and concave."""
    return np.flatnonzero(kinds.curve > FAN)


def _least_j(schedule: Schedule, cluster: Cluster, trials: list[_Costs], window: _Window) -> np.ndarray:
    """The joules above rest that the schedule's demand for one resource needs, by each of these costs."""
    servers, _, _, modules = cluster.hardware()
    resource = trials[0].resource
    # For each trial, when a first, a second and so on server was last needed.
    needed = np.full((len(trials), len(servers)), NEVER)
    if any(costs.curve.switch_j for costs in trials):
        awake_at_first = np.count_nonzero(floats(schedule.states, "wake") < schedule.start)
        needed[:, :awake_at_first] = AWAKE_AT_FIRST

    joules = np.zeros(len(trials))
    if resource != "cores":  # profiles are of cores only
        schedule = replace(schedule, usage=None)
    for _, _, rows, changes in loads(schedule):
        demand = floats(rows, resource)
        if schedule.usage is not None:  # only what was served counts
            demand = read_only(np.minimum(demand, servers.cores[rows.server]))
        if "speed" in rows:
            demand = read_only(demand * floats(rows, "speed"))
        for trial, (_, curve, plant) in enumerate(trials):
            joules[trial] += _sweep(changes, demand, window, curve, needed[trial], plant, modules)
    return joules


def gpu_slopes(cluster: Cluster, fixed_w: float) -> np.ndarray:
    """For each kind of server, the least watts for a GPU's unit of work, above a server's fixed power."""
    found = np.zeros(len(cluster.servers))
    for number, kind in enumerate(cluster.servers):
        if kind.gpus and kind.gpu_idle_w is not None and kind.gpu_peak_w is not None:
            levels = kind.levels_for(holds_gpus=True)
            held_w = (kind.gpu_peak_w - kind.gpu_idle_w) * (levels.gpu_loads / levels.speeds).min()
            found[number] = held_w + (kind.gpu_idle_w - fixed_w / kind.gpus) / kind.speed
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
    """A lower bound on the energy above idle that tasks need to meet their deadlines.

    Power is convex in speed, so a task is cheapest alone, on the best kind of server, at the one speed that just
    meets its deadline, mixed from the levels beside it. Sharing processors can only cost more, so the bound is loose
    on a busy cluster. A task draws its cores' share of a server's power above idle. Its GPUs are bounded likewise,
    and added.

    Parameters
    ----------
    tasks
        The workload. A task without a `deadline` runs at the cheapest level. It may have `use`, but no `usage`.
    cluster
        A cluster, its file, its dict or a bundled name. Its servers must have linear power curves.

    Returns
    -------
    float
        The bound in kWh.

    Examples
    --------
    With twice the time that it needs, a task can run at half speed, at 1 V and not 2 V, for a quarter of the energy.

    >>> import pandas as pd
    >>> import wattbook as wb
    >>> task = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [1]})
    >>> server = {"count": 1, "cores": 1, "idle_w": 0, "peak_w": 100, "levels": {1: 0.5, 2: 1}}
    >>> round(wb.deadline_bound(task.assign(deadline=3600), {"servers": [server]}), 3)
    0.1
    >>> round(wb.deadline_bound(task.assign(deadline=7200), {"servers": [server]}), 3)
    0.025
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


def slopes(cluster: Cluster, fixed_w: float) -> np.ndarray:
    """For each kind of server, the least watts for a core's unit of work, above its sleep power and the fixed power."""
    hardware = cluster.hardware()
    kinds = one_of_each_kind(hardware.servers)
    base_w = kinds.sleep_w + fixed_w
    watts = kinds.peak_w - base_w  # a rising concave curve is at its best when full
    for number in _of_any_shape(kinds):
        watts[number] = _least_slope_w(kinds[number], hardware, base_w[number])
    for number, kind in enumerate(cluster.servers):
        if kind.has_levels:  # at best, all work is done at the cheapest level
            _, costs = kind.operating_points()
            watts[number] -= (kind.power_w(1.0) - kind.power_w(0.0)) * (1 - costs.min())
    return np.maximum(watts, 0.0) / (kinds.cores * kinds.speed)


def most_w(hardware: Hardware, plants: Plants) -> float:
    """What the data centre draws with every server at full load, in the worst weather."""
    servers = hardware.servers
    heat = np.bincount(servers.module, servers.peak_w + gpus_w(servers, servers.gpus))
    heats_w, modules = np.unique(heat, return_counts=True)
    cooling_w = [_heat_removal_w(heat_w, hardware.plant, plants).max() for heat_w in heats_w]
    return float(modules @ (heats_w + cooling_w + hardware.plant.air_handler_w))


def _least_power_w(server: np.record, hardware: Hardware) -> float:
    """The least of a server's power P(u)."""
    least_w = _minimum(lambda u: curve_w(server, u, hardware.curves), server, hardware)
    return min(server["idle_w"], least_w)


def _least_slope_w(server: np.record, hardware: Hardware, base_w: float) -> float:
    """The least of (P(u) - base) / u."""
    least_w = _minimum(lambda u: (curve_w(server, u, hardware.curves) - base_w) / u, server, hardware)
    return least_w * (1 - 1e-6)  # the ratio is noisy near an empty server


def _minimum(function: Callable[[np.ndarray], np.ndarray], server: np.record, hardware: Hardware) -> float:
    """The least of a function of the utilisation, found on ever finer grids. The first includes a table's points."""
    points = hardware.curves[0, server["first_point"] : server["first_point"] + server["points"]]
    grid = np.union1d(UTILISATIONS, points[points > 0])
    values = function(grid)
    least = values.min()
    for width in (1e-3, 2e-6):
        grid = np.clip(grid[values.argmin()] + np.linspace(-width, width, 1001), 1e-9, 1)
        values = function(grid)
        least = min(least, values.min())
    return least


@inlined
def _cooling_w(heat_w: float, modules: int, plant: Plant) -> float:
    """The power to cool this heat, spread evenly over so many modules."""
    return modules * (plant.air_handler_w + heat_removal_w(heat_w / modules, plant))


@inlined
def _cheapest_cooling(heat_w: float, used: int, modules: int, plant: Plant) -> tuple[int, float]:
    """The number of modules that cool this heat for least, and their watts.

    The cost is convex, so it is enough to walk downhill from the number `used` last.
    """
    if modules == 1:
        return 1, _cooling_w(heat_w, 1, plant)
    cooling_w = _cooling_w(heat_w, used, plant)
    for way in (1, -1):
        while 1 <= used + way <= modules and _cooling_w(heat_w, used + way, plant) < cooling_w:
            used += way
            cooling_w = _cooling_w(heat_w, used, plant)
    return used, cooling_w


@inlined
def _waking_j(last_needed: float, now: float, curve: _Curve) -> float:
    """The least for having one more server now: to have kept it awake since it was last needed, or to wake it."""
    if last_needed == NEVER:
        return curve.switch_j
    if last_needed == AWAKE_AT_FIRST:
        return 0.0
    return min(curve.switch_j, curve.fixed_w * max(now - last_needed, 0.0))


@inlined
def _last_kind_needed(total: float, kind: int, curve: _Curve) -> int:
    """The kind of server that takes the last of a total demand, searched for from the one that did before."""
    while kind + 1 < len(curve.slope) and total > curve.capacity[kind + 1]:
        kind += 1
    while kind > 0 and total < curve.capacity[kind]:
        kind -= 1
    return kind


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
    """Follow the total demand through the window, and add up the least joules above rest that it needs.

    ``needed[n]`` is when more than n servers were last needed, and is kept up to date for the next chunk of demand.
    """
    edges, plants = window
    capacity, watts, slope, largest, fixed_w, switch_j = curve
    opens = edges[0]
    closes = edges[-1]
    most = capacity[-1]
    joules = total = until = 0.0
    running = kind = awake = step = 0
    cooled = 1  # how many modules the heat is spread over
    plant = plant_in(0, plants, plant)
    for i in range(len(changes.time) - 1):
        row, sign = entry(changes, np.uint64(i))
        running += sign
        total = total + sign * demand[row] if running else 0.0
        start = max(changes.time[np.uint64(i)], opens)
        end = min(changes.time[np.uint64(i + 1)], closes)
        if end <= start:
            continue

        # Let go of servers, or pay for more, until there are the fewest that hold the demand.
        count = min(int(np.ceil(total / largest - 1e-6)), len(needed))
        if switch_j > 0:
            for server in range(count, awake):
                needed[server] = until
            for server in range(awake, count):
                joules += _waking_j(needed[server], start, curve)
        awake = count
        until = end
        if not running:
            continue

        # Pay for their power and its cooling.
        kind = _last_kind_needed(total, kind, curve)
        heat_w = fixed_w * count + watts[kind] + slope[kind] * (min(total, most) - capacity[kind])
        while edges[step + 1] < end:  # the weather changes before this demand does
            if start < edges[step + 1]:
                cooled, cooling_w = _cheapest_cooling(heat_w, cooled, modules, plant)
                joules += (heat_w + cooling_w) * (edges[step + 1] - start)
                start = edges[step + 1]
            step += 1
            plant = plant_in(step, plants, plant)
        cooled, cooling_w = _cheapest_cooling(heat_w, cooled, modules, plant)
        joules += (heat_w + cooling_w) * (end - start)
    for server in range(awake):
        needed[server] = until
    return joules
