"""One reader for carbon intensity, prices, power and request rates."""

import inspect
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError, validate_call

from wattbook.clock import UNZONED, when
from wattbook.errors import InputError, unknown
from wattbook.traces import delimited, units
from wattbook.traces.delimited import Batch, Layout, key
from wattbook.traces.spelling import DATE, Spelling, is_dated, refuse_day_numbers

TIME_NAME = r"time|date|datum|period|stamp|^t$|^seconds?$|^mtu"
ZONES = {
    r"\bcet\b|^datum_von$": "Europe/Berlin",
    r"\beet\b": "Europe/Helsinki",
    r"\bwet\b": "Europe/Lisbon",
    r"utc|gmt": "UTC",
}
A_NUMBER = r"[-+−]?[\d.,]*\d[\d.,' ]*([eE][-+]?\d+)?"


def read_series(
    path: str | Path,
    kind: str,
    column: str | None = None,
    unit: str | None = None,
    *,
    where: str | None = None,
    timezone: str | None = None,
    local_timezone: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    max_gap_s: float = 10800.0,
) -> pd.Series:
    """A series from CSV or Parquet, on a UTC index. Each value holds from its stamp to the next.

    `kind` sets the unit: ``"carbon"`` g/kWh, ``"price"`` money per kWh, ``"power"`` W, ``"rate"`` per second,
    ``"other"`` as written. `column` is a name or part of one. `where` keeps the rows that hold a given text,
    such as one turbine's name. A gap of up to `max_gap_s` keeps the value before it, or is zero among
    counts; a longer one is NaN. Stamps without an offset are in `timezone`; or else in the zone that the file
    states; or else in `local_timezone`, which is UTC by default.
    """
    path = Path(path).expanduser()
    if kind not in units.KINDS:
        raise unknown("kind of series", kind, units.KINDS)
    layout, sample, preamble = _survey(path)
    time, labels, numeric = _roles(path, sample)
    name = _value_column(path, kind, column, numeric)
    batch = _rows(path, layout, time, name, labels, where)
    zone = timezone or _zone(time[0], preamble) or local_timezone
    spelling = Spelling(decimal, day_first, zone or "UTC")
    spelling.settle(batch, [name, time[0]], layout.separator)
    values = spelling.numbers(batch, name)
    wrong = np.isinf(values) | ((values < 0) & (kind in ("carbon", "rate")))
    if wrong.any():
        raise InputError(f"{batch.place(int(wrong.argmax()))}: {name} cannot be {values[wrong][0]:g}")
    known = ~np.isnan(values)
    times = _times(batch.only(known), time, spelling)
    if {"power_draw", "energy_usage"} <= set(layout.names) and not is_dated(batch.table[time[0]]):
        times, unit = times / 1000, unit or "W"  # OpenDC: milliseconds, stamped at the end of the step
        times -= np.median(np.diff(times))
    counts = kind == "rate" and units.factor(kind, unit or name, 1) != units.factor(kind, unit or name, 2)
    zoned = bool(zone or re.search(r"(Z|[-+]\d\d:\d\d)$", str(sample[time[0]][0])))
    series, step_s, notes = _regular(path, times, values[known], max_gap_s, zoned, counts)
    series *= units.resolve(path, kind, name, unit, step_s, series.median())
    if kind == "power" and (negative := int((series < 0).sum())):
        series, notes["negative powers set to 0"] = series.clip(lower=0), negative
    notes["rows without a value"] = int((~known).sum())
    if said := ", ".join(f"{count:,} {what}" for what, count in notes.items() if count):
        logging.getLogger("wattbook").warning("%s: %s", path.name, said)
    index = pd.to_datetime((series.index * 1e6).to_numpy().round().astype(np.int64), unit="us", utc=True)
    series = series.set_axis(index.rename("time")).rename(path.name)
    if spelling.used_timezone and not zone:
        series.attrs[UNZONED] = True
    return series


