"""From bags of tasks, a cluster and a policy to a schedule: the plain Python front of the deadline engine."""

import numpy as np
import pandas as pd

from wattbook import dvs, progress
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, REJECTED, Schedule, always_awake, outcome_table
from wattbook.engines import compiling
from wattbook.engines.deadline import engine
from wattbook.engines.deadline.processors import ENTRY, Levels
from wattbook.engines.record import Policy
from wattbook.errors import InputError

FIELDS = ENTRY.names or ()


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    *,
    awake: str = "always",
    seed: int = 0,
    compiled: bool = True,
) -> Schedule:
    """Run the engine. The processors are always on, and nothing here is random.

    The policy's rule `levels` is the slice of the levels that it may use. The setting `longest_first` places a job's
    tasks in that order. A job is rejected if it adds more energy than it is worth: `work_value` times its own work,
    plus `job_value` times the mean work of the jobs so far, both at the top level.
    """
    if not isinstance(awake, str) or awake != "always":
        raise InputError(f"{policy.name} keeps its processors on, so awake can only be 'always'")
    work_value = policy.settings["work_value"]
    job_value = policy.settings["job_value"]
    if not (work_value >= 0 and 0 <= job_value < np.inf):
        raise InputError(f"work_value and job_value must be zero or more, not {work_value} and {job_value}")
    compiling.check(policy, FIELDS, [])
    levels = _levels(cluster, policy.rules["levels"])
    job = _jobs(tasks)
    submit, work, due = (workload.column(tasks, name, np.nan) for name in ("submit", "duration", "deadline"))
    origin = workload.first_submission(tasks)  # times near zero keep their precision
    order = np.lexsort((-work, job, submit) if policy.settings["longest_first"] else (job, submit))
    jobs = engine.Jobs(
        number=order,
        firsts=np.append(np.flatnonzero(np.diff(job[order], prepend=-1)), len(order)),
        submit=submit[order] - origin,
        work=work[order],
        due=due[order] - origin,
        per_work=work_value * levels.costs[-1],
        per_job=job_value * levels.costs[-1],
    )

    depth = 16
    count = 4 * len(tasks)
    while True:  # the most tasks on a processor, and the number of rows, are found by trying
        books = _open_books(len(tasks), cluster.size, depth, count)
        shown = progress.Work(policy.name, len(tasks), "tasks", books.accepted.sum)
        count = compiling.run_with(engine.run, policy, (jobs, levels, books), compiled, FIELDS, {}, shown)
        if count == engine.TOO_DEEP:
            depth *= 4
            count = len(books.rows)
        elif count <= len(books.rows):
            break

    placements = pd.DataFrame(books.rows[:count])
    placements[["start", "end"]] += origin
    started = np.where(books.accepted & (work == 0), submit, np.nan)
    np.fmin.at(started, books.rows["task"][:count], placements.start.to_numpy())
    outcomes = outcome_table(np.where(books.accepted, COMPLETED, REJECTED), started - submit)
    states = always_awake(cluster.size)
    end = max(placements.end.to_numpy().max(initial=origin), submit[books.accepted].max(initial=origin))
    return Schedule(placements, states, outcomes, origin, float(end), obeys=frozenset(["job"]))


def _open_books(tasks: int, processors: int, depth: int, rows: int) -> engine.Books:
    return engine.Books(
        held=np.empty((processors, depth), ENTRY).view(np.recarray),
        held_sizes=np.zeros(processors, np.int64),
        since=np.zeros(processors),
        trial=np.empty((processors, depth), ENTRY).view(np.recarray),
        trial_sizes=np.zeros(processors, np.int64),
        spare=np.empty(depth, ENTRY).view(np.recarray),
        surveys=np.zeros(processors, engine.SURVEY).view(np.recarray),
        rows=np.empty(rows, engine.ROW).view(np.recarray),
        written=np.zeros(1, np.int64),
        accepted=np.zeros(tasks, bool),
    )


def _levels(cluster: Cluster, used: slice) -> Levels:
    first = cluster.servers[0]
    wanted = first.levels, first.measured_levels, 1, 1
    alike = all(
        (kind.levels, kind.measured_levels, kind.cpus, kind.speed) == wanted for kind in cluster.servers
    )
    if not (first.has_levels and alike):
        raise InputError(
            "a DVS policy needs servers of one core and speed 1 that share their levels, as in the cluster 'dvs'"
        )
    speeds, costs = (values[used].copy() for values in first.operating_points())
    floors = dvs.least_energy(np.linspace(0, 1, 513), speeds, costs) * (1 - 1e-6)
    return Levels(speeds, costs, floors)


def _jobs(tasks: pd.DataFrame) -> np.ndarray:
    """Each task's job, numbered by first appearance. A task without one is a job of its own."""
    job, own = pd.factorize(tasks["job"])[0] if "job" in tasks else -1, np.arange(len(tasks))
    _, first, job = np.unique(np.where(job < 0, ~own, job), return_index=True, return_inverse=True)
    submit, due, first = tasks["submit"].to_numpy(), tasks["deadline"].to_numpy(), first[job]
    faults = {
        "must use one core": tasks["cores"].to_numpy() != 1,
        "has its deadline before its submission; a deadline is a time, not a duration": due < submit,
        "differs from the rest of its job in submit or deadline": (submit != submit[first])
        | (due != due[first]),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"task {rows.argmax()} {fault}")
    return first
