"""Numbers, durations and dates as people spell them. What could be read in two ways is an error."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from wattbook.core.clock import zone
from wattbook.errors import InputError
from wattbook.inputs.delimited import Batch

MISSING = pa.array(["", "-", "na", "n/a", "n/e", "#n/a", "nan", "null", "none", "unknown"])
SPACES = "[ '’\xa0\u202f]"
CLOCK = r"^(?:(?P<d>\d+)(?:-| days?,? ))?(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:[.,]\d+)?)$"
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE = rf"^\d{{1,4}}[-/. ]+\w{{1,9}}[-/., ]+\d{{1,4}}(\b|T)|^(\w+,? )?(\d\d? ?)?{MONTH}.*\d{{4}}|^\d{{8}}T"


@dataclass
class Spelling:
    """One file's conventions. Those not given are settled by the first values that leave no doubt."""

    decimal: str | None = None
    day_first: bool | None = None
    timezone: str = "UTC"
    usual_day_first: bool | None = None  # the publisher's order, for dates that could be read in either
    used_timezone: bool = False  # whether any date lacked an offset

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        zone(self.timezone)

    def settle(self, batch: Batch, names: list[str], separator: str) -> None:
        """Decide the decimal mark from all these columns together."""
        texts = [batch.table[name] for name in names if pa.types.is_string(batch.table[name].type)]
        if self.decimal or (separator == "," and not any(_any(pc.match_substring(t, ",")) for t in texts)):
            self.decimal = self.decimal or (
                "." if any(_any(pc.match_substring(t, ".")) for t in texts) else None
            )
            return
        for mark, other in (",.", ".,"):
            certain = rf"^[-+]?(0?\{mark}\d+|\d{{4,}}\{mark}\d+|[\d\{other}]*\{mark}(\d\d?|\d{{4,}})|\d+\{mark}\d+[eE].*"
            certain += rf"|\d+((\{other}|{SPACES})\d{{3}})+\{mark}\d+|\d{{1,3}}(\{other}\d{{3}}){{2,}})$"
            if any(_any(_matching(text, certain)) for text in texts):
                self.decimal = mark
                return

    def numbers(self, batch: Batch, name: str) -> np.ndarray:
        """Floats, with NaN where a cell is empty or says that it is."""
        text = batch.table[name]
        if self.decimal is None and pa.types.is_string(text.type):
            doubt = _matching(text, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
            refuse(
                batch, name, doubt, "could be a fraction or thousands; set decimal (--decimal) to '.' or ','"
            )
        if self.decimal == "," and pa.types.is_string(text.type):
            return self._spelled(batch, name)
        try:
            return pc.cast(text, pa.float64(), safe=False).to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self._spelled(batch, name)

    def _spelled(self, batch: Batch, name: str) -> np.ndarray:
        text = pc.replace_substring(present(pc.cast(batch.table[name], pa.string())), "−", "-")
        mark, other = ",." if self.decimal == "," else ".,"
        grouping = rf"(\{other}|{SPACES})"
        number = rf"(?i)^[-+]?(((\d+|\d{{1,3}}({grouping}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|inf(inity)?)$"
        cause = "is not a number" + (" with a decimal comma, as the file's others are" if mark == "," else "")
        refuse(batch, name, pc.invert(_matching(text, number)), cause)
        text = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), mark, ".")
        return pc.cast(text, pa.float64()).to_numpy()

    def seconds(self, batch: Batch, name: str) -> np.ndarray:
        """A length of time: seconds, or [D-]HH:MM:SS."""
        text = batch.table[name]
        if pa.types.is_duration(text.type):
            return text.to_numpy() / np.timedelta64(1, "s")
        if not pa.types.is_string(text.type) or not _any(pc.match_substring(text, ":")):
            return self.numbers(batch, name)
        parts = pc.extract_regex(pc.replace_substring(text, ",", "."), CLOCK)
        clocked = pc.is_valid(parts).to_numpy()
        short = pc.and_(pc.match_substring(text, ":"), ~clocked)
        refuse(batch, name, short, "is not seconds or HH:MM:SS")
        seconds = np.zeros(len(text))
        for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
            seconds += (
                size * pc.cast(pc.utf8_lpad(pc.struct_field(parts, unit), 1, "0"), pa.float64()).to_numpy()
            )
        seconds[~clocked] = self.numbers(batch.only(~clocked), name)
        return seconds

    def moments(self, batch: Batch, name: str, **options: Any) -> np.ndarray:
        """A point in time: seconds on the file's own clock, or a date, as `dated` reads it."""
        return (
            self.dated(batch, name, **options) if is_dated(batch.table[name]) else self.seconds(batch, name)
        )

    def dated(
        self,
        batch: Batch,
        name: str,
        distinct: bool = False,
        summer: np.ndarray | None = None,
        may_skip: bool = False,
        lenient: bool = False,
    ) -> np.ndarray:
        """Dates as Unix time.

        In the hour that a clock repeats, stamps are summer time until the file steps back within that hour,
        or, if they should be `distinct`, stands still. `summer` settles it for the rows where it is 1 or 0.
        A time that the clock skips is NaN if it `may_skip`, and a text that is no date is NaN if `lenient`.
        """
        stamps = self.dates(batch, name, lenient)
        if stamps.dt.tz is None:
            self.used_timezone = True
            local = stamps.dt.tz_localize(self.timezone, ambiguous="NaT", nonexistent="NaT")
            if local.count() < stamps.count():
                is_summer = self._summer_by_order(stamps, distinct)
                if summer is not None:
                    is_summer = np.where(np.isnan(summer), is_summer, summer == 1)
                local = stamps.dt.tz_localize(self.timezone, ambiguous=is_summer, nonexistent="NaT")
                skipped = local.isna() & stamps.notna()
                # A few such times may be slips, but more mean that the zone is wrong.
                if not (may_skip or (lenient and skipped.sum() <= 3)):
                    refuse(
                        batch,
                        name,
                        pa.array(skipped),
                        f"does not exist in {self.timezone}",
                    )
            stamps = local
        return ((stamps - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(seconds=1)).to_numpy()

    def _summer_by_order(self, stamps: pd.Series, distinct: bool) -> np.ndarray:
        is_newest_first = np.sign(stamps.diff().dt.total_seconds()).sum() < 0
        forward = stamps[::-1] if is_newest_first else stamps
        repeated = self._repeated(forward)
        steps_back = forward.diff() <= pd.Timedelta(0) if distinct else forward.diff() < pd.Timedelta(0)
        turns = steps_back & repeated & repeated.shift(fill_value=False)
        return (turns.groupby(forward.dt.floor("D"), dropna=False).cumsum() == 0).sort_index().to_numpy()

    def _repeated(self, stamps: pd.Series) -> pd.Series:
        return (
            stamps.dt.tz_localize(self.timezone, ambiguous="NaT", nonexistent="shift_forward").isna()
            & stamps.notna()
        )

    def dates(self, batch: Batch, name: str, lenient: bool = False) -> pd.Series:
        """Dates as written: with a time zone only if they carry one."""
        text = batch.table[name]
        if not pa.types.is_string(text.type):
            return pd.to_datetime(text.to_pandas())
        text = present(text)
        for stated in (None, "UTC"):
            try:
                return pc.cast(text, pa.timestamp("us", stated)).to_pandas()
            except pa.ArrowInvalid:
                pass
        words = pc.replace_substring_regex(text, "[\xa0\u202f]", " ").to_pandas()
        zoned = _matching(text, r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
        if _any(zoned):
            refuse(batch, name, pc.invert(zoned), "has no UTC offset, but other rows have one")
        first = words.dropna().iloc[0]
        dotted = bool(pd.Series([first]).str.match(r"\d\d?\.\d\d?\.").item())
        orders = [self.day_first] if self.day_first is not None else [True] if dotted else [True, False]
        readings = {order: _parse(words, order, _any(zoned)) for order in orders}
        order = min(readings, key=lambda order: readings[order].isna().sum())
        unread = readings[order].isna() & words.notna()
        if not lenient:
            refuse(batch, name, pa.array(unread), "is not a date like the others")
        if any(reading.count() < readings[order].count() for reading in readings.values()):
            self.day_first = order
        elif self.usual_day_first in readings:
            order = self.usual_day_first
        else:
            differ = pa.array((readings[orders[0]] != readings[orders[-1]]) & readings[order].notna())
            refuse(
                batch,
                name,
                differ,
                "could be day or month first; set day_first (--day-first or --month-first)",
            )
        return readings[order]


def _parse(words: pd.Series, day_first: bool, zoned: bool) -> pd.Series:
    """Read with the format of the first unread date, a few times over: spreadsheets drop a midnight's time."""
    stamps = pd.to_datetime(words, format="ISO8601", errors="coerce", utc=zoned).dt.as_unit("us")
    for _ in range(5):
        unread = words[stamps.isna() & words.notna()]
        form = _format(unread.iloc[0], day_first) if len(unread) else None
        if form is None:
            break
        stamps[unread.index] = pd.to_datetime(unread, format=form, errors="coerce", utc=zoned)
    return stamps


def _format(word: str, day_first: bool) -> str | None:
    """The strptime format of a date, if it can be read in this order."""
    if twelve_hours := re.fullmatch(r"(?i)(.*?)(,? +)\d\d?:\d\d(:\d\d)?( ?)[AP]M", word):
        date, gap, seconds, space = twelve_hours.groups()
        form = _format(date, day_first)
        return form and f"{form}{gap}%I:%M{':%S' if seconds else ''}{space}%p"
    date, _, time = word.partition(" ")
    pieces = pd.Series([date]).str.extract(r"^(\d\d?)([-/.])(\d\d?|[A-Za-z]{3})\2(\d\d|\d{4}),?$").iloc[0]
    with warnings.catch_warnings(action="ignore"):
        if pieces.isna().any():
            return guess_datetime_format(word)
        clock = guess_datetime_format(f"2001-02-03 {time}".strip())
    named = pieces[2].isalpha()
    order = ["%d", "%b" if named else "%m"] if day_first or named else ["%m", "%d"]
    form = pieces[1].join([*order, "%Y" if len(pieces[3]) == 4 else "%y"]) + "," * date.endswith(",")
    return clock and clock.replace("%Y-%m-%d", form)


def is_dated(column: pa.ChunkedArray) -> bool:
    """Whether a column holds dates, going by its first value."""
    if not pa.types.is_string(column.type):
        return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    first = pc.drop_null(present(column[:1000]))[:1]
    return _any(_matching(first, DATE)) and not _any(
        _matching(first, rf"^\d{{1,3}}([.,]\d{{3}}| \d{{3}})+([.,]\d+)?$|{CLOCK}")
    )


def present(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, with null for each that is empty or says that it has no value."""
    if not pa.types.is_string(text.type):
        return text
    return pc.if_else(pc.is_in(pc.ascii_lower(text), MISSING), None, text)


def _matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())


def refuse(batch: Batch, name: str, flags: pa.ChunkedArray, cause: str) -> None:
    if _any(flags):
        row = pc.index(flags, True).as_py()
        raise InputError(f"{batch.place(row)}: {name} {str(batch.table[name][row].as_py())[:40]!r} {cause}")


def refuse_day_numbers(batch: Batch, name: str, times: np.ndarray) -> None:
    """Refuse times that could all be a spreadsheet's dates from 1990 to 2050, saved as counts of days."""
    known = times[~np.isnan(times)]
    if len(known) and known.min() >= 32_874 and known.max() <= 54_789:
        cause = "could be seconds or a spreadsheet's count of days; save it as dates, or end its name in _s"
        refuse(batch, name, pa.array(~np.isnan(times)), cause)
