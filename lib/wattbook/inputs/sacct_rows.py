"""Splitting the text of Slurm's accounting into rows and fields.

sacct does not quote. So a job's name may hold the separator, which makes more fields, or a line break, which tears
its row apart. Both are mended here where the rest of the row shows how.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.delimited import Batch, Layout
from wattbook.inputs.sacct_fields import Fields
from wattbook.inputs.selection import Selection

COMMAND = (
    "sacct --allusers --duplicates --parsable2 --noconvert --starttime=2024-01-01 --format=JobID,User,Account,Partition,"
    "State,Submit,Eligible,Start,End,Elapsed,Timelimit,NNodes,NCPUS,ReqMem,AllocTRES,TotalCPU,ConsumedEnergyRaw,"
    "NodeList"
)
# The fields, in order, of the logs without a header that XDMoD asks for.
XDMOD = ["jobid", "jobidraw", "cluster", "partition", "qos", "account", "group", "gid", "user", "uid"]
XDMOD += ["submit", "eligible", "start", "end", "elapsed", "exitcode", "state", "nnodes", "ncpus"]
XDMOD += ["reqcpus", "reqmem", "reqtres", "alloctres", "timelimit", "nodelist", "jobname"]
CPUS = {"ncpus", "alloccpus", "alloctres"}
USED = {
    "jobid",
    "user",
    "account",
    "partition",
    "state",
    "submit",
    "eligible",
    "start",
    "end",
    "suspended",
    *CPUS,
}
USED |= {"elapsed", "elapsedraw", "timelimit", "timelimitraw", "nnodes", "allocnodes", "reqmem", "reqtres"}
USED |= {"allocgres", "reqgres", "totalcpu", "consumedenergy", "consumedenergyraw", "nodelist"}
FREE_TEXT = {"jobname", "submitline", "comment", "admincomment", "systemcomment", "workdir", "constraints"}
STAMP = r"^\d{4}-\d\d-\d\dT"
BETWEEN_WORDS = r"(?<=\w)[^\w\s]+(?=\w)"
MOST_LINES_A_ROW = 20
# A log is refused if more rows than this, and more than this share of them, cannot be read.
MAX_UNREADABLE_ROWS = 10
MAX_UNREADABLE_SHARE = 0.1


def layout(lines: list[str]) -> Layout | None:
    """How a log of sacct's is laid out, or None if these are not its first lines."""
    if _is_json(lines):
        return Layout(" ", [])  # recognised only to be refused with advice
    found = delimited.find_header(lines, _is_header)
    found = found or delimited.find_header(lines[:20], _is_header, _own_delimiters(lines[:20]))
    if found is None:
        first = next(filter(delimited.has_content, lines), "").split("|")
        is_xdmod = len(first) >= len(XDMOD) and re.match(STAMP, first[XDMOD.index("submit")])
        return Layout("|", XDMOD) if is_xdmod else None
    if "jobid" not in found.names:
        return replace(found, names=[name.replace("jobidraw", "jobid") for name in found.names])
    return found


def _is_header(names: list[str]) -> bool:
    return bool({"jobid", "jobidraw"} & set(names) and {"state", *CPUS} & set(names))


def _own_delimiters(lines: list[str]) -> list[str]:
    """The first signs that stand between two words in each line. Any text may be given to sacct as --delimiter."""
    matches = (re.search(BETWEEN_WORDS, line) for line in lines)
    return list(dict.fromkeys(match[0] for match in matches if match))


def _is_json(lines: list[str]) -> bool:
    text = "".join(lines).lstrip()
    return text.startswith("{") and ('"jobs"' in text or "slurm" in text.lower())


