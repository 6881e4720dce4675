"""The audit: is a schedule possible, and does it do the work that it reports?"""

from collections.abc import Iterator
from itertools import chain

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
    check_is_schedule,
    entry,
    floats,
    integers,
    slack,
)
from wattbook.evaluation.loads import loads
from wattbook.jit import kernel

# A check is a message with a place for a number, the task or server that each entry is about, and which entries fail.
Check = tuple[str, np.ndarray, np.ndarray]
TOLERANCE = 1e-9
COLUMNS = {
    "placements": ["task", "server", "start", "end", "cores"],
    "states": ["server", "wake", "ready", "sleep"],
    "outcomes": ["outcome", "wait_s"],
}


def audit(schedule: Schedule, tasks: pd.DataFrame, cluster: ClusterLike) -> list[str]:
    """Check that a schedule is possible, and that it does the work that it reports.

    The audit reads only the schedule, the tasks and the cluster, and shares no bookkeeping with an engine. It holds
    each task to its submission, work, deadline, partition and other columns, and each server to its resources, boot
    time, sleep and levels of speed.

    Parameters
    ----------
    schedule
        The schedule to check, from a run or made elsewhere.
    tasks
        Its workload, on the schedule's clock. For a run, that is ``run.tasks``.
    cluster
        A cluster, its file, its dict or a bundled name.

    Returns
    -------
    list of str
        The rules that it breaks, each with a first example and a count. The list is empty if it is sound.

    Examples
    --------
    >>> import pandas as pd
    >>> import wattbook as wb
    >>> tasks = pd.DataFrame({"submit": [0], "duration": [3600], "cores": [2]})
    >>> cluster = {"servers": [{"count": 1, "cores": 4, "idle_w": 100, "peak_w": 300}]}
    >>> schedule = wb.simulate(tasks, cluster).schedule
    >>> wb.audit(schedule, tasks, cluster)
    []
    >>> wb.audit(schedule, tasks.assign(duration=7200), cluster)
    ['task 0 is reported complete with work undone (1 in all)']
    """
    check_is_schedule(schedule)
    workload.check(tasks)
    tasks = coverage.clipped(tasks, schedule.start)
    cluster = read_cluster(cluster)
    servers = cluster.hardware().servers
    # The later checks index by task and server, so they need the tables to be well formed.
    problems = malformed(schedule, len(tasks), len(servers))
    if problems:
        return problems
    return _report(
        _placements(schedule, tasks, servers),
        _work(schedule, tasks),
        _limits(schedule, tasks),
        _machines_and_jobs(schedule, tasks),
        _use(schedule, tasks),
        _slots(schedule, servers),
        _capacity(schedule, tasks, servers),
        _partitions(schedule, tasks, cluster),
        _states(schedule, servers),
        _levels(schedule, cluster),
        _shared_processors(schedule, tasks, cluster),
    )


def malformed(schedule: Schedule, tasks: int, servers: int) -> list[str]:
    """What keeps a schedule from being read as one of so many tasks on so many servers."""
    for table, columns in COLUMNS.items():
        for name in columns:
            if name not in getattr(schedule, table):
                return [f"the table {table} has no column {name!r}"]
    if len(schedule.outcomes) != tasks:
        return [f"{len(schedule.outcomes):,} outcomes for {tasks:,} tasks"]
    return _report(_form(schedule, tasks, servers))


def _report(*groups: Iterator[Check]) -> list[str]:
    problems = []
    for message, about, fails in chain(*groups):
        if fails.any():
            problems.append(f"{message.format(about[fails.argmax()])} ({fails.sum():,} in all)")
    return problems


def _form(schedule: Schedule, tasks: int, servers: int) -> Iterator[Check]:
    rows = schedule.placements
    task = integers(rows, "task")
    yield "task {} is placed but is not in the workload", task, (task < 0) | (task >= tasks)
    for table in (rows, schedule.states):
        server = integers(table, "server")
        yield "server {} is not in the cluster", server, (server < 0) | (server >= servers)
    sound = np.isfinite(rows.end - rows.start) & (rows.end >= rows.start) & (rows.cores > 0)
    yield "task {} ends before it starts, or has no cores or no time", task, ~sound.to_numpy()
    yield "task {} has no outcome", np.arange(tasks), schedule.codes < 0


def _placements(schedule: Schedule, tasks: pd.DataFrame, servers: np.recarray) -> Iterator[Check]:
    """Each placement agrees with its task's times, request and outcome, and with its server's speed."""
    rows = schedule.placements
    task = integers(rows, "task")
    start = floats(rows, "start")
    end = floats(rows, "end")
    cores = floats(rows, "cores")
    speed = workload.column(rows, "speed", 1.0)
    submit = floats(tasks, "submit")[task]
    wanted = floats(tasks, "cores")[task]
    deadline = workload.column(tasks, "deadline", np.inf)[task]
    outcome = schedule.codes[task]

    yield "task {} starts before it is submitted", task, start < submit - slack(start)
    if schedule.window == "whole":
        yield "task {} runs outside the metered window", task, (start < schedule.start) | (end > schedule.end)
    yield "task {} runs faster than its server", task, speed > servers.speed[rows.server] * (1 + TOLERANCE)
    yield "task {} has more cores than it asked for", task, cores > wanted * (1 + TOLERANCE)
    yield "task {} misses its deadline", task, (outcome == COMPLETED) & (end > deadline + slack(end))
    yield "task {} is rejected but runs", task, outcome == REJECTED


