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
from wattbook.errors import InputError, unknown
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch, key
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse_day_numbers

KNOWN = workload.NUMERIC + workload.LABELS
MOMENTS = ["submit", "deadline", "release", "logged_start"]
LENGTHS = ["duration", "estimate", "timeout", "logged_wait"]
IN_SECONDS = ["{}", "{}_s", "{}_(s)", "{}_[s]", "{}_(seconds)"]


def read(
    paths: list[Path],
    selection: Selection,
    columns: dict[str, str] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    timezone: str = "UTC",
) -> Iterator[pd.DataFrame]:
    """`columns` maps our names to the file's, as in ``{"cores": "NCPUS"}``."""
    if strange := (columns or {}).keys() - set(KNOWN):
        raise unknown("workload column", strange.pop(), KNOWN)
    spelling = Spelling(decimal, day_first, timezone)
    mapping = {ours: key(theirs) for ours, theirs in (columns or {}).items()}
    # The decimal mark of one part binds the next, and only text shows it.
    may_be_tidy = len(paths) == 1 and decimal != ","
    for part, path in enumerate(paths):
        for batch, separator, in_seconds in _batches(path, mapping, may_be_tidy):
            names = batch.table.column_names
            spelling.settle(batch, [name for name in names if name in workload.NUMERIC], separator)
            tasks = pd.DataFrame({name: _convert(batch, name, spelling) for name in names}, copy=False)
            submit = tasks.submit.to_numpy()
            # As seconds, days would make the tasks arrive within moments of each other.
            if (
                not (in_seconds or selection.kept)
                and (submit != submit.round()).any()
                and np.ptp(submit) < tasks.duration.max()
            ):
                refuse_day_numbers(batch, "submit", submit)
            selection.used_timezone = spelling.used_timezone
            yield selection.take(tasks, batch, part, {})


def _convert(batch: Batch, name: str, spelling: Spelling) -> object:
    if name == "machine":
        with contextlib.suppress(InputError):  # a server's number, or else its name
            return spelling.numbers(batch, name)
    if name in workload.LABELS:
        return batch.table[name].to_pandas()
    convert = (
        spelling.moments if name in MOMENTS else spelling.seconds if name in LENGTHS else spelling.numbers
    )
    return convert(batch, name)


def _match(names: list[str], mapping: dict[str, str]) -> dict[str, str]:
    """The file's name for each of our columns that it has."""
    spellings = {name: [form.format(name) for form in IN_SECONDS] for name in MOMENTS + LENGTHS}
    options = {name: [mapping[name]] if name in mapping else spellings.get(name, [name]) for name in KNOWN}
    found = {name: next((option for option in options[name] if option in names), "") for name in KNOWN}
    return {
        ours: theirs
        for ours, theirs in found.items()
        if theirs and (ours in mapping or theirs not in mapping.values())
    }


def _batches(path: Path, mapping: dict[str, str], may_be_tidy: bool) -> Iterator[tuple[Batch, str, bool]]:
    """Batches under our names, the separator, and whether `submit` is known not to be in days."""
    needed = list(dict.fromkeys([*workload.REQUIRED, *mapping]))
    if delimited.is_parquet(path):
        headers = [delimited.parquet_names(path)]
        layout = delimited.Layout(",", headers[0])
    else:
        lines = delimited.head(path)
        headers = [
            [key(c) for c in delimited.cells(line, s)]
            for line in lines[:20]
            for s in delimited.SEPARATORS[:4]
        ]
        layout = delimited.find_header(
            lines, lambda names: _match(names, mapping).keys() >= set(needed)
        ) or delimited.Layout(",", [])
    found = _match(layout.names, mapping)
    if not found.keys() >= set(needed):
        nearest = max(headers, key=lambda names: (len(_match(names, mapping)), len(names)))
        lacking = [name for name in needed if name not in _match(nearest, mapping)] or needed
        missing = [mapping.get(name, name) for name in lacking]
        raise InputError(
            f"{path}: no column named {' or '.join(missing)} among {', '.join(nearest)[:200]!r}. Give the file's own "
            f"names with columns= (--column {lacking[0]}=NAME), or its format with format= (--format)"
        )
    for name in (name for name in layout.names if name not in found.values()):
        for like in difflib.get_close_matches(name, set(KNOWN) - found.keys(), 1, 0.8):
            logging.getLogger("wattbook").warning(
                "%s: the column %r is not read; is it %r?", path.name, name, like
            )
    in_seconds = not layout.skip or any(found["submit"].endswith(form[2:]) for form in IN_SECONDS[1:])
    wanted = list(dict.fromkeys(found.values()))
    labels = [theirs for ours, theirs in found.items() if ours in workload.LABELS]
    numeric = [name for name in wanted if name not in labels]
    may_be_tidy = may_be_tidy and "machine" not in found  # whether it holds numbers turns on the decimal mark
    tidy = delimited.tidy_batches(path, layout, wanted, numeric) if may_be_tidy else None
    for batch in tidy or delimited.batches(path, layout, wanted):
        table = pa.table({ours: batch.table[theirs] for ours, theirs in found.items()})
        yield Batch(path, table, batch.lines, batch.unit), layout.separator, in_seconds
