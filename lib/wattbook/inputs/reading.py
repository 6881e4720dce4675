"""`read_workload`, the one way in for every job log.

Each format has a module of its name. Its ``read(paths, selection, ...)`` yields DataFrames of tasks, and its further
parameters are the format's options. A text format's ``layout(lines)`` recognises it from the first lines.
"""

import inspect
import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from wattbook import progress
from wattbook.core import clock, workload
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited
from wattbook.inputs.selection import Selection

FORMATS = ["plain", "swf", "sacct", "opendc", "google", "alibaba", "alibaba-gpu"]
NOT_TABLES = (".", "_", "~", "readme", "license", "sha256")  # how the names of a folder's other files begin
Files = str | Path | Sequence[str | Path]


def read_workload(
    source: Files,
    format: str | None = None,
    *,
    start: float | str = -np.inf,
    end: float | str = np.inf,
    sample: float = 1.0,
    seed: int = 0,
    timezone: str | None = None,
    columns: dict[str, str] | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    total_cpu: bool | None = None,
    node_list: bool | None = None,
    cores_per_cpu: float | None = None,
    max_instances: int | None = None,
    rows: int | None = None,
    **others: object,
) -> pd.DataFrame:
    """Read a job log or a cluster trace as a workload.

    Rows that are left out are counted by reason and logged, and `left_out` returns the counts. The options from
    `columns` on belong to the formats named with them, and any other format refuses them.

    Parameters
    ----------
    source : str, Path or list of them
        A file, a folder of parts or a list of files. Text may be packed as .gz, .bz2 or .zst.
    format : str, optional
        By default it is recognised from the first file.

        - ``"plain"``: CSV or Parquet with the workload's own columns;
        - ``"sacct"``: Slurm's accounting, from ``sacct --parsable2``;
        - ``"swf"``: the Standard Workload Format;
        - ``"opendc"``: OpenDC's ``tasks.parquet``, with ``fragments.parquet`` as the usage profiles;
        - ``"google"``: ``task_events`` of Google's 2011 trace;
        - ``"alibaba"``: ``batch_task`` of Alibaba's 2018 trace;
        - ``"alibaba-gpu"``: the pods of Alibaba's 2023 GPU trace.
    start, end : float or str, optional
        Keep the tasks submitted from `start` to just before `end`, in seconds on the trace's clock or as dates.
        By default all are kept.
    sample : float, default 1
        The share of those tasks to keep, above 0 and up to 1.
    seed : int, default 0
        Seeds the sample.
    timezone : str, optional
        The zone of dates that carry none: in the file, in `start` and `end`, and later in `simulate`. By default UTC.
    columns : dict, optional
        For ``plain``: the file's name for each of our columns that it names otherwise, as in ``{"cores": "NCPUS"}``.
    decimal : {".", ","}, optional
        For ``plain``, ``alibaba`` and ``alibaba-gpu``: the decimal mark, where the numbers leave doubt.
    day_first : bool, optional
        For ``plain`` and ``sacct``: whether 01/02/2024 is in February, where the dates leave doubt.
    total_cpu : bool, optional
        For ``sacct``: whether TotalCPU gives the column `use`, which power then follows. By default it does.
    node_list : bool, optional
        For ``sacct``: whether NodeList gives the column `logged_hosts`. By default it does.
    cores_per_cpu : float, optional
        For ``google``: the cores of the largest machine, of which the trace gives requests as shares. By default 32.
    max_instances : int, optional
        For ``alibaba``: the most tasks that one row becomes. By default each instance is a task.
    rows : int, optional
        For ``alibaba``: read only so many rows from the top of each file.
    **others
        Always refused, with a list of the format's options. This catches misspellings in study files.

    Returns
    -------
    pandas.DataFrame
        A row for each task, in the order of the files. It has `submit` and `duration` in seconds, with dates as Unix
        time, `cores`, and those of the optional columns that the log fills.

    Raises
    ------
    InputError
        If a file cannot be read, or could be read in two ways. The message names the line and the remedy.

    Examples
    --------
    >>> import wattbook as wb
    >>> from pathlib import Path
    >>> _ = Path("jobs.csv").write_text("submit,duration,NCPUS\\n0,01:00:00,4\\n60,90,2\\n")
    >>> wb.read_workload("jobs.csv", columns={"cores": "NCPUS"})
       submit  duration  cores
    0     0.0    3600.0    4.0
    1    60.0      90.0    2.0
    """
    paths = parts(source)
    if not format:
        format = "plain" if columns is not None else _recognise(paths[0])
    format = format.lower()
    zone = clock.zone(timezone or "UTC").key
    named = {
        "columns": columns,
        "decimal": decimal,
        "day_first": day_first,
        "total_cpu": total_cpu,
        "node_list": node_list,
        "cores_per_cpu": cores_per_cpu,
        "max_instances": max_instances,
        "rows": rows,
    }
    given = {option: value for option, value in named.items() if value is not None}
    options = _options_for(format, given | others, zone, paths[0])
    selection = Selection(clock.unix_time(start, zone), clock.unix_time(end, zone), sample, seed)

    tasks = _read(format, paths, selection, options)
    if timezone:
        tasks.attrs["timezone"] = timezone
    elif selection.used_timezone:
        tasks.attrs[clock.UNZONED] = True
    return tasks


