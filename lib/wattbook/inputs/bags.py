"""Bags of tasks with deadlines, as on slide 26 of Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85."""

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.errors import InputError

MIPS = 10_000  # at full speed


def generate_bags(
    jobs: int = 1000,
    gap_s: float = 240.0,
    seed: int = 0,
    reference_speed: float = 0.7,
    slack: tuple[float, float] = (0.2, 1.0),
) -> pd.DataFrame:
    """Poisson arrivals of jobs with 2 to 32 tasks of 600,000 to 7,200,000 million instructions each.

    A job's deadline allows its mean task, run at `reference_speed`, plus a share drawn from `slack`.
    One seed gives the same jobs for every gap and deadline rule.
    """
    if not (jobs >= 1 and 0 < gap_s < np.inf and 0 < reference_speed < np.inf):
        raise InputError(
            f"jobs, gap_s and reference_speed must be above zero, not {jobs}, {gap_s} and {reference_speed}"
        )
    workload.refuse_too_many(17 * jobs, "the generated workload")
    rng = np.random.default_rng(seed)
    submit, sizes = gap_s * rng.exponential(1, jobs).cumsum(), rng.integers(2, 33, jobs)
    job = np.arange(jobs).repeat(sizes)
    duration = rng.uniform(600_000, 7_200_000, len(job)) / MIPS
    deadline = submit + np.bincount(job, duration) / sizes / reference_speed * (1 + rng.uniform(*slack, jobs))
    return pd.DataFrame(
        {"submit": submit[job], "duration": duration, "cores": 1.0, "deadline": deadline[job], "job": job}
    )
