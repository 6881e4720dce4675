"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.inputs import delimited
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse

FIELDS = {
    "job": 0,
    "submit": 1,
    "wait": 2,
    "run time": 3,
    "processors": 4,
    "requested": 7,
    "limit": 8,
    "memory": 9,
    "status": 10,
    "user": 11,
}


def layout(lines: list[str]) -> bool:
    row = next(
        (line.split() for line in lines if delimited.has_content(line) and line.lstrip()[0] != ";"), []
    )
    return len(row) == 18 and all(re.fullmatch(r"-?[\d.]+", cell) for cell in row)


def read(paths: list[Path], selection: Selection) -> Iterator[pd.DataFrame]:
    """A processor is a core, and the requested time is the estimate. With `UnixStartTime`, times are Unix time."""
    for part, path in enumerate(paths):
        stated = re.search(r"^\s*;\s*UnixStartTime:\s*(\d+)", "\n".join(delimited.head(path)), re.M | re.I)
        for batch in delimited.lines(path):
            batch = batch.only(~pc.match_substring_regex(batch.table["line"], "^[;#]").to_numpy())
            cells = pc.ascii_split_whitespace(batch.table["line"])
            refuse(
                batch, "line", pc.not_equal(pc.list_value_length(cells), 18), "does not have SWF's 18 fields"
            )
            batch = replace(
                batch, table=pa.table({name: pc.list_element(cells, i) for name, i in FIELDS.items()})
            )
            row = pd.DataFrame({name: Spelling(".").numbers(batch, name) for name in FIELDS}).replace(
                -1, np.nan
            )
            cores = row.processors.where(row.processors > 0, row.requested)
            tasks = pd.DataFrame(
                {
                    "submit": row.submit + int(stated[1] if stated else 0),
                    "duration": row["run time"],
                    "cores": cores,
                }
            )
            tasks = tasks.assign(
                estimate=row.limit.where(row.limit > 0),
                memory=row.memory * cores / 2**20,
                job=row.job.round().astype("Int64"),
                user=row.user.round().astype("Int64"),
                logged_wait=row.wait.clip(lower=0),
            )
            faults = {
                "parts of a job that has its own line": row.status.between(2, 4),
                "no submission or run time": tasks.submit.isna() | tasks.duration.isna(),
                "no processors": cores.isna() | (cores == 0),
            }
            yield selection.take(tasks, batch, part, faults)
