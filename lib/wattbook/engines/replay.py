"""The replay of a log as it ran: at its own start times, and on its own nodes where it names them.

Nothing is decided here, so there is no policy to ask. What is left to settle is where the log and the cluster file
disagree. A small disagreement is measured and reported, and a large one is refused.
"""

import itertools
import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core import hostlists, placement, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import RESOURCES
from wattbook.core.schedule import COMPLETED, INTERRUPTED, Schedule, slack, table
from wattbook.engines import assembling, splitting
from wattbook.engines.record import Policy
from wattbook.errors import InputError, about

MAX_MISFIT = 0.1  # the share of a log's work that may be beyond its nodes' size, or start far too late
FAR_TOO_LATE_S = 3600.0
WITHOUT_NODES = "or read the log with node_list=False (--no-node-list)"


class Replay(NamedTuple):
    """A log's schedule, the remarks that its user must see, and what it read of the future, in words."""

    schedule: Schedule
    remarks: list[str]
    foresight: str


def replay(
    tasks: pd.DataFrame, cluster: Cluster, packer: Policy, awake: object = "always", compiled: bool = True
) -> Replay:
    """The schedule that a workload's `logged_start` and `logged_hosts` describe.

    Without the names of hosts, in the log or in the cluster, the policy `packer` finds each task its servers.
    """
    if not isinstance(awake, str) or awake not in ("always", "on-demand"):
        raise InputError("as-it-ran keeps the log's times, so awake can only be always or on-demand")
    start = _logged_starts(tasks)
    if "logged_hosts" in tasks and cluster.hosts():
        schedule, changes = _on_own_nodes(tasks, cluster, start)
        remarks = _overfull(schedule, changes, tasks, cluster) + _outside_partitions(schedule, tasks, cluster)
    else:
        schedule = _on_servers_that_fit(tasks, cluster, start, packer, compiled)
        remarks = _late_starts(schedule, tasks, start)
    for remark in remarks:  # a comparison or a study shows only a table
        logging.getLogger("wattbook.replay").warning("%s", remark)
    if "logged_hosts" in tasks and not cluster.hosts():
        remarks.append("The cluster file names no hosts, so as-it-ran put each job on servers that fit.")

    if awake == "always":
        return Replay(schedule, remarks, "")
    placements = {name: schedule.placements[name].to_numpy() for name in ("server", "start", "end")}
    schedule = replace(schedule, states=table(assembling.awake_on_demand(cluster, placements)))
    boots = any(kind.boot_s for kind in cluster.servers)
    return Replay(schedule, remarks, "each job's start, to boot its servers in time" if boots else "")


def _logged_starts(tasks: pd.DataFrame) -> np.ndarray:
    """When each task started, by the log. No start may be missing, or come before the task was ready."""
    start = workload.column(tasks, "logged_start", np.nan)
    unknown = np.isnan(start)
    if unknown.any():
        raise InputError(
            f"as-it-ran needs each task's real wait, in the column 'logged_wait', but {unknown.sum():,} of "
            f"{len(tasks):,} have none; a Slurm log has it, as do most SWF logs"
        )
    for name in ("submit", "release"):
        early = start < workload.column(tasks, name, 0) - slack(start)
        if early.any():
            raise InputError(
                f"as-it-ran cannot honour the column {name!r}: by the log, task {early.argmax()} started before it"
            )
    return start


def _ends(start: np.ndarray, run_s: np.ndarray) -> np.ndarray:
    """When each task ends. An end that only rounding puts after another task's start is moved onto that start."""
    end = start + run_s
    starts = np.append(np.sort(start), np.inf)
    next_start = starts[np.searchsorted(starts, end - slack(end) / 2)]
    return np.where(next_start > start, np.minimum(end, next_start), end)


def _on_own_nodes(
    tasks: pd.DataFrame, cluster: Cluster, start: np.ndarray
) -> tuple[Schedule, splitting.Changes]:
    """The schedule on the hosts that the log names, and its starts and ends by server."""
    duration = workload.column(tasks, "duration", np.nan)
    timeout = workload.column(tasks, "timeout", np.inf)
    end = _ends(start, np.minimum(duration, timeout))
    ran = np.flatnonzero(duration > 0)
    ran = ran[np.argsort(start[ran], kind="stable")]
    task, server = _logged_servers(tasks, ran, cluster)
    rows = {"task": task, "server": server, "start": start[task], "end": end[task]}
    changes = splitting.changes_of(server, rows["start"], rows["end"])
    cores = workload.column(tasks, "cores", np.nan)[task]
    gpus = workload.column(tasks, "gpus", 0)[task] if cluster.has_gpus else np.zeros(len(task))
    size = cluster.hardware().servers.cores[server]
    # A job's GPUs go with its cores, and are mostly asked for by the node, so such a job's parts stay equal.
    rows["cores"] = splitting.split(changes, task, cores, size, may_move=gpus == 0)
    if "gpus" in tasks and cluster.has_gpus:
        rows["gpus"] = gpus * rows["cores"] / cores

    submit = workload.column(tasks, "submit", np.nan)
    codes = np.where(duration > timeout, INTERRUPTED, COMPLETED).astype(np.int8)
    wait_s = np.where(duration > 0, start - submit, 0.0)
    states = assembling.always_awake(cluster)
    return assembling.assemble(submit, rows, states, codes, wait_s, usage=workload.demand(tasks)), changes


