"""Numbers, durations and dates as people spell them. What could be read in two ways is an error."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.core.clock import zone
from wattbook.core.series import DAY, EPOCH, HOUR
from wattbook.errors import InputError
from wattbook.inputs import dateformats
from wattbook.inputs.delimited import Batch

MISSING = pa.array(["", "-", "na", "n/a", "n/e", "#n/a", "nan", "null", "none", "unknown"])
SPACES = "[ '’\xa0\u202f]"
CLOCK = r"^(?:(?P<d>\d+)(?:-| days?,? ))?(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:[.,]\d+)?)$"
CLOCK_UNITS_S = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE = rf"^\d{{1,4}}[-/. ]+\w{{1,9}}[-/., ]+\d{{1,4}}(\b|T)|^(\w+,? )?(\d\d? ?)?{MONTH}.*\d{{4}}|^\d{{8}}T"
GROUPED_NUMBER = r"^\d{1,3}([.,]\d{3}| \d{3})+([.,]\d+)?$"
FRACTION_OR_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
ENDS_IN_OFFSET = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
OTHER_MARK = {",": ".", ".": ","}  # the mark that groups thousands, for each decimal mark
SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 and 2050, as a spreadsheet counts days
MOST_SLIPS = 3  # more times than these in the hour that the clocks skip mean that the zone is wrong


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
        """Decide the decimal mark from all these columns together, unless it is known already."""
        if self.decimal:
            return
        texts = [batch.table[name] for name in names if _is_text(batch.table[name])]
        if separator == "," and not any(_contains(text, ",") for text in texts):
            if any(_contains(text, ".") for text in texts):
                self.decimal = "."
            return
        for mark in OTHER_MARK:
            if any(_any(_matching(text, _proves_decimal(mark))) for text in texts):
                self.decimal = mark
                return

    def numbers(self, batch: Batch, name: str) -> np.ndarray:
        """Floats, with NaN where a cell is empty or says that it is."""
        column = batch.table[name]
        if self.decimal is None and _is_text(column):
            cause = "could be a fraction or thousands; set decimal (--decimal) to '.' or ','"
            refuse(batch, name, _matching(column, FRACTION_OR_THOUSANDS), cause)
        if self.decimal == "," and _is_text(column):
            return self._spelled_numbers(batch, name)
        try:
            return pc.cast(column, pa.float64(), safe=False).to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return self._spelled_numbers(batch, name)

    def _spelled_numbers(self, batch: Batch, name: str) -> np.ndarray:
        """The slow way, for numbers with a decimal comma, grouped thousands or words for "missing"."""
        text = pc.replace_substring(present(pc.cast(batch.table[name], pa.string())), "−", "-")
        mark = self.decimal or "."
        grouping = rf"(\{OTHER_MARK[mark]}|{SPACES})"
        whole_part = rf"(\d+|\d{{1,3}}({grouping}\d{{3}})+)"
        number = rf"(?i)^[-+]?(({whole_part}(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|inf(inity)?)$"
        cause = "is not a number"
        if mark == ",":
            cause += " with a decimal comma, as the file's others are"
        refuse(batch, name, pc.invert(_matching(text, number)), cause)
        text = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), mark, ".")
        return pc.cast(text, pa.float64()).to_numpy()

    def seconds(self, batch: Batch, name: str) -> np.ndarray:
        """A length of time: seconds, or [D-]HH:MM:SS."""
        column = batch.table[name]
        if pa.types.is_duration(column.type):
            return column.to_numpy() / np.timedelta64(1, "s")
        if not _is_text(column) or not _contains(column, ":"):
            return self.numbers(batch, name)
        parts = pc.extract_regex(pc.replace_substring(column, ",", "."), CLOCK)
        is_clock = pc.is_valid(parts).to_numpy()
        is_broken = pc.and_(pc.match_substring(column, ":"), ~is_clock)
        refuse(batch, name, is_broken, "is not seconds or HH:MM:SS")
        seconds = clock_seconds(parts)
        seconds[~is_clock] = self.numbers(batch.only(~is_clock), name)
        return seconds

    def moments(self, batch: Batch, name: str) -> np.ndarray:
        """A point in time: seconds on the file's own clock, or a date as Unix time."""
        if is_dated(batch.table[name]):
            return self.unix_times(batch, name)
        return self.seconds(batch, name)

    def unix_times(
        self,
        batch: Batch,
        name: str,
        *,
        distinct: bool = False,
        summer: np.ndarray | None = None,
        may_skip: bool = False,
        lenient: bool = False,
    ) -> np.ndarray:
        """Dates as Unix time.

        In the hour that the clocks repeat, stamps are summer time until the file steps back within that hour.

        Parameters
        ----------
        distinct
            No two rows are at the same time, so a stamp that stands still has stepped back too.
        summer
            For each row, 1 if it is known to be in summer time, 0 if in winter time, and otherwise NaN.
        may_skip
            A time that the clocks skip is NaN, and not an error.
        lenient
            A text that is no date is NaN, and so are a few times that the clocks skip.
        """
        stamps = self._dates(batch, name, lenient)
        if stamps.dt.tz is None:
            self.used_timezone = True
            local = self._localised(stamps, distinct, summer)
            skipped = local.isna() & stamps.notna()
            are_slips = lenient and skipped.sum() <= MOST_SLIPS
            if not (may_skip or are_slips):
                refuse(batch, name, pa.array(skipped), f"does not exist in {self.timezone}")
            stamps = local
        return ((stamps - EPOCH) / pd.Timedelta(seconds=1)).to_numpy()

    def _localised(self, stamps: pd.Series, distinct: bool, summer: np.ndarray | None) -> pd.Series:
        """The stamps in the file's zone, with NaT for those that the clocks skip."""
        local = stamps.dt.tz_localize(self.timezone, ambiguous="NaT", nonexistent="NaT")
        if local.count() == stamps.count():
            return local
        is_summer = self._summer_by_order(stamps, distinct)
        if summer is not None:
            is_summer = np.where(np.isnan(summer), is_summer, summer == 1)
        return stamps.dt.tz_localize(self.timezone, ambiguous=is_summer, nonexistent="NaT")

    def _summer_by_order(self, stamps: pd.Series, distinct: bool) -> np.ndarray:
        """For each row, whether the clocks have not yet gone back on its day, going by the order of the rows."""
        is_newest_first = np.sign(stamps.diff().dt.total_seconds()).sum() < 0
        forward = stamps[::-1] if is_newest_first else stamps
        unambiguous = forward.dt.tz_localize(self.timezone, ambiguous="NaT", nonexistent="shift_forward")
        in_repeated_hour = unambiguous.isna() & forward.notna()
        steps_back = forward.diff() <= pd.Timedelta(0) if distinct else forward.diff() < pd.Timedelta(0)
        goes_back = steps_back & in_repeated_hour & in_repeated_hour.shift(fill_value=False)
        times_gone_back = goes_back.groupby(forward.dt.floor("D"), dropna=False).cumsum()
        return (times_gone_back == 0).sort_index().to_numpy()

    def _dates(self, batch: Batch, name: str, lenient: bool) -> pd.Series:
        """Dates as written: with a time zone only if they carry one."""
        column = batch.table[name]
        if not _is_text(column):
            return pd.to_datetime(column.to_pandas())
        text = present(column)
        for stated_zone in (None, "UTC"):  # the fast way, for ISO 8601 without and with offsets
            try:
                return pc.cast(text, pa.timestamp("us", stated_zone)).to_pandas()
            except pa.ArrowInvalid:
                pass

        has_offset = _matching(text, ENDS_IN_OFFSET)
        if _any(has_offset):
            refuse(batch, name, pc.invert(has_offset), "has no UTC offset, but other rows have one")
        words = pc.replace_substring_regex(text, "[\xa0\u202f]", " ").to_pandas()
        orders = self._possible_orders(words.dropna().iloc[0])
        readings = {day_first: dateformats.parse(words, day_first, _any(has_offset)) for day_first in orders}
        if not lenient:
            unread = max(readings.values(), key=pd.Series.count).isna() & words.notna()
            refuse(batch, name, pa.array(unread), "is not a date like the others")
        return readings[self._choose_order(batch, name, readings)]

    def _possible_orders(self, first_date: str) -> list[bool]:
        """The values that `day_first` may have. Nobody writes the month first with dots."""
        if self.day_first is not None:
            return [self.day_first]
        return [True] if re.match(r"\d\d?\.\d\d?\.", first_date) else [True, False]

    def _choose_order(self, batch: Batch, name: str, readings: dict[bool, pd.Series]) -> bool:
        """Whether the day comes first: as reads more dates, or else as the publisher has it. Doubt is an error."""
        best = max(readings, key=lambda day_first: readings[day_first].count())
        other = readings.get(not best, readings[best])
        if other.count() < readings[best].count():
            self.day_first = best
            return best
        if self.usual_day_first in readings:
            return self.usual_day_first
        differs = (readings[best] != other) & readings[best].notna()
        cause = "could be day or month first; set day_first (--day-first or --month-first)"
        refuse(batch, name, pa.array(differs), cause)
        return best


