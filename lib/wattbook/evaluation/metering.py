"""The meter: any schedule in, power and energy out. Energy is the exact integral between events."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core.cluster import Cluster, remembered
from wattbook.core.hardware import (
    Plant,
    Plants,
    Record,
    copy_of,
    gpus_w,
    heat_removal_w,
    one_of_each_kind,
    plant_in,
    record_type,
    server_w,
)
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


def _switches(schedule: Schedule, cluster: Cluster, woken: np.ndarray) -> Switches:
    states = schedule.states
    columns = [woken, floats(states, "wake"), floats(states, "sleep")]
    gpu_w = np.zeros(0)
    if "gpus" in schedule.placements:
        rows = schedule.placements[floats(schedule.placements, "gpus") > 0]
        gpu_w = above_idle_gpu_w(rows, cluster)
        more = integers(rows, "server"), floats(rows, "start"), floats(rows, "end")
        columns = [read_only(np.append(own, added)) for own, added in zip(columns, more, strict=True)]
    server, start, end = columns
    return Switches(timeline(start, end), server, gpu_w, len(woken))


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
    plant = cluster.hardware().plant
    woken = integers(schedule.states, "server")
    used = integers(schedule.placements, "server")
    for servers in (used, woken):
        if len(servers) and not 0 <= servers.min() <= servers.max() < cluster.size:
            raise InputError(f"the schedule names a server outside this cluster's 0 to {cluster.size - 1}")
    switches = _switches(schedule, cluster, woken)
    plants = cluster.plants(outside_c)
    sums = np.zeros((len(edges) - 1, PEAK + 1))
    draws = []
    for start, end, rows, changes in loads(schedule):
        if max(start, edges[0]) >= min(end, edges[-1]):
            continue
        placed = used if rows is schedule.placements else integers(rows, "server")
        cores = floats(rows, "cores")
        load = cores
        if "speed" in rows:
            load = read_only(cores * cluster.level_loads(rows)[0])
        first = max(int(edges.searchsorted(start, "right")) - 1, 0)
        stop = edges.searchsorted(end)
        own_edges = np.minimum(np.maximum(edges[first : stop + 1], start), end)
        own_plants = Plants(plants.model[first:stop], plants.cop[first:stop])
        room = len(changes.time) + len(switches.timeline.time) + len(own_edges) if keeps_draw else 0
        draw = Draw(np.empty(room), np.empty(room))
        events = changes, placed, cores, load, switches
        site = _to_sweep(cluster)
        count = _sweep(*events, plant, own_edges, own_plants, sums[first:stop], draw, site)
        draws.append(Draw(draw.ends[:count], draw.watts[:count]))
    if len(draws) == 1:
        return sums, draws[0]
    ends = np.concatenate([[], *(draw.ends for draw in draws)])
    return sums, Draw(ends, np.concatenate([[], *(draw.watts for draw in draws)]))


# A server at one instant: its `busy` cores, its watts in all and of its GPUs, its `tasks`, and whether it is `awake`.
# The rest is looked up by its `kind`, so that a large cluster stays in the processor's cache.
_SERVER = record_type(
    dict.fromkeys(["busy", "watts", "gpu_w"], float)
    | dict.fromkeys(["tasks", "awake", "kind", "module"], int)
)
# A module at one instant: the watts of its heat and of its cooling, and how many of its servers are `awake`.
_MODULE = record_type({"heat_w": float, "cooling_w": float, "awake": int})


class _Site(NamedTuple):
    """The data centre at one instant of the sweep. `rates` has what each of the integrals grows by in a second.

    `at_rest` is the modules as they are with every server asleep.
    """

    servers: np.recarray
    modules: np.recarray
    at_rest: np.recarray
    rates: np.ndarray
    kinds: np.recarray
    curves: np.ndarray


@remembered
def _asleep(cluster: Cluster) -> _Site:
    """The site with every server asleep. Its cooling is still to be worked out."""
    hardware = cluster.hardware()
    given = hardware.servers
    servers = np.zeros(len(given), _SERVER).view(np.recarray)
    servers.watts = given.sleep_w
    servers.gpu_w = gpus_w(given, 0.0)
    servers.kind = given.kind
    servers.module = given.module
    modules = np.zeros(hardware.modules, _MODULE).view(np.recarray)
    modules.heat_w = np.bincount(given.module, given.sleep_w)
    return _Site(servers, modules, modules, np.zeros(PEAK), one_of_each_kind(given), hardware.curves)


def _to_sweep(cluster: Cluster) -> _Site:
    """`_asleep`, with copies of what the sweep changes."""
    servers, modules, at_rest, rates, kinds, curves = _asleep(cluster)
    return _Site(copy_of(servers), copy_of(modules), copy_of(at_rest), rates.copy(), kinds, curves)


@inlined
def _cooling_w(module: Record, plant: Plant) -> float:
    air_handler_w = plant.air_handler_w if module.awake > 0 else 0.0
    return heat_removal_w(module.heat_w, plant) + air_handler_w


@inlined
def _cool_all(modules: np.recarray, plant: Plant) -> float:
    """Work out each module's cooling power afresh, and return their sum."""
    total_w = 0.0
    for m in range(len(modules)):
        modules[m].cooling_w = _cooling_w(modules[m], plant)
        total_w += modules[m].cooling_w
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
def _change_load(server: Record, sign: int, load: float, site: _Site) -> None:
    """A task with this load starts (sign 1) or ends (sign -1)."""
    server.tasks += sign
    before = server.busy
    after = before + sign * load if server.tasks else 0.0
    server.busy = after
    full = site.kinds[np.uint32(server.kind)].cores * (1 + OVERFULL)
    if before > full or after > full:
        rates = site.rates
        rates[OVERLOADED] += int(after > full) - int(before > full)
        unserved = rates[UNSERVED] + max(after, full) - max(before, full)
        rates[UNSERVED] = unserved if rates[OVERLOADED] else 0.0


