"""Plain tables, CSV or Parquet, with a row per task and the workload's own column names."""

import contextlib
import difflib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from wattbook.core import workload
from wattbook.core.clock import MOMENTS
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch, Layout, key
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse_day_numbers

KNOWN = workload.NUMERIC + workload.LABELS
LENGTHS = ["duration", "estimate", "timeout", "logged_wait"]
SECONDS_SUFFIXES = ("_s", "_(s)", "_[s]", "_(seconds)")  # that the name of a column of times may have


def read(
    paths: list[Path],
    selection: Selection,
    columns: dict[str, str] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    timezone: str = "UTC",
) -> Iterator[pd.DataFrame]:
    """Each row is a task. `columns` maps our names to the file's, as in ``{"cores": "NCPUS"}``."""
    mapping = {}
    for ours, theirs in (columns or {}).items():
        if ours not in KNOWN:
            raise unknown("workload column", ours, KNOWN)
        mapping[ours] = key(theirs)
    spelling = Spelling(decimal, day_first, timezone)
    # The decimal mark of one part binds the next, and only text shows it.
    may_be_tidy = len(paths) == 1 and decimal != ","
    for part, path in enumerate(paths):
        layout = _layout(path, mapping)
        found = _match(layout.names, mapping)
        _warn_of_near_misses(path, layout, found)
        numeric = [name for name in found if name in workload.NUMERIC]
        is_text = layout.skip > 0
        may_count_days = is_text and not found["submit"].endswith(SECONDS_SUFFIXES)
        for batch in _batches(path, layout, found, may_be_tidy):
            spelling.settle(batch, numeric, layout.separator)
            tasks = pd.DataFrame({name: _convert(batch, name, spelling) for name in found}, copy=False)
            if may_count_days and not selection.kept and _arrive_within_moments(tasks):
                refuse_day_numbers(batch, "submit", tasks.submit.to_numpy())
            selection.used_timezone = spelling.used_timezone
            yield selection.take(tasks, batch, part, {})


def _arrive_within_moments(tasks: pd.DataFrame) -> bool:
    """Whether submissions are fractional and closer than a task is long, as days are if read as seconds."""
    submit = tasks.submit.to_numpy()
    return (submit != submit.round()).any() and np.ptp(submit) < tasks.duration.max()


def _convert(batch: Batch, name: str, spelling: Spelling) -> np.ndarray | pd.Series:
    if name == "machine":
        with contextlib.suppress(InputError):  # a server's number, or else its name
            return spelling.numbers(batch, name)
    if name in workload.LABELS:
        return batch.table[name].to_pandas()
    if name in MOMENTS:
        return spelling.moments(batch, name)
    if name in LENGTHS:
        return spelling.seconds(batch, name)
    return spelling.numbers(batch, name)


def _match(names: list[str], mapping: dict[str, str]) -> dict[str, str]:
    """The file's name for each of our columns that it has."""
    found = {}
    for ours in KNOWN:
        spellings = [ours]
        if ours in mapping:
            spellings = [mapping[ours]]
        elif ours in MOMENTS or ours in LENGTHS:
            spellings += [ours + suffix for suffix in SECONDS_SUFFIXES]
        theirs = next((spelling for spelling in spellings if spelling in names), None)
        is_mapped_to_another = ours not in mapping and theirs in mapping.values()
        if theirs and not is_mapped_to_another:
            found[ours] = theirs
    return found


def _layout(path: Path, mapping: dict[str, str]) -> Layout:
    """The layout of a file that has the required and the mapped columns. Otherwise an error names what it lacks."""
    needed = list(dict.fromkeys([*workload.REQUIRED, *mapping]))

    def lacking(names: list[str]) -> list[str]:
        found = _match(names, mapping)
        return [name for name in needed if name not in found]

    if delimited.is_parquet(path):
        parquet = delimited.parquet_layout(path)
        if not lacking(parquet.names):
            return parquet
        nearest = parquet.names
    else:
        lines = delimited.head(path)
        if layout := delimited.find_header(lines, lambda names: not lacking(names)):
            return layout
        headers = [candidate.keys for candidate in delimited.candidates(lines[:20])]
        nearest = max(headers, key=lambda names: (len(_match(names, mapping)), len(names)))
    ours = lacking(nearest) or needed
    theirs = [mapping.get(name, name) for name in ours]
    raise InputError(
        f"{path}: no column named {' or '.join(theirs)} among {', '.join(nearest)[:200]!r}. Give the file's own "
        f"names with columns= (--column {ours[0]}=NAME), or its format with format= (--format)"
    )


def _warn_of_near_misses(path: Path, layout: Layout, found: dict[str, str]) -> None:
    """Warn of each column that is not read, but is named much like one of ours."""
    unread = [name for name in layout.names if name not in found.values()]
    for name in unread:
        for like in difflib.get_close_matches(name, set(KNOWN) - found.keys(), n=1, cutoff=0.8):
            logging.getLogger("wattbook").warning(
                "%s: the column %r is not read; is it %r?", path.name, name, like
            )


def _batches(path: Path, layout: Layout, found: dict[str, str], may_be_tidy: bool) -> Iterator[Batch]:
    """The columns that were found, under our names."""
    wanted = list(dict.fromkeys(found.values()))
    tidy = None
    if may_be_tidy and "machine" not in found:  # whether that column holds numbers turns on the decimal mark
        labels = [theirs for ours, theirs in found.items() if ours in workload.LABELS]
        numeric = [name for name in wanted if name not in labels]
        tidy = delimited.tidy_batches(path, layout, wanted, numeric)
    for batch in tidy or delimited.batches(path, layout, wanted):
        table = pa.table({ours: batch.table[theirs] for ours, theirs in found.items()})
        yield Batch(path, table, batch.lines, batch.unit)
