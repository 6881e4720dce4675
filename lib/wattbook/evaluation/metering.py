"""The meter: any schedule in, power and energy out. Energy is the exact integral between events."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import Hardware, Plant, Plants, gpus_w, heat_removal_w, plant_in, server_w
from wattbook.core.schedule import OVERFULL, Schedule, Timeline, entry, floats, integers, timeline
from wattbook.core.workload import column, read_only
from wattbook.errors import InputError
from wattbook.evaluation.loads import loads
from wattbook.jit import inlined, kernel

# What the sweep gives for each step of time: integrals over seconds, then the highest power.
SERVER, COOLING, TRANSITION, BUSY, AWAKE, UNSERVED, OVERLOADED, PEAK = range(8)


class Draw(NamedTuple):
    """What servers and cooling draw, from event to event: ``watts[i]`` holds until ``ends[i]``."""

    ends: np.ndarray
    watts: np.ndarray


class Switches(NamedTuple):
    """Periods in which a server is awake, in the first `wakings` rows, and then those in which a task adds `gpu_w`."""

    timeline: Timeline
    server: np.ndarray
    gpu_w: np.ndarray
    wakings: int


def _switches(schedule: Schedule, cluster: Cluster) -> Switches:
    states = schedule.states
    columns = [integers(states, "server"), floats(states, "wake"), floats(states, "sleep")]
    gpu_w = np.zeros(0)
    if "gpus" in schedule.placements:
        rows = schedule.placements[floats(schedule.placements, "gpus") > 0]
        gpu_w = above_idle_gpu_w(rows, cluster)
        more = integers(rows, "server"), floats(rows, "start"), floats(rows, "end")
        columns = [read_only(np.append(own, added)) for own, added in zip(columns, more, strict=True)]
    server, start, end = columns
    return Switches(timeline(start, end), server, gpu_w, len(states))


def above_idle_gpu_w(rows: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """What each placement's GPUs draw, at its level, beyond what they would if they were free."""
    servers = cluster.hardware().servers
    span_w = (servers.gpu_peak_w - servers.gpu_idle_w)[integers(rows, "server")]
    return column(rows, "gpus", 0) * cluster.level_loads(rows)[1] * span_w


def gpu_use(schedule: Schedule, cluster: Cluster) -> dict[str, float]:
    """The hours for which GPUs are held within the window, and what all GPUs draw, which is part of the servers' energy."""

    def seconds(table: pd.DataFrame, first: str, last: str) -> np.ndarray:
        start, end = (floats(table, name).clip(schedule.start, schedule.end) for name in (first, last))
        return end - start

    rows = schedule.placements
    running_s = seconds(rows, "start", "end")
    idle_w = gpus_w(cluster.hardware().servers, 0.0)[integers(schedule.states, "server")]
    joules = idle_w @ seconds(schedule.states, "wake", "sleep") + above_idle_gpu_w(rows, cluster) @ running_s
    return {"gpu_hours": column(rows, "gpus", 0) @ running_s / 3600, "gpu_kwh": joules / JOULES_PER_KWH}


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


def integrate(schedule: Schedule, cluster: Cluster, edges: np.ndarray) -> np.ndarray:
    """A row of integrals for each step between the edges."""
    return measure(schedule, cluster, edges)[0]


def measure(
    schedule: Schedule,
    cluster: Cluster,
    edges: np.ndarray,
    outside_c: np.ndarray | None = None,
    keeps_draw: bool = False,
) -> tuple[np.ndarray, Draw]:
    """`integrate`, at the outside temperature of each step, and with the draw if it is asked for."""
    hardware = cluster.hardware()
    woken = integers(schedule.states, "server")
    for servers in (integers(schedule.placements, "server"), woken):
        if len(servers) and not 0 <= servers.min() <= servers.max() < cluster.size:
            raise InputError(f"the schedule names a server outside this cluster's 0 to {cluster.size - 1}")
    switches = _switches(schedule, cluster)
    plants = cluster.plants(outside_c)
    sums = np.zeros((len(edges) - 1, PEAK + 1))
    draws = []
    for start, end, rows, changes in loads(schedule):
        if max(start, edges[0]) >= min(end, edges[-1]):
            continue
        placed = integers(rows, "server")
        cores = floats(rows, "cores")
        load = cores
        if "speed" in rows:
            load = read_only(cores * cluster.level_loads(rows)[0])
        first = max(int(np.searchsorted(edges, start, "right")) - 1, 0)
        stop = np.searchsorted(edges, end)
        own_edges = edges[first : stop + 1].clip(start, end)
        own_plants = Plants(plants.model[first:stop], plants.cop[first:stop])
        room = len(changes.time) + len(switches.timeline.time) + len(own_edges) if keeps_draw else 0
        draw = Draw(np.empty(room), np.empty(room))
        events = changes, placed, cores, load, switches
        site = _asleep(hardware)
        at_rest = _Modules(*(values.copy() for values in site.modules))
        count = _sweep(*events, hardware, own_edges, own_plants, sums[first:stop], draw, site, at_rest)
        draws.append(Draw(draw.ends[:count], draw.watts[:count]))
    if len(draws) == 1:
        return sums, draws[0]
    ends = np.concatenate([[], *(draw.ends for draw in draws)])
    return sums, Draw(ends, np.concatenate([[], *(draw.watts for draw in draws)]))


