"""From a workload, a cluster and a policy to a schedule: the plain Python front of the event engine."""

import inspect
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from wattbook import jit, stopping
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import Schedule, outcome_table, table
from wattbook.core.workload import read_only
from wattbook.engines import inspecting
from wattbook.engines.compiling import MUST_RETURN, UNCOMPILED, compiled_run, refuse_writing
from wattbook.engines.event import backfilling, engine, heap, interface, placing
from wattbook.engines.event.fleet import STINT, Fleet, grains
from wattbook.engines.record import Policy
from wattbook.errors import InputError, PolicyError, line_in, unknown

QUEUES = ["fifo", "priority", "easy"]
RESOURCES = ["cores", "memory", "storage"]
QUICK = 5_000_000  # tasks times servers that any built-in gets through in a fraction of a second
Awake: TypeAlias = str | pd.DataFrame


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    *,
    queue: str = "fifo",
    queue_limit: int | None = None,
    awake: Awake = "on-demand",
    ranking: Any = None,
    seed: int = 0,
    compiled: bool = True,
) -> Schedule:
    """Run the engine. `wattbook.simulate` describes the options."""
    if queue not in QUEUES:
        raise unknown("queue", queue, QUEUES)
    if queue_limit is not None and not (
        isinstance(queue_limit, Real) and queue_limit >= 0 and queue_limit % 1 == 0
    ):
        raise InputError(f"queue_limit must be a whole number, zero or more, not {queue_limit!r}")
    origin = workload.first_submission(tasks)
    servers, state = interface.prepare(cluster.hardware(), list(policy.numbers().values()), origin)
    columns = _columns(tasks, servers, queue, seed)
    plan = _plan(awake, ranking, len(servers))
    if len(plan.times):
        servers.open = False
        state.groups.spare = 0
    rows = int(columns.parts.sum())
    workload.refuse_too_many(rows, "the workload, with a task for each server that a job spans")
    boots = int(np.diff(plan.counts, prepend=0).clip(0).sum())
    wakings = boots if len(plan.times) else rows
    stints = np.empty(wakings, STINT).view(np.recarray)
    fleet = Fleet(servers, state, stints, np.zeros(1, np.int64), heap.empty(len(servers)))
    books = placing.open_books(columns, rows, servers, boots)
    limit = len(tasks) if queue_limit is None else min(int(queue_limit), len(tasks))
    easy = backfilling.prepare(servers, rows) if queue == "easy" else None
    _run(policy, compiled and not jit.DISABLED, (columns, plan, limit, easy, fleet, books))
    return replace(_tables(columns, fleet, books, origin), usage=workload.demand(tasks))


def _columns(tasks: pd.DataFrame, servers: np.recarray, queue: str, seed: int) -> placing.Tasks:
    given = {name: workload.column(tasks, name, np.nan) for name in workload.REQUIRED}
    defaults: dict[str, Any] = {
        "estimate": given["duration"],
        "memory": 0,
        "storage": 0,
        "priority": 10,
        "deadline": np.inf,
        "timeout": np.inf,
    }
    given |= {name: workload.column(tasks, name, default) for name, default in defaults.items()}
    parts = _parts([given[name] for name in RESOURCES], workload.column(tasks, "nodes", 0), servers)
    if parts.max(initial=1) > 1:
        given |= {name: given[name] / np.maximum(parts, 1) for name in RESOURCES}
    release = given["submit"]
    if "release" in tasks:
        release = np.maximum(workload.column(tasks, "release", 0), release)
    wanted, arrivals = (given["duration"] > 0) & (parts > 0), np.arange(len(tasks), dtype=np.int32)
    if not (wanted.all() and (release[1:] >= release[:-1]).all()):
        arrivals = arrivals[wanted][np.argsort(release[wanted], kind="stable")]
        release = release[arrivals]
    rank = np.arange(len(arrivals), dtype=float)
    if queue == "priority":
        rank[np.argsort(given["priority"][arrivals], kind="stable")] = rank.copy()
    given |= {
        "release": release,
        "rank": rank,
        "parts": parts,
        "draw": np.random.default_rng(seed).random(len(tasks)),
    }
    return placing.Tasks(arrivals=arrivals, **{name: read_only(values) for name, values in given.items()})


def _parts(requests: list[np.ndarray], nodes: np.ndarray, servers: np.recarray) -> np.ndarray:
    """Over how many servers each task is split, or 0 if it can never fit.

    That is its `nodes` if it states them. Otherwise it is as few as hold its cores and, if that is more than one,
    its memory and storage too.
    """
    sizes = np.column_stack([servers[name] for name in RESOURCES])
    most = [values.max(initial=0) for values in requests]
    if nodes.max(initial=1) <= 1 and (sizes >= most).all(axis=1).any():
        return np.broadcast_to(1.0, len(nodes))
    sizes, counts = np.unique(sizes, axis=0, return_counts=True)
    parts, open_ = np.zeros(len(nodes)), np.flatnonzero(requests[0] <= servers.cores.sum() * (1 + 1e-9))
    for size in sizes[::-1]:
        if not len(open_):
            break
        asked = [values[open_] for values in requests]
        by_cores, *by_others = (
            np.ceil(values / room - 1e-9) for values, room in zip(asked, size, strict=True)
        )
        fewest = np.where(by_cores > 1, np.maximum.reduce([by_cores, *by_others]), 1)
        needed = np.where(nodes[open_] > 0, np.ceil(nodes[open_]), fewest)
        fit = np.logical_and.reduce(
            [grains(values / needed) <= room for values, room in zip(asked, size, strict=True)]
        )
        if fit.any():
            fit &= needed <= counts[(sizes >= size).all(axis=1)].sum()
            parts[open_[fit]], open_ = needed[fit], open_[~fit]
    return parts


