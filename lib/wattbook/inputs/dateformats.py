"""Reading dates whose format is not known beforehand."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

MOST_FORMATS = 5  # in one column
TWELVE_HOUR_CLOCK = r"(?i)(.*?)(,? +)\d\d?:\d\d(:\d\d)?( ?)[AP]M"
YEAR_LAST = (
    r"\d\d?(?P<separator>[-/.])(?P<middle>\d\d?|[A-Za-z]{3})(?P=separator)(?P<year>\d\d|\d{4})(?P<comma>,?)"
)


def parse(words: pd.Series, day_first: bool, has_offsets: bool) -> pd.Series:
    """The dates, with NaT for those that cannot be read in this order of day and month.

    A column may mix formats, since spreadsheets drop the time at midnight. So each date that is still unread
    suggests the next format to try.
    """
    stamps = pd.to_datetime(words, format="ISO8601", errors="coerce", utc=has_offsets).dt.as_unit("us")
    for _ in range(MOST_FORMATS):
        unread = words[stamps.isna() & words.notna()]
        form = _format_of(unread.iloc[0], day_first) if len(unread) else None
        if form is None:
            break
        stamps[unread.index] = pd.to_datetime(unread, format=form, errors="coerce", utc=has_offsets)
    return stamps


def _format_of(word: str, day_first: bool) -> str | None:
    """The strptime format of a date, or None if it has none that we know."""
    if twelve_hours := re.fullmatch(TWELVE_HOUR_CLOCK, word):
        date, gap, seconds, space = twelve_hours.groups()
        date_format = _format_of(date, day_first)
        time_format = "%I:%M:%S" if seconds else "%I:%M"
        return f"{date_format}{gap}{time_format}{space}%p" if date_format else None

    date, _, time = word.partition(" ")
    pieces = re.fullmatch(YEAR_LAST, date)
    if not pieces:
        return _guess(word)
    order = ["%d", "%m"] if day_first else ["%m", "%d"]
    if pieces["middle"].isalpha():
        order = ["%d", "%b"]
    year = "%Y" if len(pieces["year"]) == 4 else "%y"
    date_format = pieces["separator"].join([*order, year]) + pieces["comma"]
    # pandas may ignore the order that it is asked for, so it sees only the time, behind a date that leaves no doubt.
    with_iso_date = _guess(f"2001-02-03 {time}".strip())
    return with_iso_date.replace("%Y-%m-%d", date_format) if with_iso_date else None


def _guess(word: str) -> str | None:
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(word)
