"""Bags of tasks with deadlines, as on slide 26 of Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85."""

from typing import Literal

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.errors import InputError, unknown

MIPS = 10_000  # at full speed
LENGTH_MI = (600_000, 7_200_000)  # the shortest and the longest task, in million instructions
FEWEST_TASKS = 2  # of a job
MOST_TASKS = 32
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
    """Generate bags of tasks with deadlines, the workload of the DVS paper.

    A job has 2 to 32 tasks of 600,000 to 7,200,000 million instructions each, and one deadline::

        deadline = submit + average run time / reference_speed * (1 + extra)

    where `extra` is drawn evenly from `slack`. One seed gives the same random draws whatever the other arguments but
    `jobs`, so runs can be paired.

    Parameters
    ----------
    jobs : int, default 1000
        How many jobs.
    gap_s : float, default 240
        The mean time between two jobs, in seconds.
    seed : int, default 0
        Seeds the gaps, the sizes, the lengths and the deadlines.
    reference_speed : float, default 0.7
        The speed at which the average run time is taken, as a share of the full 10,000 MIPS.
    slack : (float, float), default (0.2, 1.0)
        The least and the most extra time, as shares of the average run time.
    lengths : {"independent", "equal"}, default "independent"
        Whether each task's length is drawn by itself, or all tasks of a job have one length.
    average : {"job", "workload"}, default "job"
        Whether the average is over the job's own tasks, or is the mean of the range of lengths for every job.
    arrivals : {"poisson", "regular"}, default "poisson"
        Whether the gaps are exponential, or all exactly `gap_s`.

    Returns
    -------
    pandas.DataFrame
        A row for each task: `submit` and `deadline` in seconds, `duration` in seconds at full speed, `cores` and `job`.

    References
    ----------
    Kim, Buyya and Kim (2007), doi:10.1109/CCGRID.2007.85, slide 26.

    Examples
    --------
    >>> import wattbook as wb
    >>> tasks = wb.generate_bags(3, gap_s=60, arrivals="regular")
    >>> tasks.submit.unique().tolist()
    [60.0, 120.0, 180.0]
    """
    if not (jobs >= 1 and 0 < gap_s < np.inf and 0 < reference_speed < np.inf):
        raise InputError(
            f"jobs, gap_s and reference_speed must be above zero, not {jobs}, {gap_s} and {reference_speed}"
        )
    for name, word in {"lengths": lengths, "average": average, "arrivals": arrivals}.items():
        if word not in CHOICES[name]:
            raise unknown(f"value of {name}:", word, CHOICES[name])
    workload.refuse_too_many(jobs * (FEWEST_TASKS + MOST_TASKS) / 2, "the generated workload")

    rng = np.random.default_rng(seed)
    gaps = rng.exponential(1, jobs)
    sizes = rng.integers(FEWEST_TASKS, MOST_TASKS + 1, jobs)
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
