"""Seeded GPU jobs with the statistics of a real trace.

Jobs are grouped by the GPUs that they ask for: none, a part of one, one, two and so on. In each group a Gaussian
copula ties together the quantiles of duration, cores, memory and GPUs. Arrivals follow the trace's daily shape.

Most of the GPU time belongs to a few jobs that run for weeks, so a cluster that started empty would stay nearly
so. Arrivals therefore begin well before time 0, and the workload is what falls within the hours asked for.
"""

import numpy as np
import pandas as pd

from wattbook.core import coverage, workload
from wattbook.core.series import DAY, HOUR
from wattbook.inputs import calibration
from wattbook.inputs.calibration import Statistics

REQUESTS = ["cores", "memory", "gpus"]
FEATURES = ["duration", *REQUESTS]
# The edges of the strata of each feature, as shares of the jobs. They are finer towards the longest jobs.
EDGES = np.concatenate([np.linspace(0, 0.9, 19), 1 - np.geomspace(0.07, 0.001, 13), [1]])


def calibrate(tasks: pd.DataFrame) -> Statistics:
    """The statistics that `generate` needs, from the period that a log with `gpus` and `memory` covers."""
    jobs = coverage.clipped(tasks, np.inf)
    days = np.ptp(jobs.submit.to_numpy()) / DAY
    arrivals = jobs.submit[jobs.submit > jobs.submit.min()]
    per_hour = calibration.count_by_hour(arrivals)
    gpu_class = jobs.gpus.mask(jobs.gpus.between(0, 1, inclusive="neither"), 0.5)
    return {
        "hourly": (per_hour / per_hour.mean()).round(3).tolist(),
        "groups": [_fit(group, days) for _, group in jobs[FEATURES].groupby(gpu_class)],
    }


def _fit(jobs: pd.DataFrame, days: float) -> Statistics:
    middles = (EDGES[:-1] + EDGES[1:]) / 2
    strata = jobs[REQUESTS].quantile(middles, interpolation="nearest")
    strata["duration"] = _stratum_means(jobs.duration.to_numpy())
    return {
        "per_day": round(len(jobs) / days, 3),
        "strata": strata.round(2).to_dict("list"),
        "correlation": calibration.fit_copula(jobs),
    }


def _stratum_means(values: np.ndarray) -> np.ndarray:
    """The mean of each stratum. Unlike quantiles, these keep the mean of a heavy tail."""
    shares = np.linspace(0, 1, len(values) + 1)
    integral = np.append(0, np.sort(values).cumsum()) / len(values)
    return np.diff(np.interp(EDGES, shares, integral)) / np.diff(EDGES)


def generate(fitted: Statistics, hours: float, scale: float, rng: np.random.Generator) -> pd.DataFrame:
    """The jobs of a cluster that is already busy at time 0, each cut to the part of it within `hours`."""
    longest_s = max(max(group["strata"]["duration"]) for group in fitted["groups"])
    lead_hours = 24 * np.ceil(longest_s / DAY)
    days = (lead_hours + hours) / 24
    counts = [group["per_day"] * scale * days for group in fitted["groups"]]
    workload.refuse_too_many(sum(counts), "the generated workload, with the weeks that lead up to it")
    groups = zip(fitted["groups"], counts, strict=True)
    jobs = pd.concat([_draw_jobs(group, count, rng) for group, count in groups])

    arrival = calibration.arrival_times(jobs.pop("share_before"), fitted["hourly"], -lead_hours, hours)
    submit = np.floor(arrival.clip(min=0))
    end = np.minimum(np.ceil(arrival + jobs.duration.to_numpy()), hours * HOUR)
    jobs = jobs.assign(submit=submit, duration=end - submit)
    jobs = jobs[jobs.duration > 0].sort_values("submit", kind="stable", ignore_index=True)
    return jobs[["submit", *FEATURES]].assign(
        partition=pd.Categorical(np.where(jobs.gpus > 0, "gpu", "cpu"), ["cpu", "gpu"]),
        job=np.arange(len(jobs)),
    )


def _draw_jobs(group: Statistics, expected: float, rng: np.random.Generator) -> pd.DataFrame:
    """A group's jobs. `share_before` is the share of all arrivals that come before the job's own."""
    levels = calibration.draw_copula(group["correlation"], expected, rng)
    strata = np.searchsorted(EDGES[1:-1], levels)
    features = {}
    for column, name in enumerate(FEATURES):
        features[name] = np.take(group["strata"][name], strata[:, column])
    return pd.DataFrame(features).assign(share_before=rng.random(len(levels)))
