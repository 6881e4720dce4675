"""Tables as people save them, in text or Parquet: finding the header, and streaming the rows below it."""

import csv
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wattbook import progress
from wattbook.errors import InputError

SEPARATORS = [",", ";", "\t", "|", " "]
WHOLE_LINES = "\x1f"  # a separator that no text holds
PADDING = ' \t\xa0"'
HEAD_BYTES = 1 << 16
BLOCK_BYTES = 1 << 22
AT_ONCE_BYTES = 1 << 28  # the largest file that `tidy_batches` holds in memory


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The bytes of a file, unpacked by its ending: .gz, .bz2, .zst, or the first table in a .tar.gz."""
    try:
        if path.name.lower().endswith((".tar.gz", ".tgz")):
            with tarfile.open(path, "r|gz") as archive:
                tables = (
                    m for m in archive if m.isfile() and re.fullmatch(r"[^.].*\.csv", Path(m.name).name)
                )
                if (member := next(tables, None)) is None:
                    raise InputError(f"{path}: the archive holds no .csv file")
                yield archive.extractfile(member)
        else:
            with pa.input_stream(path) as stream:
                yield stream
    except (OSError, EOFError, tarfile.TarError, pa.ArrowException) as error:
        cause = (
            "it is not UTF-8 text; save it as CSV UTF-8"
            if "UTF8" in str(error)
            else str(error).split("\n")[0]
        )
        raise InputError(f"{path}: cannot be read: {cause}") from None


def head(path: Path) -> list[str]:
    """The first lines of a text file."""
    with opened(path) as stream:
        data = stream.read(HEAD_BYTES)
    if data.startswith(b"PK\3\4"):
        raise InputError(f"{path}: a zip archive or a workbook; unpack it, or save the sheet as CSV UTF-8")
    if b"\0" in data:
        raise InputError(f"{path}: not UTF-8 text; save a spreadsheet as CSV UTF-8")
    lines = re.split(r"\r\n|\r|\n", data.decode("utf-8-sig", errors="replace"))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path}: the file is empty")
    return lines[:-1] or lines if len(data) == HEAD_BYTES else lines


def cells(line: str, separator: str) -> list[str]:
    """One line, split."""
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "), [])
    ]


def key(name: str) -> str:
    """A column's name, without the differences of case and spacing that carry no meaning."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\"'#").strip().lower())


@dataclass(frozen=True)
class Layout:
    """How a file is laid out: `names` are its columns' keys, and the rows begin after `skip` lines.

    They end with line number `stop`, if other text follows them.
    """

    separator: str
    names: list[str]
    skip: int = 0
    stop: int | None = None


def find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> Layout | None:
    """The first line that some separator splits into the wanted columns. Titles above it are passed over."""
    for number, line in enumerate(lines[:200]):
        for separator in SEPARATORS:
            names = [key(cell) for cell in cells(line, separator)]
            if is_header(names):
                # The header or the rows may end in empty cells that the other lacks.
                row = next((cells(row, separator) for row in lines[number + 1 :] if has_content(row)), names)
                if not any(row[len(names) :]) and not any(names[len(row) :]):
                    names = (names + [""] * len(row))[: len(row)]
                return Layout(separator, names, number + 1)
    return None


def find_rows(lines: list[str], names: list[str], is_row: Callable[[list[str]], bool]) -> Layout | None:
    """The layout of a format whose columns are fixed, from its first row. A title or header is passed over."""
    for number, line in enumerate(lines[:20]):
        for separator in SEPARATORS[:4]:
            row = cells(line, separator)
            if len(row) >= len(names) and not any(row[len(names) :]) and is_row(row):
                # A line above with as many cells, and a number among them, is a faulty row and not a header.
                above = [cells(line, separator) for line in lines[:number]]
                rows = (n for n, other in enumerate(above) if len(other) > 3 and any(map(str.isdigit, other)))
                return Layout(separator, names + [""] * (len(row) - len(names)), next(rows, number))
    return None


