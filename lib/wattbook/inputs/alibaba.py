"""Alibaba's 2018 cluster trace, table `batch_task`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse

NAMES = [
    "task_name",
    "instance_num",
    "job_name",
    "task_type",
    "status",
    "start_time",
    "end_time",
    "plan_cpu",
    "plan_mem",
]
NUMBERS = ["instance_num", "start_time", "end_time", "plan_cpu"]
STATES = pa.array(["terminated", "failed", "running", "waiting", "ready", "interrupted", "cancelled"])


class Rows(NamedTuple):
    """Rows of the trace: a task for each, the instances that it has, and the core seconds of one instance."""

    tasks: pd.DataFrame
    instances: np.ndarray
    core_s: np.ndarray


def layout(lines: list[str]) -> delimited.Layout | None:
    """How `batch_task` is laid out, or None if these are not its first lines."""
    return delimited.fixed_layout(
        lines, NAMES, lambda row: row[NAMES.index("job_name")].lower().startswith("j_")
    )


def read(
    paths: list[Path],
    selection: Selection,
    max_instances: int | None = None,
    rows: int | None = None,
    decimal: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Each instance of a row becomes a task that is submitted at the row's start and runs to its end.

    Real instances are shorter than their row, so this overstates the load, about twofold in a dense hour.
    `max_instances` caps the instances of a row; 1 ignores them, which understates the load about fiftyfold.
    `rows` reads only so many from the top of each file.
    """
    if any(value is not None and value < 1 for value in (max_instances, rows)):
        raise InputError("max_instances and rows must be 1 or more")
    spelling = Spelling(decimal)
    found = []
    capped_rows = 0
    capped_core_s = 0.0
    for part, path in enumerate(paths):
        for batch in _batches(path, rows or np.inf, spelling):
            kept = _select(batch, part, spelling, selection)
            copies = np.minimum(kept.instances, max_instances or workload.MAX_TASKS + 1).astype(np.int64)
            selection.count(copies.sum(), path, ", or set max_instances (--max-instances)")
            capped_rows += (copies < kept.instances).sum()
            capped_core_s += (kept.instances - copies) @ kept.core_s
            found.append((kept.tasks, copies))

    load = "Each Alibaba instance runs for as long as its whole row, which makes the load about twice the real one."
    if capped_rows:
        load = f"Alibaba's rows are cut to {max_instances} instance(s), each as long as its row, so the load is not real."
    selection.notes.append(load)
    selection.notes.append(
        "Dependencies between tasks are not enforced: each is submitted when it really started."
    )
    selection.omit(f"instances beyond {max_instances} in a row (the row is kept)", capped_rows, capped_core_s)
    for tasks, copies in found:  # only now, when their number is known to be within the limit
        yield tasks.iloc[np.arange(len(tasks)).repeat(copies)]


def _batches(path: Path, most_rows: float, spelling: Spelling) -> Iterator[Batch]:
    """The first rows of a file, with their decimal mark settled."""
    form = layout(delimited.head(path))
    if not form:
        raise InputError(f"{path}: not Alibaba batch_task rows, which are {','.join(NAMES)}")
    done = 0
    for batch in delimited.batches(path, form, ["job_name", "status", *NUMBERS]):
        batch = batch.only(done + np.arange(len(batch.lines)) < most_rows)
        spelling.settle(batch, NUMBERS, form.separator)
        yield batch
        done += len(batch.lines)
        if done >= most_rows:
            return


def _select(batch: Batch, part: int, spelling: Spelling, selection: Selection) -> Rows:
    """The rows that finished and are wanted."""
    instances = spelling.numbers(batch, "instance_num")
    start = spelling.numbers(batch, "start_time")
    end = spelling.numbers(batch, "end_time")
    cpu_percent = spelling.numbers(batch, "plan_cpu")
    status = pc.ascii_lower(batch.table["status"])
    refuse(batch, "status", pc.invert(pc.is_in(status, STATES)), "is not one of Alibaba's")
    faults = {
        "not finished": pc.not_equal(status, "terminated").to_numpy(),
        "no start, or an end before it": ~((start > 0) & (end >= start)),
        "no CPU request or no instances": ~((cpu_percent > 0) & (instances >= 1)),
    }
    core_s = np.where(start > 0, (end - start) * cpu_percent / 100, 0)
    keep = selection.keep(batch, part, start, core_s * instances, faults)
    tasks = pd.DataFrame({"submit": start, "duration": end - start, "cores": cpu_percent / 100})[keep]
    workload.check(tasks, batch.only(keep).place)
    jobs = batch.table["job_name"].to_pandas()[keep].astype("category")
    return Rows(tasks.assign(job=jobs), instances[keep], core_s[keep])
