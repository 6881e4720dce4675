"""One way in for every job log."""

import inspect
import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from wattbook import progress
from wattbook.core import clock, workload
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited
from wattbook.inputs.selection import Selection

FORMATS = [
    "plain",
    "swf",
    "sacct",
    "opendc",
    "google",
    "alibaba",
    "alibaba-gpu",
]
Source = str | Path | Sequence[str | Path]


def read_workload(
    source: Source,
    format: str | None = None,
    *,
    start: float | str = -np.inf,
    end: float | str = np.inf,
    sample: float = 1.0,
    seed: int = 0,
    timezone: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A DataFrame of tasks, in file order, from a file, a folder of parts or a list of files.

    The format is recognised unless it is named. `start` and `end` keep the tasks submitted in that window,
    in seconds on the trace's clock or as dates, and `sample` keeps a seeded share of them. `timezone` is that of
    dates which carry none, by default UTC: in the file, in `start` and `end`, and later in `simulate`. Other
    options belong to one format: see docs/files.md. What is left out is logged, and `left_out` returns it.
    """
    paths = parts(source)
    format = format.lower() if format else "plain" if "columns" in options else _recognise(paths[0])
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    read = _reader(format).read
    known = list(inspect.signature(read).parameters)[2:]
    if strange := options.keys() - set(known):
        raise InputError(
            f"{paths[0]}: the {format} format has no option {strange.pop()}; it has {', '.join(known)}"
        )
    zone = clock.zone(timezone or "UTC").key
    if "timezone" in known:
        options["timezone"] = zone
    selection = Selection(clock.unix_time(start, zone), clock.unix_time(end, zone), sample, seed)
    name = paths[0].name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    with progress.shown(progress.Work(f"reading {name}", unit="rows")):
        tasks = _joined([table for table in read(paths, selection, **options) if len(table)])
    omitted = [(reason, rows, core_s) for reason, (rows, core_s) in selection.omitted.items()]
    if tasks is None:
        why = "; ".join(f"{rows:,.0f} rows {reason}" for reason, rows, _ in omitted if rows)
        raise InputError(f"{paths[0] if len(paths) == 1 else name}: no tasks to read ({why or 'no rows'})")
    workload.note_left_out(tasks, name, omitted)
    tasks.attrs["format"] = format
    tasks.attrs["notes"] = list(dict.fromkeys(selection.notes))
    for note in tasks.attrs["notes"]:
        logging.getLogger("wattbook").warning("%s: %s", name, note)
    if timezone:
        tasks.attrs["timezone"] = timezone
    elif selection.used_timezone:
        tasks.attrs[clock.UNZONED] = True
    return tasks


def parts(source: Source, subfolder: str = "task_events") -> list[Path]:
    """The files of a source. A folder's are its tables in order of name, or those of its `subfolder`."""
    if not isinstance(source, str | Path):
        if not len(source):
            raise InputError("the list of files is empty")
        return [path for item in source for path in parts(item, subfolder)]
    path = Path(source).expanduser()
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"{path}: no such file or folder")
        return [path]
    if (path / "tasks.parquet").is_file():  # OpenDC keeps other tables beside it
        return [path / "tasks.parquet"]
    path = path / subfolder if (path / subfolder).is_dir() else path
    aside = (".", "_", "~", "readme", "license", "sha256")
    files = sorted(
        file for file in path.iterdir() if file.is_file() and not file.name.lower().startswith(aside)
    )
    if not files:
        raise InputError(f"{path}: the folder holds no files")
    return files


def _recognise(path: Path) -> str:
    if delimited.is_parquet(path):
        return "opendc" if "submission_time" in delimited.parquet_names(path) else "plain"
    lines = delimited.head(path)
    if delimited.find_header(lines, lambda names: set(workload.REQUIRED) <= set(names)):
        return "plain"
    for format in ("swf", "sacct", "alibaba-gpu", "alibaba", "google"):
        if _reader(format).layout(lines):
            return format
    return "plain"


def _reader(format: str) -> ModuleType:
    """Each format has a module here, which is imported when it is needed."""
    return import_module(f"wattbook.inputs.{format.replace('-', '_')}")


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame | None:
    if not tables:
        return None
    # An optional column that is empty throughout says nothing.
    empty = [
        name
        for name in tables[0]
        if name != "usage" and all(name in t and t[name].isna().all() for t in tables)
    ]
    tables = [table.drop(columns=empty) for table in tables]
    labels = [name for name, dtype in tables[0].dtypes.items() if dtype == "category"]
    tasks = pd.concat([table.drop(columns=labels) for table in tables], ignore_index=True)
    return tasks.assign(**{name: union_categoricals([table[name] for table in tables]) for name in labels})