def _work(schedule: Schedule, tasks: pd.DataFrame) -> Iterator[Check]:
    """A completed task does all of its core seconds, and no task does more."""
    rows = schedule.placements
    task = integers(rows, "task")
    start = floats(rows, "start")
    end = floats(rows, "end")
    cores = floats(rows, "cores")
    speed = workload.column(rows, "speed", 1.0)
    needed = floats(tasks, "duration") * floats(tasks, "cores")
    done = np.bincount(task, (end - start) * cores * speed, len(tasks))
    margin = np.bincount(task, slack(end) * cores * speed, len(tasks)) + TOLERANCE * needed

    everyone = np.arange(len(tasks))
    completed = schedule.codes == COMPLETED
    yield "task {} is reported complete with work undone", everyone, completed & (done < needed - margin)
    yield "task {} does more work than it has", everyone, done > needed + margin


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
        cut_early = interrupted & (ran_s < timeout - slack(end))
        yield "task {} is interrupted before its timeout", everyone, cut_early

    if "nodes" in tasks:
        once_per_server = rows.drop_duplicates(["task", "server"])
        spanned = np.bincount(integers(once_per_server, "task"), minlength=len(tasks))
        too_few = (spanned > 0) & (spanned < workload.column(tasks, "nodes", 1))
        yield "task {} runs on fewer servers than its nodes", everyone, too_few


def _machines_and_jobs(schedule: Schedule, tasks: pd.DataFrame) -> Iterator[Check]:
    """The columns `machine` and `job`, if the schedule says that it obeys them."""
    if "machine" in schedule.obeys and "machine" in tasks:
        task = integers(schedule.placements, "task")
        machine = pd.to_numeric(tasks["machine"], errors="coerce").to_numpy(float)[task]
        yield "task {} is not on its machine", task, machine != integers(schedule.placements, "server")
    if "job" in schedule.obeys and "job" in tasks:
        rejected = pd.Series(schedule.codes == REJECTED)
        in_rejected_job = rejected.groupby(tasks["job"].to_numpy()).transform("max").eq(True)
        runs_anyway = (in_rejected_job & ~rejected).to_numpy()
        yield "task {} runs though part of its job is rejected", np.arange(len(tasks)), runs_anyway


def _use(schedule: Schedule, tasks: pd.DataFrame) -> Iterator[Check]:
    """The use that the meter will see is the workload's own."""
    if schedule.usage is None and "use" not in tasks and "usage" not in tasks:
        return
    cores = floats(tasks, "cores")
    metered = _mean_use(schedule.usage, cores)
    asked = _mean_use(workload.demand(tasks), cores)
    differs = (floats(tasks, "duration") > 0) & ~np.isclose(metered, asked, rtol=1e-6, atol=1e-12)
    yield "task {} is metered with another use than the workload's", np.arange(len(tasks)), differs


def _mean_use(usage: workload.Profiles | None, cores: np.ndarray) -> np.ndarray:
    """Each task's mean use of cores. It is NaN if the profiles are of another number of tasks."""
    if usage is None:
        return cores
    steps = np.diff(usage.offsets)
    if len(steps) != len(cores):
        return np.full(len(cores), np.nan)
    sums = np.zeros(len(steps))
    sums[steps > 0] = np.add.reduceat(usage.values, usage.offsets[:-1][steps > 0], dtype=float)
    return sums / steps.clip(1)