def has_content(line: str) -> bool:
    return bool(line.strip(' \t,;|"\x1a')) and not line.lstrip().startswith("#")


@dataclass(frozen=True)
class Batch:
    """Some rows of a file: a pyarrow table, and each row's line number for messages."""

    path: Path
    table: pa.Table
    lines: np.ndarray
    unit: str = "line"

    def place(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def only(self, keep: np.ndarray) -> "Batch":
        return Batch(self.path, self.table.filter(keep), self.lines[keep], self.unit)


def batches(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    """The wanted columns as trimmed text, a few megabytes at a time, without empty rows and repeated headers."""
    if twice := [name for name in wanted if layout.names.count(name) > 1]:
        raise InputError(f"{path}, line {layout.skip}: two columns are named {twice[0]!r}")
    read = _parquet if is_parquet(path) else _text
    return map(_counted, read(path, layout, wanted))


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
        whole = pa.csv.read_csv(path, read, parse, convert)
    except (OSError, pa.ArrowException):
        return None
    found = []
    done = layout.skip
    for rows in whole.to_batches():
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
    with opened(path) as stream:
        return stream.read(4) == b"PAR1"


def parquet_names(path: Path) -> list[str]:
    """The keys of a Parquet file's columns."""
    from pyarrow import parquet

    with opened(path):
        return [key(name) for name in parquet.read_schema(path).names]


def _parquet(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    from pyarrow import parquet

    with opened(path), parquet.ParquetFile(path) as file:
        names, done = dict(zip(layout.names, file.schema_arrow.names, strict=True)), 0
        for rows in file.iter_batches(1 << 20, columns=[names[name] for name in wanted]):
            columns = {name: rows[names[name]] for name in wanted}
            texts = {n: c.cast(pa.string()) for n, c in columns.items() if pa.types.is_large_string(c.type)}
            yield Batch(path, pa.table(columns | texts), done + 1 + np.arange(len(rows)), "row")
            done += len(rows)


def _text(path: Path, layout: Layout, wanted: list[str]) -> Iterator[Batch]:
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if has_content(row.text) and row.number <= (layout.stop or row.number):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    read = pa.csv.ReadOptions(
        use_threads=False, block_size=BLOCK_BYTES, skip_rows=layout.skip, column_names=_names(layout, wanted)
    )
    parse = pa.csv.ParseOptions(
        delimiter=layout.separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        quote_char=False if layout.separator == WHOLE_LINES else '"',
        invalid_row_handler=on_ragged,
    )
    convert = pa.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted)
    done = layout.skip
    with opened(path) as stream:
        try:
            for rows in pa.csv.open_csv(stream, read, parse, convert):
                lines = done + 1 + np.arange(len(rows))
                done += len(rows)
                lines += np.searchsorted(np.array(skipped, int) - np.arange(len(skipped)), lines, "right")
                table = pa.table({name: pc.utf8_trim(rows[name], PADDING) for name in wanted})
                yield _without_filler(Batch(path, table, lines), layout)
        except pa.ArrowInvalid as error:
            if ragged:
                row = ragged[0]
                raise InputError(
                    f"{path}, line {row.number}: {row.actual_columns} cells where the table has "
                    f"{row.expected_columns}; is the row cut short, or a separator unquoted? {row.text[:60]!r}"
                ) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise


def _without_filler(batch: Batch, layout: Layout) -> Batch:
    table, first = batch.table, batch.table.column_names[0]
    blank = np.logical_and.reduce([pc.binary_length(column).to_numpy() == 0 for column in table.columns])
    if layout.skip:
        blank |= pc.equal(pc.ascii_lower(table[first]), first).to_numpy()
    if layout.stop:
        blank |= batch.lines > layout.stop
    return batch.only(~blank) if blank.any() else batch


def lines(path: Path, skip: int = 0) -> Iterator[Batch]:
    """Whole lines that are not empty, in the column `line`, for formats that do not quote."""
    return batches(path, Layout(WHOLE_LINES, ["line"], skip), ["line"])