def read_with_settings(path: str | Path, kind: str, settings: dict[str, Any]) -> pd.Series:
    """`read_series` with its options as text, from a command line, a parameter or a study file."""
    known = list(inspect.signature(read_series).parameters)[2:]
    if strange := settings.keys() - set(known):
        raise unknown("option of a series", strange.pop(), known)
    try:
        return validate_call(read_series)(path, kind, **settings)
    except ValidationError as error:
        raise InputError(f"{path}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None


def _survey(path: Path) -> tuple[Layout, pa.Table, str]:
    """The layout, the first rows, and the text above the header."""
    if delimited.is_parquet(path):
        layout = Layout(",", delimited.parquet_names(path))
        batch = next(delimited.batches(path, layout, layout.names), None)
        if batch is None:
            raise InputError(f"{path}: the table has no rows")
        return layout, batch.table[:200], ""
    lines = delimited.head(path)
    filled = [(number, line) for number, line in enumerate(lines[:400]) if delimited.has_content(line)]
    for first in (DATE, f"{A_NUMBER}$"):  # a table with dates is preferred to the numbers of a preamble
        for place, (_, line) in enumerate(filled[1:60], 1):
            for separator in sorted(delimited.SEPARATORS[:4], key=lambda s: -filled[place - 1][1].count(s)):
                row, header = (
                    delimited.cells(line, separator),
                    delimited.cells(filled[place - 1][1], separator),
                )
                titled = sum(map(bool, header)) > 1 and not any(
                    re.fullmatch(A_NUMBER, cell) for cell in header
                )
                valued = sum(map(bool, row)) > 1 or len(row) == len(header)  # the first values may be missing
                if titled and valued and any(re.match(first, cell) for cell in row):
                    names = [
                        key(cell) or f"column_{n + 1}"
                        for n, cell in enumerate((header + [""] * len(row))[: len(row)])
                    ]
                    rows = [
                        cells
                        for _, text in filled[place:]
                        if len(cells := delimited.cells(text, separator)) == len(row)
                    ]
                    sample = pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)))
                    skip = filled[place - 1][0] + 1
                    return Layout(separator, names, skip), sample, "\n".join(lines[: skip - 1])
    raise InputError(f"{path}: found no header above rows of a time and a value")


def _roles(path: Path, sample: pa.Table) -> tuple[list[str], list[str], list[str]]:
    """The column of time (with that of the hour, if it stands apart), those of text, and those of numbers."""
    names = sample.column_names
    texts = {name: [str(v) for v in sample[name].to_pylist() if v not in (None, "", "-")] for name in names}
    dated = [name for name in names if is_dated(sample[name])]
    time = (dated or [name for name in names if re.search(TIME_NAME, name)])[:1]
    if not time:
        raise InputError(f"{path}: no column of dates, and none named time, among {', '.join(names)}")
    if dated and not any(":" in text for text in texts[time[0]]):
        time += [n for n in names if texts[n] and re.fullmatch(r"\d\d?:\d\d(:\d\d)?( ?[AP]M)?", texts[n][0])][
            :1
        ]
    others = [
        name
        for name in names
        if name not in time + dated and not (name.startswith("column_") and not texts[name])
    ]
    numeric = [n for n in others if not texts[n] or any(re.fullmatch(A_NUMBER, text) for text in texts[n])]
    return time, [name for name in others if name not in numeric], numeric


def _value_column(path: Path, kind: str, column: str | None, numeric: list[str]) -> str:
    if not numeric:
        raise InputError(f"{path}: no column holds plain numbers; put units and currency signs in the header")
    if column:
        wanted = key(column)
        tiers = [
            [n for n in numeric if test(n)]
            for test in (wanted.__eq__, lambda n: n.startswith(wanted), lambda n: wanted in n)
        ]
    else:
        marked = [name for name in numeric if re.search(units.KINDS[kind][0], name)]
        tiers = [[name for name in marked if "forecast" not in name], marked, numeric]
    found = next((tier for tier in tiers if tier), [])
    if len(found) != 1:
        cause = (
            f"{len(found)} columns could hold the {kind}"
            if found
            else f"no column of numbers is named {column!r}"
        )
        raise InputError(
            f"{path}: {cause}; set column to one, or to part of its name: {'; '.join(found or numeric)[:900]}"
        )
    return found[0]