def _partitions(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> Iterator[Check]:
    """Each task runs on servers that its `partition` may use."""
    task = integers(schedule.placements, "task")
    partition, may_use = placement.allowed_pools(tasks, cluster)
    pool = cluster.hardware().servers.pool[integers(schedule.placements, "server")]
    yield "task {} runs outside its partition", task, ~may_use[partition[task], pool]


def _slots(schedule: Schedule, servers: np.recarray) -> Iterator[Check]:
    """In a slotted schedule tasks start on slots, and unless it overbooks, their use fits on their servers."""
    if not schedule.slotted:
        return
    rows = schedule.placements
    start = floats(rows, "start")
    slots = (start - rows.start.min()) / workload.SLOT_S
    off_slot = workload.SLOT_S * abs(slots - slots.round()) > slack(start)
    yield "task {} does not start on a slot", integers(rows, "task"), off_slot

    if schedule.overbooks:
        return
    over = np.zeros(len(servers), bool)
    for load in loads(schedule):
        used = load.rows
        long_enough = used.end - used.start > slack(floats(used, "end"))
        too_much = used.cores > servers.cores[used.server] * (1 + OVERFULL)
        over[used.server[long_enough & too_much]] = True
    yield "server {} is given more cores than it has", np.arange(len(servers)), over


def _capacity(schedule: Schedule, tasks: pd.DataFrame, servers: np.recarray) -> Iterator[Check]:
    """What tasks hold of each resource fits on their servers."""
    rows = schedule.placements
    task = integers(rows, "task")
    reserved = tasks.columns.intersection([name for name in RESOURCES if servers[name].any()])
    if schedule.slotted:
        reserved = reserved.drop("cores")  # it packs by use, and not by request
    share = floats(rows, "cores") / floats(tasks, "cores")[task]
    for name in reserved:
        held = workload.column(tasks, name, 0.0)[task] * share
        capacity = np.ascontiguousarray(servers[name])
        over = _overfilled(schedule.timeline, integers(rows, "server"), held, capacity)
        yield f"server {{}} is given more {name} than it has", np.arange(len(servers)), over
        if name == "gpus":
            differs = ~np.isclose(workload.column(rows, "gpus", 0), held)
            yield "task {} is metered with other gpus than it asked for", task, differs


@kernel
def _overfilled(changes: Timeline, server: np.ndarray, held: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """Whether each server holds more than its capacity for any length of time."""
    used = np.zeros(len(capacity))
    tasks = np.zeros(len(capacity))
    since = np.full(len(capacity), -np.inf)
    over = np.zeros(len(capacity), np.bool_)
    for i in range(len(changes.time)):
        row, sign = entry(changes, i)
        s = server[row]
        if changes.time[i] > since[s] and used[s] > capacity[s] + TOLERANCE * (capacity[s] + tasks[s]):
            over[s] = True
        tasks[s] += sign
        used[s] = used[s] + sign * held[row] if tasks[s] else 0.0
        since[s] = changes.time[i]
    return over


def _states(schedule: Schedule, servers: np.recarray) -> Iterator[Check]:
    """Servers wake, boot and sleep in that order, and tasks run only on those that are ready."""
    states = schedule.states.sort_values(["server", "wake", "sleep"])
    server = integers(states, "server")
    wake = floats(states, "wake")
    ready = floats(states, "ready")
    sleep = floats(states, "sleep")
    in_order = (ready >= wake + servers.boot_s[server] - slack(ready)) & (sleep >= wake)
    yield "server {} is ready before it has booted, or sleeps before it wakes", server, ~in_order
    yield "server {} is woken while awake", server[1:], (server[1:] == server[:-1]) & (wake[1:] < sleep[:-1])

    # Beside each placement, put the last period in which its server became ready before it started.
    rows = schedule.placements[["task", "server", "start", "end"]].astype({"server": int, "start": float})
    states = states.astype({"server": int, "ready": float}).sort_values("ready", kind="stable")
    found = pd.merge_asof(rows.sort_values("start"), states, left_on="start", right_on="ready", by="server")
    is_awake = (found.end <= found.sleep).to_numpy()
    yield "task {} runs on a server that is not awake", found.task.to_numpy(), ~is_awake


def _levels(schedule: Schedule, cluster: Cluster) -> Iterator[Check]:
    """Each task runs at a level of its server."""
    rows = schedule.placements
    if "speed" not in rows:
        return
    speed = floats(rows, "speed")
    off_level = np.zeros(len(rows), bool)
    for levels, own in cluster.levels_of(rows):
        level = levels.reaching(speed[own])
        off_level[own] = ~np.isclose(speed[own], levels.speeds[level], TOLERANCE)
    if off_level.any():  # the parts of a wide job all keep the pace of one of them
        parts = pd.Series(off_level, rows.index).groupby([rows.task, rows.start])
        off_level = parts.transform("all").to_numpy()
    yield "task {} runs at a speed that is not a level", integers(rows, "task"), off_level


def _shared_processors(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> Iterator[Check]:
    """A processor of one core, which whole tasks share, runs at one level at a time."""
    rows = schedule.placements
    if "speed" not in rows:
        return
    kinds = cluster.hardware().servers.kind[rows.server]
    is_processor = np.array([kind.has_levels and kind.cpus == 1 for kind in cluster.servers])[kinds]
    is_whole = floats(tasks, "cores")[rows.task] == 1
    is_single = workload.column(tasks, "nodes", 1)[rows.task] <= 1
    shared = rows[is_processor & is_whole & is_single & (rows.end > rows.start)]
    shared = shared.sort_values(["server", "start"])
    overlaps = shared.start < shared.groupby("server").end.cummax().shift()
    clash = overlaps & (shared.server.diff() == 0) & (shared.speed.diff() != 0)
    yield "server {} runs at two speeds at once", integers(shared, "server"), clash.to_numpy()
