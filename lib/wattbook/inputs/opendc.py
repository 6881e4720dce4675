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


def read(paths: list[Path], selection: Selection) -> Iterator[pd.DataFrame]:
    """Times are milliseconds. Memory is KiB, as OpenDC's loader and its own traces have it, though its manual says MB.

    Fragments become a `usage` profile, in steps of their usual length. They follow each other from a task's start,
    and after the last it uses nothing. A task with no fragments uses all its cores.
    """
    spelling = Spelling(".")
    for part, path in enumerate(paths):
        batch = _whole(path, TASKS + [name for name in OPTIONAL if name in delimited.parquet_names(path)])
        submit = _seconds(batch, "submission_time", spelling)
        duration, cores, mhz, memory = (spelling.numbers(batch, name) for name in TASKS[2:])
        tasks = pd.DataFrame(
            {"submit": submit, "duration": duration / 1000, "cores": cores, "memory": memory / 2**20}
        )
        tasks = selection.take(
            tasks.assign(job=batch.table["id"].to_pandas(), **_optional(batch, spelling, selection)),
            batch,
            part,
            {"no CPUs": cores == 0},
        )
        if (fragments := path.with_name("fragments.parquet")).exists() and len(tasks):
            tasks = _with_usage(tasks, (mhz / cores)[tasks.index], _whole(fragments, FRAGMENTS), selection)
        yield tasks


def _seconds(batch: Batch, name: str, spelling: Spelling) -> np.ndarray:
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
    if "parents" in table.column_names and (count := sum(map(bool, table["parents"].to_pylist()))):
        selection.notes.append(
            f"{count:,} task(s) have parents. Dependencies are not enforced: each task may start when it is submitted."
        )
    return found


def _whole(path: Path, names: list[str]) -> Batch:
    layout = delimited.Layout(",", delimited.parquet_names(path))
    if missing := [name for name in names if name not in layout.names]:
        raise InputError(f"{path}: not OpenDC's table, since it has no column {missing[0]!r}")
    tables = [batch.table for batch in delimited.batches(path, layout, names)]
    if not tables:
        raise InputError(f"{path}: the table has no rows")
    return Batch(path, pa.concat_tables(tables), 1 + np.arange(sum(map(len, tables))), "row")


def _with_usage(
    tasks: pd.DataFrame, core_mhz: np.ndarray, fragments: Batch, selection: Selection
) -> pd.DataFrame:
    rows = fragments.table.to_pandas()
    if (
        wrong := ~((rows.duration >= 0) & rows.cpu_usage.between(0, 1e12))
    ).any() or tasks.job.duplicated().any():
        raise InputError(
            f"{fragments.place(wrong.argmax())}: needs unique task ids, and durations and use of zero or more"
        )
    rows["task"] = pd.Index(tasks.job).get_indexer(rows.id)
    selection.omit("fragments of tasks that are not read", (rows.task < 0).sum(), 0)
    rows = rows[rows.task >= 0].sort_values("task", kind="stable")
    step_s, seconds = max(np.nan_to_num(rows.duration.median()) / 1000, 1.0), rows.duration.to_numpy() / 1000
    # All tasks' fragments lie end to end on one clock, and each step takes the work done within it.
    clock, work = np.append(0, seconds.cumsum()), np.append(0, (seconds * rows.cpu_usage.to_numpy()).cumsum())
    spans = np.bincount(rows.task, seconds, len(tasks))
    counts = np.ceil(tasks.duration.to_numpy() / step_s).astype(np.int64)
    workload.refuse_too_many(counts.sum() / 20, fragments.path, " (a task for every 20 steps of use)")
    task, offsets = np.arange(len(tasks)).repeat(counts), np.append(0, counts.cumsum())
    begins = step_s * (np.arange(offsets[-1]) - offsets[task])
    done = [
        np.interp((spans.cumsum() - spans)[task] + np.minimum(t, spans[task]), clock, work)
        for t in (begins, begins + step_s)
    ]
    cores = tasks.cores.to_numpy()[task]
    use = np.where(spans[task] > 0, ((done[1] - done[0]) / step_s / core_mhz[task]).clip(0, cores), cores)
    return tasks.assign(
        usage=workload.Profiles(offsets, use.astype(np.float32)).column(), usage_step_s=step_s
    )
