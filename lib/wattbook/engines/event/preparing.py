"""A workload and the options of a run, as the arrays that the event engine reads."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.core import placement, workload
from wattbook.core.cluster import Cluster, remembered
from wattbook.core.hardware import CORES, GPUS, RESOURCES
from wattbook.core.ordering import stable_order
from wattbook.core.workload import read_only, repeated
from wattbook.engines.event.books import WITHOUT_GPUS, Tasks
from wattbook.engines.event.engine import Plan
from wattbook.engines.event.fleet import grains
from wattbook.errors import InputError, unknown
from wattbook.power import Numbers


def columns(
    tasks: pd.DataFrame,
    requests: np.ndarray,
    cluster: Cluster,
    queue: str,
    draws: np.random.Generator | None,
    max_delay_s: float,
) -> tuple[Tasks, np.ndarray]:
    """The workload with its defaults filled in, its wide jobs split into parts, and its order of arrival.

    `requests` are those of `placement.requests`. With the result comes `Books.may_use`.
    Without `draws`, every ``task.draw`` is zero.
    """
    given = {name: workload.column(tasks, name, np.nan) for name in ("submit", "duration")}
    defaults: dict[str, Numbers] = {
        "estimate": given["duration"],
        "priority": 10,
        "latency": 0,
        "deadline": np.inf,
        "timeout": np.inf,
    }
    given |= {name: workload.column(tasks, name, default) for name, default in defaults.items()}
    given["partition"], allowed = placement.partitions(tasks, cluster)
    parts = _parts(requests, workload.column(tasks, "nodes", 0), given["partition"], allowed, cluster)
    has_wide = parts.max(initial=1) > 1
    given["requests"] = grains(requests / np.maximum(parts, 1)[:, None] if has_wide else requests)

    arrivals, release = _arrivals(tasks, given["submit"], (given["duration"] > 0) & (parts > 0))
    rank = repeated(0.0, len(tasks))
    if queue == "priority":
        _, priority_class = np.unique(given["priority"], return_inverse=True)
        rank = float(len(tasks)) * priority_class
    latest = _latest(tasks, given["submit"], given["estimate"], cluster, max_delay_s)
    draw = repeated(0.0, len(tasks)) if draws is None else draws.random(len(tasks))
    given |= {"release": release, "rank": rank, "latest": latest, "parts": parts, "draw": draw}
    arrays = {name: read_only(values) for name, values in given.items()}
    return Tasks(arrivals=arrivals, **arrays), _may_use(allowed, cluster)


def _arrivals(
    tasks: pd.DataFrame, submit: np.ndarray, needs_server: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the tasks that need a server, in order of release, and the time of each release."""
    release = submit
    if "release" in tasks:
        release = np.maximum(workload.column(tasks, "release", 0), submit)
    arrivals = np.arange(len(tasks), dtype=np.int32)
    if needs_server.all() and (release[1:] >= release[:-1]).all():
        return arrivals, release
    arrivals = arrivals[needs_server][stable_order(release[needs_server])]
    return arrivals, release[arrivals]


def _latest(
    tasks: pd.DataFrame, submit: np.ndarray, estimate: np.ndarray, cluster: Cluster, max_delay_s: float
) -> np.ndarray:
    """For each task, the time past which `when` cannot hold it."""
    latest = submit + max_delay_s if max_delay_s < np.inf else repeated(np.inf, len(tasks))
    if "deadline" not in tasks:
        return latest
    # It must meet its deadline whichever server it gets, and even if that has to boot.
    servers = cluster.hardware().servers
    needed_s = estimate / min(servers.speed.min(), 1) + servers.boot_s.max()
    return np.minimum(latest, workload.column(tasks, "deadline", np.inf) - needed_s)


def _may_use(allowed: np.ndarray, cluster: Cluster) -> np.ndarray:
    """`Books.may_use`, from the pools that each partition is `allowed`."""
    may_use = allowed[:, None].repeat(2, axis=1)
    may_use[:, WITHOUT_GPUS] &= [not pool.has_gpus for pool in cluster.pools()]
    return may_use


def only(tasks: Tasks, kept: np.ndarray) -> Tasks:
    """The same columns, but only the tasks that are `kept` arrive. The others stay rejected."""
    arrives = kept[tasks.arrivals]
    return tasks._replace(arrivals=tasks.arrivals[arrives], release=read_only(tasks.release[arrives]))


