"""Bags of tasks with deadlines, as on slide 26 of Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85."""

from typing import Literal

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.errors import InputError, unknown

MIPS = 10_000  # at full speed
LENGTH_MI = (600_000, 7_200_000)  # the shortest and the longest task, in million instructions
CHOICES = {
    "lengths": ["independent", "equal"],
    "average": ["job", "workload"],
    "arrivals": ["poisson", "regular"],
}


def generate_bags(
    jobs: int = 1000,
    gap_s: float = 240.0,
    seed: int = 0,
    reference_speed: float = 0.7,
    slack: tuple[float, float] = (0.2, 1.0),
    *,
    lengths: Literal["independent", "equal"] = "independent",
    average: Literal["job", "workload"] = "job",
    arrivals: Literal["poisson", "regular"] = "poisson",
) -> pd.DataFrame:
    """Jobs with 2 to 32 tasks of 600,000 to 7,200,000 million instructions each, and a deadline for each job.

    A deadline allows an average task's run time at `reference_speed`, plus a share of it drawn from `slack`.
    One seed gives the same random draws whatever the gap, the deadline rule and the three options, so runs can be paired.

    Parameters
    ----------
    jobs
        How many jobs.
    gap_s
        The mean time between two jobs, in seconds.
    reference_speed
        The speed at which the average run time is taken, as a share of the full 10,000 MIPS.
    slack
        The least and the most extra time, as shares of the average run time.
    lengths
        Whether each task's length is drawn by itself, or all tasks of a job have one length.
    average
        Whether the average is over the job's own tasks, or is the mean of the range of lengths for every job.
    arrivals
        Whether the gaps are exponential, or all exactly `gap_s`.

    Returns
    -------
    A row per task: `submit` and `deadline` in seconds, `duration` in seconds at full speed, `cores` and `job`.
    """
    if not (jobs >= 1 and 0 < gap_s < np.inf and 0 < reference_speed < np.inf):
        raise InputError(
            f"jobs, gap_s and reference_speed must be above zero, not {jobs}, {gap_s} and {reference_speed}"
        )
    for name, word in {"lengths": lengths, "average": average, "arrivals": arrivals}.items():
        if word not in CHOICES[name]:
            raise unknown(f"value of {name}:", word, CHOICES[name])
    workload.refuse_too_many(17 * jobs, "the generated workload")

    rng = np.random.default_rng(seed)
    gaps = rng.exponential(1, jobs)
    sizes = rng.integers(2, 33, jobs)
    job = np.arange(jobs).repeat(sizes)
    duration = rng.uniform(*LENGTH_MI, len(job)) / MIPS
    extra = rng.uniform(*slack, jobs)

    if arrivals == "regular":
        gaps = np.ones(jobs)
    if lengths == "equal":
        first_task = sizes.cumsum() - sizes
        duration = duration[first_task][job]
    average_s = np.bincount(job, duration) / sizes if average == "job" else np.mean(LENGTH_MI) / MIPS
    submit = gap_s * gaps.cumsum()
    deadline = submit + average_s / reference_speed * (1 + extra)
    return pd.DataFrame(
        {"submit": submit[job], "duration": duration, "cores": 1.0, "deadline": deadline[job], "job": job}
    )
