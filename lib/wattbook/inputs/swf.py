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
from wattbook.inputs.delimited import Batch
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse

FIELD_COUNT = 18
# The position of each field that is read. Times are in seconds, and memory is in KiB for each processor.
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
    """Whether the first line that is not a comment has SWF's numbers. They are always laid out alike."""
    rows = (
        line.split() for line in lines if delimited.has_content(line) and not line.lstrip().startswith(";")
    )
    first = next(rows, [])
    return len(first) == FIELD_COUNT and all(re.fullmatch(r"-?[\d.]+", cell) for cell in first)


def read(paths: list[Path], selection: Selection) -> Iterator[pd.DataFrame]:
    """A processor is a core, and the requested time is the estimate. With `UnixStartTime`, times are Unix time."""
    for part, path in enumerate(paths):
        start_s = _start_s(path)
        for lines in delimited.line_batches(path):
            is_comment = pc.match_substring_regex(lines.table["line"], "^[;#]").to_numpy()
            batch = lines.only(~is_comment)
            jobs = _fields(batch)
            tasks = _tasks(jobs, start_s)
            faults = {
                "parts of a job that has its own line": jobs.status.between(2, 4),
                "no submission or run time": tasks.submit.isna() | tasks.duration.isna(),
                "no processors": tasks.cores.isna() | (tasks.cores == 0),
            }
            yield selection.take(tasks, batch, part, faults)


def _start_s(path: Path) -> int:
    """The Unix time at which the log starts, or 0 if it does not say."""
    stated = re.search(r"(?im)^\s*;\s*UnixStartTime:\s*(\d+)", "\n".join(delimited.head(path)))
    return int(stated[1]) if stated else 0


def _fields(lines: Batch) -> pd.DataFrame:
    """The `FIELDS` of each line, with NaN for the -1 that stands for "not known"."""
    cells = pc.ascii_split_whitespace(lines.table["line"])
    is_ragged = pc.not_equal(pc.list_value_length(cells), FIELD_COUNT)
    refuse(lines, "line", is_ragged, f"does not have SWF's {FIELD_COUNT} fields")
    table = pa.table({name: pc.list_element(cells, position) for name, position in FIELDS.items()})
    batch = replace(lines, table=table)
    spelling = Spelling(".")
    return pd.DataFrame({name: spelling.numbers(batch, name) for name in FIELDS}).replace(-1, np.nan)


def _tasks(jobs: pd.DataFrame, start_s: int) -> pd.DataFrame:
    cores = jobs.processors.where(jobs.processors > 0, jobs.requested)
    return pd.DataFrame(
        {
            "submit": jobs.submit + start_s,
            "duration": jobs["run time"],
            "cores": cores,
            "estimate": jobs.limit.where(jobs.limit > 0),
            "memory": jobs.memory * cores / 2**20,
            "job": jobs.job.round().astype("Int64"),
            "user": jobs.user.round().astype("Int64"),
            "logged_wait": jobs.wait.clip(lower=0),
        }
    )
