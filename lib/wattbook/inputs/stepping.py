"""From stamps and values to steps: how long each lasts, and what becomes of gaps."""

import numpy as np
import pandas as pd

from wattbook.core.series import HOUR

SETTLED = 12  # so many equal distances in a row are a step, and not gaps
A_GAP = 1.5  # stamps that lie more than so many steps apart have a gap between them
ROUNDING_S = 1e-3  # less than this is no gap
FIRST_DATE_S = 3e8  # smaller times are seconds on a file's own clock, and not Unix time


def steps(times: np.ndarray, at_end: bool, timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each stamp's step, in seconds. With `at_end`, a stamp marks the end of its step."""
    between_s = _lengths(times)
    if at_end:
        steps_s = np.append(between_s[0], between_s)
        return times - steps_s, steps_s
    return times, np.append(between_s, _last_length(times, between_s[-1], timezone))


def _lengths(times: np.ndarray) -> np.ndarray:
    """The step between each two of these rising stamps. Where they have a gap, it is the usual step there.

    The step may change within a file, as from hours to quarter hours. A distance is a step where it repeats many
    times in a row, or where the file begins or ends with a few of it and has it nowhere else.
    """
    distances = np.diff(times)
    if np.ptp(distances) == 0:
        return distances
    run = np.cumsum(np.append(True, np.diff(distances) != 0))  # numbers the stretches of equal distances
    in_a_row = np.bincount(run)[run]
    sizes, size_number, counts = np.unique(distances, return_inverse=True, return_counts=True)
    at_an_end = (run == run[0]) | (run == run[-1])
    is_only_there = in_a_row == counts[size_number]
    is_settled = (in_a_row >= SETTLED) | (at_an_end & (in_a_row >= 2) & is_only_there)
    commonest = sizes[counts.argmax()] if counts.max() >= len(distances) / 4 else np.median(distances)
    # Between two settled stretches, the usual step is the shorter of theirs.
    settled = pd.Series(np.where(is_settled, distances, np.nan))
    usual = np.fmin(settled.ffill(), settled.bfill()).fillna(commonest).to_numpy()
    return np.where(distances <= A_GAP * usual, distances, usual)


def _last_length(times: np.ndarray, before_s: float, timezone: str) -> float:
    """How long the last stamp's step lasts: as the one before it, or a calendar's day or month."""
    if before_s >= 23 * HOUR and times[0] > FIRST_DATE_S:
        local = pd.to_datetime(times[-2:], unit="s", utc=True).tz_convert(timezone)
        for calendar in (pd.DateOffset(days=1), pd.DateOffset(months=1)):
            if local[0] + calendar == local[1] and local.is_normalized:
                return (local[1] + calendar).timestamp() - times[-1]
    return before_s


def bridged(
    starts: np.ndarray, steps_s: np.ndarray, values: np.ndarray, max_gap_s: float, with_zero: bool
) -> tuple[pd.Series, dict[str, int]]:
    """A series with NaN where a long gap begins, and counts of what was mended.

    A short gap keeps the value before it, or `with_zero` is zero, as is right for counts.
    """
    ends = (starts + steps_s)[:-1]
    missing_s = starts[1:] - ends
    long = missing_s > max(max_gap_s, ROUNDING_S)
    short = (missing_s > ROUNDING_S) & ~long
    notes = {
        f"gaps bridged with {'zero' if with_zero else 'the value before'}": int(short.sum()),
        f"gaps over {max_gap_s:g} s left open": int(long.sum()),
    }
    marked = long | short if with_zero else long
    gaps = pd.Series(np.where(long, np.nan, 0.0), ends)[marked]
    return pd.concat([pd.Series(values, starts), gaps]).sort_index(), notes


def in_words(steps_s: np.ndarray) -> str:
    """The usual steps, such as ``1 h and 15 min``."""
    sizes, firsts, counts = np.unique(steps_s.round(3), return_index=True, return_counts=True)
    common = np.flatnonzero(counts >= 0.05 * counts.max())
    if len(common) > 3:
        return f"{_duration(sizes[0])} to {_duration(sizes[-1])}"
    as_they_appear = common[np.argsort(firsts[common])]
    return " and ".join(_duration(size) for size in sizes[as_they_appear])


def _duration(seconds: float) -> str:
    for unit, size in (("h", HOUR), ("min", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"
