"""From bags of tasks, a cluster and a policy to a schedule: the plain Python front of the deadline engine."""

import numpy as np
import pandas as pd

from wattbook import dvs, progress
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, REJECTED, Schedule
from wattbook.engines import assembling, compiling
from wattbook.engines.deadline import engine
from wattbook.engines.deadline.processors import ENTRY, Levels
from wattbook.engines.record import Policy
from wattbook.errors import InputError

FIELDS = ENTRY.names or ()
# First guesses at the sizes of the engine's arrays. A run that outgrows them is made again with larger ones.
FIRST_DEPTH = 16  # tasks on one processor at a time
ROWS_PER_TASK = 4
FLOOR_STEPS = 512  # of `Levels.floors`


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
    _check(policy, awake)
    levels = _levels(cluster, policy.rules["levels"])
    # The engine counts from here, so that times keep their precision.
    origin = workload.first_submission(tasks)
    rows, accepted = _run(_jobs(tasks, policy, levels, origin), levels, cluster, policy, compiled)

    placements = {name: rows[name].copy() for name in engine.ROW.names or ()}
    placements["start"] += origin
    placements["end"] += origin
    submit = workload.column(tasks, "submit", np.nan)
    is_instant = workload.column(tasks, "duration", np.nan) == 0
    started = np.where(accepted & is_instant, submit, np.nan)
    np.fmin.at(started, placements["task"], placements["start"])
    codes = np.where(accepted, COMPLETED, REJECTED)
    states = assembling.always_awake(cluster)
    return assembling.assemble(submit, placements, states, codes, started - submit, obeys=frozenset(["job"]))


def _check(policy: Policy, awake: object) -> None:
    if not isinstance(awake, str) or awake != "always":
        raise InputError(f"{policy.name} keeps its processors on, so awake can only be 'always'")
    work_value = policy.settings["work_value"]
    job_value = policy.settings["job_value"]
    if not (work_value >= 0 and 0 <= job_value < np.inf):
        raise InputError(f"work_value and job_value must be zero or more, not {work_value} and {job_value}")
    compiling.check(policy, FIELDS, [])


def _run(
    jobs: engine.Jobs, levels: Levels, cluster: Cluster, policy: Policy, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The engine's rows of placements, and whether it accepted each task."""
    tasks = len(jobs.number)
    depth = FIRST_DEPTH
    rows = ROWS_PER_TASK * tasks
    while True:
        books = _open_books(tasks, cluster.size, depth, rows)
        shown = progress.Work(policy.name, tasks, "tasks", books.accepted.sum)
        written = compiling.run_with(engine.run, policy, (jobs, levels, books), compiled, FIELDS, {}, shown)
        if written == engine.TOO_DEEP:
            depth *= 4
        elif written > rows:
            rows = written
        else:
            return books.rows[:written], books.accepted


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
    """The `used` ones of the levels that all the processors share."""
    first = cluster.servers[0]
    same_levels = all(
        kind.levels == first.levels and kind.measured_levels == first.measured_levels
        for kind in cluster.servers
    )
    single_processors = all(kind.cpus == 1 and kind.speed == 1 for kind in cluster.servers)
    if not (first.has_levels and same_levels and single_processors):
        raise InputError(
            "a DVS policy needs servers of one core and speed 1 that share their levels, as in the cluster 'dvs'"
        )
    all_speeds, all_costs = first.operating_points()
    speeds = all_speeds[used].copy()
    costs = all_costs[used].copy()
    least = dvs.least_energy(np.linspace(0, 1, FLOOR_STEPS + 1), speeds, costs)
    return Levels(speeds, costs, floors=least * (1 - 1e-6))  # low enough to stay floors after rounding


def _jobs(tasks: pd.DataFrame, policy: Policy, levels: Levels, origin: float) -> engine.Jobs:
    """The tasks job by job, in order of submission, with times counted from `origin`."""
    job = _first_task_of_job(tasks)
    _check_tasks(tasks, job)
    submit = workload.column(tasks, "submit", np.nan)
    work = workload.column(tasks, "duration", np.nan)
    due = workload.column(tasks, "deadline", np.nan)
    keys = (-work, job, submit) if policy.settings["longest_first"] else (job, submit)
    order = np.lexsort(keys)  # by the last key first
    firsts = np.flatnonzero(np.diff(job[order], prepend=-1))
    return engine.Jobs(
        number=order,
        firsts=np.append(firsts, len(order)),
        submit=submit[order] - origin,
        work=work[order],
        due=due[order] - origin,
        per_work=policy.settings["work_value"] * levels.costs[-1],
        per_job=policy.settings["job_value"] * levels.costs[-1],
    )


def _first_task_of_job(tasks: pd.DataFrame) -> np.ndarray:
    """For each task, the row of its job's first task. A task without a job is a job of its own."""
    rows = np.arange(len(tasks))
    if "job" not in tasks:
        return rows
    codes, _ = pd.factorize(tasks["job"])
    codes = np.where(codes < 0, -1 - rows, codes)  # each empty cell gets a code that no other task has
    _, first_rows, job = np.unique(codes, return_index=True, return_inverse=True)
    return first_rows[job]


def _check_tasks(tasks: pd.DataFrame, first_of_job: np.ndarray) -> None:
    submit = tasks["submit"].to_numpy()
    due = tasks["deadline"].to_numpy()
    differs = (submit != submit[first_of_job]) | (due != due[first_of_job])
    faults = {
        "must use one core": tasks["cores"].to_numpy() != 1,
        "has its deadline before its submission; a deadline is a time, not a duration": due < submit,
        "differs from the rest of its job in submit or deadline": differs,
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"task {rows.argmax()} {fault}")
