"""The part of a trace that a reader is asked for, and the count of what it leaves out."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.errors import InputError
from wattbook.inputs.delimited import Batch

OUTSIDE, UNSAMPLED = "submitted outside the window", "not in the sample"


@dataclass
class Selection:
    """Tasks submitted from `start` to just before `end`, and a seeded share `sample` of those."""

    start: float = -np.inf
    end: float = np.inf
    sample: float = 1.0
    seed: int = 0
    omitted: dict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(2)))
    notes: list[str] = field(default_factory=list)  # what results of this workload must say
    kept: int = 0
    used_timezone: bool = False  # whether any date lacked an offset

    def __post_init__(self) -> None:
        if not 0 < self.sample <= 1:
            raise InputError(f"sample is a share above 0 and up to 1, not {self.sample}")
        if not self.start < self.end:
            raise InputError(
                f"the window must end after it starts, not run from {self.start:g} to {self.end:g}"
            )

    def sampled(self, keys: np.ndarray) -> np.ndarray:
        """Whether each key is in the sample, whichever batch or part it comes in."""
        if self.sample == 1:
            return np.ones(len(keys), bool)
        salt = np.random.default_rng(self.seed).integers(2**63, dtype=np.uint64)
        return pd.util.hash_array(pd.util.hash_array(keys.astype(np.int64)) ^ salt) < self.sample * 2.0**64

    def omit(self, reason: str, rows: float, core_s: float) -> None:
        self.omitted[reason] += rows, core_s

    def keep(
        self, submit: np.ndarray, keys: np.ndarray, core_s: np.ndarray, faults: dict[str, np.ndarray]
    ) -> np.ndarray:
        """Which rows to keep. Each of the others is counted under the first reason that applies."""
        keep = np.ones(len(submit), bool)
        reasons = faults | {
            OUTSIDE: (submit < self.start) | (submit >= self.end),
            UNSAMPLED: ~self.sampled(keys),
        }
        for reason, applies in reasons.items():
            if (dropped := keep & applies).any():
                self.omit(reason, dropped.sum(), np.nansum(core_s[dropped].clip(0)))
                keep &= ~applies
        return keep

    def take(self, tasks: pd.DataFrame, batch: Batch, part: int, faults: dict[str, Any]) -> pd.DataFrame:
        """The rows of a batch's tasks that are wanted and have no known fault. Any other fault is an error."""
        faults = {reason: np.asarray(applies, bool) for reason, applies in faults.items()}
        sound = ~np.logical_or.reduce([np.zeros(len(tasks), bool), *faults.values()])
        workload.check(tasks[sound] if faults else tasks, lambda row: batch.place(np.flatnonzero(sound)[row]))
        core_s = (tasks.duration * tasks.cores).to_numpy()
        keep = self.keep(tasks.submit.to_numpy(), batch.lines + (part << 40), core_s, faults)
        self.count(keep.sum(), batch.path)
        return tasks if keep.all() else tasks[keep]

    def count(self, tasks: float, source: object, advice: str = "") -> None:
        """Refuse the trace as soon as it is known to be too large."""
        self.kept += int(tasks)
        workload.refuse_too_many(self.kept, source, f"; take a window or a sample{advice}")
