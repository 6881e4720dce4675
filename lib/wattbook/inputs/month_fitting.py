"""The statistics behind `generate_month`, fitted to the parts of Google's 2011 trace that are small enough to keep.

Task events of the first 19.5 hours give arrivals, requests, durations and endings. The first rows of `task_usage` give
use as a share of the request. Two series that others cut from the whole trace give the shape of the load: the cell's
CPU use over 29 days, and that of single jobs over ten days.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from wattbook.core.series import DAY
from wattbook.inputs import google, google_usage
from wattbook.inputs.calibration import LEVELS, Statistics, normal_scores
from wattbook.inputs.google import TRACE_START_S
from wattbook.inputs.month import SLOTS_A_DAY, WANDER_MEMORIES

MACHINES = 12_500  # in the trace
SERIES_DAYS = 10
LAGS = np.array([1, 2, 3, 6, 12, 24, 36, 72, 108, 144, 216, 288, 432, 576])  # slots


def calibrate(folder: Path, job_series: Path, cell_series: Path) -> Statistics:
    """The statistics, ready to be saved as JSON.

    Parameters
    ----------
    folder
        Holds the first 14 parts of `task_events` and the first of `task_usage`.
    job_series
        An archive of files ``vm_<job>_<day>``, whose first column is a job's CPU use in each slot of that day.
    cell_series
        A table whose column `avgcpu` is the cell's CPU use in each slot of the 29 days, scaled from 0 to 1.
    """
    runs = _runs(sorted((folder / "task_events").iterdir())[:14])
    last_s = runs.end.max()
    days = (last_s - TRACE_START_S) / DAY
    requested = runs.cpu * (runs.end.fillna(last_s) - runs.time.clip(lower=TRACE_START_S))
    jobs = _ten_day_series(job_series)
    return {
        "classes": [_fit_class(own, days) for _, own in runs.groupby("latency")],
        "long_lived_share": round(requested[runs.time == 0].sum() / requested.sum(), 2),
        **_fit_use(runs, sorted((folder / "task_usage").iterdir())[:1]),
        **_fit_load(pd.read_csv(cell_series).avgcpu.to_numpy(), jobs),
        **_fit_wander(jobs),
    }


def _runs(paths: list[Path]) -> pd.DataFrame:
    """A row for each time that a task was scheduled, with its `end` and `ending` if the files hold them."""
    events = pd.concat(google.events(paths), ignore_index=True)
    events = events[events.time < google.AFTER_THE_TRACE]
    starts = events[events.event == google.SCHEDULE]
    starts = starts.assign(rerun=starts.key.duplicated())
    ends = events[events.event.between(google.EVICT, google.LOST)]
    ends = pd.DataFrame({"time": ends.time, "key": ends.key, "end": ends.time, "ending": ends.event})
    runs = pd.merge_asof(starts, ends, on="time", by="key", direction="forward", allow_exact_matches=False)
    runs["job"] = google.job_of(runs.key.to_numpy())
    return runs[runs.cpu > 0]


def _fit_class(runs: pd.DataFrame, days: float) -> Statistics:
    """Short tasks are those that began and ended in the files, and long-lived ones those that ran at the start."""
    old = runs[runs.time == 0]
    new = runs[(runs.time > 0) & runs.end.notna()]
    first = new[~new.rerun]
    first = first.assign(log_s=np.log((first.end - first.time).clip(lower=1)))
    typical = first.groupby(["user", "cpu"]).log_s.transform("mean")
    of_job = first.groupby(["user", "cpu", "job"]).log_s.transform("mean")
    sizes = first.groupby("job").size()
    return {
        "tasks_a_day": round(len(new) / days / MACHINES, 3),
        "jobs_a_day": round(len(sizes) / days),
        "job_size": _quantiles(sizes),
        "largest_job": round(first.groupby("job").cpu.sum().max(), 1),
        "disturbed": round((new.rerun | (new.ending != google.FINISH)).mean(), 3),
        "users": first.user.nunique(),
        "recurring": first.groupby(["user", "cpu"]).ngroups,
        "priority": _quantiles(first.priority),
        "request": _quantiles(first.cpu),
        "typical_log_s": _quantiles(typical),
        "between_jobs": round((of_job - typical).std(), 3),
        "within_job": round((first.log_s - of_job).std(), 3),
        "longest_s": round(np.exp(first.log_s.max())),
        "long_lived": round(len(old) / MACHINES, 3),
        "ends_a_day": round(-np.log(old.end.isna().mean()) / days, 4),
        "long": {
            "users": old.user.nunique(),
            "disturbed": round((old.ending.dropna() != google.FINISH).mean(), 3),
            "priority": _quantiles(old.priority),
            "request": _quantiles(old.cpu),
        },
    }


def _fit_use(runs: pd.DataFrame, paths: list[Path]) -> Statistics:
    """Use as a share of the request, and how much of the variance of its normal score a task shares with its job."""
    used = pd.concat(google_usage.leading_columns(paths, google_usage.USAGE), ignore_index=True)
    keys = google.task_key(used.job.to_numpy(), used["index"].to_numpy())
    requests = runs.groupby("key").cpu.first().reindex(keys).to_numpy()
    shares = (used.cpu / requests).dropna().clip(1e-3, 2)
    scores = normal_scores(shares)
    within = scores - scores.groupby(used.job).transform("mean")
    return {
        "share_of_request": _quantiles(shares),
        "use_within_job": round(1 - within.var() / scores.var(), 3),
    }


def _ten_day_series(path: Path) -> np.ndarray:
    """A row for each job that has all ten days: its use in each slot, relative to its own mean."""
    days: dict[str, dict[int, np.ndarray]] = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                _, job, day = Path(member.name).name.split("_")
                days.setdefault(job, {})[int(day)] = np.loadtxt(file)[:SLOTS_A_DAY, 0]
    whole = [own for own in days.values() if len(own) == SERIES_DAYS]
    rows = []
    for own in whole:
        rows.append(np.concatenate([own[day] for day in sorted(own)]))
    series = np.array(rows)
    return series / series.mean(axis=1, keepdims=True)


def _fit_load(cell: np.ndarray, jobs: np.ndarray) -> Statistics:
    """The cell's mean load on each day and in each hour of the day, relative to the month's.

    The cell's series has lost its zero, so it gives the shape but not the size of the swings. We assume that over the
    ten days that both cover, it swings with the jobs' mean by as many per cent as they do.
    """
    together = jobs.mean(axis=0)
    slope, intercept = np.polyfit(together, cell[: len(together)], 1)
    load = ((cell - intercept) / slope).reshape(-1, 24, SLOTS_A_DAY // 24)
    daily = load.mean(axis=(1, 2))
    hourly = (load / daily[:, None, None]).mean(axis=(0, 2))
    return {"daily_load": (daily / daily.mean()).round(3).tolist(), "hourly_load": hourly.round(3).tolist()}


def _fit_wander(jobs: np.ndarray) -> Statistics:
    """The spread of a job's log use about that of all jobs, and the weights that give its autocorrelation."""
    logs = np.log((jobs / jobs.mean(axis=0)).clip(0.01))
    logs -= logs.mean(axis=1, keepdims=True)
    lags = np.append(0, LAGS)
    measured = [(logs[:, lag:] * logs[:, : logs.shape[1] - lag]).mean() / logs.var() for lag in lags]
    parts = np.column_stack([WANDER_MEMORIES ** lags[:, None], np.cos(2 * np.pi * lags / SLOTS_A_DAY)])
    weights, _ = nnls(parts, measured)
    return {
        "wander_spread": round(logs.std(), 3),
        "wander_weights": (weights / weights.sum()).round(3).tolist(),
    }


def _quantiles(values: pd.Series) -> list[float]:
    return values.quantile(LEVELS).round(5).tolist()
