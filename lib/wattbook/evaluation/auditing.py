"""The audit: is a schedule possible, and does it do the work that it reports?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from wattbook.core import coverage, placement, workload
from wattbook.core.cluster import Cluster, ClusterLike, read_cluster
from wattbook.core.hardware import RESOURCES
from wattbook.core.schedule import (
    COMPLETED,
    INTERRUPTED,
    OVERFULL,
    REJECTED,
    Schedule,
    Timeline,
    entry,
    floats,
    integers,
    slack,
)
from wattbook.evaluation.loads import loads
from wattbook.jit import kernel

Check = tuple[str, np.ndarray, np.ndarray]  # a rule, whom each entry is about, and which entries break it
TOLERANCE = 1e-9
COLUMNS = {
    "placements": ["task", "server", "start", "end", "cores"],
    "states": ["server", "wake", "ready", "sleep"],
    "outcomes": ["outcome", "wait_s"],
}


def audit(schedule: Schedule, tasks: pd.DataFrame, cluster: ClusterLike) -> list[str]:
    """The rules that a schedule breaks, each with a count and a first example. Empty when it is sound."""
    workload.check(tasks)
    tasks = coverage.clipped(tasks, schedule.start)
    cluster = read_cluster(cluster)
    servers = cluster.hardware().servers
    # The later checks index by task and server, so they need the tables to be well formed.
    return malformed(schedule, len(tasks), len(servers)) or _report(
        _work(schedule, tasks, servers),
        _limits(schedule, tasks),
        _promises(schedule, tasks),
        _capacity(schedule, tasks, cluster),
        _partitions(schedule, tasks, cluster),
        _states(schedule, servers),
        _levels(schedule, tasks, cluster),
    )


def malformed(schedule: Schedule, tasks: int, servers: int) -> list[str]:
    """What keeps a schedule from being read as one of so many tasks on so many servers."""
    for table, columns in COLUMNS.items():
        if missing := [name for name in columns if name not in getattr(schedule, table)]:
            return [f"the table {table} has no column {missing[0]!r}"]
    if len(schedule.outcomes) != tasks:
        return [f"{len(schedule.outcomes):,} outcomes for {tasks:,} tasks"]
    return _report(_form(schedule, tasks, servers))


def _report(*groups: Iterator[Check]) -> list[str]:
    checks = (check for group in groups for check in group)
    return [
        f"{rule.format(who[bad.argmax()])} ({bad.sum():,} in all)" for rule, who, bad in checks if bad.any()
    ]


def _form(schedule: Schedule, tasks: int, servers: int) -> Iterator[Check]:
    rows, states = schedule.placements, schedule.states
    task, server = integers(rows, "task"), integers(rows, "server")
    yield "task {} is placed but is not in the workload", task, (task < 0) | (task >= tasks)
    for named in (server, integers(states, "server")):
        yield "server {} is not in the cluster", named, (named < 0) | (named >= servers)
    sound = np.isfinite(rows.end - rows.start) & (rows.end >= rows.start) & (rows.cores > 0)
    yield "task {} ends before it starts, or has no cores or no time", task, ~sound.to_numpy()
    yield "task {} has no outcome", np.arange(tasks), schedule.codes < 0


def _work(schedule: Schedule, tasks: pd.DataFrame, servers: np.recarray) -> Iterator[Check]:
    rows, everyone = schedule.placements, np.arange(len(tasks))
    task, start, end, cores = (
        integers(rows, "task"),
        *(floats(rows, name) for name in ("start", "end", "cores")),
    )
    submit, duration, wanted = (floats(tasks, name) for name in workload.REQUIRED)
    speed = workload.column(rows, "speed", 1.0)
    completed = schedule.codes == COMPLETED
    rejected = schedule.codes == REJECTED
    deadline = workload.column(tasks, "deadline", np.inf)[task]

    yield "task {} starts before it is submitted", task, start < submit[task] - slack(start)
    if schedule.window == "whole":
        yield "task {} runs outside the metered window", task, (start < schedule.start) | (end > schedule.end)
    yield "task {} runs faster than its server", task, speed > servers.speed[rows.server] * (1 + TOLERANCE)
    yield "task {} has more cores than it asked for", task, cores > wanted[task] * (1 + TOLERANCE)
    yield "task {} misses its deadline", task, completed[task] & (end > deadline + slack(end))
    yield "task {} is rejected but runs", task, rejected[task]
    done = np.bincount(task, (end - start) * cores * speed, len(tasks))
    margin = np.bincount(task, slack(end) * cores * speed, len(tasks)) + TOLERANCE * duration * wanted
    yield (
        "task {} is reported complete with work undone",
        everyone,
        completed & (done < duration * wanted - margin),
    )
    yield "task {} does more work than it has", everyone, done > duration * wanted + margin


def _limits(schedule: Schedule, tasks: pd.DataFrame) -> Iterator[Check]:
    """The columns `release`, `timeout` and `nodes`."""
    rows = schedule.placements
    task = integers(rows, "task")
    everyone = np.arange(len(tasks))
    if "release" in tasks:
        start = floats(rows, "start")
        release = workload.column(tasks, "release", 0)[task]
        yield "task {} starts before its release", task, start < release - slack(start)

    interrupted = schedule.codes == INTERRUPTED
    if "timeout" in tasks or interrupted.any():
        by_task = rows.groupby("task")
        end = by_task["end"].max().reindex(everyone).to_numpy()
        ran_s = np.nan_to_num(end - by_task["start"].min().reindex(everyone).to_numpy())
        timeout = workload.column(tasks, "timeout", np.inf)
        yield "task {} runs past its timeout", everyone, ran_s > timeout + slack(end)
        yield (
            "task {} is interrupted before its timeout",
            everyone,
            interrupted & (ran_s < timeout - slack(end)),
        )

    if "nodes" in tasks:
        spanned = np.bincount(
            integers(rows.drop_duplicates(["task", "server"]), "task"), minlength=len(tasks)
        )
        too_few = (spanned > 0) & (spanned < workload.column(tasks, "nodes", 1))
        yield "task {} runs on fewer servers than its nodes", everyone, too_few


def _promises(schedule: Schedule, tasks: pd.DataFrame) -> Iterator[Check]:
    """The columns that only some schedules obey, and that power follows the workload's own use."""
    everyone = np.arange(len(tasks))
    task = integers(schedule.placements, "task")
    if "machine" in schedule.obeys and "machine" in tasks:
        machine = pd.to_numeric(tasks["machine"], errors="coerce").to_numpy(float)[task]
        yield "task {} is not on its machine", task, machine != integers(schedule.placements, "server")
    if "job" in schedule.obeys and "job" in tasks:
        rejected = pd.Series(schedule.codes == REJECTED)
        in_rejected_job = rejected.groupby(tasks["job"].to_numpy()).transform("max").eq(True)
        yield (
            "task {} runs though part of its job is rejected",
            everyone,
            (in_rejected_job & ~rejected).to_numpy(),
        )
    if schedule.usage is not None or "use" in tasks or "usage" in tasks:
        cores = floats(tasks, "cores")
        metered, asked = (_mean_use(usage, cores) for usage in (schedule.usage, workload.demand(tasks)))
        differs = (floats(tasks, "duration") > 0) & ~np.isclose(metered, asked, rtol=1e-6, atol=1e-12)
        yield "task {} is metered with another use than the workload's", everyone, differs


