"""A cap on the site's power.

A task whose start would take servers and cooling over the cap waits. Running tasks are never slowed or stopped. The cap
and the weather, which changes what cooling draws, are merged into one series of *steps* within which both are constant.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import series
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import (
    CORES,
    GPUS,
    NO_PLANTS,
    RESOURCES,
    Plants,
    gpus_w,
    heat_removal_w,
    one_of_each_kind,
    plant_in,
    record_type,
)
from wattbook.engines.event.books import Tasks
from wattbook.engines.event.interface import State
from wattbook.errors import InputError
from wattbook.jit import inlined
from wattbook.power import Numbers

SLACK = 1 + 1e-9  # power may be above the cap by this factor, which allows for rounding
NOBODY = -1  # no task
CURRENT = record_type(
    {
        "step": int,  # the step in force
        "stopped": int,  # the last task that the cap kept from starting when the queue was last served, or `NOBODY`
    }
)
# What the start of the task on offer would add to one cooling module, and whether it has a part there.
RISE = record_type({"watts": float, "is_used": bool})


class Cap(NamedTuple):
    """The cap in steps. The first four fields are empty where there is no cap."""

    times: np.ndarray  # when each step begins
    watts: np.ndarray  # the cap in each step
    plants: Plants  # the cooling in each step, if there is weather
    may_ease: np.ndarray  # for each step, whether a later one could allow more
    now: np.recarray  # one record of `CURRENT`
    rises: np.recarray  # a `RISE` for each module


def prepare(
    cap_w: float | pd.Series | None, weather: pd.Series | None, cluster: Cluster, origin: float
) -> Cap:
    """The cap, a number or a series of watts or None, in steps that also follow the weather."""
    now = np.array([(0, NOBODY)], CURRENT).view(np.recarray)
    rises = np.zeros(cluster.modules, RISE).view(np.recarray)
    if cap_w is None:
        return Cap(np.zeros(0), np.zeros(0), NO_PLANTS, np.zeros(0, bool), now, rises)
    if not isinstance(cap_w, pd.Series):  # the last value of a series holds for ever
        cap_w = pd.Series(float(cap_w), [origin - 2, origin - 1])
    changes = [np.array([origin])]
    for given in (cap_w, weather):
        if given is not None:
            edges, _ = series.steps(given)
            changes.append(edges[:-1].clip(origin))
    times = np.unique(np.concatenate(changes))
    watts = _values_at(times, cap_w)
    may_ease = _rises_later(watts)
    plants = NO_PLANTS
    if weather is not None:
        plants = cluster.plants(_values_at(times, weather))
        # The model with the higher number is the one with outside air.
        may_ease |= _rises_later(plants.cop) | _rises_later(plants.model)
    return Cap(times, watts, plants, may_ease, now, rises)


def _values_at(times: np.ndarray, given: pd.Series) -> np.ndarray:
    """The values of a series at these times.

    A gap, or a time beyond the series, gets the nearest value. The run is refused later, if it turns out to meet one.
    """
    edges, values = series.steps(given)
    step = (np.searchsorted(edges[:-1], times, "right") - 1).clip(0)
    return pd.Series(values).ffill().bfill().to_numpy()[step]


def _rises_later(values: np.ndarray) -> np.ndarray:
    """For each value, whether a later one is higher."""
    return np.maximum.accumulate(values[::-1])[::-1] > values


def could_start(
    tasks: Tasks, may_use: np.ndarray, cluster: Cluster, cap: Cap, always_awake: bool, slows: bool
) -> np.ndarray:
    """For each task, whether it might stay within the highest cap if it ran alone, on the servers that suit it best.

    `may_use` has the pools of each partition. With `slows`, a task may run at its servers' lowest levels.
    """
    servers, _, plant, modules = cluster.hardware()
    kinds = one_of_each_kind(servers)
    resting_w = kinds.idle_w + gpus_w(kinds, 0.0) if always_awake else kinds.sleep_w
    least_rise_w = _least_rise_w(tasks, may_use, cluster, resting_w, slows)
    if len(cap.plants.cop):  # take the weather at its best
        plant = plant._replace(model=cap.plants.model.max(), cop=cap.plants.cop.max())

    def with_cooling(heat_w: Numbers) -> Numbers:
        return heat_w + modules * heat_removal_w(heat_w / modules, plant)

    highest_w = cap.watts.max()
    at_rest_w = resting_w @ [kind.count for kind in cluster.servers]
    if with_cooling(at_rest_w) > highest_w:
        raise InputError(
            f"power_cap_w is at most {highest_w:,.0f} W, but the site draws {with_cooling(at_rest_w):,.0f} W at rest"
        )
    alone_w = at_rest_w + np.nan_to_num(least_rise_w, posinf=0) * tasks.parts
    return with_cooling(alone_w) <= highest_w * SLACK


def _least_rise_w(
    tasks: Tasks, may_use: np.ndarray, cluster: Cluster, resting_w: np.ndarray, slows: bool
) -> np.ndarray:
    """For each task, the fewest watts that one part adds to a resting server of any kind that can hold it, or inf."""
    kinds = one_of_each_kind(cluster.hardware().servers)
    requests = tasks.requests
    gpus = requests[:, GPUS] if requests.shape[1] > GPUS else np.zeros(len(requests))
    least_w = np.full(len(requests), np.inf)
    for number, kind in enumerate(cluster.servers):
        server = kinds[number]
        core_load: Numbers = 1.0
        gpu_load: Numbers = 1.0
        if slows:
            without_gpus = kind.levels_for(False)
            with_gpus = kind.levels_for(True)
            core_load = np.where(gpus > 0, with_gpus.core_loads[0], without_gpus.core_loads[0])
            gpu_load = with_gpus.gpu_loads[0]
        utilisation = np.minimum(requests[:, CORES] * core_load / kind.cpus, 1)
        rise_w = kind.power_w(utilisation) + gpus_w(server, gpus * gpu_load) - resting_w[number]
        capacity = [server[name] for name in RESOURCES[: requests.shape[1]]]
        can_hold = (requests <= capacity).all(axis=1) & may_use[tasks.partition, server.pool]
        np.minimum(least_w, rise_w, out=least_w, where=can_hold)
    return least_w


@inlined
def is_capped(cap: Cap) -> bool:
    """Whether the run has a cap."""
    return len(cap.times) > 0


@inlined
def next_change(cap: Cap) -> float:
    """When the next step of the cap or the weather begins, or inf."""
    step = cap.now[0].step + 1
    return cap.times[step] if step < len(cap.times) else np.inf


@inlined
def add_rise(cap: Cap, module: int, watts: float) -> None:
    """Note that a part of the task on offer would add so many watts to a module."""
    cap.rises[module].watts += watts
    cap.rises[module].is_used = True


@inlined
def allows_the_rise(cap: Cap, state: State) -> bool:
    """Whether servers and cooling stay within the cap with the rises that were added. These are then forgotten."""
    step = cap.now[0].step
    plant = plant_in(step, cap.plants, state.plant)
    site_w = 0.0
    for m in range(len(state.modules)):
        rise = cap.rises[m]
        heat_w = state.modules[m].power_w + rise.watts
        site_w += heat_w + heat_removal_w(heat_w, plant)
        if state.modules[m].awake or rise.is_used:
            site_w += plant.air_handler_w
        rise.watts = 0.0
        rise.is_used = False
    return site_w <= cap.watts[step] * SLACK