def can_run(tasks: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """For each task, whether the servers of its partition could hold it if they were all empty."""
    nodes = workload.column(tasks, "nodes", 0)
    partition, allowed = placement.allowed_pools(tasks, cluster)
    return _parts(placement.requests(tasks, cluster), nodes, partition, allowed, cluster) > 0


def _parts(
    requests: np.ndarray, nodes: np.ndarray, partition: np.ndarray, allowed: np.ndarray, cluster: Cluster
) -> np.ndarray:
    """Over how many servers of its partition each task is split, or 0 if it can never fit."""
    sizes = _sizes(cluster)[:, : requests.shape[1]]
    if len(allowed) == 1:
        return _parts_on(requests, nodes, sizes)
    pool = cluster.hardware().servers.pool
    parts = np.zeros(len(nodes))
    for number, own in pd.Series(partition).groupby(partition).indices.items():
        parts[own] = _parts_on(requests[own], nodes[own], sizes[allowed[number, pool]])
    return parts


@remembered
def _sizes(cluster: Cluster) -> np.ndarray:
    """A row for each server, and a column for each of the `RESOURCES`."""
    servers = cluster.hardware().servers
    return np.column_stack([servers[name] for name in RESOURCES])


def _parts_on(requests: np.ndarray, nodes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The parts of tasks on servers of these sizes, which are tried from the largest down.

    A task has as many as its `nodes`, if it states them. Otherwise it has as few as hold its cores and GPUs and, if
    that is more than one, the other resources too.
    """
    most = [values.max(initial=0) for values in requests.T]
    if nodes.max(initial=1) <= 1 and (sizes >= most).all(axis=1).any():
        return repeated(1.0, len(nodes))  # one server can hold any of the tasks
    sizes, counts = np.unique(sizes, axis=0, return_counts=True)
    divisible = [r for r in (CORES, GPUS) if r < sizes.shape[1]]
    parts = np.full(len(nodes), np.inf)
    undecided = np.flatnonzero(requests[:, CORES] <= sizes[:, CORES] @ counts * (1 + 1e-9))
    for size in sizes[::-1]:
        if not len(undecided):
            break
        asked = requests[undecided]
        with np.errstate(divide="ignore", invalid="ignore"):  # a server may have no GPUs
            by_resource = np.ceil(np.nan_to_num(asked / size, posinf=np.inf) - 1e-9)
        must_split = by_resource[:, divisible].max(axis=1) > 1
        fewest = np.where(must_split, by_resource.max(axis=1), 1)
        needed = np.where(nodes[undecided] > 0, np.ceil(nodes[undecided]), fewest)
        fit = (grains(asked / needed[:, None]) <= size).all(axis=1)
        if fit.any():
            large_enough = counts[(sizes >= size).all(axis=1)].sum()
            fit &= needed <= large_enough
            parts[undecided[fit]] = np.minimum(parts[undecided[fit]], needed[fit])
            # Servers with fewer cores may have more GPUs, so a split for those is not yet the least.
            is_settled = fit & (
                (nodes[undecided] > 0)
                | (needed <= np.maximum(by_resource[:, CORES], 1))
                | (len(divisible) == 1)
            )
            undecided = undecided[~is_settled]
    return np.where(np.isinf(parts), 0.0, parts)


def ranked(ranking: ArrayLike, size: int) -> np.ndarray:
    """The servers in the order in which they are kept awake."""
    order = np.array(ranking)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(size)):
        raise InputError(f"ranking must list each server from 0 to {size - 1} once")
    return order


def plan(awake: str | pd.DataFrame, size: int) -> Plan:
    """The `Plan` for the option `awake`, on a cluster of so many servers."""
    if not isinstance(awake, pd.DataFrame):
        if awake not in ("on-demand", "always"):
            raise unknown("awake plan", awake, ["on-demand", "always"])
        steps = 1 if awake == "always" else 0
        return Plan(np.full(steps, -np.inf), np.full(steps, size, np.int64))
    if awake.empty or not {"n", "start"} <= set(awake):
        raise InputError("scaling patterns need rows with the columns n and start")
    times = np.array(awake["start"], float)
    counts = np.array(awake["n"], float)
    if not np.isin(counts, np.arange(size + 1)).all():
        raise InputError(f"each pattern's n must be a whole number from 0 to the cluster's {size} servers")
    if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
        raise InputError("the patterns' starts must be seconds that rise")
    if "end" in awake and not np.allclose(awake["end"].iloc[:-1], times[1:], rtol=0):
        raise InputError("each pattern must end where the next one starts")
    times[:1] = -np.inf  # the first pattern is in force from the outset
    return Plan(times, counts.astype(np.int64))
