"""From stamps and values to steps: how long each lasts, and what becomes of gaps."""

import numpy as np
import pandas as pd

A_GAP = 1.5  # stamps that lie more than so many steps apart have a gap between them


def lengths(times: np.ndarray) -> np.ndarray:
    """The step between each two of these rising stamps. Where they have a gap, it is the usual step there.

    The step may change within a file, as from hours to quarter hours. Three equal distances in a row are steps.
    """
    distances = np.diff(times)
    if np.ptp(distances) == 0:
        return distances
    usual = pd.Series(distances).rolling(9, center=True, min_periods=1).median().to_numpy()
    run = np.cumsum(np.append(True, np.diff(distances) != 0))
    is_step = (np.bincount(run)[run] >= 3) | (distances <= A_GAP * usual)
    return np.where(is_step, distances, usual)


def bridged(
    starts: np.ndarray, steps_s: np.ndarray, values: np.ndarray, max_gap_s: float, with_zero: bool
) -> tuple[pd.Series, dict[str, int]]:
    """A series with NaN where a long gap begins, and counts of what was mended.

    A short gap keeps the value before it, or `with_zero` is zero, as is right for counts.
    """
    ends = (starts + steps_s)[:-1]
    missing_s = starts[1:] - ends
    long = missing_s > max(max_gap_s, 1e-3)
    short = (missing_s > 1e-3) & ~long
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
    return " and ".join(_duration(sizes[place]) for place in sorted(common, key=firsts.__getitem__))


def _duration(seconds: float) -> str:
    unit, size = next(
        pair for pair in (("h", 3600), ("min", 60), ("s", 1)) if seconds % pair[1] == 0 or pair[1] == 1
    )
    return f"{seconds / size:g} {unit}"
