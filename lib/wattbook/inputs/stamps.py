"""The times of a series' file: which columns hold them, their zone, and which end of a step they mark."""

import re
import zoneinfo
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.core.series import HOUR
from wattbook.core.workload import MAX_SECONDS
from wattbook.errors import InputError, unknown
from wattbook.inputs.delimited import Batch, key
from wattbook.inputs.seriesfiles import Source
from wattbook.inputs.spelling import Spelling, is_dated, refuse_day_numbers

TIME_NAME = r"time|date|datum|period|stamp|^t$|^seconds?$"
END_NAME = r"^(?!.*(from|von|start|begin))(.*_|.*\()?((end|ending|ende)($|[_)])|(to|bis)($|_\())"
TIME_OF_DAY = r"(?i)\d\d?:\d\d(:\d\d)?(\s?[AP]M)?"
OFFSET = r"(Z|UTC|GMT|:\d\d ?[-+]\d\d(:?\d\d)?)$"
# Europe's zones by their abbreviations. Each has summer time, also where a header names only its winter time.
ZONES = {"ces?t|mes?z": "Europe/Brussels", "ees?t": "Europe/Helsinki", "wes?t": "Europe/Lisbon"}
# Other abbreviations stand for several zones, or are used all year for one that has summer time.
UNCLEAR_ZONE = r"\b([ECMP][SD]?T|AK[SD]T|A[ECW][SD]T|NZ[SD]T|[BHIJK]ST|SGT|HKT)\b"


