"""Two yardsticks that lie between a schedule of the slot engine and `shifting_bound`, and so explain its gap.

Both are for servers of one kind, with a linear power curve and no cooling. Switching is free, and each slot has
its mean supply.
"""

import numpy as np
import pandas as pd

from wattbook.battery import JOULES_PER_KWH
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.schedule import OVERFULL, Schedule, check_is_schedule
from wattbook.core.workload import SLOT_S, Profiles
from wattbook.errors import InputError
from wattbook.jit import kernel

KWH_PER_WATT_SLOT = SLOT_S / JOULES_PER_KWH
ROUNDS = 12  # of prices that `whole_task_bound` tries. On the generated month, more add under 0.1 %


def repacked_grid_kwh(schedule: Schedule, cluster: ClusterLike, supply: pd.Series) -> pd.Series:
    """The grid energy of a schedule's own start times, if tasks could be split and moved between servers for free.

    Parameters
    ----------
    schedule
        A schedule of the slot engine that overloads no server. Its window is the one that counts.
    cluster
        Servers of one kind, with a linear power curve and no cooling.
    supply
        Renewable power in W.

    Returns
    -------
    pandas.Series
        Two figures in kWh. `whole_servers` is with the fewest servers awake that hold each slot's use. In `fluid`, the
        last of those draws only its used share of its idle power, as in `shifting_bound`.
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    kind = cluster.servers[0]
    usage = _checked_usage(schedule, cluster)
    spare_w = _spare_w(schedule, cluster, supply)
    task = schedule.placements.task.to_numpy(np.int64)
    servers = _cores_used(usage, task, _first_slots(schedule), len(spare_w)) / kind.cpus
    awake_w = kind.power_w(0.0) - kind.sleep_w
    busy_w = kind.power_w(1.0) - kind.power_w(0.0)
    found = {}
    for name, awake in {"whole_servers": np.ceil(servers / (1 + OVERFULL)), "fluid": servers}.items():
        watts = awake * awake_w + servers * busy_w
        found[name] = (watts - spare_w).clip(0).sum() * KWH_PER_WATT_SLOT
    return pd.Series(found)


def whole_task_bound(
    schedule: Schedule, tasks: pd.DataFrame, cluster: ClusterLike, max_delay_s: float, supply: pd.Series
) -> float:
    """A lower bound on grid energy, like `shifting_bound`, for tasks that start on a slot and never pause.

    Parameters
    ----------
    schedule
        A schedule of the slot engine in which every task starts at once. Its window is the one that counts.
    tasks
        Its workload. Tasks of `latency` class 0 may be delayed, or all of them where there is no such column.
    cluster
        Servers of one kind, with a linear power curve and no cooling.
    max_delay_s
        The longest delay in seconds.
    supply
        Renewable power in W.

    Returns
    -------
    float
        The bound in kWh.

    Notes
    -----
    Give each slot a price from 0 to 1. In each slot::

        grid energy = max(demand - supply, 0) ≥ price·(demand - supply)

    The sum of the right side is least where every task takes its own cheapest start, so any prices give a bound
    (Lagrangian relaxation). Good ones are high where the average of the schedules found so far is short of power.
    Packing is taken to be perfect, and the supply to be known throughout.
    """
    check_is_schedule(schedule)
    cluster = read_cluster(cluster)
    kind = cluster.servers[0]
    usage = _checked_usage(schedule, cluster)
    if not max_delay_s >= 0:
        raise InputError(f"max_delay_s must be zero or more, not {max_delay_s}")
    if len(tasks) != len(schedule.outcomes):
        raise InputError(f"tasks has {len(tasks)} rows, but the schedule is of {len(schedule.outcomes)}")
    spare_w = _spare_w(schedule, cluster, supply)
    count = len(spare_w)
    most_delay = int(min(max_delay_s / SLOT_S, count))
    core_w = (kind.power_w(1.0) - kind.sleep_w) / kind.cpus

    task = schedule.placements.task.to_numpy(np.int64)
    first = _first_slots(schedule)
    moves = workload.column(tasks, "latency", 0)[task] == 0
    unmoved_w = core_w * _cores_used(usage, task[~moves], first[~moves], count) - spare_w
    task = task[moves]
    first = first[moves]
    moved_w = core_w * _cores_used(usage, task, first, count)
    typical_w = max(moved_w.mean(), 1e-9)

    best = 0.0
    for turn in range(ROUNDS):
        softness_w = typical_w / (turn + 1)  # prices that jump from 0 to 1 would send all tasks to and fro
        price = (0.5 + (unmoved_w + moved_w) / softness_w).clip(0, 1)
        starts = _cheapest_starts(usage, task, first, price, most_delay)
        cheapest_w = core_w * _cores_used(usage, task, starts, count)
        best = max(best, price @ (unmoved_w + cheapest_w))
        moved_w += (cheapest_w - moved_w) * 2 / (turn + 3)  # an average in which later rounds weigh more
    return float(best * KWH_PER_WATT_SLOT)


def _checked_usage(schedule: Schedule, cluster: Cluster) -> Profiles:
    """The schedule's profiles, once it and the cluster are known to suit these yardsticks."""
    kind = cluster.servers[0]
    is_linear = np.allclose(
        [kind.power_w(use) for use in np.linspace(0, 1, 11)],
        np.linspace(kind.power_w(0.0), kind.power_w(1.0), 11),
    )
    if len(cluster.servers) > 1 or not is_linear or kind.gpus or cluster.cooling is not None:
        raise InputError("the cluster must have one kind of server, a linear curve, no GPUs and no cooling")
    if not schedule.slotted or schedule.usage is None:
        raise InputError("the schedule must come from the slot engine, as that of cb does")
    times = np.concatenate([schedule.placements.start, schedule.placements.end, [schedule.end]])
    slots = (times - schedule.start) / SLOT_S
    if not (schedule.end > schedule.start and np.allclose(slots, np.rint(slots), rtol=0, atol=1e-6)):
        raise InputError(f"the schedule's window and its tasks must fill whole slots of {SLOT_S:g} s")
    return schedule.usage


