"""EnergyPlus weather files, read by pvlib and laid on one calendar year.

pvlib trusts its file, so the lines are checked here first, and an error names the one at fault.
"""

import io
import re
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook.core.series import HOUR
from wattbook.errors import InputError
from wattbook.inputs import delimited

HEADER_LINES = 8
FEWEST_CELLS = 32  # older files end before the albedo
MOST_CELLS = 35
A_LEAP_YEAR = 2000  # it has every date that a file can hold
# For each of pvlib's columns: its unit, and the value from which on it means "missing".
COLUMNS = {
    "temp_air": ("°C", 99.9),
    "temp_dew": ("°C", 99.9),
    "relative_humidity": ("%", 999),
    "atmospheric_pressure": ("Pa", 999999),
    "etr": ("W/m²", 9999),
    "etrn": ("W/m²", 9999),
    "ghi_infrared": ("W/m²", 9999),
    "ghi": ("W/m²", 9999),
    "dni": ("W/m²", 9999),
    "dhi": ("W/m²", 9999),
    "global_hor_illum": ("lx", 999900),
    "direct_normal_illum": ("lx", 999900),
    "diffuse_horizontal_illum": ("lx", 999900),
    "wind_direction": ("degrees", 999),
    "wind_speed": ("m/s", 999),
    "total_sky_cover": ("tenths", 99),
    "opaque_sky_cover": ("tenths", 99),
    "visibility": ("km", 9999),
    "ceiling_height": ("m", 99999),
    "precipitable_water": ("mm", 999),
    "snow_depth": ("cm", 999),
    "albedo": ("share", 999),
    "liquid_precipitation_depth": ("mm", 999),
}


class Weather(NamedTuple):
    """A file's table, with each row's line number. Its column `time` is the end of each hour, in local standard time."""

    table: pd.DataFrame
    lines: np.ndarray
    utc_offset_s: int
    is_typical: bool


def is_epw(path: Path, head: list[str]) -> bool:
    """Whether a file is an EPW file, by its name or its first lines."""
    return ".epw" in path.name.lower() or any(line.upper().startswith("DATA PERIODS,") for line in head[:20])


def read(path: Path, year: int | None) -> Weather:
    """The weather on `year`, or else on that of the first row. 29 February is dropped, or repeats the 28th."""
    from pvlib.iotools import read_epw

    if year is not None and not (isinstance(year, Integral) and 1970 < year < 2200):
        raise InputError(f"the year must be from 1971 to 2199, not {year!r}")
    header, rows = _lines(path)
    _check_rows(path, rows)
    # pvlib needs only the first line of the header, and passes over seven.
    cut_to_width = (",".join(row.split(",")[:MOST_CELLS]) for row in rows)
    text = "\n".join([header.iloc[0], *["-"] * (HEADER_LINES - 1), *cut_to_width])
    table, place = read_epw(io.StringIO(text), coerce_year=A_LEAP_YEAR)
    starts = table.index.tz_localize(None)
    _check_period(path, header, rows, starts)

    own_years = rows.str.extract(r"(\d+)")[0].astype(int).to_numpy()
    years_passed = np.cumsum(starts.diff() < pd.Timedelta(0))  # the period may run over New Year
    if year is None and not 1900 <= own_years[0] < 2200:
        raise InputError(f"{path}, line {rows.index[0]}: its year is {own_years[0]}; set year")
    hours, taken = _on_calendar(starts, (year or own_years[0]) + years_passed)
    columns = {
        f"{name} ({unit})": _without_code(table[name], missing).iloc[taken].array
        for name, (unit, missing) in COLUMNS.items()
    }
    return Weather(
        pd.DataFrame({"time": hours + pd.Timedelta(hours=1)} | columns),
        rows.index.to_numpy()[taken],
        round(HOUR * place["TZ"]),
        is_typical=np.ptp(own_years - years_passed) > 0,
    )


