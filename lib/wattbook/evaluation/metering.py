"""The meter: any schedule in, power and energy out. Energy is the exact integral between events."""

from typing import Any

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import Hardware, heat_removal_w, server_w
from wattbook.core.schedule import OVERFULL, Schedule, Timeline, entry, floats, integers, timeline
from wattbook.core.workload import column, read_only
from wattbook.errors import InputError
from wattbook.evaluation.loads import loads
from wattbook.jit import kernel

JOULES_PER_KWH = 3.6e6
MAX_STEPS = 10_000_000
# What the sweep gives for each step of time: integrals over seconds, then the highest power.
SERVER, COOLING, TRANSITION, BUSY, AWAKE, UNSERVED, OVERLOADED, RENEWABLE, PEAK = range(9)


def meter(
    schedule: Schedule,
    cluster: Cluster,
    carbon: pd.Series | None = None,
    price: pd.Series | None = None,
    supply: pd.Series | None = None,
) -> pd.Series:
    """Energy of servers, cooling and switching over the schedule's window, their sum, and the peak power.

    A renewable `supply` in W splits the total into renewable and grid energy, and what is left is curtailed.
    `carbon` in g/kWh and `price` per kWh apply to grid energy. Switching takes no time, so it is never renewable.
    """
    return pd.Series(readings(schedule, cluster, carbon=carbon, price=price, supply=supply))


def readings(schedule: Schedule, cluster: Cluster, **given: pd.Series | None) -> dict[str, float]:
    """`meter`, as a dict."""
    _, sums, amounts = priced(schedule, cluster, [], **given)
    found = totals(sums, amounts)
    found |= {"peak_w": sums[:, PEAK].max(initial=0), "pue": pue(found)}
    if schedule.usage is not None:
        asked, unserved, overloaded = sums[:, [BUSY, UNSERVED, OVERLOADED]].sum(axis=0) / 3600
        found |= {
            "core_hours": work_done(schedule, cluster)
            if "speed" in schedule.placements
            else asked - unserved,
            "unserved_core_hours": unserved,
            "overloaded_server_hours": overloaded,
        }
    return {name: float(value) for name, value in found.items()}


def totals(sums: np.ndarray, amounts: dict[str, np.ndarray]) -> dict[str, float]:
    """The readings that add up over steps."""
    server, cooling, transition = sums[:, [SERVER, COOLING, TRANSITION]].sum(axis=0) / JOULES_PER_KWH
    found = {"server_kwh": server, "cooling_kwh": cooling, "transition_kwh": transition}
    found |= {name: values.sum() for name, values in amounts.items()}
    return {name: float(value) for name, value in found.items()}


def pue(found: dict[str, float]) -> float:
    """Power usage effectiveness, without switching."""
    return 1 + found["cooling_kwh"] / found["server_kwh"] if found["server_kwh"] else 1.0


def work_done(schedule: Schedule, cluster: Cluster) -> float:
    """The core hours, at speed 1, that are served within the schedule's window."""
    core_s = 0.0
    for rows in [schedule.placements] if schedule.usage is None else (load.rows for load in loads(schedule)):
        start, end, cores = (floats(rows, name) for name in ("start", "end", "cores"))
        if start.min(initial=np.inf) < schedule.start or end.max(initial=-np.inf) > schedule.end:
            start, end = (times.clip(schedule.start, schedule.end) for times in (start, end))
        if schedule.usage is not None:
            cores = np.minimum(cores, cluster.hardware().servers.cores[integers(rows, "server")])
        core_s += np.einsum("i,i,i", end - start, cores, column(rows, "speed", 1.0))
    return float(core_s) / 3600