class UnreadableRows:
    """The rows of one file that cannot be read. A few are left out, but many mean that the file is something else.

    A row is *ragged* if it has the wrong number of fields. Other rows may have a value that cannot be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parsed = 0
        self.with_bad_value = 0
        self.ragged = 0
        self.first = ""

    @property
    def reason(self) -> str:
        """The reason under which they are left out."""
        return f"unreadable, the first at {self.first}"

    def count_ragged(self, lines: np.ndarray, field_count: int) -> None:
        """Count the rows at these line numbers as ragged."""
        if len(lines):
            self.ragged += len(lines)
            self.first = self.first or f"line {lines[0]}: it does not have the header's {field_count} fields"

    def count_bad_values(self, fields: Fields) -> np.ndarray:
        """Count the rows of a batch that have a value which cannot be read, and return which they are."""
        is_bad = np.logical_or.reduce(list(fields.unreadable.values()))
        self.parsed += len(is_bad)
        self.with_bad_value += int(is_bad.sum())
        if is_bad.any() and not self.first:
            row = int(is_bad.argmax())
            name = next(name for name, marks in fields.unreadable.items() if marks[row])
            value = fields.batch.table[name][row].as_py()
            self.first = f"line {fields.batch.lines[row]}: {name} {value[:40]!r}"
        return is_bad

    def close(self, selection: Selection) -> None:
        """At the end of the file, refuse it if too many rows were unreadable, and report the ragged ones."""
        count = self.with_bad_value + self.ragged
        if count > max(MAX_UNREADABLE_ROWS, MAX_UNREADABLE_SHARE * (self.parsed + self.ragged)):
            raise InputError(
                f"{self.path}: {count:,} rows cannot be read, the first at {self.first}. Export with: {COMMAND}"
            )
        selection.omit(self.reason, self.ragged, 0)


def batches(path: Path, unreadable: UnreadableRows) -> Iterator[Batch]:
    """The fields that are used, as text."""
    head = delimited.head(path)
    if _is_json(head):
        raise InputError(f"{path}: sacct's --json is not read; export with: {COMMAND}")
    form = layout(head)
    if form is None or not _is_usable(form):
        raise InputError(
            f"{path}: needs sacct's fields JobID, Submit, Start, End and NCPUS, as from: {COMMAND}"
        )
    separator = form.separator
    wanted = [name for name in dict.fromkeys(form.names) if name in USED]
    is_quoted = any(f'{separator}"' in line for line in head)
    is_from_spreadsheet = separator == "," or (separator in (";", "\t") and is_quoted)
    if is_from_spreadsheet:
        yield from delimited.batches(path, form, wanted)
        return

    header = head[form.skip - 1] if form.skip else "|".join(XDMOD)
    names = delimited.to_width(form.names, header.count(separator) + 1)
    for lines in delimited.line_batches(path, form.skip):
        if form.skip:  # joined exports repeat their header
            is_header = pc.starts_with(lines.table["line"], header.strip('" ')[:9], ignore_case=True)
            lines = lines.only(~is_header.to_numpy())
        yield _split(_rejoined(lines, separator, names), separator, names, wanted, unreadable)


def _is_usable(form: Layout) -> bool:
    """Whether a log has the fields that a task needs. sacct's default, padded with spaces, cuts its values short."""
    names = set(form.names)
    return form.separator != " " and {"submit", "start", "end"} <= names and bool(CPUS & names)


def _rejoined(batch: Batch, separator: str, names: list[str]) -> Batch:
    """The lines, with those put together again that a line break in a job's name or comment tore apart."""
    separators = pc.count_substring(batch.table["line"], separator).to_numpy()
    if names[-1] in FREE_TEXT and not separators.all():  # lines without any only carry on the last field
        return _rejoined(batch.only(separators > 0), separator, names)
    in_a_whole_row = len(names) - 1
    short = np.flatnonzero(separators < in_a_whole_row)
    if len(short) < 2:
        return batch
    lines = batch.table["line"].to_pylist()
    keep = np.ones(len(lines), bool)
    for first in short.tolist():
        if not keep[first] or not separators[first]:
            continue
        for last in range(first + 1, min(first + MOST_LINES_A_ROW, len(lines))):
            together = separators[first : last + 1].sum()
            if together == in_a_whole_row:
                lines[first] = " ".join(lines[first : last + 1])
                keep[first + 1 : last + 1] = False
            if together >= in_a_whole_row:
                break
    return replace(batch, table=pa.table({"line": lines})).only(keep)


def _split(
    batch: Batch, separator: str, names: list[str], wanted: list[str], unreadable: UnreadableRows
) -> Batch:
    """The wanted fields of each line. Any extra cells are taken to be pieces of a field of free text."""
    cells = pc.split_pattern(batch.table["line"], separator)
    counts = pc.list_value_length(cells).to_numpy()
    extra = counts - len(names)
    free_text = [position for position, name in enumerate(names) if name in FREE_TEXT]
    positions = {name: names.index(name) for name in wanted}
    # A wanted field between two of free text cannot be found, since either may hold the extra cells.
    may_have_extra = free_text and not any(free_text[0] < own < free_text[-1] for own in positions.values())
    is_ragged = extra < 0 if may_have_extra else extra != 0
    ragged_lines = batch.table["line"].filter(is_ragged).to_pylist()
    has_content = np.array([delimited.has_content(line) for line in ragged_lines], bool)
    unreadable.count_ragged(batch.lines[is_ragged][has_content], len(names))

    all_cells = pc.list_flatten(cells)
    row_starts = (counts.cumsum() - counts)[~is_ragged]
    columns = {}
    for name, position in positions.items():
        shift = extra[~is_ragged] if free_text and free_text[0] < position else 0
        columns[name] = pc.ascii_trim(all_cells.take(row_starts + position + shift), ' \t"')
    rows = Batch(batch.path, pa.table(columns), batch.lines[~is_ragged])
    is_blank = pc.equal(columns["jobid"], "").to_numpy() & pc.equal(columns["submit"], "").to_numpy()
    return rows.only(~is_blank) if is_blank.any() else rows