def _mean_use(usage: workload.Profiles | None, cores: np.ndarray) -> np.ndarray:
    if usage is None:
        return cores
    steps = np.diff(usage.offsets)
    sums = np.zeros(len(steps))
    sums[steps > 0] = np.add.reduceat(usage.values, usage.offsets[:-1][steps > 0], dtype=float)
    return sums / steps.clip(1) if len(steps) == len(cores) else np.full(len(cores), np.nan)


def _partitions(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> Iterator[Check]:
    task = integers(schedule.placements, "task")
    partition, may_use = placement.allowed_pools(tasks, cluster)
    pool = cluster.hardware().servers.pool[integers(schedule.placements, "server")]
    yield "task {} runs outside its partition", task, ~may_use[partition[task], pool]


def _capacity(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> Iterator[Check]:
    servers = cluster.hardware().servers
    rows = schedule.placements
    task = integers(rows, "task")
    reserved = tasks.columns.intersection([name for name in RESOURCES if servers[name].any()])
    if schedule.slotted:
        start = floats(rows, "start")
        slots = (start - rows.start.min()) / workload.SLOT_S
        yield (
            "task {} does not start on a slot",
            task,
            workload.SLOT_S * abs(slots - slots.round()) > slack(start),
        )
        over = np.zeros(len(servers), bool)
        for _, _, used, _ in () if schedule.overbooks else loads(schedule):
            long_enough = used.end - used.start > slack(floats(used, "end"))
            over[used.server[long_enough & (used.cores > servers.cores[used.server] * (1 + OVERFULL))]] = True
        yield "server {} is given more cores than it has", np.arange(len(servers)), over
        reserved = reserved.drop("cores")  # it packs by use, and not by request
    share = floats(rows, "cores") / floats(tasks, "cores")[task]
    for name in reserved:
        held = workload.column(tasks, name, 0.0)[task] * share
        capacity = np.ascontiguousarray(servers[name])
        over = _overfilled(schedule.timeline, integers(rows, "server"), held, capacity)
        yield f"server {{}} is given more {name} than it has", np.arange(len(servers)), over
        if name == "gpus":
            yield (
                "task {} is metered with other gpus than it asked for",
                task,
                ~np.isclose(workload.column(rows, name, 0), held),
            )


@kernel
def _overfilled(changes: Timeline, server: np.ndarray, held: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    used, tasks, over = np.zeros(len(capacity)), np.zeros(len(capacity)), np.zeros(len(capacity), np.bool_)
    since = np.full(len(capacity), -np.inf)
    for i in range(len(changes.time)):
        row, sign = entry(changes, i)
        s = server[row]
        if changes.time[i] > since[s] and used[s] > capacity[s] + TOLERANCE * (capacity[s] + tasks[s]):
            over[s] = True
        tasks[s] += sign
        used[s], since[s] = used[s] + sign * held[row] if tasks[s] else 0.0, changes.time[i]
    return over


def _states(schedule: Schedule, servers: np.recarray) -> Iterator[Check]:
    states = schedule.states.sort_values(["server", "wake", "sleep"])
    server, wake, ready, sleep = (
        integers(states, "server"),
        *(floats(states, n) for n in ("wake", "ready", "sleep")),
    )
    booted = ready >= wake + servers.boot_s[server] - slack(ready)
    yield (
        "server {} is ready before it has booted, or sleeps before it wakes",
        server,
        ~booted | ~(sleep >= wake),
    )
    yield "server {} is woken while awake", server[1:], (server[1:] == server[:-1]) & (wake[1:] < sleep[:-1])

    rows = schedule.placements[["task", "server", "start", "end"]].astype({"server": int, "start": float})
    states = states.astype({"server": int, "ready": float}).sort_values("ready", kind="stable")
    found = pd.merge_asof(rows.sort_values("start"), states, left_on="start", right_on="ready", by="server")
    yield (
        "task {} runs on a server that is not awake",
        found.task.to_numpy(),
        ~(found.end <= found.sleep).to_numpy(),
    )


def _levels(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> Iterator[Check]:
    """Each task runs at a level of its server. A processor of one core, which whole tasks share, has one at a time."""
    rows = schedule.placements
    if "speed" not in rows:
        return
    kinds = cluster.hardware().servers.kind[rows.server]
    speed = floats(rows, "speed")
    off_level = np.zeros(len(rows), bool)
    for levels, own in cluster.levels_of(rows):
        level = levels.reaching(speed[own])
        off_level[own] = ~np.isclose(speed[own], levels.speeds[level], TOLERANCE)
    if off_level.any():  # the parts of a wide job all keep the pace of one of them
        off_level = (
            pd.Series(off_level, rows.index).groupby([rows.task, rows.start]).transform("all").to_numpy()
        )
    yield "task {} runs at a speed that is not a level", integers(rows, "task"), off_level

    is_processor = np.array([kind.has_levels and kind.cpus == 1 for kind in cluster.servers])[kinds]
    is_whole = floats(tasks, "cores")[rows.task] == 1
    is_single = workload.column(tasks, "nodes", 1)[rows.task] <= 1
    shared = rows[is_processor & is_whole & is_single & (rows.end > rows.start)].sort_values(
        ["server", "start"]
    )
    overlaps = shared.start < shared.groupby("server").end.cummax().shift()
    clash = overlaps & (shared.server.diff() == 0) & (shared.speed.diff() != 0)
    yield "server {} runs at two speeds at once", integers(shared, "server"), clash.to_numpy()
