"""Alibaba's 2018 cluster trace, table `batch_task`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs import delimited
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


def layout(lines: list[str]) -> delimited.Layout | None:
    return delimited.find_rows(lines, NAMES, lambda row: row[2].lower().startswith("j_"))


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
    spelling, found, capped = Spelling(decimal), [], np.zeros(2)
    for part, path in enumerate(paths):
        if not (form := layout(delimited.head(path))):
            raise InputError(f"{path}: not Alibaba batch_task rows, which are {','.join(NAMES)}")
        unread = rows or np.inf
        for batch in delimited.batches(path, form, ["job_name", "status", *NUMBERS]):
            batch = batch.only(np.arange(len(batch.lines)) < unread)
            spelling.settle(batch, NUMBERS, form.separator)
            wanted, start, end, cpu = (spelling.numbers(batch, name) for name in NUMBERS)
            status = pc.ascii_lower(batch.table["status"])
            refuse(batch, "status", pc.invert(pc.is_in(status, STATES)), "is not one of Alibaba's")
            faults = {
                "not finished": pc.not_equal(status, "terminated").to_numpy(),
                "no start, or an end before it": ~((start > 0) & (end >= start)),
                "no CPU request or no instances": ~((cpu > 0) & (wanted >= 1)),
            }
            core_s = np.where(start > 0, (end - start) * cpu / 100, 0)
            keep = selection.keep(start, batch.lines + (part << 40), core_s * wanted, faults)
            tasks = pd.DataFrame({"submit": start, "duration": end - start, "cores": cpu / 100})[keep]
            workload.check(tasks, batch.only(keep).place)
            count = np.minimum(wanted[keep], max_instances or workload.MAX_TASKS + 1).astype(np.int64)
            selection.count(count.sum(), path, ", or set max_instances (--max-instances)")
            capped += (count < wanted[keep]).sum(), (wanted[keep] - count) @ core_s[keep]
            found.append(
                (tasks.assign(job=batch.table["job_name"].to_pandas()[keep].astype("category")), count)
            )
            if (unread := unread - len(keep)) <= 0:
                break
    load = "Each Alibaba instance runs for as long as its whole row, which makes the load about twice the real one."
    if capped[0]:
        load = f"Alibaba's rows are cut to {max_instances} instance(s), each as long as its row, so the load is not real."
    selection.notes += [
        load,
        "Dependencies between tasks are not enforced: each is submitted when it really started.",
    ]
    selection.omit(f"instances beyond {max_instances} in a row (the row is kept)", *capped)
    for tasks, count in found:
        yield tasks.iloc[np.arange(len(tasks)).repeat(count)]
