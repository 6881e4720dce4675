"""The audit: is a schedule possible, and does it do the work that it reports?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from wattbook import dvs, workload
from wattbook.cluster import Cluster
from wattbook.jit import kernel
from wattbook.loads import loads
from wattbook.schedule import OUTCOMES, OVERFULL, Schedule, Timeline, entry, floats, integers

Check = tuple[str, np.ndarray, np.ndarray]  # a rule, whom each entry is about, and which entries break it
TOLERANCE = 1e-9


def audit(schedule: Schedule, tasks: pd.DataFrame, cluster: Cluster) -> list[str]:
    """The rules that a schedule breaks, each with a count and a first example. Empty when it is sound."""
    workload.check(tasks)
    servers = cluster.hardware().servers
    if len(schedule.outcomes) != len(tasks):
        return [f"{len(schedule.outcomes):,} outcomes for {len(tasks):,} tasks"]
    # The later checks index by task and server, so they need the tables to be well formed.
    return _report(_form(schedule, len(tasks), len(servers))) or _report(
        _work(schedule, tasks, servers),
        _capacity(schedule, tasks, servers),
        _states(schedule, servers),
        _levels(schedule, cluster),
    )


def _report(*groups: Iterator[Check]) -> list[str]:
    checks = (check for group in groups for check in group)
    return [
        f"{rule.format(who[bad.argmax()])} ({bad.sum():,} in all)" for rule, who, bad in checks if bad.any()
    ]


def _slack(times: np.ndarray) -> np.ndarray:
    """What rounding can do to a time of this size."""
    return TOLERANCE + 16 * np.spacing(np.abs(np.nan_to_num(times, posinf=0, neginf=0)))


def _form(schedule: Schedule, tasks: int, servers: int) -> Iterator[Check]:
    rows, states = schedule.placements, schedule.states
    task, server = integers(rows, "task"), integers(rows, "server")
    yield "task {} is placed but is not in the workload", task, (task < 0) | (task >= tasks)
    for named in (server, integers(states, "server")):
        yield "server {} is not in the cluster", named, (named < 0) | (named >= servers)
    sound = np.isfinite(rows.end - rows.start) & (rows.end >= rows.start) & (rows.cores > 0)
    yield "task {} ends before it starts, or has no cores or no time", task, ~sound.to_numpy()
    yield "task {} has no outcome", np.arange(tasks), ~schedule.outcomes.outcome.isin(OUTCOMES).to_numpy()


def _work(schedule: Schedule, tasks: pd.DataFrame, servers: np.recarray) -> Iterator[Check]:
    rows, everyone = schedule.placements, np.arange(len(tasks))
    task, start, end, cores = (
        integers(rows, "task"),
        *(floats(rows, name) for name in ("start", "end", "cores")),
    )
    submit, duration, wanted = (floats(tasks, name) for name in workload.REQUIRED)
    if schedule.slotted:  # a task holds whole slots
        duration = np.ceil(duration / workload.SLOT_S) * workload.SLOT_S
    speed = workload.column(rows, "speed", 1.0)
    completed, rejected = (schedule.outcomes.outcome.eq(name).to_numpy() for name in OUTCOMES[:2])
    deadline = workload.column(tasks, "deadline", np.inf)[task]

    yield "task {} starts before it is submitted", task, start < submit[task] - _slack(start)
    yield "task {} runs outside the metered window", task, (start < schedule.start) | (end > schedule.end)
    yield "task {} runs faster than its server", task, speed > servers.speed[rows.server] * (1 + TOLERANCE)
    yield "task {} has more cores than it asked for", task, cores > wanted[task] * (1 + TOLERANCE)
    yield "task {} misses its deadline", task, completed[task] & (end > deadline + _slack(end))
    yield "task {} is rejected but runs", task, rejected[task]
    done = np.bincount(task, (end - start) * cores * speed, len(tasks))
    slack = np.bincount(task, _slack(end) * cores * speed, len(tasks)) + TOLERANCE * duration * wanted
    yield (
        "task {} is reported complete with work undone",
        everyone,
        completed & (done < duration * wanted - slack),
    )
    yield "task {} does more work than it has", everyone, done > duration * wanted + slack


def _capacity(schedule: Schedule, tasks: pd.DataFrame, servers: np.recarray) -> Iterator[Check]:
    rows = schedule.placements
    task, server, cores = integers(rows, "task"), integers(rows, "server"), floats(rows, "cores")
    if schedule.slotted:
        yield (
            "task {} does not start on a slot",
            task,
            (floats(rows, "start") - rows.start.min()) % workload.SLOT_S != 0,
        )
        over = np.zeros(len(servers), bool)
        for _, _, used, _ in () if schedule.overbooks else loads(schedule):
            over[used.server[used.cores > servers.cores[used.server] * (1 + OVERFULL)]] = True
        yield "server {} is given more cores than it has", np.arange(len(servers)), over
        return
    share = cores / floats(tasks, "cores")[task]
    for name in tasks.columns.intersection(["cores", "memory", "storage"]):
        held = workload.column(tasks, name, 0.0)[task] * share
        over = _overfilled(schedule.timeline, server, held, np.ascontiguousarray(servers[name]))
        yield f"server {{}} is given more {name} than it has", np.arange(len(servers)), over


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
    booted = ready >= wake + servers.boot_s[server] - _slack(ready)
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


def _levels(schedule: Schedule, cluster: Cluster) -> Iterator[Check]:
    rows = schedule.placements
    for number, kind in enumerate(cluster.servers):
        if kind.levels and "speed" in rows:
            own, possible = (
                rows[cluster.hardware().servers.kind[rows.server] == number],
                kind.operating_points()[0],
            )
            nearest = possible[
                np.minimum(dvs.lowest_level(floats(own, "speed"), possible), len(possible) - 1)
            ]
            yield (
                "task {} runs at a speed that is not a level",
                integers(own, "task"),
                ~np.isclose(own.speed, nearest, TOLERANCE),
            )
            own = own[own.end > own.start].sort_values(["server", "start"])
            clash = (
                (own.start < own.groupby("server").end.cummax().shift())
                & (own.server.diff() == 0)
                & (own.speed.diff() != 0)
            )
            yield "server {} runs at two speeds at once", integers(own, "server"), clash.to_numpy()
