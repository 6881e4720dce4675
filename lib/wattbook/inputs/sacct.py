"""Slurm's accounting, from ``sacct --parsable2``.

`sacct_rows` splits the text into fields, `sacct_fields` turns those into numbers, and this module makes tasks of them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs import sacct_rows, sacct_use
from wattbook.inputs.delimited import Batch
from wattbook.inputs.sacct_fields import Fields, first_known
from wattbook.inputs.sacct_rows import layout as layout
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse_day_numbers

ENOUGH_JOBS = 20  # for a log with a single user to be suspect
ONE_USER = "The log holds one user's jobs. Under PrivateData=jobs, sacct --allusers shows others' only to an operator."


def read(
    paths: list[Path],
    selection: Selection,
    timezone: str = "UTC",
    day_first: bool | None = None,
    total_cpu: bool = True,
    node_list: bool = True,
) -> Iterator[pd.DataFrame]:
    """Each run of a job that has ended is a task, however it ended. Stamps are in the cluster's `timezone`.

    The time limit is the estimate, and Eligible is the release. A requeued job is a task for each run, and an
    array a task for each member. A row that cannot be read is left out and counted.

    With `total_cpu`, TotalCPU gives the column `use`. With `node_list`, NodeList gives `logged_hosts`.
    """
    for name, switch in {"total_cpu": total_cpu, "node_list": node_list}.items():
        if not isinstance(switch, bool):
            raise InputError(f"{name} must be true or false, not {switch!r}")
    spelling = Spelling(".", day_first, timezone)
    seen: set[int] = set()
    killed: set[str] = set()
    tables = []
    for part, path in enumerate(paths):
        unreadable = sacct_rows.UnreadableRows(path)
        for batch in sacct_rows.batches(path, unreadable):
            killed.update(sacct_use.killed_jobs(batch.table))
            fields = Fields(_without_steps(batch, spelling, selection), spelling)
            tasks, faults = _tasks(fields)
            if node_list and fields.has("nodelist"):
                tasks["logged_hosts"] = fields.hosts()
            has_bad_value = unreadable.count_bad_values(fields)
            faults = {unreadable.reason: has_bad_value, **faults, "listed twice": _seen_before(tasks, seen)}
            tasks = selection.take(tasks, fields.batch, part, faults)
            tables.append(_with_array_members(tasks, selection, path))
        unreadable.close(selection)
    selection.used_timezone = spelling.used_timezone
    if selection.kept >= ENOUGH_JOBS and _has_one_user(tables):
        selection.notes.append(ONE_USER)
    if total_cpu:  # only now, since a job's steps may come in a later batch
        tables, notes = sacct_use.with_use(tables, killed)
        selection.notes += notes
    yield from tables


def _without_steps(batch: Batch, spelling: Spelling, selection: Selection) -> Batch:
    """The rows of whole jobs. Those of their steps, such as 7.batch, are counted as left out."""
    is_step = pc.match_substring(batch.table["jobid"], ".").to_numpy()
    if not is_step.any():
        return batch
    steps = Fields(batch.only(is_step), spelling)
    core_s = np.nansum(steps.length_s("elapsed") * steps.count("alloccpus", "ncpus"))
    selection.omit("job steps, which repeat their job", is_step.sum(), core_s)
    return batch.only(~is_step)


def _has_one_user(tables: list[pd.DataFrame]) -> bool:
    users: set[str] = set()
    for tasks in tables:
        if "user" in tasks:
            users.update(tasks["user"].dropna().unique())
        if len(users) > 1:
            return False
    return len(users) == 1


def _tasks(fields: Fields) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A task for each row, and the reasons for which some are no tasks."""
    text = fields.batch.table
    submit, eligible, start, end = map(fields.moment, ["submit", "eligible", "start", "end"])
    refuse_day_numbers(fields.batch, "submit", submit)
    cores = first_known(fields.count("alloccpus", "ncpus"), fields.allocated("cpu"))
    nodes = first_known(fields.count("allocnodes", "nnodes"), fields.allocated("node"))
    # Elapsed is preferred, since it leaves out suspensions and does not depend on the time zone.
    duration_field = fields.first_of("elapsed", "elapsedraw") or "end"
    if duration_field == "end":
        duration = end - start - np.nan_to_num(fields.length_s("suspended"))
    else:
        duration = fields.length_s("elapsed")
    cpu_s = fields.length_s("totalcpu")
    tasks = pd.DataFrame(
        {
            "submit": submit,
            "duration": duration,
            "cores": cores,
            "nodes": nodes,
            "job": text["jobid"].to_pandas(),
            "estimate": _if_in_range(fields.length_s("timelimit", raw_s=60)),
            "memory": fields.memory_gib(cores, nodes),
            "release": _if_in_range(np.minimum(eligible, start)),
            "gpus": fields.gpus(nodes),
            "logged_wait": (start - submit).clip(0),
            "logged_cpu_s": np.where(cpu_s > 0, cpu_s, np.nan),  # it is zero in an export without steps
            "logged_kwh": _if_in_range(fields.energy_kwh()),
            **{name: text[name].to_pandas() for name in ("user", "account", "partition") if fields.has(name)},
        }
    )

    never_started = _never_started(fields, start, end)
    ran = ~never_started & ~np.isnan(end)
    fields.mark_unreadable("submit", ran & ~_in_range(submit))
    fields.mark_unreadable(duration_field, ran & ~_in_range(duration))
    too_large = (tasks[["cores", "nodes", "memory", "gpus"]] > workload.MAX_SECONDS).any(axis=1)
    fields.mark_unreadable("jobid", too_large.to_numpy())
    return tasks, {"never started": never_started, "still running": np.isnan(end), "no CPUs": ~(cores > 0)}


