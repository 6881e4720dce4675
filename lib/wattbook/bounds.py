"""How little energy the same work could have taken."""

import numpy as np

from wattbook.cluster import Cluster
from wattbook.hardware import FAN, Hardware, Plant, curve_w, heat_removal_w
from wattbook.jit import inlined, kernel
from wattbook.loads import loads
from wattbook.metering import JOULES_PER_KWH
from wattbook.schedule import Schedule, Timeline, entry, floats


def energy_bound(schedule: Schedule, cluster: Cluster) -> float:
    """A lower bound, in kWh, for every schedule that serves the same demand at the same instants.

    A server's power never falls below the line from its sleep power to its most efficient load. So filling
    servers in order of that line's slope, in fractions of a server, needs no more power than any placement.
    Heat removal is convex, so that heat is cheapest spread evenly over the best number of modules.
    Switching and booting are taken to be free.
    """
    hardware = cluster.hardware()
    servers = hardware.servers
    _, firsts, counts = np.unique(servers.kind, return_index=True, return_counts=True)
    full = servers.cores[firsts] * servers.speed[firsts]
    slopes = np.array([_least_w_per_load(s, hardware) for s in firsts])
    for number, kind in enumerate(cluster.servers):
        if kind.levels:  # at best, all work is done at the lowest voltage
            slopes[number] -= (kind.power_w(1.0) - kind.power_w(0.0)) * (1 - kind.operating_points()[1][0])
    slopes /= full
    order = np.argsort(slopes)
    capacity = np.append(0, np.cumsum((full * counts)[order]))
    watts = np.append(0, np.cumsum((slopes * full * counts)[order]))
    joules = 0.0
    for _, _, rows, changes in loads(schedule):
        if schedule.overbooks:  # only what was served counts
            rows = rows.assign(cores=rows.cores.clip(upper=servers.cores[rows.server]))
        demand = floats(rows.assign(cores=rows.cores * rows.speed) if "speed" in rows else rows, "cores")
        joules += _sweep(changes, demand, capacity, watts, slopes[order], hardware.plant, hardware.modules)
    sleep_w = servers.sleep_w.sum()
    resting_w = sleep_w + hardware.modules * heat_removal_w(sleep_w / hardware.modules, hardware.plant)
    return float(joules + resting_w * (schedule.end - schedule.start)) / JOULES_PER_KWH


def _least_w_per_load(s: int, hardware: Hardware) -> float:
    """The least of (P(u) - sleep power) / u, found on ever finer grids that include a table's points."""
    server = hardware.servers[s]
    if server.curve <= FAN:  # a concave curve is at its best when full
        return server.peak_w - server.sleep_w
    points = hardware.curves[0, server.first_point : server.first_point + server.points]
    loads = np.union1d(np.linspace(1e-9, 1, 1001), points[points > 0])
    least = np.inf
    for width in (1e-3, 2e-6, 0):
        ratios = (curve_w(server, hardware.curves) - server.sleep_w) / loads
        least = min(least, ratios.min())
        loads = np.clip(loads[ratios.argmin()] + np.linspace(-width, width, 1001), 1e-9, 1)
    return least


@inlined
def _spread_w(heat_w: float, modules: int, plant: Plant) -> float:
    return modules * (plant.air_handler_w + heat_removal_w(heat_w / modules, plant))


@kernel
def _sweep(
    changes: Timeline,
    demand: np.ndarray,
    capacity: np.ndarray,
    watts: np.ndarray,
    slopes: np.ndarray,
    plant: Plant,
    modules: int,
) -> float:
    joules, total, running, kind, used = 0.0, 0.0, 0, 0, 1
    for i in range(len(changes.time) - 1):
        row, sign = entry(changes, i)
        running += sign
        total = total + sign * demand[row] if running else 0.0
        if not running or changes.time[i + 1] == changes.time[i]:
            continue
        while kind + 1 < len(slopes) and total > capacity[kind + 1]:
            kind += 1
        while kind > 0 and total < capacity[kind]:
            kind -= 1
        heat_w = watts[kind] + slopes[kind] * (min(total, capacity[-1]) - capacity[kind])
        cooling_w = _spread_w(heat_w, used, plant)
        for way in (1, -1):  # the cost is convex in the number of modules, so walk downhill
            while 1 <= used + way <= modules and _spread_w(heat_w, used + way, plant) < cooling_w:
                used += way
                cooling_w = _spread_w(heat_w, used, plant)
        joules += (heat_w + cooling_w) * (changes.time[i + 1] - changes.time[i])
    return joules