class Zone(NamedTuple):
    """A time zone and, for stamps that keep one offset all year, that offset. `stated` is False for a default."""

    name: str
    offset_s: int = 0
    stated: bool = True

    def __str__(self) -> str:
        hours, minutes = divmod(abs(self.offset_s) // 60, 60)
        offset = f"{'-' if self.offset_s < 0 else '+'}{hours:02}:{minutes:02}" if self.offset_s else ""
        return f"{self.name}{offset}{'' if self.stated else ' (the file states no zone)'}"


def texts(source: Source, name: str) -> list[str]:
    """A column's first values, without the empty ones."""
    return [str(value) for value in source.sample[name].to_pylist() if value not in (None, "", "-")]


def columns(source: Source, wanted: str | None) -> list[str]:
    """The column of stamps, and that of the time of day if it stands apart. `wanted` is the user's choice."""
    names = source.sample.column_names
    declared = source.publisher.time_columns(names)
    if wanted is None and declared:
        return declared
    stamps = _likeliest_column(source) if wanted is None else _named_column(source, wanted)
    has_only_dates = is_dated(source.sample[stamps]) and not any(
        ":" in text for text in texts(source, stamps)
    )
    if has_only_dates:
        for name in names:
            if re.fullmatch(TIME_OF_DAY, _first_text(source, name)):
                return [stamps, name]
    return [stamps]


def _first_text(source: Source, name: str) -> str:
    return next(iter(texts(source, name)), "")


def _named_column(source: Source, wanted: str) -> str:
    """The column with this name, or else the only one whose name holds it."""
    names = source.sample.column_names
    if key(wanted) in names:
        return key(wanted)
    found = [name for name in names if key(wanted) in name]
    if len(found) != 1:
        raise InputError(f"{source.path}: {unknown('time_column', wanted, source.titles.values())}")
    return found[0]


def _likeliest_column(source: Source) -> str:
    """A column of dates, or else one named like a time. Starts go before ends, and then those that state a zone."""
    names = source.sample.column_names
    dated = [name for name in names if is_dated(source.sample[name])]
    found = dated or [name for name in names if re.search(TIME_NAME, name)]
    if not found:
        raise InputError(
            f"{source.path}: no column holds dates or is named time; set time_column to one of {', '.join(names)[:200]}"
        )
    return min(found, key=lambda name: (bool(re.search(END_NAME, name)), not _states_its_zone(source, name)))


def _states_its_zone(source: Source, name: str) -> bool:
    return bool(_zone_in(source.titles[name]) or re.search(OFFSET, _first_text(source, name)))


@cache
def _zone_names() -> set[str]:
    return zoneinfo.available_timezones()


def _zone_in(text: str) -> Zone | None:
    """The zone that a column's name, or the brackets of a cell, state."""
    for name in re.findall(r"[A-Z]\w+/[A-Z][\w/]+", text):
        if name in _zone_names():
            return Zone(name)
    words = text.lower().replace("_", " ").replace("−", "-")
    for pattern, name in ZONES.items():
        if re.search(rf"\b({pattern})\b", words):
            return Zone(name)
    if offset := re.search(r"(?:utc|gmt) ?([-+]) ?(\d\d?)(?::?(\d\d))?", words):
        seconds = round(HOUR * int(offset[2]) + 60 * int(offset[3] or 0))
        return Zone("UTC", -seconds if offset[1] == "-" else seconds)
    return Zone("UTC") if re.search("utc|gmt", words) else None


def zone(source: Source, time: list[str], timezone: str | None, local_timezone: str | None) -> Zone:
    """The zone of stamps without an offset: as given, as the file states, as its publisher has it, or the local one."""
    if timezone:
        return Zone(timezone)
    if source.utc_offset_s is not None:
        return Zone("UTC", source.utc_offset_s)
    first = _first_text(source, time[0])
    labels = [*(source.titles[name] for name in time), *re.findall(r"\(.*?\)", first)]
    for label in labels:
        if stated := _zone_in(label):
            return stated
    unclear = re.search(UNCLEAR_ZONE, " ".join(labels).replace("_", " "))
    if unclear and not re.search(OFFSET, first):
        raise InputError(
            f"{source.path}: {unclear[0]} does not settle the zone; set timezone, such as America/New_York"
        )
    if source.publisher.zone and time == source.publisher.time_columns(source.sample.column_names):
        return Zone(source.publisher.zone)
    return Zone(local_timezone or "UTC", stated=False)


def mark_ends(source: Source, time: list[str], column: str) -> bool:
    """Whether a stamp marks the end of its step: for this publisher's column, or by the name of its own."""
    if re.search(" [-–] ", _first_text(source, time[0])):
        return False  # of an interval, the start is read
    ends = source.publisher.ends
    return bool(re.search(END_NAME, time[-1]) or (ends and re.fullmatch(ends, column)))


def seconds(source: Source, batch: Batch, time: list[str], spelling: Spelling, own: Zone) -> np.ndarray:
    """Each row's stamp as Unix time, or as the file's own seconds.

    It is NaN where the cell is empty, and where a publisher lists the hour that the clocks skip.
    """
    stamps = batch.table[time[0]]
    summer = None
    if pa.types.is_string(stamps.type):
        if len(time) > 1:
            stamps = pc.binary_join_element_wise(*(batch.table[name].cast(pa.string()) for name in time), " ")
        first = _first_text(source, time[0])
        if re.search(r" [-–] |\(", first):
            stamps, summer = _starts_of_intervals(stamps)
        if re.fullmatch(r"[\d-]{10}T\d\d([-+]\d\d)?", first):  # an hour without minutes
            stamps = pc.replace_substring_regex(stamps, r"(T\d\d)", r"\1:00")
    batch = replace(batch, table=pa.table({time[0]: stamps}))
    if is_dated(stamps):
        times = spelling.unix_times(batch, time[0], distinct=True, summer=summer, may_skip=True)
        return times - own.offset_s if spelling.used_timezone else times
    times = spelling.seconds(batch, time[0]) * source.publisher.tick_s
    _check_are_seconds(batch, time[0], times)
    return times


def _check_are_seconds(batch: Batch, name: str, times: np.ndarray) -> None:
    """Refuse numbers that look like milliseconds, or like a spreadsheet's days."""
    if np.nanmax(abs(times), initial=0) >= MAX_SECONDS:
        raise InputError(f"{batch.path}: {name} reaches {np.nanmax(times):g}; give dates or seconds")
    known = times[~np.isnan(times)]
    says_seconds = re.search(r"seconds?\W?$|_\W?s\W?$", name)
    if len(known) > 1 and np.median(abs(np.diff(known))) <= 1 and not says_seconds:
        refuse_day_numbers(batch, name, times)


def _starts_of_intervals(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """The start of each ``FROM (ZONE) - UNTIL (ZONE)``, and 1 where it is marked as summer time, 0 as winter time."""
    starts = pc.replace_substring_regex(cells, r" [-–] .*", "")
    summer = np.full(len(cells), np.nan)
    if pc.any(pc.match_substring(starts, "(")).as_py():
        summer[pc.match_substring_regex(starts, r"(?i)\([CEW]EST\)").to_numpy()] = 1
        summer[pc.match_substring_regex(starts, r"(?i)\([CEW]ET\)").to_numpy()] = 0
        starts = pc.replace_substring_regex(starts, r" ?\(.*", "")
    return starts, summer
