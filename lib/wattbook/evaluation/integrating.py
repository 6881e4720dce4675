"""The meter's kernel: one sweep through a schedule's events, adding up power × time."""

from functools import partial
from typing import NamedTuple

import numpy as np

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
from wattbook.core.schedule import OVERFULL, Timeline, entry
from wattbook.jit import inlined, kernel

# The columns that the sweep fills for each step of time. All but the last are integrals over the step.
SERVER = 0  # the servers' energy in J, with their GPUs
COOLING = 1  # the cooling's energy in J
TRANSITION = 2  # the energy of switching on and off, in J
BUSY = 3  # core seconds asked for
AWAKE = 4  # server seconds awake
UNSERVED = 5  # core seconds asked for beyond what a server has
OVERLOADED = 6  # server seconds of such overload
PEAK = 7  # the highest power of servers and cooling, in W
COLUMNS = 8


class Draw(NamedTuple):
    """What servers and cooling draw, from event to event: ``watts[i]`` holds until ``ends[i]``."""

    ends: np.ndarray
    watts: np.ndarray


class Switches(NamedTuple):
    """The periods in which a server draws more for another reason than its cores' load.

    In the first `wakings` rows, the `server` is awake. In each later row, a task's GPUs add a value of `gpu_w` to it.
    """

    timeline: Timeline
    server: np.ndarray
    gpu_w: np.ndarray
    wakings: int


# A server at one instant: its `busy` cores, its watts in all and of its GPUs, its `tasks`, and whether it is `awake`.
# The rest is looked up by its `kind`, so that a large cluster stays in the processor's cache.
_SERVER = record_type(
    dict.fromkeys(["busy", "watts", "gpu_w"], float)
    | dict.fromkeys(["tasks", "awake", "kind", "module"], int)
)
# A module at one instant: the watts of its heat and of its cooling, and how many of its servers are `awake`.
_MODULE = record_type({"heat_w": float, "cooling_w": float, "awake": int})


class Snapshot(NamedTuple):
    """The data centre at one instant of the sweep.

    Attributes
    ----------
    servers, modules
        A `_SERVER` record for each server, and a `_MODULE` record for each module.
    at_rest
        The modules as they are with every server asleep.
    rates
        What each of the integrals grows by in a second.
    kinds, curves
        The specification of each kind of server, and the points of their power curves.
    """

    servers: np.recarray
    modules: np.recarray
    at_rest: np.recarray
    rates: np.ndarray
    kinds: np.recarray
    curves: np.ndarray


def all_asleep(cluster: Cluster) -> Snapshot:
    """A new snapshot with every server asleep, for one sweep to change. Its cooling is still to be worked out."""
    shared = _all_asleep(cluster)
    return Snapshot(
        servers=copy_of(shared.servers),
        modules=copy_of(shared.modules),
        at_rest=copy_of(shared.at_rest),
        rates=shared.rates.copy(),
        kinds=shared.kinds,
        curves=shared.curves,
    )


@remembered
def _all_asleep(cluster: Cluster) -> Snapshot:
    hardware = cluster.hardware()
    specs = hardware.servers
    servers = np.zeros(len(specs), _SERVER).view(np.recarray)
    servers.watts = specs.sleep_w
    servers.gpu_w = gpus_w(specs, 0.0)
    servers.kind = specs.kind
    servers.module = specs.module
    modules = np.zeros(hardware.modules, _MODULE).view(np.recarray)
    modules.heat_w = np.bincount(specs.module, specs.sleep_w)
    return Snapshot(servers, modules, modules, np.zeros(PEAK), one_of_each_kind(specs), hardware.curves)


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
def _change_load(server: Record, sign: int, load: float, site: Snapshot) -> None:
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
def _update_power(server: Record, site: Snapshot, plant: Plant) -> None:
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


@inlined
def _apply_switch(
    switches: Switches, place: int, site: Snapshot, plant: Plant, sums: np.ndarray, window_start: float
) -> None:
    """Apply one entry of the switches' timeline: a server wakes or sleeps, or a task takes or frees its GPUs."""
    row, sign = entry(switches.timeline, np.uint64(place))
    server = site.servers[switches.server[row]]
    if row >= switches.wakings:
        server.gpu_w += sign * switches.gpu_w[row - switches.wakings]
    else:
        kind = site.kinds[server.kind]
        module = site.modules[server.module]
        server.awake += sign
        module.awake += sign
        site.rates[AWAKE] += sign
        if sign > 0 and switches.timeline.time[place] >= window_start:
            sums[TRANSITION] += kind.switch_on_j + kind.switch_off_j  # a wake pays for its later switch-off
            if module.awake == 1:
                sums[TRANSITION] += plant.switch_j
    _update_power(server, site, plant)


@inlined
def _time_of(events: Timeline, place: int) -> float:
    """The time of an entry, or infinity after the last."""
    return events.time[place] if place < len(events.time) else np.inf


@partial(kernel, counts_references=False)
def sweep(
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
    site: Snapshot,
) -> int:
    """Walk through the changes of load and the switches in order of time, adding power × time to each step.

    At one instant, a step ends first, then switches apply, and then loads change. Indexes are unsigned where that
    spares the inner loop a test for negative ones.

    Parameters
    ----------
    changes, placed, cores, load
        When each row of load starts and ends, its server, its cores, and those cores as the power curve sees them,
        which are fewer at a lower voltage.
    plant, plants
        The cooling of a module, and what the weather makes of it in each step.
    edges, sums
        The edges of the steps, and a row of `COLUMNS` for each, which is added to.
    draw
        It is filled if it has room. The result is the number of rows written.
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
    step = drawn = change = switch = 0
    while True:
        # Follow the load up to the next switch, or to the end of the step.
        step_sums = sums[step]
        switch_time = _time_of(switches.timeline, switch)
        until = min(switch_time, edges[step + 1])
        while change < len(changes.time) and changes.time[np.uint64(change)] < until:
            time = changes.time[np.uint64(change)]
            if time > now:
                drawn = _pass_time(time - now, time, rates, step_sums, draw, drawn)
                now = time
            row, sign = entry(changes, np.uint64(change))
            change += 1
            server = site.servers[np.uint32(placed[row])]
            _change_load(server, sign, load[row], site)
            rates[BUSY] += sign * cores[row]
            _update_power(server, site, plant)
        if until > now:
            drawn = _pass_time(until - now, until, rates, step_sums, draw, drawn)
            now = until

        if switch_time < edges[step + 1]:
            _apply_switch(switches, switch, site, plant, step_sums, edges[0])
            switch += 1
            is_at_rest = rates[AWAKE] == 0 and not len(switches.gpu_w) and abs(rates[BUSY]) < 1e-6
            if is_at_rest and _time_of(changes, change) > switch_time:
                # Drop the rounding error that the running sums have gathered.
                rates[SERVER] = resting_w
                rates[COOLING] = resting_cooling_w
                rates[BUSY] = 0.0
        else:
            step += 1
            if step == len(sums):
                return drawn
            if plant_in(step, plants, plant) != plant:  # the weather has changed
                plant = plant_in(step, plants, plant)
                resting_cooling_w = _cool_all(site.at_rest, plant)
                rates[COOLING] = _cool_all(site.modules, plant)
