"""Opening a file of series as a table: delimited text, Parquet, Open-Meteo's blocks, or PVGIS and EPW through pvlib."""

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from wattbook.errors import InputError
from wattbook.inputs import delimited, epw, publishers
from wattbook.inputs.delimited import Batch, Layout, key
from wattbook.inputs.publishers import Publisher
from wattbook.inputs.spelling import DATE

A_NUMBER = r"[-+−]?[\d.,]*\d[\d.,' ]*([eE][-+]?\d+)?"
NAMES_TIME = r"(?i)time|date|datum|zeit|period|mtu"
SAMPLE = 400  # the rows by which a column's kind is judged
HEADER_WITHIN = 60  # lines with content
OPEN_METEO_HEADER = r'(?i)(^|[,;\t|])[ "]*time[ "]*($|[,;\t|])'


@dataclass(frozen=True)
class Source:
    """A table in a file, before any of it is interpreted.

    Attributes
    ----------
    titles
        Each column's name as it is written, by its key.
    sample
        The first rows.
    rows
        Reads whole columns, given their keys.
    utc_offset_s
        The offset of all stamps, where the file states one above its table.
    remark
        Words to follow the publisher's name in the line that says how the file was read.
    """

    path: Path
    publisher: Publisher
    titles: dict[str, str]
    sample: pa.Table
    rows: Callable[[list[str]], Batch]
    separator: str = ","
    utc_offset_s: int | None = None
    remark: str = ""


def tables(path: Path, year: int | None = None) -> list[Source]:
    """The tables in a file. Only Open-Meteo's files have several, and then the longest comes first.

    `year` is for EPW files alone, whose rows have no calendar until they are given one.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if delimited.is_parquet(path):
        return [_parquet(path)]
    lines = delimited.head(path)
    if epw.is_epw(path, lines):
        return [_epw(path, year)]
    top = "\n".join(lines[:40]).lower()
    if top.lstrip().startswith(("{", "[")):
        return _json(path)
    if "latitude (decimal degrees)" in top:
        return [_pvgis(path, "csv")]
    place = delimited.find_header(lines[:20], lambda names: "utc_offset_seconds" in names and len(names) > 1)
    if place:
        return _open_meteo_text(path, lines, place)
    return [_text(path, lines, 0)]


def _parquet(path: Path) -> Source:
    layout = delimited.parquet_layout(path)
    first = next(delimited.batches(path, layout, layout.names), None)
    if first is None:
        raise InputError(f"{path}: the table has no rows")
    publisher = publishers.recognise(path, first.table[:1].to_pylist()[0])
    titles = {name: name for name in layout.names}
    return Source(path, publisher, titles, first.table[:SAMPLE], partial(delimited.whole, path, layout))


def _text(path: Path, lines: list[str], skipped: int, stop: int | None = None) -> Source:
    """The first table in these lines, which come after so many `skipped` ones. It ends with line number `stop`.

    The names of a series' columns can be anything, so its header is known by the row below it.
    """
    filled = {number: line for number, line in enumerate(lines[:SAMPLE], 1) if delimited.has_content(line)}
    texts = list(filled.values())
    for stamp in (DATE, f"{A_NUMBER}$"):  # a table with dates is preferred to the numbers of a preamble
        for candidate in delimited.candidates(texts[:-1][:HEADER_WITHIN]):
            separator = candidate.separator
            header, rows_from = _header_with_units(candidate, texts)
            first = delimited.cells(texts[rows_from], separator)
            if _is_header(header, first) and any(re.match(stamp, cell) for cell in first):
                header = delimited.to_width(header, len(first))
                last_header_line = list(filled)[rows_from - 1]
                layout = Layout(separator, _keys(header), skipped + last_header_line, stop)
                rows = [delimited.cells(line, separator) for line in texts[rows_from:]]
                return _described(path, layout, header, [row for row in rows if len(row) == len(first)])
    raise InputError(f"{path}: found no header above rows of a time and a value")


def _header_with_units(candidate: delimited.Candidate, lines: list[str]) -> tuple[list[str], int]:
    """A candidate's cells, joined with any row of units below them, and the index of the next line."""
    below = delimited.cells(lines[candidate.number], candidate.separator)
    if candidate.number + 1 < len(lines) and _are_units(candidate.cells, below):
        header = [_with_unit(title, unit) for title, unit in zip(candidate.cells, below, strict=True)]
        return header, candidate.number + 1
    return candidate.cells, candidate.number


def _is_header(header: list[str], first: list[str]) -> bool:
    """Whether these cells name two or more columns, and those below them could be the first row."""
    if header[:1] == [""] and len(header) == len(first) > 1 and all(header[1:]) and re.match(DATE, first[0]):
        return True  # as pandas saves an unnamed index, with a value column that may be named 0
    is_titled = _count_filled(header) > 1 and not _holds_data(header)
    has_values = _count_filled(first) > 1 or len(first) == len(header)  # the first values may be missing
    return is_titled and has_values


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _holds_data(cells: list[str]) -> bool:
    return any(re.fullmatch(A_NUMBER, cell) or re.match(DATE, cell) for cell in cells)


def _are_units(header: list[str], below: list[str]) -> bool:
    """Whether a row gives the units of the names above it, as loggers write them, and is not itself the header."""
    if len(header) != len(below) or len(header) < 2 or not all(header):
        return False
    if _holds_data(header + below):
        return False
    return bool(re.search(NAMES_TIME, " ".join(header))) and not re.search(NAMES_TIME, " ".join(below))


def _with_unit(title: str, unit: str) -> str:
    unit = unit.strip("()[]")
    return title if unit in ("", "-") else f"{title} ({unit})"


