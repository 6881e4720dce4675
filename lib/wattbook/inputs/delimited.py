"""Tables as people save them, in text or Parquet: finding the header, and streaming the rows below it.

A reader takes the `head` of a file, finds its `Layout` with `find_header`, and then reads `batches` of the columns
that it wants. Cells arrive as text, which `spelling` turns into numbers and dates.
"""

import csv
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wattbook import progress
from wattbook.errors import InputError

SEPARATORS = (",", ";", "\t", "|")
SEPARATORS_AND_SPACE = (*SEPARATORS, " ")
WHOLE_LINES = "\x1f"  # a separator that no text holds
PADDING = ' \t\xa0"'
LINE_END = r"\r\n|\r|\n"
HEADER_WITHIN = 200  # lines from the top
FIRST_ROW_WITHIN = 20  # lines from the top, in a format without a header
HEAD_BYTES = 1 << 16
BLOCK_BYTES = 1 << 22
AT_ONCE_BYTES = 1 << 28  # the largest file that `tidy_batches` holds in memory


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked by its ending: .gz, .bz2, .zst, or the first table in a .tar.gz."""
    try:
        if path.name.lower().endswith((".tar.gz", ".tgz")):
            with tarfile.open(path, "r|gz") as archive:
                yield _first_table(archive, path)
        else:
            with pa.input_stream(path) as stream:
                yield stream
    except (OSError, EOFError, tarfile.TarError, pa.ArrowException) as error:
        cause = str(error).split("\n")[0]
        if "UTF8" in str(error):
            cause = "it is not UTF-8 text; save it as CSV UTF-8"
        raise InputError(f"{path}: cannot be read: {cause}") from None


def _first_table(archive: tarfile.TarFile, path: Path) -> IO[bytes]:
    for member in archive:
        is_table = member.isfile() and re.fullmatch(r"[^.].*\.csv", Path(member.name).name)
        stream = archive.extractfile(member) if is_table else None
        if stream is not None:
            return stream
    raise InputError(f"{path}: the archive holds no .csv file")


def head(path: Path) -> list[str]:
    """The first lines of a text file."""
    with opened(path) as stream:
        data = stream.read(HEAD_BYTES)
    if data.startswith(b"PK\3\4"):
        raise InputError(f"{path}: a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8")
    if b"\0" in data:
        raise InputError(f"{path}: not UTF-8 text; save a spreadsheet as CSV UTF-8")
    lines = _decoded_lines(data)
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: the file is empty")
    if len(data) == HEAD_BYTES and len(lines) > 1:
        return lines[:-1]  # the last may be cut short
    return lines


def all_lines(path: Path) -> list[str]:
    """Every line of a text file that is small enough to hold in memory."""
    with opened(path) as stream:
        return _decoded_lines(stream.read())


def _decoded_lines(data: bytes) -> list[str]:
    return re.split(LINE_END, data.decode("utf-8-sig", errors="replace"))


def cells(line: str, separator: str) -> list[str]:
    """The trimmed cells of a line. Quotes protect only the usual separators, as they do in a spreadsheet's files."""
    if separator in SEPARATORS_AND_SPACE:
        reader = csv.reader([line], delimiter=separator, skipinitialspace=separator != " ")
        found = next(reader, [])
    else:
        found = line.split(separator)
    return [cell.strip() for cell in found]