def _plan(awake: Awake, ranking: Any, size: int) -> engine.Plan:
    order = np.arange(size) if ranking is None else np.array(ranking)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(size)):
        raise InputError(f"ranking must list each server from 0 to {size - 1} once")
    order = order.astype(np.int64)
    if not isinstance(awake, pd.DataFrame):
        if awake not in ("on-demand", "always"):
            raise unknown("awake plan", awake, ["on-demand", "always"])
        if ranking is not None and awake == "on-demand":
            raise InputError("ranking orders the servers for scaling patterns, so give it with awake")
        steps = int(awake == "always")
        return engine.Plan(np.full(steps, -np.inf), np.full(steps, size, np.int64), order)
    if awake.empty or not {"n", "start"} <= set(awake):
        raise InputError("scaling patterns need rows with the columns n and start")
    times, counts = np.array(awake["start"], float), np.array(awake["n"], float)
    if not np.isin(counts, np.arange(size + 1)).all():
        raise InputError(f"each pattern's n must be a whole number from 0 to the cluster's {size} servers")
    if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
        raise InputError("the patterns' starts must be seconds that rise")
    if "end" in awake and not np.allclose(awake["end"].iloc[:-1], times[1:], rtol=0):
        raise InputError("each pattern must end where the next one starts")
    times[:1] = -np.inf  # the first pattern is in force from the outset
    return engine.Plan(times, counts.astype(np.int64), order)


def _run(policy: Policy, compiled: bool, arguments: tuple) -> None:
    tasks, _, _, easy, fleet, books = arguments
    is_users = not inspecting.is_built_in(policy.choose)
    parameters = inspecting.parameters(policy.choose)
    if is_users:
        refuse_writing(policy.choose)
    for name, default in parameters.items():
        if default is inspect.Parameter.empty and name not in policy.settings:
            raise PolicyError(f"policy {policy.name} needs its setting {name}, as in wb.policy(f, {name}=1)")
    if compiled:
        run = compiled_run(policy, arguments)
        # Making a run stoppable takes a tenth of a small one's time, so those that surely end at once go without.
        if is_users or easy or len(tasks.submit) * len(fleet.servers) > QUICK:
            run = partial(stopping.run, run)
    else:
        settings = {name: value for name, value in policy.numbers().items() if name in parameters}
        run = partial(engine.run, partial(_whole_number, policy, settings), *arguments)
    task = books.offer[0]
    try:
        status = run()
    except (PolicyError, MemoryError, stopping.Stopped):
        raise
    except Exception as error:
        line = line_in(policy.choose.__code__.co_filename, error) if inspect.isfunction(policy.choose) else ""
        hint = f". To see the line, {UNCOMPILED}" if compiled else ""
        raise PolicyError(
            f"policy {policy.name}{line} raised {type(error).__name__}: {error} (task {task.number}, {task.now:g} s){hint}"
        ) from error
    s, about = (
        books.chosen[0],
        f"task {task.number} ({task.cores:g} cores, {task.memory:g} GiB) at {task.now:g} s",
    )
    if status == placing.STALLED:
        raise PolicyError(f"policy {policy.name} left {about} waiting for ever, though a server has room")
    if status == placing.NO_SUCH_SERVER:
        raise PolicyError(
            f"policy {policy.name} chose server {s} for {about}, but the servers are 0 to {len(fleet.servers) - 1}"
        )
    if status == placing.DOES_NOT_FIT:
        server = fleet.servers[s]
        room = f"has {server.free_cores:g} cores, {server.free_memory:g} GiB and {server.free_storage:g} GiB of storage free"
        raise PolicyError(
            f"policy {policy.name} chose server {s} for {about}, which does not fit: the server "
            f"{room if server.open else 'is closed to it'}. Check wb.fits(task, server) first"
        )


def _whole_number(policy: Policy, settings: dict[str, float], *arguments: object) -> int:
    s = policy.choose(*arguments, **settings)
    if isinstance(s, bool) or not isinstance(s, int | np.integer):
        raise PolicyError(
            f"policy {policy.name} {MUST_RETURN}, not {'the server itself' if isinstance(s, np.void) else repr(s)}"
        )
    return int(s)


def _tables(tasks: placing.Tasks, fleet: Fleet, books: placing.Books, start: float) -> Schedule:
    rows = {name: getattr(books, name)[: books.rows[0]] for name in ("task", "server", "start", "end")}
    rows["cores"] = tasks.cores[rows["task"]]
    if len(books.speed):
        rows["speed"] = books.speed[: books.rows[0]]
    end = float(max(rows["end"].max(initial=start), tasks.submit[tasks.duration == 0].max(initial=start)))
    states = {name: fleet.stints[name][: fleet.wakings[0]].copy() for name in STINT.names or ()}
    return Schedule(table(rows), table(states), outcome_table(books.outcome, books.wait), start, end)
