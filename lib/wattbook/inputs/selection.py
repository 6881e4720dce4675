"""The part of a trace that a reader is asked for, and the count of what it leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs.delimited import Batch

OUTSIDE = "submitted outside the window"
UNSAMPLED = "not in the sample"
LINE_BITS = 40  # of a row's key; those above them number the file


def check_sample(share: object) -> None:
    """Raise unless this can be the share of a log to keep."""
    if not (isinstance(share, Real) and 0 < float(share) <= 1):
        raise InputError(f"sample is a share above 0 and up to 1, not {share!r}")


def in_sample(keys: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Whether each key is in a seed's sample. That is decided by a hash, so it is the same in any batch or file."""
    if share == 1:
        return np.ones(len(keys), bool)
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    hashes = pd.util.hash_array(pd.util.hash_array(keys.astype(np.int64)) ^ salt)
    return hashes < share * 2.0**64


@dataclass
class Selection:
    """What a reader is to keep, and what it has to report.

    It keeps the tasks submitted from `start` to just before `end`, and of those the share `sample`, drawn by `seed`.

    Attributes
    ----------
    omitted
        For each reason, the rows and the core seconds that were left out.
    notes
        What results of this workload must say.
    kept
        The number of tasks so far.
    used_timezone
        Whether any date lacked an offset.
    """

    start: float = -np.inf
    end: float = np.inf
    sample: float = 1.0
    seed: int = 0
    omitted: dict[str, tuple[int, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    kept: int = 0
    used_timezone: bool = False

    def __post_init__(self) -> None:
        check_sample(self.sample)
        if not self.start < self.end:
            raise InputError(
                f"the window must end after it starts, not run from {self.start:g} to {self.end:g}"
            )

    def omit(self, reason: str, rows: int, core_s: float) -> None:
        """Count rows, and their core seconds, as left out."""
        rows_before, core_s_before = self.omitted.get(reason, (0, 0.0))
        self.omitted[reason] = (rows_before + rows, core_s_before + core_s)

    def keep(
        self, batch: Batch, part: int, submit: np.ndarray, core_s: np.ndarray, faults: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Which rows to keep of a batch from file number `part`. Each other row counts under its first reason."""
        reasons = faults | {
            OUTSIDE: (submit < self.start) | (submit >= self.end),
            UNSAMPLED: ~in_sample(batch.lines + (part << LINE_BITS), self.sample, self.seed),
        }
        keep = np.ones(len(submit), bool)
        for reason, applies in reasons.items():
            dropped = keep & applies
            if dropped.any():
                self.omit(reason, dropped.sum(), np.nansum(core_s[dropped].clip(0)))
                keep &= ~applies
        return keep

    def take(
        self, tasks: pd.DataFrame, batch: Batch, part: int, faults: Mapping[str, ArrayLike]
    ) -> pd.DataFrame:
        """The tasks that are wanted, given one for each row of the batch.

        `faults` marks, by reason, the rows that the format is known to leave unusable. Any other fault is an error.
        """
        marks = {reason: np.asarray(applies, bool) for reason, applies in faults.items()}
        is_sound = np.ones(len(tasks), bool)
        for applies in marks.values():
            is_sound &= ~applies
        sound_tasks = tasks[is_sound] if faults else tasks
        workload.check(sound_tasks, lambda row: batch.place(np.flatnonzero(is_sound)[row]))
        core_s = (tasks.duration * tasks.cores).to_numpy()
        keep = self.keep(batch, part, tasks.submit.to_numpy(), core_s, marks)
        self.count(keep.sum(), batch.path)
        return tasks if keep.all() else tasks[keep]

    def count(self, tasks: float, source: object, advice: str = "") -> None:
        """Count tasks as kept, and refuse the trace as soon as it is known to be too large."""
        self.kept += int(tasks)
        workload.refuse_too_many(self.kept, source, f"; take a window or a sample{advice}")