def _keys(header: list[str]) -> list[str]:
    return [key(title) or f"column_{number}" for number, title in enumerate(header, 1)]


def _described(path: Path, layout: Layout, header: list[str], rows: list[list[str]]) -> Source:
    columns = [list(column) for column in zip(*rows, strict=True)]
    sample = pa.table(dict(zip(layout.names, columns, strict=True)))
    titles = dict(zip(layout.names, header, strict=True))
    publisher = publishers.recognise(path, sample[:1].to_pylist()[0])
    return Source(path, publisher, titles, sample, partial(delimited.whole, path, layout), layout.separator)


def _in_memory(path: Path, publisher: Publisher, columns: dict[str, ArrayLike]) -> Source:
    """A table whose columns, by their titles, have been read already."""
    table = delimited.with_plain_strings(pa.table({key(title): values for title, values in columns.items()}))
    batch = Batch(path, table, 1 + np.arange(len(table)), "row")
    return Source(path, publisher, {key(title): title for title in columns}, table[:SAMPLE], lambda _: batch)


def _open_meteo_text(path: Path, head: list[str], place: Layout) -> list[Source]:
    """Open-Meteo's CSV: a block about the place, and then a block for each length of step, each headed `time`."""
    if "location_id" in place.names:
        raise InputError(f"{path}: it holds several places; download one at a time")
    utc_offset_s = _open_meteo_offset_s(path, head, place)
    text = delimited.whole(path, Layout(delimited.WHOLE_LINES, ["line"]), ["line"])
    headers = np.flatnonzero(pc.match_substring_regex(text.table["line"], OPEN_METEO_HEADER).to_numpy())
    if not len(headers):
        raise InputError(f"{path}: found no table with a column named time")
    stops = np.append(headers[1:], len(text.lines))
    blocks = []
    for first, stop in zip(headers, stops, strict=True):
        lines = text.table["line"][first : min(stop, first + SAMPLE)].to_pylist()
        # Lines come without their outer quotes.
        lines = [f'"{line}"' if f'"{place.separator}"' in line else line for line in lines]
        block = _text(path, lines, int(text.lines[first]) - 1, int(text.lines[stop - 1]))
        blocks.append(replace(block, publisher=publishers.OPEN_METEO, utc_offset_s=utc_offset_s))
    longest_first = np.argsort(headers - stops, kind="stable")
    return [blocks[number] for number in longest_first]


def _open_meteo_offset_s(path: Path, head: list[str], place: Layout) -> int:
    row = next(filter(delimited.has_content, head[place.skip :]), "")
    about = dict(zip(place.names, delimited.cells(row, place.separator), strict=False))
    offset = about.get("utc_offset_seconds", "")
    whole_seconds = re.fullmatch(r"(-?\d+)([.,]0+)?", offset)
    if not whole_seconds:
        raise InputError(
            f"{path}, line {place.skip + 1}: utc_offset_seconds must be whole seconds, not {offset!r}"
        )
    return int(whole_seconds[1])


def _json(path: Path) -> list[Source]:
    with delimited.opened(path) as stream:
        try:
            content = json.loads(stream.read())
        except ValueError as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None
    if isinstance(content, list) and content and _is_open_meteo(content[0]):
        raise InputError(f"{path}: it holds several places; download one at a time")
    if isinstance(content, dict) and {"inputs", "outputs"} <= content.keys():
        return [_pvgis(path, "json")]
    if not _is_open_meteo(content):
        raise InputError(
            f"{path}: of JSON files, those of Open-Meteo and PVGIS are read; download this one as CSV"
        )
    return _open_meteo_json(path, content)


def _is_open_meteo(content: object) -> bool:
    return isinstance(content, dict) and "utc_offset_seconds" in content


def _open_meteo_json(path: Path, content: dict) -> list[Source]:
    """A table for each length of step, with the units in its titles as in Open-Meteo's CSV."""
    found = []
    try:
        for step in ("hourly", "minutely_15", "daily"):
            units = content.get(f"{step}_units", {}) | {"time": ""}
            columns = {
                f"{name} ({units[name]})" if units.get(name) else name: values
                for name, values in content.get(step, {}).items()
            }
            if columns:
                block = _in_memory(path, publishers.OPEN_METEO, columns)
                found.append(replace(block, utc_offset_s=int(content["utc_offset_seconds"])))
    except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not as Open-Meteo writes it: {error}") from None
    if not found:
        raise InputError(f"{path}: it holds no hourly, 15-minute or daily values")
    return sorted(found, key=lambda block: -len(block.rows([]).lines))


def _epw(path: Path, year: int | None) -> Source:
    weather = epw.read(path, year)
    source = _in_memory(path, publishers.EPW, dict(weather.table.items()))
    batch = Batch(path, source.rows([]).table, weather.lines)
    remark = " of a typical year" if weather.is_typical else ""
    return replace(source, rows=lambda _: batch, utc_offset_s=weather.utc_offset_s, remark=remark)


def _pvgis(path: Path, form: str) -> Source:
    """PVGIS stamps an hour with the minute of its satellite image, such as 08:10. The value stands for that hour."""
    from pvlib.iotools import read_pvgis_hourly

    text = "\n".join(delimited.all_lines(path))
    try:
        table, _ = read_pvgis_hourly(io.StringIO(text), form, map_variables=False)
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise InputError(
            f"{path}: not PVGIS's hourly data as it was downloaded ({str(error)[:80]}); download it again, "
            "and do not save it from a spreadsheet"
        ) from None
    return _in_memory(path, publishers.PVGIS, {"time": table.index.floor("h"), **table})
