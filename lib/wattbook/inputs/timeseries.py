"""Reading a series of carbon intensity, prices, power, request rates or outside temperature."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError, validate_call

from wattbook.core import series as stepwise
from wattbook.core.clock import UNZONED, when
from wattbook.core.series import DAY, HOUR
from wattbook.errors import InputError, unknown
from wattbook.inputs import publishers, seriesfiles, stamps, stepping, units
from wattbook.inputs.delimited import Batch, key
from wattbook.inputs.seriesfiles import A_NUMBER, Source
from wattbook.inputs.spelling import Spelling, is_dated, present

CODE_FOR_MISSING = r"-?99+(\.9+)?"
MOST_REPEATED = (
    0.2  # if a larger share of the stamps is repeated with other values, the file holds several series
)


class Columns(NamedTuple):
    """The keys of the columns that are read: the stamps, the values, and the texts that `where` looks in."""

    time: list[str]
    value: str
    labels: list[str]


def read_series(
    path: str | Path,
    kind: str,
    column: str | None = None,
    unit: str | None = None,
    *,
    where: str | None = None,
    time_column: str | None = None,
    stamped_at: Literal["start", "end"] | None = None,
    timezone: str | None = None,
    local_timezone: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    max_gap_s: float = 10800.0,
    year: int | None = None,
    keep: Literal["weekdays", "dates"] | None = None,
) -> pd.Series:
    """Read a series of carbon intensity, prices, power, request rates or outside temperature.

    A publisher's download needs no option but a choice between its columns. Any other file must state its unit,
    or be given one. One line is logged, and kept in ``attrs["read_as"]``, that says what the file was taken to be.

    Parameters
    ----------
    path : str or Path
        Delimited text, Parquet, an EPW file, or the JSON of Open-Meteo or PVGIS.
    kind : {"carbon", "price", "power", "rate", "temperature", "other"}
        It sets the unit of the result: g/kWh, money per kWh, W, events per second, °C of outside air, or as written.
    column : str, optional
        The column of values, by its name or part of it. By default it is the only one that suits the kind.
    unit : str, optional
        The unit of the file's values, such as ``"lb/MWh"``, ``"EUR/MWh"``, ``"kWh"`` or ``"°F"``. By default it is
        the one that the column's name or the publisher states.
    where : str, optional
        Keep the rows that hold this text, such as one turbine's name. Join several texts with ``" & "``.
    time_column : str, optional
        The column of stamps, by its name or part of it. By default it is one that holds dates.
    stamped_at : {"start", "end"}, optional
        Which end of its step a stamp marks. By default it is the start, unless the publisher or the column says not.
    timezone : str, optional
        The zone of stamps without an offset, whatever the file says.
    local_timezone : str, optional
        Their zone if neither the file nor its publisher states one. By default it is that of the run that is given
        the series.
    decimal : {".", ","}, optional
        The decimal mark, where the numbers leave doubt.
    day_first : bool, optional
        Whether 01/02/2024 is in February, where the dates leave doubt.
    max_gap_s : float, default 10800
        A gap of up to so many seconds keeps the value before it, or is zero among counts. A longer one is NaN.
    year : int, optional
        Move the series to this year, as `series.to_year` does.
    keep : {"weekdays", "dates"}, optional
        What that move keeps. By default temperatures and EPW files keep their dates, and all others their weekdays.

    Returns
    -------
    pandas.Series
        On a UTC index. Each value holds from its stamp to the next.

    Examples
    --------
    >>> import wattbook as wb
    >>> from pathlib import Path
    >>> _ = Path("price.csv").write_text("time,EUR/MWh\\n2024-01-01T00:00Z,80\\n2024-01-01T01:00Z,120\\n")
    >>> wb.read_series("price.csv", "price").round(3).tolist()
    [0.08, 0.12]
    """
    if kind not in units.KINDS:
        raise unknown("kind of series", kind, units.KINDS)
    if stamped_at not in (None, "start", "end"):
        raise unknown("value of stamped_at", stamped_at, ["start", "end"])
    if keep and year is None:
        raise InputError("keep says how a series is moved to another year, so give year too")
    sources = seriesfiles.tables(Path(path).expanduser(), None if keep == "weekdays" else year)
    source = _table_with(sources, column or ("temperature_2m" if kind == "temperature" else None))
    time = stamps.columns(source, time_column)
    labels, numeric = _labels_and_numbers(source, time)
    columns = Columns(time, _value_column(source, kind, column, numeric, unit), labels)
    own_unit = _unit(source, kind, columns.value, unit)
    zone = stamps.zone(source, time, timezone, local_timezone)
    spelling = Spelling(decimal, day_first, zone.name, usual_day_first=source.publisher.day_first)
    batch = _rows_holding(source, columns, where)
    values, times, mended = _parse_rows(source, batch, columns, kind, own_unit, spelling, zone)
    is_zoned = zone.stated or local_timezone is not None or not spelling.used_timezone
    by_stamp, mended["repeated stamps averaged"] = _one_value_a_stamp(source, times, values, labels, is_zoned)

    at_end = stamped_at == "end" if stamped_at else stamps.mark_ends(source, time, columns.value)
    starts, steps_s = stepping.steps(by_stamp.index.to_numpy(), at_end, zone.name)
    found, mended_steps = _stepwise(starts, steps_s, by_stamp.to_numpy(), kind, own_unit, max_gap_s)
    found = found.rename(source.path.name)
    if not is_zoned:
        found.attrs[UNZONED] = True
    is_on_its_year = source.publisher is publishers.EPW and keep in (None, "dates")
    if year is not None and not is_on_its_year:
        found = stepwise.to_year(found, year, keep or ("dates" if kind == "temperature" else "weekdays"))

    clock = f"in {zone}" if spelling.used_timezone else "as written"
    if at_end:
        clock += " at the end of each step"
    _log_reading(found, source, columns.value, own_unit, clock, year, steps_s, mended | mended_steps)
    return found


def read_with_settings(path: str | Path, kind: str, settings: Mapping[str, object]) -> pd.Series:
    """`read_series` with its options as text, from a command line, a parameter or a study file."""
    known = list(inspect.signature(read_series).parameters)[2:]  # after the path and the kind
    for name in settings:
        if name not in known:
            raise unknown("option of a series", name, known)
    converting: Callable[..., pd.Series] = validate_call(read_series)
    try:
        return converting(path, kind, **settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {first['loc'][0]}: {first['msg']}") from None


def _table_with(sources: list[Source], column: str | None) -> Source:
    """The first of a file's tables that has this column, or else the first of all."""
    wanted = key(column or "")
    for source in sources:
        if any(wanted in name for name in source.titles):
            return source
    return sources[0]