def _spare_w(schedule: Schedule, cluster: Cluster, supply: pd.Series) -> np.ndarray:
    """The supply in each slot of the window, less what the cluster draws asleep."""
    edges = schedule.start + SLOT_S * np.arange(round((schedule.end - schedule.start) / SLOT_S) + 1)
    supply = series.named({"supply": supply})["supply"].rename("supply")
    series.over(supply, schedule.start, schedule.end)
    return series.means(supply, edges) - cluster.size * cluster.servers[0].sleep_w


def _first_slots(schedule: Schedule) -> np.ndarray:
    return np.rint((schedule.placements.start.to_numpy() - schedule.start) / SLOT_S).astype(np.int64)


@kernel
def _cores_used(usage: Profiles, task: np.ndarray, first: np.ndarray, count: int) -> np.ndarray:
    """The cores that these tasks use in each of so many slots, if each starts in its slot `first`."""
    total = np.zeros(count)
    for row in range(len(task)):
        profile = usage.values[usage.offsets[task[row]] : usage.offsets[task[row] + 1]]
        for i in range(max(-first[row], 0), min(len(profile), count - first[row])):
            total[first[row] + i] += profile[i]
    return total


@kernel
def _cheapest_starts(
    usage: Profiles, task: np.ndarray, first: np.ndarray, price: np.ndarray, most_delay: int
) -> np.ndarray:
    """For each task, the earliest of its cheapest starts. Slots outside the window cost nothing."""
    starts = first.copy()
    costs = np.empty(most_delay + 1)  # of one task, by its delay in slots
    for row in range(len(task)):
        profile = usage.values[usage.offsets[task[row]] : usage.offsets[task[row] + 1]]
        costs[:] = 0.0
        for i in range(len(profile)):
            # Add this step of the profile to the cost of every delay that puts it within the window.
            slot = first[row] + i
            too_early = max(-slot, 0)
            prices = price[slot + too_early : max(slot + most_delay + 1, 0)]
            inside = costs[too_early:]
            use = profile[i]
            for k in range(len(prices)):
                inside[k] += use * prices[k]
        starts[row] += costs.argmin()
    return starts