class _Servers(NamedTuple):
    """For each server at present: its `busy` cores, its `tasks`, whether it is `awake`, and its watts in all and of GPUs."""

    busy: np.ndarray
    tasks: np.ndarray
    awake: np.ndarray
    watts: np.ndarray
    gpu_w: np.ndarray


class _Modules(NamedTuple):
    """For each module at present: the watts of its `heat` and of its `cooling`, and how many of its servers are `awake`."""

    heat: np.ndarray
    cooling: np.ndarray
    awake: np.ndarray


class _Site(NamedTuple):
    """The data centre at one instant of the sweep. `rates` has what each of the integrals grows by in a second."""

    servers: _Servers
    modules: _Modules
    rates: np.ndarray


def _asleep(hardware: Hardware) -> _Site:
    """The site with every server asleep. Its cooling is still to be worked out."""
    servers = hardware.servers.view(np.ndarray)
    count = len(servers)
    each_server = _Servers(
        busy=np.zeros(count),
        tasks=np.zeros(count, np.int32),
        awake=np.zeros(count, np.int32),
        watts=servers["sleep_w"].copy(),
        gpu_w=servers["gpus"] * servers["gpu_idle_w"],
    )
    heat = np.bincount(servers["module"], servers["sleep_w"], hardware.modules)
    each_module = _Modules(heat, np.zeros(len(heat)), np.zeros(len(heat)))
    return _Site(each_server, each_module, np.zeros(PEAK))


@inlined
def _cooling_w(m: Any, modules: _Modules, plant: Plant) -> float:
    air_handler_w = plant.air_handler_w if modules.awake[m] > 0 else 0.0
    return heat_removal_w(modules.heat[m], plant) + air_handler_w


@inlined
def _cool_all(modules: _Modules, plant: Plant) -> float:
    """Work out each module's cooling power afresh, and return their sum."""
    total_w = 0.0
    for m in range(len(modules.heat)):
        modules.cooling[m] = _cooling_w(m, modules, plant)
        total_w += modules.cooling[m]
    return total_w


@inlined
def _pass_time(
    seconds: float, until: float, rates: np.ndarray, sums: np.ndarray, draw: Draw, drawn: int
) -> int:
    """Add these seconds to one step's sums, and to the draw if that is kept. Returns the rows now drawn."""
    sums[SERVER] += rates[SERVER] * seconds
    sums[COOLING] += rates[COOLING] * seconds
    sums[BUSY] += rates[BUSY] * seconds
    sums[AWAKE] += rates[AWAKE] * seconds
    if rates[OVERLOADED]:
        sums[UNSERVED] += rates[UNSERVED] * seconds
        sums[OVERLOADED] += rates[OVERLOADED] * seconds
    total_w = rates[SERVER] + rates[COOLING]
    if total_w > sums[PEAK]:
        sums[PEAK] = total_w
    if not len(draw.ends):
        return 0
    draw.ends[drawn] = until
    draw.watts[drawn] = total_w
    return drawn + 1


@inlined
def _change_load(s: np.uint32, sign: int, load: float, site: _Site, hardware: Hardware) -> None:
    """A task with this load starts on server s (sign 1) or ends (sign -1)."""
    servers, _, rates = site
    servers.tasks[s] += sign
    before = servers.busy[s]
    after = before + sign * load if servers.tasks[s] else 0.0
    servers.busy[s] = after
    full = hardware.servers[s].cores * (1 + OVERFULL)
    if before > full or after > full:
        rates[OVERLOADED] += int(after > full) - int(before > full)
        unserved = rates[UNSERVED] + max(after, full) - max(before, full)
        rates[UNSERVED] = unserved if rates[OVERLOADED] else 0.0