def _labels_and_numbers(source: Source, time: list[str]) -> tuple[list[str], list[str]]:
    """The columns of text, and those of numbers. One that begins empty may hold numbers further down."""
    labels = []
    numeric = []
    for name in source.sample.column_names:
        texts = stamps.texts(source, name)
        if name in time or is_dated(source.sample[name]):
            continue
        if any(re.fullmatch(A_NUMBER, text) for text in texts) or _is_empty(source.sample[name]):
            numeric.append(name)
        else:
            labels.append(name)
    # A column without a name counts rows, or is empty.
    named = [name for name in numeric if source.titles[name]]
    return labels, named or numeric


def _is_empty(cells: pa.ChunkedArray) -> bool:
    return not len(present(cells).drop_null())


def _value_column(source: Source, kind: str, column: str | None, numeric: list[str], unit: str | None) -> str:
    """The one column of numbers that `column` names or, without it, that suits the kind."""
    if not numeric:
        raise InputError(
            f"{source.path}: no column holds plain numbers; put units and currency signs in the header"
        )
    if column:
        found = _named(column, numeric, source.publisher.synonyms)
        if unit is None:  # then only a column with a unit of this kind can be meant
            found = _with_unit(source, kind, found) or found
        cause = f"{len(found)} columns are named like {column!r}"
        if not found:
            cause = f"no column of numbers is named {column!r}"
    else:
        found = _likely(source, kind, numeric)
        cause = f"{len(found)} columns could hold the {'series' if kind == 'other' else kind}"
        if not found:
            cause = "no column is named like the temperature of outside air"
    if len(found) != 1:
        titles = "; ".join(source.titles[name] for name in found or numeric)
        raise InputError(f"{source.path}: {cause}; set column to one, or to part of its name: {titles[:900]}")
    return found[0]


def _named(column: str, names: list[str], synonyms: tuple[str, ...]) -> list[str]:
    """The columns with this name; or else with it and a unit; or else that begin with it; or else that hold it."""
    wanted = key(column)
    spellings = [wanted]
    for old in synonyms:
        if old in wanted:
            spellings += [wanted.replace(old, new) for new in synonyms]
    word = "|".join(map(re.escape, spellings))
    for pattern in (rf"^({word})$", rf"^({word})_\(", rf"^({word})", word):
        found = [name for name in names if re.search(pattern, name)]
        if found:
            return found
    return []