def _in_range(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= workload.MAX_SECONDS)


def _if_in_range(values: np.ndarray) -> np.ndarray:
    """The values, with NaN for those beyond any range, by which Slurm means that it has none."""
    return np.where(_in_range(values), values, np.nan)


def _never_started(fields: Fields, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Which jobs never ran. Up to Slurm 21.08, one that was cancelled while pending has its Start set to its End."""
    text = fields.batch.table
    may_have_been_pending = pc.match_substring(text["jobid"], "_[").to_numpy()
    if fields.has("state"):
        was_cancelled = pc.starts_with(text["state"], "cancelled", ignore_case=True).to_numpy()
        may_have_been_pending = may_have_been_pending | was_cancelled
    return np.isnan(start) | (may_have_been_pending & (start == end))


def _seen_before(tasks: pd.DataFrame, seen: set[int]) -> np.ndarray:
    """Which runs were listed before, as where two exports overlap. The others are added to `seen`."""
    jobs = np.fromiter(map(hash, tasks["job"].tolist()), np.int64, len(tasks))
    runs = pd.util.hash_pandas_object(tasks[["submit", "logged_wait"]].assign(job=jobs), index=False)
    listed = runs.tolist()
    repeated = runs.duplicated().to_numpy()
    if not seen.isdisjoint(listed):
        repeated = repeated | np.array([run in seen for run in listed], bool)
    seen.update(listed)
    return repeated


def _with_array_members(tasks: pd.DataFrame, selection: Selection, path: Path) -> pd.DataFrame:
    """The tasks, with each row that stands for a range of an array's members repeated for every member."""
    ranges = tasks["job"].str.contains("_[", regex=False).to_numpy()
    if not ranges.any():
        return tasks
    members = np.ones(len(tasks))
    members[ranges] = [_members(name) for name in tasks["job"][ranges]]
    selection.count(members.sum() - len(tasks), path)
    return tasks.loc[tasks.index.repeat(members.astype(int))]


def _members(job: str) -> int:
    """How many members an array such as 7_[1,4-10:2%5] has."""
    ranges = job.split("[")[1].split("%")[0]
    count = 0
    for first, last, step in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", ranges):
        count += len(range(int(first), int(last or first) + 1, max(int(step or 1), 1)))
    return count