def _logged_servers(tasks: pd.DataFrame, ran: np.ndarray, cluster: Cluster) -> tuple[np.ndarray, np.ndarray]:
    """A task and a server for each node of each task that ran. Each different list of hosts is expanded once."""
    codes, lists = pd.factorize(tasks["logged_hosts"].iloc[ran])
    if (codes < 0).any():
        raise InputError(
            f"as-it-ran found no logged_hosts for {(codes < 0).sum():,} job(s), such as task {ran[codes.argmin()]}; "
            f"leave those out, {WITHOUT_NODES}"
        )
    numbers = cluster.hosts()
    with about("logged_hosts"):
        names = [[text] if text in numbers else hostlists.expand(str(text)) for text in lists.tolist()]
    missing = sorted(set(itertools.chain(*names)) - numbers.keys())
    if missing:
        names_missing_host = np.array([not set(hosts) <= numbers.keys() for hosts in names])
        jobs = names_missing_host[codes].sum()
        raise InputError(
            f"{jobs:,} job(s) ran on {len(missing):,} host(s) that the cluster file lacks: {', '.join(missing):.200}. "
            f"Add them to its hosts, even if they have been retired since, {WITHOUT_NODES}"
        )
    # The servers of all the lists stand end to end in `listed`, and each task takes its own list's stretch.
    listed = np.array([numbers[name] for name in itertools.chain(*names)], np.int32)
    lengths = np.array([len(hosts) for hosts in names], np.int64)
    nodes = lengths[codes]
    workload.refuse_too_many(nodes.sum(), "the workload, with a task for each server that a job spans")
    place_in_list = np.arange(nodes.sum()) - (nodes.cumsum() - nodes).repeat(nodes)
    list_start = (lengths.cumsum() - lengths)[codes].repeat(nodes)
    return ran.repeat(nodes).astype(np.int32), listed[list_start + place_in_list]


def _overfull(
    schedule: Schedule, changes: splitting.Changes, tasks: pd.DataFrame, cluster: Cluster
) -> list[str]:
    """A remark for each resource of which the log puts more on a server than it has. Too much is an error."""
    rows = schedule.placements
    servers = cluster.hardware().servers
    task = rows["task"].to_numpy()
    share = rows["cores"].to_numpy() / workload.column(tasks, "cores", np.nan)[task]
    server = changes.server
    hours = np.diff(changes.time, append=0) / 3600  # after a server's last change it holds nothing

    remarks = []
    for name in RESOURCES:
        if name not in tasks or not servers[name].any():
            continue
        asked = share * workload.column(tasks, name, 0)[task]
        held = changes.held(asked)
        beyond = held - servers[name][server]
        excess = np.where(beyond > splitting.ROUNDING, beyond, 0) * hours
        if not excess.any():
            continue
        misfit = excess.sum() / (held @ hours)
        by_server = np.bincount(server, excess)
        worst = next(host for host, number in cluster.hosts().items() if number == by_server.argmax())
        found = (
            f"The log puts more {name} on {np.count_nonzero(by_server):,} server(s) than the cluster file gives them, "
            f"most of all on {worst}. The excess is {100 * misfit:.2g} % of all that jobs held"
        )
        if misfit > MAX_MISFIT and name in ("cores", "gpus"):
            raise InputError(f"{found}. Check those servers' {name} and threads, {WITHOUT_NODES}")
        effect = {"cores": "A server is metered at full load at most", "gpus": "It is metered as more GPUs"}
        remarks.append(f"{found}. {effect.get(name, 'That changes no power')}.")
    return remarks


def _outside_partitions(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> list[str]:
    """A remark on the jobs that ran outside their partition, as the cluster file has it."""
    task = schedule.placements["task"].to_numpy()
    partition, may_use = placement.allowed_pools(tasks, cluster)
    pool = cluster.hardware().servers.pool[schedule.placements["server"]]
    strays = np.unique(task[~may_use[partition[task], pool]])
    if not len(strays):
        return []
    return [
        f"{len(strays):,} job(s) ran on nodes that the cluster file does not put in their partition. "
        "as-it-ran leaves them there, but other policies will not use those nodes for them."
    ]


def _on_servers_that_fit(
    tasks: pd.DataFrame, cluster: Cluster, start: np.ndarray, packer: Policy, compiled: bool
) -> Schedule:
    """Release each task at its logged start. One that finds no room waits, and backfilling lets others pass it."""
    from wattbook.engines.event import events

    duration = workload.column(tasks, "duration", np.nan)
    times_out = duration > workload.column(tasks, "timeout", np.inf)
    run_s = np.where(times_out, duration, _ends(start, duration) - start)
    released = tasks.assign(release=start, duration=run_s, estimate=run_s)
    released = released.drop(columns=["use", "usage"], errors="ignore")
    schedule = events.schedule(released, cluster, packer, queue="easy", awake="always", compiled=compiled)
    return replace(schedule, usage=workload.demand(tasks))


def _late_starts(schedule: Schedule, tasks: pd.DataFrame, start: np.ndarray) -> list[str]:
    """A remark on the tasks that found no room at their logged start. Too many are an error."""
    started = workload.column(tasks, "submit", np.nan) + schedule.outcomes["wait_s"].to_numpy()
    late_s = started - start
    is_late = late_s > 1e-3
    if not is_late.any():
        return []
    work = (tasks["duration"] * tasks["cores"]).to_numpy()
    found = (
        f"{is_late.sum():,} of {len(tasks):,} jobs found no room at their logged start, so as-it-ran starts them "
        f"later, by {late_s[is_late].mean():,.0f} s on average and {late_s[is_late].max():,.0f} s at most."
    )
    misfit = work[late_s > FAR_TOO_LATE_S].sum() / work.sum()
    if misfit > MAX_MISFIT:
        raise InputError(
            f"{found} With {100 * misfit:.0f} % of the work over an hour late, that is not as it ran. Describe every "
            "node in the cluster file, with its hosts, and export the log with NodeList"
        )
    return [found]