def _with_unit(source: Source, kind: str, names: list[str]) -> list[str]:
    """Those columns for which their name or their publisher states a unit of this kind."""
    return [
        name for name in names if units.stated(kind, name) or units.stated(kind, source.publisher.unit(name))
    ]


def _likely(source: Source, kind: str, numeric: list[str]) -> list[str]:
    """The columns that could be of this kind, by their unit or their name. Forecasts count only if nothing else does."""
    found = _with_unit(source, kind, numeric)
    if source.publisher is publishers.PLAIN or not found:
        found = [name for name in numeric if name in found or re.search(units.KINDS[kind], name)] or numeric
    if kind == "temperature":
        found = [name for name in found if not re.search(units.NOT_OUTSIDE_AIR, name)]
    begin_empty = [name for name in found if _is_empty(source.sample[name])]
    if begin_empty and len(found) > 1:
        whole = source.rows(begin_empty).table
        found = [name for name in found if name not in begin_empty or not _is_empty(whole[name])] or found
    return [name for name in found if "forecast" not in name] or found


def _unit(source: Source, kind: str, name: str, given: str | None) -> units.Unit:
    """The unit as given, or else as the column's name states it, or else as its publisher does."""
    if kind == "other" and given:
        raise InputError("a series of the kind 'other' is read as written, so it takes no unit")
    texts = [given] if given else [source.titles[name], source.publisher.unit(name)]
    for text in texts:
        if found := units.stated(kind, text):
            return found
    cause = f"{given!r} is not a unit of" if given else f"the column {source.titles[name]!r} names no unit of"
    raise InputError(f"{source.path}: {cause} {kind}; set unit, such as {units.EXAMPLES[kind]}")


def _rows_holding(source: Source, columns: Columns, where: str | None) -> Batch:
    """The rows that hold each of the texts in `where` in one of their labels, or all rows."""
    if not where:
        return source.rows([*columns.time, columns.value])
    batch = source.rows([*columns.time, columns.value, *columns.labels])
    for text in where.split(" & "):
        holds = np.zeros(len(batch.lines), bool)
        for name in columns.labels:
            cells = pc.utf8_lower(batch.table[name].cast(pa.string()))
            holds |= pc.equal(cells, text.lower()).fill_null(False).to_numpy()
        if not holds.any():
            raise InputError(f"{batch.path}: no row holds {text!r}")
        batch = batch.only(holds)
    return batch


def _parse_rows(
    source: Source,
    batch: Batch,
    columns: Columns,
    kind: str,
    unit: units.Unit,
    spelling: Spelling,
    zone: stamps.Zone,
) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """Each row's value in the file's unit, its time in seconds, and counts of the rows that cannot be used."""
    values = _values(source, batch, columns, kind, spelling)
    times = stamps.seconds(source, batch, columns.time, spelling, zone)
    unusable = {"rows without a value": int(np.isnan(values).sum())}
    if kind == "temperature":
        values, codes = _outside_air(batch, source.titles[columns.value], values, unit)
        unusable |= codes
    skipped = _count_skipped(source, batch, columns.time, times, values, zone)
    return values, times, unusable | {"rows in the hour that the clocks skip": skipped}


def _values(source: Source, batch: Batch, columns: Columns, kind: str, spelling: Spelling) -> np.ndarray:
    name = columns.value
    numeric = [name] if is_dated(batch.table[columns.time[0]]) else [name, columns.time[0]]
    spelling.settle(batch, numeric, source.separator)
    spelling.decimal = spelling.decimal or source.publisher.decimal
    values = spelling.numbers(batch, name)
    wrong = np.isinf(values)
    if kind in ("carbon", "rate"):
        wrong |= values < 0
    if wrong.any():
        raise InputError(f"{batch.place(int(wrong.argmax()))}: {name} cannot be {values[wrong][0]:g}")
    return values


def _outside_air(
    batch: Batch, title: str, values: np.ndarray, unit: units.Unit
) -> tuple[np.ndarray, dict[str, int]]:
    """The values without codes for "missing", such as -999, and a note of those. Other impossible ones are errors."""
    celsius = values * unit.factor + unit.offset
    impossible = (celsius < units.COLDEST_C) | (celsius > units.HOTTEST_C)
    for value in pd.unique(values[impossible]):
        if not re.fullmatch(CODE_FOR_MISSING, f"{value:g}"):
            raise InputError(
                f"{batch.place(int((values == value).argmax()))}: {title} is {value:g} {unit.name}, but outside air "
                f"lies between {units.COLDEST_C:g} and {units.HOTTEST_C:g} °C; set unit if the file has another, "
                "or leave the cell empty if the value is missing"
            )
    if not impossible.any():
        return values, {}
    first = int(impossible.argmax())
    note = f"codes taken for missing values, the first {values[first]:g} in {batch.unit} {batch.lines[first]}"
    return np.where(impossible, np.nan, values), {note: int(impossible.sum())}