def _proves_decimal(mark: str) -> str:
    """A pattern for the numbers that can be read only with this decimal mark. The examples are for a point."""
    point = re.escape(mark)
    comma = re.escape(OTHER_MARK[mark])
    forms = [
        rf"0?{point}\d+",  # 0.125
        rf"\d{{4,}}{point}\d+",  # 1234.125
        rf"[\d{comma}]*{point}(\d\d?|\d{{4,}})",  # 1.25
        rf"\d+{point}\d+[eE].*",  # 1.125e3
        rf"\d+(({comma}|{SPACES})\d{{3}})+{point}\d+",  # 1,234.125
        rf"\d{{1,3}}({comma}\d{{3}}){{2,}}",  # 1,234,567
    ]
    return rf"^[-+]?({'|'.join(forms)})$"


def floats(digits: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Digits with a point or a comma, as numbers. An empty text is zero, and a null is NaN."""
    padded = pc.utf8_lpad(pc.replace_substring(digits, ",", "."), 1, "0")
    return np.asarray(pc.cast(padded, pa.float64()), float)


def clock_seconds(parts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The seconds in each match of a pattern with the groups d, h, m and s. It is NaN where nothing matched."""
    seconds = np.zeros(len(parts))
    for unit, unit_s in CLOCK_UNITS_S.items():
        seconds += unit_s * floats(pc.struct_field(parts, unit))
    return seconds


def is_dated(column: pa.ChunkedArray) -> bool:
    """Whether a column holds dates, going by its first value."""
    if not _is_text(column):
        return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    first = pc.drop_null(present(column[:1000]))[:1]
    return _any(_matching(first, DATE)) and not _any(_matching(first, f"{GROUPED_NUMBER}|{CLOCK}"))


def present(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, with null for each that is empty or says that it has no value."""
    if not _is_text(text):
        return text
    return pc.if_else(pc.is_in(pc.ascii_lower(text), MISSING), None, text)


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def _contains(text: pa.ChunkedArray, part: str) -> bool:
    return _any(pc.match_substring(text, part))


def _matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())


def refuse(batch: Batch, name: str, flags: pa.ChunkedArray, cause: str) -> None:
    """Raise an `InputError` that quotes the first flagged cell of a column, if there is one."""
    if _any(flags):
        row = pc.index(flags, True).as_py()
        raise InputError(f"{batch.place(row)}: {name} {str(batch.table[name][row].as_py())[:40]!r} {cause}")


def refuse_day_numbers(batch: Batch, name: str, times: np.ndarray) -> None:
    """Refuse times that could all be a spreadsheet's dates from 1990 to 2050, saved as counts of days."""
    known = times[~np.isnan(times)]
    first_day, last_day = SPREADSHEET_DAYS
    if len(known) and known.min() >= first_day and known.max() <= last_day:
        cause = "could be seconds or a spreadsheet's count of days; save it as dates, or end its name in _s"
        refuse(batch, name, pa.array(~np.isnan(times)), cause)
