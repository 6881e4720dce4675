"""OpenDC's Parquet workloads: `tasks.parquet`, and `fragments.parquet` beside it if there is one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, is_dated

TASKS = ["id", "submission_time", "duration", "cpu_count", "cpu_capacity", "mem_capacity"]
OPTIONAL = ["deadline", "deferrable", "nature", "gpu_count", "parents"]
FRAGMENTS = ["id", "duration", "cpu_usage"]
STEPS_PER_TASK = 20  # so many steps of use count as one task towards the limit on a workload's size


def read(paths: list[Path], selection: Selection) -> Iterator[pd.DataFrame]:
    """Times are milliseconds. Memory is KiB, as OpenDC's loader and its own traces have it, though its manual says MB.

    Fragments become a `usage` profile, in steps of their usual length. They follow each other from a task's start,
    and after the last it uses nothing. A task with no fragments uses all its cores.
    """
    spelling = Spelling(".")
    for part, path in enumerate(paths):
        names = delimited.parquet_layout(path).names
        batch = _whole(path, TASKS + [name for name in OPTIONAL if name in names])
        tasks = pd.DataFrame(
            {
                "submit": _seconds(batch, "submission_time", spelling),
                "duration": spelling.numbers(batch, "duration") / 1000,
                "cores": spelling.numbers(batch, "cpu_count"),
                "memory": spelling.numbers(batch, "mem_capacity") / 2**20,
                "job": batch.table["id"].to_pandas(),
                **_optional(batch, spelling, selection),
            }
        )
        task_mhz = spelling.numbers(batch, "cpu_capacity")
        tasks = selection.take(tasks, batch, part, {"no CPUs": tasks.cores == 0})
        fragments_file = path.with_name("fragments.parquet")
        if fragments_file.exists() and len(tasks):
            core_mhz = task_mhz[tasks.index] / tasks.cores.to_numpy()
            fragments = _fragments(fragments_file, tasks, selection)
            tasks = _with_usage(tasks, core_mhz, fragments, fragments_file)
        yield tasks


def _seconds(batch: Batch, name: str, spelling: Spelling) -> np.ndarray:
    """A column of dates or of milliseconds, in seconds."""
    return spelling.moments(batch, name) / (1 if is_dated(batch.table[name]) else 1000)


def _optional(batch: Batch, spelling: Spelling, selection: Selection) -> dict[str, np.ndarray]:
    """Our columns for those that newer traces have. Dependencies have no counterpart, so they are reported."""
    table = batch.table
    found = {}
    if "deadline" in table.column_names:
        deadline = _seconds(batch, "deadline", spelling)
        found["deadline"] = np.where(deadline > 0, deadline, np.nan)  # -1 and 0 stand for none
    for name, word in (("nature", "deferrable"), ("deferrable", "true")):
        if name in table.column_names:
            may_wait = pc.is_in(pc.ascii_lower(table[name].cast(pa.string())), pa.array([word, "1"]))
            found["latency"] = np.where(may_wait.to_numpy(), 0.0, 2.0)
    if "gpu_count" in table.column_names:
        found["gpus"] = spelling.numbers(batch, "gpu_count").clip(0)
    parents = table["parents"].to_pylist() if "parents" in table.column_names else []
    count = len([own for own in parents if own])
    if count:
        selection.notes.append(
            f"{count:,} task(s) have parents. Dependencies are not enforced: each task may start when it is submitted."
        )
    return found


def _whole(path: Path, names: list[str]) -> Batch:
    layout = delimited.parquet_layout(path)
    for name in names:
        if name not in layout.names:
            raise InputError(f"{path}: not OpenDC's table, since it has no column {name!r}")
    return delimited.whole(path, layout, names)


def _fragments(path: Path, tasks: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    """The fragments of these tasks, in the order of the column `task`, which is their task's position."""
    batch = _whole(path, FRAGMENTS)
    fragments = batch.table.to_pandas()
    wrong = ~((fragments.duration >= 0) & fragments.cpu_usage.between(0, 1e12))
    if wrong.any() or tasks.job.duplicated().any():
        raise InputError(
            f"{batch.place(wrong.argmax())}: needs unique task ids, and durations and use of zero or more"
        )
    fragments["task"] = pd.Index(tasks.job).get_indexer(fragments.id)
    selection.omit("fragments of tasks that are not read", (fragments.task < 0).sum(), 0)
    return fragments[fragments.task >= 0].sort_values("task", kind="stable")


def _with_usage(
    tasks: pd.DataFrame, core_mhz: np.ndarray, fragments: pd.DataFrame, path: Path
) -> pd.DataFrame:
    """The tasks with the mean cores that they use in each step. A step is as long as the median fragment."""
    step_s = max(np.nan_to_num(fragments.duration.median()) / 1000, 1.0)
    steps = np.ceil(tasks.duration.to_numpy() / step_s).astype(np.int64)
    advice = f" (a task for every {STEPS_PER_TASK} steps of use)"
    workload.refuse_too_many(steps.sum() / STEPS_PER_TASK, path, advice)

    # Lay all tasks' fragments end to end on one clock. The work done so far, in MHz s, is then piecewise linear.
    seconds = fragments.duration.to_numpy() / 1000
    clock = np.append(0, seconds.cumsum())
    work = np.append(0, (seconds * fragments.cpu_usage.to_numpy()).cumsum())
    covered_s = np.bincount(fragments.task, seconds, len(tasks))
    origin_s = covered_s.cumsum() - covered_s

    # From here on, arrays have an entry for each step of each task.
    task = np.arange(len(tasks)).repeat(steps)
    offsets = np.append(0, steps.cumsum())
    begins_s = step_s * (np.arange(offsets[-1]) - offsets[task])

    def work_until(elapsed_s: np.ndarray) -> np.ndarray:
        return np.interp(origin_s[task] + np.minimum(elapsed_s, covered_s[task]), clock, work)

    mean_mhz = (work_until(begins_s + step_s) - work_until(begins_s)) / step_s
    cores = tasks.cores.to_numpy()[task]
    use = np.where(covered_s[task] > 0, (mean_mhz / core_mhz[task]).clip(0, cores), cores)
    usage = workload.Profiles(offsets, use.astype(np.float32))
    return tasks.assign(usage=usage.column(), usage_step_s=step_s)