def _count_skipped(
    source: Source, batch: Batch, time: list[str], times: np.ndarray, values: np.ndarray, zone: stamps.Zone
) -> int:
    """How many values lie in the hour that the clocks skip. In a plain table one means that the zone is wrong."""
    undated = np.isnan(times) & ~np.isnan(values)
    for row in np.flatnonzero(undated).tolist():
        stamp = present(batch.table[time[0]][row : row + 1])[0].as_py()
        if pd.isna(stamp):
            raise InputError(f"{batch.place(row)}: {time[0]} is empty")
        if source.publisher is publishers.PLAIN or not zone.stated:
            raise InputError(
                f"{batch.place(row)}: {time[0]} {stamp!r} does not exist in {zone.name}; set timezone"
            )
    return int(undated.sum())


def _one_value_a_stamp(
    source: Source, times: np.ndarray, values: np.ndarray, labels: list[str], is_zoned: bool
) -> tuple[pd.Series, int]:
    """The mean value at each stamp, in order of time, and how many values were repeats."""
    dated = ~np.isnan(times)
    rows = pd.Series(values[dated], times[dated])
    if rows.count() < 2:
        raise InputError(f"{source.path}: a series needs two or more values")
    if (np.diff(rows.index) > 0).all():
        return rows, 0
    by_stamp = rows.groupby(level=0)
    counts = by_stamp.count()
    differing = by_stamp.min() < by_stamp.max()
    if (counts > 0).sum() < 2 or (differing.any() and (counts > 1).mean() > MOST_REPEATED):
        raise InputError(
            f"{source.path}: {when(differing.idxmax())} has several values; set where to the name of one series"
            f"{_choices(source, labels)}, or give each row its time of day as HH:MM"
        )
    if differing.any() and not is_zoned and np.ptp(differing.index[differing] % DAY) < HOUR:
        raise InputError(
            f"{source.path}: {when(differing.idxmax())} comes twice, as when clocks go back; set timezone"
        )
    return by_stamp.mean(), int((counts - 1).clip(0).sum())


def _choices(source: Source, labels: list[str]) -> str:
    """Some of the texts that `where` could be, for a message."""
    if not labels:
        return ""
    table = source.rows(labels).table
    found = []
    for name in labels:
        distinct = pc.unique(table[name]).to_pylist()
        if 1 < len(distinct) < 200:
            found.append("; ".join(map(str, distinct[:8])))
    return f" ({' & '.join(found[:2])})" if found else ""


def _stepwise(
    starts: np.ndarray, steps_s: np.ndarray, values: np.ndarray, kind: str, unit: units.Unit, max_gap_s: float
) -> tuple[pd.Series, dict[str, int]]:
    """The series in the kind's own unit, on a UTC index and with its gaps treated, and counts of what was mended."""
    values = values * unit.factor / (steps_s if unit.per_step else 1) + unit.offset
    mended = {}
    if kind == "power":
        mended["negative powers set to 0"] = int((values < 0).sum())
        values = values.clip(0)
    known = ~np.isnan(values)
    is_count = kind == "rate" and unit.per_step
    found, gaps = stepping.bridged(
        starts[known], steps_s[known], values[known], max_gap_s, with_zero=is_count
    )
    microseconds = (found.index.to_numpy() * 1e6).round().astype(np.int64)
    index = pd.to_datetime(microseconds, unit="us", utc=True).rename("time")
    return found.set_axis(index), mended | gaps


def _log_reading(
    found: pd.Series,
    source: Source,
    column: str,
    unit: units.Unit,
    clock: str,
    year: int | None,
    steps_s: np.ndarray,
    mended: dict[str, int],
) -> None:
    """Log the line that says how a file was read, and keep it in the series' attrs."""
    edges, _ = stepwise.steps(found)
    moved = f"moved to {year}, " if year else ""
    parts = [
        f"{source.path.name}: read as {source.publisher.name}{source.remark}",
        f"column {source.titles[column]!r} in {unit.name}",
        f"stamps {clock}",
        f"{moved}from {when(edges[0])} to {when(edges[-1])}",
        f"in steps of {stepping.in_words(steps_s)}",
    ]
    counts = [f"{count:,} {what}" for what, count in mended.items() if count]
    found.attrs["read_as"] = "; ".join([", ".join(parts), *counts])
    logging.getLogger("wattbook").warning("%s", found.attrs["read_as"])