def _options_for(format: str, given: dict[str, object], timezone: str, path: Path) -> dict[str, object]:
    """The keywords for a format's reader: those given, which it must have, and the time zone if it reads dates."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    known = list(inspect.signature(_reader(format).read).parameters)[2:]  # after the paths and the selection
    for option in given:
        if option not in known:
            raise InputError(f"{path}: the {format} format has no option {option}; it has {', '.join(known)}")
    return given | {"timezone": timezone} if "timezone" in known else given


def _read(format: str, paths: list[Path], selection: Selection, options: dict[str, object]) -> pd.DataFrame:
    """The tasks of all files. The reader's notes, and what it left out, are logged and kept in their attrs."""
    name = paths[0].name if len(paths) == 1 else f"{paths[0].name} and {len(paths) - 1} more"
    with progress.shown(progress.Work(f"reading {name}", unit="rows")):
        tasks = _joined([table for table in _reader(format).read(paths, selection, **options) if len(table)])
    omitted = [(reason, rows, core_s) for reason, (rows, core_s) in selection.omitted.items()]
    if tasks is None:
        why = "; ".join(f"{rows:,.0f} rows {reason}" for reason, rows, _ in omitted if rows)
        raise InputError(f"{paths[0] if len(paths) == 1 else name}: no tasks to read ({why or 'no rows'})")
    workload.note_left_out(tasks, name, omitted)
    tasks.attrs["format"] = format
    tasks.attrs["notes"] = list(dict.fromkeys(selection.notes))
    for note in tasks.attrs["notes"]:
        logging.getLogger("wattbook").warning("%s: %s", name, note)
    return tasks


def parts(source: Files) -> list[Path]:
    """The files of a source. A folder's are its tables in order of name, or those in its folder `task_events`."""
    if not isinstance(source, str | Path):
        if not len(source):
            raise InputError("the list of files is empty")
        return [path for item in source for path in parts(item)]
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    if (path / "tasks.parquet").is_file():  # OpenDC keeps other tables beside it
        return [path / "tasks.parquet"]
    if (path / "task_events").is_dir():  # and Google keeps other folders beside this one
        path = path / "task_events"
    files = [
        file for file in path.iterdir() if file.is_file() and not file.name.lower().startswith(NOT_TABLES)
    ]
    if not files:
        raise InputError(f"{path}: the folder holds no files")
    return sorted(files)


def _recognise(path: Path) -> str:
    """A file's format. One that is nothing else is taken as plain, whose reader then says what it lacks."""
    if delimited.is_parquet(path):
        return "opendc" if "submission_time" in delimited.parquet_layout(path).names else "plain"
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
    """The tables as one, without the optional columns that are empty throughout."""
    if not tables:
        return None

    def is_empty(name: str) -> bool:
        return all(name in table and table[name].isna().all() for table in tables)

    empty = [name for name in tables[0] if name != "usage" and is_empty(name)]
    tables = [table.drop(columns=empty) for table in tables]
    # pandas would turn labels into plain text where the tables' categories differ.
    labels = [name for name, dtype in tables[0].dtypes.items() if dtype == "category"]
    tasks = pd.concat([table.drop(columns=labels) for table in tables], ignore_index=True)
    for name in labels:
        tasks[name] = union_categoricals([table[name] for table in tables])
    return tasks
