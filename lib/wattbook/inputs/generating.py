"""Seeded workloads with the statistics of a real trace.

Tasks come in bursts, each of one job. Bursts are grouped by size, and in each group a Gaussian copula ties
together the quantiles of size, cores, CPU time per task and the spread of durations within a burst.
Arrivals follow the trace's share of bursts in each hour of the day.
"""

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.series import DAY
from wattbook.errors import InputError, unknown
from wattbook.inputs import calibration, gpu_jobs
from wattbook.inputs.calibration import LEVELS, Statistics

TRACES = ["google", "alibaba", "gpu"]
SIZE_GROUPS = [1, 2, 8, 32, 128, 512, 2048, np.inf]
FEATURES = ["size", "cores", "work", "spread"]


def calibrate(tasks: pd.DataFrame) -> Statistics:
    """Fit the statistics that `generate_workload` needs to a workload of your own.

    A burst is the tasks of one job that are submitted in the same second.

    Parameters
    ----------
    tasks : pandas.DataFrame
        A workload with the column `job`. Hours of the day that it hardly covers get rates from those beside them.

    Returns
    -------
    dict
        The statistics, to give to `generate_workload` as `like`. They can be saved as JSON.

    Examples
    --------
    >>> import wattbook as wb
    >>> fitted = wb.calibrate(wb.generate_workload("alibaba", scale=0.1))
    >>> list(wb.generate_workload(fitted, hours=6, seed=1))
    ['submit', 'duration', 'cores', 'job']
    """
    tasks = tasks.assign(work=tasks.duration * tasks.cores, log_duration=np.log1p(tasks.duration))
    bursts = tasks.groupby(["job", tasks.submit.round().rename("second")], observed=True).agg(
        submit=("submit", "min"),
        size=("cores", "size"),
        cores=("cores", "mean"),
        work=("work", "mean"),
        spread=("log_duration", "std"),
    )
    size_group = pd.cut(bursts["size"], SIZE_GROUPS, right=False)
    groups = bursts[FEATURES].fillna(0).groupby(size_group, observed=True)
    span_s = np.ptp(tasks.submit.to_numpy())
    return {
        "hourly": _hourly_rates(bursts.submit, tasks.submit.min(), tasks.submit.max()),
        "longest_s": round(float(tasks.duration.max())),
        "groups": [_fit(group, span_s) for _, group in groups],
    }


def _hourly_rates(arrivals: pd.Series, start: float, end: float) -> list[float]:
    """The relative rate of arrivals in each hour of the day. A trace may cover some hours more often than others."""
    coverage = calibration.count_by_hour(np.linspace(start, end, 10**5))
    hours = np.flatnonzero(coverage > coverage.max() / 4)
    rates = calibration.count_by_hour(arrivals)[hours] / coverage[hours]
    return (np.interp(range(24), hours, rates, period=24) / rates.mean()).round(3).tolist()


def _fit(bursts: pd.DataFrame, span_s: float) -> Statistics:
    quantiles = bursts.quantile(LEVELS)
    quantiles["work"] = np.quantile(bursts.work, LEVELS, weights=bursts["size"], method="inverted_cdf")
    return {
        "per_day": round(len(bursts) * DAY / span_s, 1),
        "quantiles": quantiles.round(3).to_dict("list"),
        "correlation": calibration.fit_copula(bursts),
    }


def generate_workload(
    like: str | Statistics = "google", hours: float = 24.0, scale: float = 1.0, seed: int = 0
) -> pd.DataFrame:
    """Generate a workload with the statistics of a real trace.

    Tasks come in bursts, each of one job. A Gaussian copula ties a burst's size to the cores and the CPU time of its
    tasks, and arrivals follow the trace's shape over the day.

    Parameters
    ----------
    like : {"google", "alibaba", "gpu"} or dict, default "google"
        Google's 2011 trace, Alibaba's 2018 trace, Alibaba's 2023 GPU trace, or a result of `calibrate`. GPU jobs come
        singly, begin on a cluster that is already busy, and suit the bundled cluster ``"gpu"``.
    hours : float, default 24
        For how long tasks arrive.
    scale : float, default 1
        The rate of arrivals, relative to that of the data that was fitted.
    seed : int, default 0
        The same seed gives the same tasks.

    Returns
    -------
    pandas.DataFrame
        A row for each task, in order of submission: `submit` from 0 and `duration` in seconds, `cores` and `job`.
        GPU jobs also have `memory` in GiB, `gpus` and `partition`.

    Examples
    --------
    >>> import wattbook as wb
    >>> tasks = wb.generate_workload("google", hours=2, scale=0.1)
    >>> bool(tasks.submit.between(0, 7200).all())
    True
    """
    if isinstance(like, str) and like not in TRACES:
        raise unknown("trace", like, TRACES)
    if not (0 < hours <= 1e5 and 0 < scale < np.inf):
        raise InputError(f"hours (up to 100,000) and scale must be above zero, not {hours} and {scale}")
    fitted = calibration.bundled(like) if isinstance(like, str) else like
    rng = np.random.default_rng(seed)
    if like == "gpu":
        return gpu_jobs.generate(fitted, hours, scale, rng)

    counts = [group["per_day"] * scale * hours / 24 for group in fitted["groups"]]
    workload.refuse_too_many(sum(counts), "the generated workload")
    groups = zip(fitted["groups"], counts, strict=True)
    bursts = pd.concat([_draw_bursts(group, count, rng) for group, count in groups])
    bursts["submit"] = calibration.arrival_times(rng.random(len(bursts)), fitted["hourly"], 0, hours)
    return _tasks(bursts.sort_values("submit"), fitted["longest_s"], rng)


def _draw_bursts(group: Statistics, expected: float, rng: np.random.Generator) -> pd.DataFrame:
    levels = calibration.draw_copula(group["correlation"], expected, rng)
    features = {}
    for column, name in enumerate(FEATURES):
        features[name] = np.interp(levels[:, column], LEVELS, group["quantiles"][name])
    return pd.DataFrame(features)


def _tasks(bursts: pd.DataFrame, longest_s: float, rng: np.random.Generator) -> pd.DataFrame:
    """The tasks of the bursts. Within one, durations are log-normal about the mean that its work and cores give."""
    sizes = bursts["size"].to_numpy().round().astype(int)
    workload.refuse_too_many(sizes.sum(), "the generated workload")
    job = np.arange(len(bursts)).repeat(sizes)
    cores = bursts.cores.to_numpy()[job]
    spread = bursts.spread.to_numpy()[job]
    mean_s = bursts.work.to_numpy()[job] / cores
    duration = mean_s * rng.lognormal(-(spread**2) / 2, spread)
    return pd.DataFrame(
        {
            "submit": bursts.submit.to_numpy()[job].round(3),
            "duration": duration.clip(0, longest_s).round(3),
            "cores": cores.round(2).clip(0.01),
            "job": job,
        }
    )