def _rows(
    path: Path, layout: Layout, time: list[str], name: str, labels: list[str], where: str | None
) -> Batch:
    parts = list(delimited.batches(path, layout, [*time, name, *(labels if where else [])]))
    batch = replace(
        parts[0],
        table=pa.concat_tables(p.table for p in parts),
        lines=np.concatenate([p.lines for p in parts]),
    )
    if where:
        holds = [
            pc.equal(pc.utf8_lower(batch.table[n].cast(pa.string())), where.lower()).fill_null(False)
            for n in labels
        ]
        batch = batch.only(
            np.logical_or.reduce([np.zeros(len(batch.lines), bool), *(h.to_numpy() for h in holds)])
        )
        if not len(batch.lines):
            raise InputError(f"{path}: no row holds {where!r}")
    return batch


def _zone(column: str, preamble: str) -> str | None:
    """The time zone that a file states, in its time column's name or in Open-Meteo's lines above the header."""
    above = [re.split(r"[,;\t]", line) for line in preamble.lower().splitlines() if line.strip()]
    if len(above) > 1 and "utc_offset_seconds" in above[0]:
        hours = int(above[1][above[0].index("utc_offset_seconds")]) / 3600
        return (
            f"Etc/GMT{-int(hours):+}"
            if hours.is_integer()
            else re.split(r"[,;\t]", preamble.splitlines()[1])[-2]
        )
    if offset := re.search(r"(?:utc|gmt)([+_])0?(\d+)(?!:[1-9])", column):
        return f"Etc/GMT{'-' if offset[1] == '+' else '+'}{offset[2]}"
    return next(
        (zone for pattern, zone in ZONES.items() if re.search(pattern, column.replace("(", " "))), None
    )


def _times(batch: Batch, time: list[str], spelling: Spelling) -> np.ndarray:
    if len(batch.lines) < 2:
        raise InputError(f"{batch.path}: a series needs two or more values")
    stamps = batch.table[time[0]]
    if pa.types.is_string(stamps.type):
        stamps = pc.binary_join_element_wise(*(batch.table[name] for name in time), " ")
        stamps = pc.replace_substring_regex(stamps, r" [-–] .*", "")  # an interval in one cell
    times = spelling.moments(replace(batch, table=pa.table({time[0]: stamps})), time[0], distinct=True)
    if not np.isfinite(times).all():
        raise InputError(f"{batch.place(int(np.isfinite(times).argmin()))}: {time[0]} is empty")
    if not -1e10 < times.min() <= times.max() < 1e10:
        raise InputError(f"{batch.path}: {time[0]} reaches {times.max():g}; give dates or seconds")
    if np.median(abs(np.diff(times))) <= 1 and not re.search(r"seconds?\W?$|_\W?s\W?$", time[0]):
        refuse_day_numbers(batch, time[0], times)
    return times


def _regular(
    path: Path, times: np.ndarray, values: np.ndarray, max_gap_s: float, zoned: bool, counts: bool
) -> tuple[pd.Series, float, dict[str, int]]:
    """One value per stamp, in order, with NaN where a long gap begins; the usual step; and what was mended."""
    stamps = pd.Series(values, times).groupby(level=0)
    series, differing = stamps.mean(), stamps.min() != stamps.max()
    if len(series) < 2 or differing.mean() > 0.2:
        raise InputError(
            f"{path}: {when(differing.idxmax())} has several values; set where to the name of one series, "
            "or give each row its time of day as HH:MM"
        )
    if (
        differing.any()
        and not zoned
        and np.ptp(differing.index[differing] % 86400) < 3600
        and times.min() > 3e8
    ):
        raise InputError(
            f"{path}: {when(differing.idxmax())} comes twice, as when clocks go back; set timezone"
        )
    lengths = np.diff(series.index)
    step_s = float(np.median(lengths))
    usual = pd.Series(lengths).rolling(9, center=True, min_periods=1).median().to_numpy()
    missing = np.where(lengths > 1.5 * usual, lengths - usual, 0)
    long = missing > max_gap_s
    notes = {
        "repeated stamps averaged": len(times) - len(series),
        f"gaps bridged with {'zero' if counts else 'the value before'}": int(((missing > 0) & ~long).sum()),
        f"gaps over {max_gap_s:g} s left open": int(long.sum()),
    }
    marked = long | ((missing > 0) & counts)
    gaps = pd.Series(np.where(long, np.nan, 0.0), series.index[:-1] + usual)[marked]
    return pd.concat([series, gaps]).sort_index(), step_s, notes