@inlined
def _update_power(s: np.uint32, site: _Site, hardware: Hardware, plant: Plant) -> None:
    """Bring the watts of server s, of its module and of the site up to date."""
    servers, modules, rates = site
    server = hardware.servers[s]
    m = np.uint32(server.module)
    watts = server.sleep_w
    if servers.awake[s] or servers.tasks[s]:
        watts = server_w(server, servers.busy[s], hardware.curves) + servers.gpu_w[s]
    rise_w = watts - servers.watts[s]
    servers.watts[s] = watts
    modules.heat[m] += rise_w
    rates[SERVER] += rise_w
    cooling_w = _cooling_w(m, modules, plant)
    rates[COOLING] += cooling_w - modules.cooling[m]
    modules.cooling[m] = cooling_w


@partial(kernel, _nrt=False)
def _sweep(
    changes: Timeline,
    placed: np.ndarray,
    cores: np.ndarray,
    load: np.ndarray,
    switches: Switches,
    hardware: Hardware,
    edges: np.ndarray,
    plants: Plants,
    sums: np.ndarray,
    draw: Draw,
    site: _Site,
    at_rest: _Modules,
) -> int:
    """Walk through changes of load and of state in order of time, adding power × time to each step.

    `load` is a row's cores as the power curve sees them: fewer at a lower voltage. If `draw` has room, it is filled,
    and the result is the number of its rows. At one instant, a step ends first, then states change, and then loads.
    Indexes are unsigned where that spares the inner loop a test for negative ones.
    """
    rates = site.rates
    plant = plant_in(0, plants, hardware.plant)
    resting_w = 0.0
    for heat_w in at_rest.heat:
        resting_w += heat_w
    resting_cooling_w = _cool_all(at_rest, plant)
    rates[SERVER] = resting_w
    rates[COOLING] = _cool_all(site.modules, plant)

    now = edges[0]
    step = drawn = i = j = 0
    while True:
        own_sums = sums[step]
        next_switch = switches.timeline.time[j] if j < len(switches.timeline.time) else np.inf
        until = min(next_switch, edges[step + 1])
        while i < len(changes.time) and changes.time[np.uint64(i)] < until:
            time = changes.time[np.uint64(i)]
            if time > now:
                drawn = _pass_time(time - now, time, rates, own_sums, draw, drawn)
                now = time
            row, sign = entry(changes, np.uint64(i))
            i += 1
            s = np.uint32(placed[row])
            _change_load(s, sign, load[row], site, hardware)
            rates[BUSY] += sign * cores[row]
            _update_power(s, site, hardware, plant)
        if until > now:
            drawn = _pass_time(until - now, until, rates, own_sums, draw, drawn)
            now = until

        if not next_switch < edges[step + 1]:
            step += 1
            if step == len(sums):
                return drawn
            if plant_in(step, plants, plant) != plant:
                plant = plant_in(step, plants, plant)
                resting_cooling_w = _cool_all(at_rest, plant)
                rates[COOLING] = _cool_all(site.modules, plant)
            continue

        row, sign = entry(switches.timeline, np.uint64(j))
        j += 1
        s = np.uint32(switches.server[row])
        if row >= switches.wakings:
            site.servers.gpu_w[s] += sign * switches.gpu_w[row - switches.wakings]
        else:
            server = hardware.servers[s]
            site.servers.awake[s] += sign
            site.modules.awake[server.module] += sign
            rates[AWAKE] += sign
            if sign > 0 and next_switch >= edges[0]:  # a wake also pays for its later switch-off
                own_sums[TRANSITION] += server.switch_on_j + server.switch_off_j
                if site.modules.awake[server.module] == 1:
                    own_sums[TRANSITION] += plant.switch_j
        _update_power(s, site, hardware, plant)

        is_at_rest = rates[AWAKE] == 0 and not len(switches.gpu_w) and abs(rates[BUSY]) < 1e-6
        if is_at_rest and (i == len(changes.time) or changes.time[i] > next_switch):  # shed rounding
            rates[SERVER] = resting_w
            rates[COOLING] = resting_cooling_w
            rates[BUSY] = 0.0