def priced(
    schedule: Schedule, cluster: Cluster, cuts: Any, **given: pd.Series | None
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Edges at every cut and every step of the series, the integrals between them, and what each amounts to."""
    edges, values = common_steps(schedule.start, schedule.end, cuts, series.named(given))
    sums = integrate(schedule, cluster, edges, values.get("supply"))
    return edges, sums, amounts_of(edges, sums, values)


def common_steps(
    start: float, end: float, cuts: Any, given: dict[str, pd.Series]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A window's edges at every cut and every step of the series, and each series' values between them."""
    steps = {name: series.over(values, start, end) for name, values in given.items()}
    edges = np.unique(np.concatenate([[start, end], cuts, *(own for own, _ in steps.values())]))
    return edges, {
        name: values[np.searchsorted(own, edges[:-1], "right") - 1] for name, (own, values) in steps.items()
    }


def amounts_of(edges: np.ndarray, sums: np.ndarray, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For each step, the energy, and what the series make of it: carbon, cost and the renewable share."""
    total, renewable = (
        sums[:, : TRANSITION + 1].sum(axis=1) / JOULES_PER_KWH,
        sums[:, RENEWABLE] / JOULES_PER_KWH,
    )
    amounts = {"total_kwh": total}
    if "carbon" in values:
        amounts["carbon_kg"] = (total - renewable) * values["carbon"] / 1000
    if "price" in values:
        amounts["cost"] = (total - renewable) * values["price"]
    if "supply" in values:
        offered = values["supply"] * np.diff(edges) / JOULES_PER_KWH
        amounts |= {
            "renewable_kwh": renewable,
            "grid_kwh": total - renewable,
            "curtailed_kwh": offered - renewable,
        }
    return amounts


def power_over_time(schedule: Schedule, cluster: Cluster, step_s: float = 60.0) -> pd.DataFrame:
    """Mean power, busy cores and awake servers in each step, indexed by its start. The last may be shorter."""
    span = schedule.end - schedule.start
    if not step_s > 0 or span / step_s > MAX_STEPS:
        raise InputError(f"step_s must be above zero and give at most {MAX_STEPS:,} steps, not {step_s}")
    starts = schedule.start + step_s * np.arange(np.ceil(span / step_s))
    edges = np.append(starts[starts < schedule.end], schedule.end)
    means = integrate(schedule, cluster, edges)[:, : OVERLOADED + 1] / np.diff(edges)[:, None]
    names = [
        "server_w",
        "cooling_w",
        "transition_w",
        "busy_cores",
        "awake_servers",
        "unserved_cores",
        "overloaded_servers",
    ]
    table = pd.DataFrame(means, pd.Index(edges[:-1], name="time"), names)
    table.insert(3, "total_w", table[names[:3]].sum(axis=1))
    return table


def overload(schedule: Schedule, cluster: Cluster) -> pd.Series:
    """For each server that is ever used, the share of the window in which it is asked for more than it has."""
    cores, seconds = cluster.hardware().servers.cores, np.zeros(cluster.size)
    for _, _, rows, _ in loads(schedule) if schedule.usage is not None else ():
        over = rows[rows.cores > cores[rows.server] * (1 + OVERFULL)]
        inside = np.diff(over[["start", "end"]].clip(schedule.start, schedule.end))[:, 0]
        seconds += np.bincount(over.server, inside, cluster.size)
    return pd.Series(seconds / (schedule.end - schedule.start)).rename_axis("server")[
        np.unique(schedule.placements.server)
    ]


def integrate(
    schedule: Schedule, cluster: Cluster, edges: np.ndarray, supply_w: np.ndarray | None = None
) -> np.ndarray:
    """A row of integrals for each step between the edges."""
    hardware, states = cluster.hardware(), schedule.states
    for servers in (integers(schedule.placements, "server"), woken := integers(states, "server")):
        if len(servers) and not 0 <= servers.min() <= servers.max() < cluster.size:
            raise InputError(f"the schedule names a server outside this cluster's 0 to {cluster.size - 1}")
    sums, switches = (
        np.zeros((len(edges) - 1, PEAK + 1)),
        timeline(floats(states, "wake"), floats(states, "sleep")),
    )
    supply_w = np.zeros(len(sums)) if supply_w is None else np.array(supply_w, float)
    for start, end, rows, changes in loads(schedule):
        if max(start, edges[0]) < min(end, edges[-1]):
            placed, cores = integers(rows, "server"), floats(rows, "cores")
            load = cores
            if "speed" in rows:
                load = read_only(cores * cluster.level_costs(placed, floats(rows, "speed")))
            first, stop = max(int(np.searchsorted(edges, start, "right")) - 1, 0), np.searchsorted(edges, end)
            steps = edges[first : stop + 1].clip(start, end), supply_w[first:stop], sums[first:stop]
            _sweep(changes, placed, cores, load, switches, woken, hardware, *steps)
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
    supply_w: np.ndarray,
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

    excess, overloaded = 0.0, 0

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
            sums[step, RENEWABLE] += min(all_w + all_cooling_w, supply_w[step]) * (until - now)
            if overloaded:
                sums[step, UNSERVED] += excess * (until - now)
                sums[step, OVERLOADED] += overloaded * (until - now)
            sums[step, PEAK] = max(sums[step, PEAK], all_w + all_cooling_w)
            now = until
            step += until == edges[step + 1] and step + 1 < len(sums)
        if time > edges[-1]:
            return

        if next_change < next_switch:
            row, sign = entry(changes, i)
            s, i = placed[row], i + 1
            tasks[s] += sign
            before, full = busy[s], servers[s].cores * (1 + OVERFULL)
            busy[s] = before + sign * load[row] if tasks[s] else 0.0
            if max(before, busy[s]) > full:
                overloaded += int(busy[s] > full) - int(before > full)
                excess = excess + max(busy[s], full) - max(before, full) if overloaded else 0.0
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