@inlined
def _update_power(server: Record, site: _Site, plant: Plant) -> None:
    """Bring the watts of a server, of its module and of the site up to date."""
    kind = site.kinds[np.uint32(server.kind)]
    module = site.modules[np.uint32(server.module)]
    watts = kind.sleep_w
    if server.awake or server.tasks:
        watts = server_w(kind, server.busy, site.curves) + server.gpu_w
    rise_w = watts - server.watts
    server.watts = watts
    module.heat_w += rise_w
    site.rates[SERVER] += rise_w
    cooling_w = _cooling_w(module, plant)
    site.rates[COOLING] += cooling_w - module.cooling_w
    module.cooling_w = cooling_w


@partial(kernel, counts_references=False)
def _sweep(
    changes: Timeline,
    placed: np.ndarray,
    cores: np.ndarray,
    load: np.ndarray,
    switches: Switches,
    plant: Plant,
    edges: np.ndarray,
    plants: Plants,
    sums: np.ndarray,
    draw: Draw,
    site: _Site,
) -> int:
    """Walk through changes of load and of state in order of time, adding power × time to each step.

    `load` is a row's cores as the power curve sees them: fewer at a lower voltage. If `draw` has room, it is filled,
    and the result is the number of its rows. At one instant, a step ends first, then states change, and then loads.
    Indexes are unsigned where that spares the inner loop a test for negative ones.
    """
    rates = site.rates
    plant = plant_in(0, plants, plant)
    resting_w = 0.0
    for m in range(len(site.at_rest)):
        resting_w += site.at_rest[m].heat_w
    resting_cooling_w = _cool_all(site.at_rest, plant)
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
            server = site.servers[np.uint32(placed[row])]
            _change_load(server, sign, load[row], site)
            rates[BUSY] += sign * cores[row]
            _update_power(server, site, plant)
        if until > now:
            drawn = _pass_time(until - now, until, rates, own_sums, draw, drawn)
            now = until

        if not next_switch < edges[step + 1]:
            step += 1
            if step == len(sums):
                return drawn
            if plant_in(step, plants, plant) != plant:
                plant = plant_in(step, plants, plant)
                resting_cooling_w = _cool_all(site.at_rest, plant)
                rates[COOLING] = _cool_all(site.modules, plant)
            continue

        row, sign = entry(switches.timeline, np.uint64(j))
        j += 1
        server = site.servers[switches.server[row]]
        if row >= switches.wakings:
            server.gpu_w += sign * switches.gpu_w[row - switches.wakings]
        else:
            kind = site.kinds[server.kind]
            server.awake += sign
            site.modules[server.module].awake += sign
            rates[AWAKE] += sign
            if sign > 0 and next_switch >= edges[0]:  # a wake also pays for its later switch-off
                own_sums[TRANSITION] += kind.switch_on_j + kind.switch_off_j
                if site.modules[server.module].awake == 1:
                    own_sums[TRANSITION] += plant.switch_j
        _update_power(server, site, plant)

        is_at_rest = rates[AWAKE] == 0 and not len(switches.gpu_w) and abs(rates[BUSY]) < 1e-6
        if is_at_rest and (i == len(changes.time) or changes.time[i] > next_switch):  # shed rounding
            rates[SERVER] = resting_w
            rates[COOLING] = resting_cooling_w
            rates[BUSY] = 0.0