def key(name: str) -> str:
    """A column's name, without the differences of case and spacing that carry no meaning."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\"'#").strip().lower())


@dataclass(frozen=True)
class Layout:
    """How a table lies in its file.

    Attributes
    ----------
    separator
        What stands between two cells.
    names
        The `key` of each column.
    skip
        How many lines stand above the first row, the header included.
    stop
        The number of the table's last line, if other text follows it.
    """

    separator: str
    names: list[str]
    skip: int = 0
    stop: int | None = None


class Candidate(NamedTuple):
    """A line near the top of a file, split by one of the separators that it may have. Lines count from 1."""

    number: int
    separator: str
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        """The cells as names of columns."""
        return [key(cell) for cell in self.cells]


def candidates(lines: list[str], separators: Sequence[str] = SEPARATORS) -> Iterator[Candidate]:
    """Each line from the top, split by each separator. Every search for the start of a table goes through these.

    A line's commonest separator is tried first. A space is tried last, since it also pads cells.
    """
    for number, line in enumerate(lines, 1):
        commonest_first = sorted(separators, key=line.count, reverse=True)
        for separator in sorted(commonest_first, key=lambda separator: separator == " "):
            yield Candidate(number, separator, cells(line, separator))


def find_header(
    lines: list[str], is_header: Callable[[list[str]], bool], separators: Sequence[str] = SEPARATORS_AND_SPACE
) -> Layout | None:
    """The layout under the first line whose keys pass `is_header`. Titles above it are passed over."""
    for header in candidates(lines[:HEADER_WITHIN], separators):
        names = header.keys
        if not is_header(names):
            continue
        below = next(filter(has_content, lines[header.number :]), None)
        row = names if below is None else cells(below, header.separator)
        # The header or the rows may end in empty cells that the other lacks.
        if not any(row[len(names) :]) and not any(names[len(row) :]):
            names = to_width(names, len(row))
        return Layout(header.separator, names, header.number)
    return None


def fixed_layout(lines: list[str], names: list[str], is_row: Callable[[list[str]], bool]) -> Layout | None:
    """The layout of a format that has these columns and no header, from the first line that passes `is_row`."""
    for row in candidates(lines[:FIRST_ROW_WITHIN]):
        has_the_width = len(row.cells) >= len(names) and not any(row.cells[len(names) :])
        if has_the_width and is_row(row.cells):
            skip = _count_titles(lines[: row.number - 1], row.separator)
            return Layout(row.separator, to_width(names, len(row.cells)), skip)
    return None


def _count_titles(lines: list[str], separator: str) -> int:
    """How many of the lines above the first good row are titles. One of several cells with a number is a faulty row."""
    for count, line in enumerate(lines):
        row = cells(line, separator)
        if len(row) > 3 and any(cell.isdigit() for cell in row):
            return count
    return len(lines)


def to_width(names: list[str], width: int) -> list[str]:
    """The names, cut to this many or filled up with empty ones."""
    return (names + [""] * width)[:width]


def has_content(line: str) -> bool:
    """Whether a line is more than separators and spaces, and is not a comment."""
    return bool(line.strip(' \t,;|"\x1a')) and not line.lstrip().startswith("#")


@dataclass(frozen=True)
class Batch:
    """Some rows of a file: a pyarrow table, and each row's line number for messages."""

    path: Path
    table: pa.Table
    lines: np.ndarray
    unit: str = "line"

    def place(self, row: int) -> str:
        """The file and line of a row, to begin a message with."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def only(self, keep: np.ndarray) -> "Batch":
        """The rows that `keep` marks."""
        return Batch(self.path, self.table.filter(keep), self.lines[keep], self.unit)


def batches(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    """The wanted columns as trimmed text, a few megabytes at a time, without empty rows and repeated headers.

    A Parquet file's columns keep their own types.
    """
    twice = [name for name in wanted if layout.names.count(name) > 1]
    if twice:
        raise InputError(f"{path}, line {layout.skip}: two columns are named {twice[0]!r}")
    read = _parquet_batches if is_parquet(path) else _text_batches
    return map(_counted, read(path, layout, wanted))


def whole(path: Path, layout: Layout, wanted: list[str]) -> Batch:
    """The wanted columns of all rows, as one batch."""
    parts = list(batches(path, layout, list(dict.fromkeys(wanted))))
    if not parts:
        raise InputError(f"{path}: the table has no rows")
    table = pa.concat_tables(part.table for part in parts)
    return replace(parts[0], table=table, lines=np.concatenate([part.lines for part in parts]))


def _counted(batch: Batch) -> Batch:
    progress.add("rows", len(batch.lines))
    return batch


def tidy_batches(path: Path, layout: Layout, wanted: list[str], numeric: list[str]) -> list[Batch] | None:
    """`batches` with the `numeric` columns as floats, in half the time, or None if the file is not that tidy.

    A tidy file has commas between its cells, no empty rows, and a plain number in every cell of those columns.
    """
    is_candidate = layout.separator == "," and not layout.stop and path.suffix.lower() == ".csv"
    is_named_once = all(layout.names.count(name) == 1 for name in wanted)
    if not (is_candidate and is_named_once and path.stat().st_size <= AT_ONCE_BYTES):
        return None
    read = pa.csv.ReadOptions(
        block_size=BLOCK_BYTES, skip_rows=layout.skip, column_names=_names(layout, wanted)
    )
    parse = pa.csv.ParseOptions(ignore_empty_lines=False)
    types = {name: pa.float64() if name in numeric else pa.string() for name in wanted}
    convert = pa.csv.ConvertOptions(column_types=types, include_columns=wanted, null_values=[])
    try:
        table = pa.csv.read_csv(path, read, parse, convert)
    except (OSError, pa.ArrowException):
        return None
    found = []
    done = layout.skip
    for rows in table.to_batches():
        columns = {
            name: rows[name] if name in numeric else pc.utf8_trim(rows[name], PADDING) for name in wanted
        }
        found.append(Batch(path, pa.table(columns), done + 1 + np.arange(len(rows))))
        done += len(rows)
    return list(map(_counted, found))


def _names(layout: Layout, wanted: list[str]) -> list[str]:
    """A name for every column of the file. Those that are not wanted may share one there, so they get numbers."""
    return [name if name in wanted else f"_{number}" for number, name in enumerate(layout.names)]


def is_parquet(path: Path) -> bool:
    """Whether a file is Parquet, whatever its name."""
    with opened(path) as stream:
        return stream.read(4) == b"PAR1"


def parquet_layout(path: Path) -> Layout:
    """The layout of a Parquet file, of which only the names matter."""
    from pyarrow import parquet

    with opened(path):  # for its wording of errors
        return Layout(",", [key(name) for name in parquet.read_schema(path).names])


def _parquet_batches(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    from pyarrow import parquet

    with opened(path), parquet.ParquetFile(path) as file:
        titles = dict(zip(layout.names, file.schema_arrow.names, strict=True))
        done = 0
        for rows in file.iter_batches(1 << 20, columns=[titles[name] for name in wanted]):
            table = with_plain_strings(pa.table({name: rows[titles[name]] for name in wanted}))
            yield Batch(path, table, done + 1 + np.arange(len(rows)), "row")
            done += len(rows)


def with_plain_strings(table: pa.Table) -> pa.Table:
    """The table with `string` for Arrow's other type of text, `large_string`, so that readers meet only one."""
    for position, field in enumerate(table.schema):
        if pa.types.is_large_string(field.type):
            table = table.set_column(position, field.name, table[position].cast(pa.string()))
    return table