def _lines(path: Path) -> tuple[pd.Series, pd.Series]:
    """The lines of the header and those below it, by their numbers and without empty ones."""
    lines = pd.Series(delimited.all_lines(path)).str.replace('"', "").str.strip(" \t\x1a")
    lines.index += 1
    lines = lines[lines.str.strip(",") != ""]
    if lines.empty or not lines.iloc[0].upper().startswith("LOCATION,"):
        raise InputError(f"{path}: an EPW file begins with 'LOCATION,'; use it as it was downloaded")
    place = pd.to_numeric(pd.Series(lines.iloc[0].split(",")[6:10]), errors="coerce")
    if place.count() < 4 or not -12 <= place[2] <= 14:
        raise InputError(
            f"{path}, line {lines.index[0]}: cells 7 to 10 must be the latitude, the longitude, "
            "the hours from UTC and the elevation"
        )
    periods = lines.index[lines.str.upper().str.startswith("DATA PERIODS,")]
    if periods.empty or periods[0] == lines.index[-1]:
        raise InputError(f"{path}: found no rows below a line 'DATA PERIODS'; is the file cut short?")
    return lines.loc[: periods[0]], lines.loc[periods[0] + 1 :]


def _check_rows(path: Path, rows: pd.Series) -> None:
    """Each row has all its cells, and begins with a date and an hour."""
    cells = rows.str.count(",") + 1
    usual = max(cells.mode()[0], FEWEST_CELLS)
    if (cells != usual).any():
        line = (cells != usual).idxmax()
        raise InputError(
            f"{path}, line {line}: {cells[line]} cells where a row has {usual}; is the file cut short or damaged?"
        )
    stamps = rows.str.extract(r"^ *\d{1,4} *, *(?P<month>\d\d?) *, *(?P<day>\d\d?) *, *(?P<hour>\d\d?) *,")
    stamps = stamps.astype(float)
    dates = pd.to_datetime(stamps[["month", "day"]].fillna(0).assign(year=A_LEAP_YEAR), errors="coerce")
    wrong = dates.isna() | ~stamps.hour.between(1, 24)
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(
            f"{path}, line {line}: {rows[line][:16]!r} is not a year, a month, a day and an hour from 1 to 24"
        )


def _check_period(path: Path, header: pd.Series, rows: pd.Series, starts: pd.DatetimeIndex) -> None:
    """The rows are consecutive hours, and fill the period that the header declares."""
    declared = header.iloc[-1]
    dates = re.findall(r",\s*(\d\d?)\s*/\s*(\d\d?)", declared)
    if len(dates) < 2 or not re.match(r"[^,]*,[^,]*, *1 *,", declared):
        raise InputError(
            f"{path}, line {header.index[-1]}: DATA PERIODS must state one record an hour, and a first and last day"
        )
    names = starts.strftime("%m-%d %H")
    expected = (starts[:-1] + pd.Timedelta(hours=1)).strftime("%m-%d %H")
    skips_leap_day = (expected == "02-29 00") & (names[1:] == "03-01 00")
    follows = (names[1:] == expected) | skips_leap_day
    if not follows.all():
        row = int(follows.argmin())
        raise InputError(
            f"{path}, line {rows.index[row + 1]}: {_in_words(starts[row + 1])} follows {_in_words(starts[row])}; "
            "an EPW file has every hour once and in order"
        )
    for row, (month, day), hour, verb in ((0, dates[0], 0, "begin"), (-1, dates[-1], 23, "end")):
        if names[row] != f"{int(month):02}-{int(day):02} {hour:02}":
            raise InputError(
                f"{path}, line {rows.index[row]}: the rows {verb} with {_in_words(starts[row])}, but DATA PERIODS "
                f"says {month}/{day}; is the file cut short?"
            )


def _in_words(start: pd.Timestamp) -> str:
    return f"hour {start.hour + 1} of {start.day} {start.month_name()}"


def _on_calendar(starts: pd.DatetimeIndex, years: np.ndarray) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """Every hour of the period once each row is put in its year, and the row that stands for it."""
    parts = pd.DataFrame({"year": years, "month": starts.month, "day": starts.day, "hour": starts.hour})
    moved = pd.to_datetime(parts, errors="coerce").dropna()  # a 29 February that the year lacks is dropped
    if moved.empty:
        raise InputError(
            f"{years[0]} has no 29 February, which is the file's only day; set year to a leap year"
        )
    row_at = pd.Series(moved.index, pd.DatetimeIndex(moved)).asfreq("h")
    row_at = row_at.fillna(row_at.shift(24))  # and one that the file lacks repeats the 28th
    return row_at.index, row_at.to_numpy(int)


def _without_code(cells: pd.Series, missing: float) -> pd.Series:
    """A column with its code for "missing" left empty. A damaged cell stays, to be refused if the column is read."""
    return cells.mask(pd.to_numeric(cells, errors="coerce") >= missing)
