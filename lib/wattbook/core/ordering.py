"""Sorting many times exactly, in less time than `numpy.argsort` takes."""

import numpy as np

from wattbook.core.workload import read_only

FEW = 4000  # up to this many times, the plain way is also the quickest


def in_order(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times from the earliest on, and the row that each came from. Equal times may come in any order."""
    if (times[1:] >= times[:-1]).all():
        return read_only(times), np.arange(len(times), dtype=np.int32)
    if len(times) <= FEW:
        rows = times.argsort()
        return read_only(times[rows]), rows.astype(np.int32)
    rows = _nearly_in_order(times)
    nearly = times.take(rows)
    exactly = np.sort(nearly, kind="stable")  # this kind needs one pass where little is out of place
    misplaced = np.flatnonzero(nearly != exactly)
    rows[misplaced] = rows[misplaced[nearly[misplaced].argsort()]]
    return read_only(exactly), rows.astype(np.int32)


def stable_order(times: np.ndarray) -> np.ndarray:
    """The rows in order of time, and in their own order at one time."""
    if len(times) <= FEW:
        return times.argsort(kind="stable")
    rows = _nearly_in_order(times)
    return rows[times.take(rows).argsort(kind="stable")]


def _nearly_in_order(times: np.ndarray) -> np.ndarray:
    """The rows in order of time, except among times that differ only in their last digits.

    NumPy sorts values in under half the time that it takes to find their order. So each row's number takes the place of
    the last bits of its time, and is sorted along with it. Floats from zero up are in the same order as their bits.
    """
    row_bits = (1 << len(times).bit_length()) - 1
    with np.errstate(invalid="ignore"):  # a time may be infinite
        keys = (times - times.min()).view(np.int64)
    keys &= np.iinfo(np.int64).max - row_bits  # this also drops the sign of -0.0
    keys |= np.arange(len(times), dtype=np.int32)
    keys.sort()
    keys &= row_bits
    return keys