def _text_batches(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    ragged = _RaggedRows(layout.stop)
    read = pa.csv.ReadOptions(
        use_threads=False, block_size=BLOCK_BYTES, skip_rows=layout.skip, column_names=_names(layout, wanted)
    )
    parse = pa.csv.ParseOptions(
        delimiter=layout.separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        quote_char=False if layout.separator == WHOLE_LINES else '"',
        invalid_row_handler=ragged.handle,
    )
    convert = pa.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted)
    done = layout.skip
    with opened(path) as stream:
        try:
            for rows in pa.csv.open_csv(stream, read, parse, convert):
                lines = ragged.line_numbers(done + 1 + np.arange(len(rows)))
                done += len(rows)
                table = pa.table({name: pc.utf8_trim(rows[name], PADDING) for name in wanted})
                yield _without_filler(Batch(path, table, lines), layout)
        except pa.ArrowInvalid as error:
            if ragged.faulty:
                row = ragged.faulty[0]
                raise InputError(
                    f"{path}, line {row.number}: {row.actual_columns} cells where the table has "
                    f"{row.expected_columns}; is the row cut short, or a separator unquoted? {row.text[:60]!r}"
                ) from None
            has_no_rows = "Empty CSV" in str(error) or "Could not skip" in str(error)
            if not has_no_rows:
                raise


class _RaggedRows:
    """The rows with too few or too many cells. They are faults, unless they are empty or lie below the table."""

    def __init__(self, stop: int | None) -> None:
        self.stop = stop or np.inf
        self.skipped: list[int] = []
        self.faulty: list[pa.csv.InvalidRow] = []

    def handle(self, row: pa.csv.InvalidRow) -> str:
        """Tell pyarrow what to do with such a row."""
        if has_content(row.text) and row.number <= self.stop:
            self.faulty.append(row)
            return "error"
        self.skipped.append(row.number)
        return "skip"

    def line_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """The true line numbers of rows that were numbered as if none had been skipped."""
        next_kept = np.array(self.skipped, int) - np.arange(len(self.skipped))
        return numbers + np.searchsorted(next_kept, numbers, "right")


def _without_filler(batch: Batch, layout: Layout) -> Batch:
    """The batch without empty rows, repeats of the header, and what follows the table."""
    table = batch.table
    is_filler = np.logical_and.reduce([pc.binary_length(column).to_numpy() == 0 for column in table.columns])
    if layout.skip:
        first_name = table.column_names[0]
        is_filler |= pc.equal(pc.ascii_lower(table[first_name]), first_name).to_numpy()
    if layout.stop:
        is_filler |= batch.lines > layout.stop
    return batch.only(~is_filler) if is_filler.any() else batch


def line_batches(path: Path, skip: int = 0) -> Iterator[Batch]:
    """Whole lines that are not empty, in the column `line`, for formats that do not quote."""
    return batches(path, Layout(WHOLE_LINES, ["line"], skip), ["line"])
