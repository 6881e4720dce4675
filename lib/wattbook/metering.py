"""The meter: any schedule in, power and energy out. Energy is the exact integral between events."""

import numpy as np
import pandas as pd

from wattbook.cluster import Cluster
from wattbook.errors import InputError
from wattbook.hardware import Hardware, heat_removal_w, server_w
from wattbook.jit import kernel
from wattbook.schedule import Schedule, Timeline, entry, floats, integers, timeline

JOULES_PER_KWH = 3.6e6
MAX_STEPS = 10_000_000
# What the sweep gives for each step of time: integrals over seconds, then the highest power.
SERVER, COOLING, TRANSITION, BUSY, AWAKE, PEAK = range(6)


def meter(schedule: Schedule, cluster: Cluster) -> pd.Series:
    """Energy of servers, cooling and switching over the schedule's window, their sum, and the peak power."""
    (sums,) = _integrate(schedule, cluster, np.array([schedule.start, schedule.end], float))
    server, cooling, transition = sums[[SERVER, COOLING, TRANSITION]] / JOULES_PER_KWH
    return pd.Series(
        {
            "server_kwh": server,
            "cooling_kwh": cooling,
            "transition_kwh": transition,
            "total_kwh": server + cooling + transition,
            "peak_w": sums[PEAK],
        }
    )


def power_over_time(schedule: Schedule, cluster: Cluster, step_s: float = 60.0) -> pd.DataFrame:
    """Mean power, busy cores and awake servers in each step, indexed by its start. The last may be shorter."""
    span = schedule.end - schedule.start
    if not step_s > 0 or span / step_s > MAX_STEPS:
        raise InputError(f"step_s must be above zero and give at most {MAX_STEPS:,} steps, not {step_s}")
    starts = schedule.start + step_s * np.arange(np.ceil(span / step_s))
    edges = np.append(starts[starts < schedule.end], schedule.end)
    means = _integrate(schedule, cluster, edges)[:, : AWAKE + 1] / np.diff(edges)[:, None]
    names = ["server_w", "cooling_w", "transition_w", "busy_cores", "awake_servers"]
    table = pd.DataFrame(means, pd.Index(edges[:-1], name="time"), names)
    table.insert(3, "total_w", table[names[:3]].sum(axis=1))
    return table


def _integrate(schedule: Schedule, cluster: Cluster, edges: np.ndarray) -> np.ndarray:
    hardware, placements, states = cluster.hardware(), schedule.placements, schedule.states
    placed, woken = integers(placements, "server"), integers(states, "server")
    for servers in (placed, woken):
        if len(servers) and not 0 <= servers.min() <= servers.max() < cluster.size:
            raise InputError(f"the schedule names a server outside this cluster's 0 to {cluster.size - 1}")
    sums = np.zeros((len(edges) - 1, PEAK + 1))
    if len(sums):
        cores = load = floats(placements, "cores")
        if "speed" in placements:
            load = floats(
                pd.DataFrame({"load": cores * cluster.level_costs(placed, floats(placements, "speed"))}),
                "load",
            )
        switches = timeline(floats(states, "wake"), floats(states, "sleep"))
        _sweep(schedule.timeline, placed, cores, load, switches, woken, hardware, edges, sums)
    return sums


@kernel
def _sweep(
    changes: Timeline,
    placed: np.ndarray,
    cores: np.ndarray,
    load: np.ndarray,
    switches: Timeline,
    woken: np.ndarray,
    hardware: Hardware,
    edges: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Walk through changes of load and of state in order of time, adding power × time to each step.

    `load` is a row's cores as the power curve sees them: fewer at a lower voltage.
    """
    servers, curves, plant, modules = hardware
    busy, tasks, awake = (
        np.zeros(len(servers)),
        np.zeros(len(servers), np.int32),
        np.zeros(len(servers), np.int32),
    )
    watts, heat, cooled, active = (
        np.zeros(len(servers)),
        np.zeros(modules),
        np.zeros(modules),
        np.zeros(modules),
    )
    for s in range(len(servers)):
        watts[s] = servers[s].sleep_w
        heat[servers[s].module] += watts[s]
    for m in range(modules):
        cooled[m] = heat_removal_w(heat[m], plant)
    resting_w, resting_cooling_w = heat.sum(), cooled.sum()
    all_w, all_cooling_w, all_busy, all_awake = resting_w, resting_cooling_w, 0.0, 0

    now, step, i, j = edges[0], 0, 0, 0
    while True:
        next_change = changes.time[i] if i < len(changes.time) else np.inf
        next_switch = switches.time[j] if j < len(switches.time) else np.inf
        time = min(next_change, next_switch)
        while now < min(time, edges[-1]):
            until = min(time, edges[step + 1])
            sums[step, SERVER] += all_w * (until - now)
            sums[step, COOLING] += all_cooling_w * (until - now)
            sums[step, BUSY] += all_busy * (until - now)
            sums[step, AWAKE] += all_awake * (until - now)
            sums[step, PEAK] = max(sums[step, PEAK], all_w + all_cooling_w)
            now = until
            step += until == edges[step + 1] and step + 1 < len(sums)
        if time > edges[-1]:
            return

        if next_change < next_switch:
            row, sign = entry(changes, i)
            s, i = placed[row], i + 1
            tasks[s] += sign
            busy[s] = busy[s] + sign * load[row] if tasks[s] else 0.0
            all_busy += sign * cores[row]
        else:
            row, sign = entry(switches, j)
            s, j = woken[row], j + 1
            awake[s] += sign
            all_awake += sign
            active[servers[s].module] += sign
            if sign > 0 and edges[0] <= time < edges[-1]:  # a wake also pays for its later switch-off
                sums[step, TRANSITION] += servers[s].switch_on_j + servers[s].switch_off_j
                sums[step, TRANSITION] += plant.switch_j * (active[servers[s].module] == 1)

        server, m = servers[s], servers[s].module
        new_w = server_w(server, busy[s], curves) if awake[s] or tasks[s] else server.sleep_w
        heat[m] += new_w - watts[s]
        new_cooling_w = heat_removal_w(heat[m], plant) + plant.air_handler_w * (active[m] > 0)
        all_w += new_w - watts[s]
        all_cooling_w += new_cooling_w - cooled[m]
        watts[s], cooled[m] = new_w, new_cooling_w
        if all_awake == 0 and next_change > time and abs(all_busy) < 1e-6:  # shed rounding before a long rest
            all_w, all_cooling_w, all_busy = resting_w, resting_cooling_w, 0.0
