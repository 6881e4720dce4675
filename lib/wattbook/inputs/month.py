"""A month on some of Google's machines, generated from the statistics of the trace's first day.

Each latency class has short tasks and long-lived ones. Short tasks come in jobs, and a job is an instance of
a recurring one: a user, a request and a typical duration. The variance of log duration is split, as in the
trace, into what user and request explain, what differs between their jobs, and what differs within a job.
Long-lived tasks are as many as ran when the trace began, and are replaced at the rate at which those ended.
Use is a share of the request that wanders from slot to slot and follows the time of day.
A run is disturbed as often as short ones were reruns, or as long-lived ones were cut off within the files.
"""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wattbook.core import workload
from wattbook.core.clock import unix_time
from wattbook.core.workload import SLOT_S
from wattbook.errors import InputError
from wattbook.inputs import google, google_usage
from wattbook.inputs.generating import DAY, LEVELS, statistics
from wattbook.jit import kernel

MACHINES = 12_500  # in the trace
SLOTS_A_DAY = round(DAY / SLOT_S)


def generate_month(
    machines: int = 500,
    days: float = 29,
    seed: int = 0,
    start: float | str = "2015-05-01",
    utilisation: float = 0.24,
    profiles: bool = True,
) -> pd.DataFrame:
    """Runs like those of `read_usage`, scaled to a mean `utilisation`; 0.24 is what the wind paper reports.

    Every seed has the same users and recurring jobs, so an earlier month can train a predictor for a later
    one. Without `profiles` there is only each task's mean `use`, which is all that training needs.
    """
    if not (1 <= machines <= 20_000 and 0 < days <= 400 and 0 < utilisation <= 1):
        raise InputError(
            "machines must be 1 to 20,000, days at most 400, and utilisation above 0 and up to 1"
        )
    fitted, rng, slots = statistics("month"), np.random.default_rng(seed), int(np.ceil(days * SLOTS_A_DAY))
    workload.refuse_too_many(
        machines * days * sum(c["tasks_a_day"] for c in fitted["classes"]), "the generated month"
    )
    groups = [
        part(latency, own, machines, slots, rng)
        for latency, own in enumerate(fitted["classes"])
        for part in (_short, _long)
    ]
    tasks = pd.concat(groups, ignore_index=True).sort_values("slot", kind="stable", ignore_index=True)
    first, lengths = tasks.slot.to_numpy(), np.minimum(tasks.slots, slots - tasks.slot).to_numpy()
    use = tasks.cores * np.interp(rng.random(len(tasks)), LEVELS, fitted["share_of_request"])
    use = (use * utilisation * machines * slots / (use @ lengths)).clip(1e-5, 0.5).to_numpy()
    origin = unix_time(start)
    tasks = tasks.drop(columns=["slot", "slots", "disturbed"]).assign(
        submit=origin + SLOT_S * first,
        duration=SLOT_S * lengths,
        job=pd.factorize(tasks.job)[0],
        machine=rng.integers(machines, size=len(tasks)),
        undisturbed=rng.random(len(tasks)) > tasks.disturbed,
        use=use,
    )
    if profiles:
        # Each task reads one long wandering series from its own random place, which is much faster than drawing.
        wander, daily = _wander(fitted, 2**20 + slots, rng), np.array(fitted["hourly_use"], np.float32)
        daily = daily[((origin + SLOT_S * np.arange(slots)) % DAY // 3600).astype(int)]
        usage = workload.Profiles(np.append(0, lengths.cumsum()), np.empty(lengths.sum(), np.float32))
        tasks["use"] = _fill(*usage[:2], use, first, rng.integers(2**20, size=len(tasks)), wander, daily)
        tasks["usage"] = usage.column()
    return tasks[[*workload.REQUIRED, *tasks.columns.drop(workload.REQUIRED)]]


def _recurring(latency: int, fitted: dict[str, Any], count: int) -> pd.DataFrame:
    rng = np.random.default_rng([latency, count])  # the same for every month
    levels = (rng.permuted(np.tile(np.arange(count), (3, 1)), axis=1) + 0.5) / count
    return pd.DataFrame(
        {
            "user": 1000 * latency + rng.integers(fitted["users"], size=count),
            "latency": latency,
            "disturbed": fitted["disturbed"],
            "priority": np.interp(levels[0], LEVELS, fitted["priority"]).round(),
            "cores": np.interp(levels[1], LEVELS, fitted["request"]).round(5),
            "typical": np.interp(levels[2], LEVELS, fitted["typical_log_s"]),
        }
    )


def _short(
    latency: int, fitted: dict[str, Any], machines: int, slots: int, rng: np.random.Generator
) -> pd.DataFrame:
    # A job of the whole cluster puts a binomial share of its tasks on the sampled machines.
    sizes = np.interp(
        rng.random(rng.poisson(fitted["jobs_a_day"] * slots / SLOTS_A_DAY)), LEVELS, fitted["job_size"]
    )
    sizes = rng.poisson(sizes * fitted["tasks_a_day"] * machines * slots / SLOTS_A_DAY / max(sizes.sum(), 1))
    kinds = _recurring(latency, fitted, fitted["recurring"])
    jobs = kinds.iloc[rng.integers(len(kinds), size=len(sizes))]
    jobs = jobs.assign(slot=rng.integers(slots, size=len(jobs)), job=rng.random(len(jobs)))
    jobs["typical"] += rng.normal(0, fitted["between_jobs"], len(jobs))
    tasks = jobs.iloc[np.arange(len(jobs)).repeat(sizes)]
    seconds = rng.lognormal(tasks.typical, fitted["within_job"]).clip(1, fitted["longest_s"])
    return tasks.drop(columns="typical").assign(slots=np.ceil(seconds / SLOT_S).astype(int))


def _long(
    latency: int, fitted: dict[str, Any], machines: int, slots: int, rng: np.random.Generator
) -> pd.DataFrame:
    running, life = fitted["long_lived"] * machines, SLOTS_A_DAY / fitted["ends_a_day"]
    slot = np.append(
        np.zeros(round(running), int), rng.integers(slots, size=rng.poisson(running * slots / life))
    )
    kinds = _recurring(latency, fitted | fitted["long"], 500).drop(columns="typical")
    tasks = kinds.iloc[rng.integers(len(kinds), size=len(slot))]
    return tasks.assign(
        user=tasks.user + 500, slot=slot, job=rng.random(len(slot)), slots=rng.geometric(1 / life, len(slot))
    )


def _wander(fitted: dict[str, Any], count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.signal import lfilter

    memory, spread = fitted["wander_memory"], fitted["wander_spread"]
    steps = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=count))
    return np.exp(spread * steps - spread**2 / 2).astype(np.float32)


@kernel
def _fill(
    offsets: np.ndarray,
    values: np.ndarray,
    use: np.ndarray,
    first: np.ndarray,
    place: np.ndarray,
    wander: np.ndarray,
    daily: np.ndarray,
) -> np.ndarray:
    means = np.zeros(len(use))
    for t in range(len(use)):
        length = offsets[t + 1] - offsets[t]
        for i in range(length):
            values[offsets[t] + i] = min(use[t] * wander[place[t] + i] * daily[first[t] + i], 1.0)
            means[t] += values[offsets[t] + i] / length
    return means


def calibrate(folder: Path, usage_series: Path) -> dict[str, Any]:
    """The statistics, from the first parts of the trace and an archive of one-day series of CPU use."""
    paths = sorted((folder / "task_events").iterdir())[:14]
    events = pd.concat(google.events(paths), ignore_index=True).query("time < 9e12")
    days = (events.time.max() - 600) / DAY
    starts = events[events.event == google.SCHEDULE]
    ends = events[events.event.between(google.EVICT, google.LOST)][["time", "key", "event"]]
    ends = ends.eval("end = time").rename(columns={"event": "ending"})
    runs = pd.merge_asof(
        starts.assign(rerun=starts.key.duplicated()),
        ends,
        on="time",
        by="key",
        direction="forward",
        allow_exact_matches=False,
    )
    runs = runs[runs.cpu > 0].assign(job=lambda runs: runs.key.to_numpy() >> google.INDEX_BITS)
    used = pd.concat(google_usage._numbers(sorted((folder / "task_usage").iterdir())[:1], google_usage.USAGE))
    request = (
        runs.groupby("key")
        .cpu.first()
        .reindex(google.task_key(used.job.to_numpy(), used["index"].to_numpy()))
    )
    with tarfile.open(usage_series) as archive:
        files = (archive.extractfile(member) for member in archive if member.isfile())
        curves = np.array([np.loadtxt(file)[:SLOTS_A_DAY, 0] for file in files if file])
    curves = curves / curves.mean(axis=1, keepdims=True)
    logs = np.log((curves / curves.mean(axis=0)).clip(0.01))
    logs -= logs.mean(axis=1, keepdims=True)
    return {
        "classes": [_fit_class(own, days) for _, own in runs.groupby("latency")],
        "share_of_request": _quantiles((used.cpu / request.to_numpy()).dropna().clip(1e-3, 2)),
        "hourly_use": curves.mean(axis=0).reshape(24, -1).mean(axis=1).round(3).tolist(),
        "wander_spread": round(logs.std(), 3),
        "wander_memory": round((logs[:, 1:] * logs[:, :-1]).mean() / logs.var(), 3),
    }


def _fit_class(runs: pd.DataFrame, days: float) -> dict[str, Any]:
    old, new = runs[runs.time == 0], runs[(runs.time > 0) & runs.end.notna()]
    first = new[~new.rerun].assign(log_s=lambda runs: np.log((runs.end - runs.time).clip(lower=1)))
    typical, of_job = (
        first.groupby(by).log_s.transform("mean") for by in (["user", "cpu"], ["user", "cpu", "job"])
    )
    sizes = first.groupby("job").size()
    return {
        "tasks_a_day": round(len(new) / days / MACHINES, 3),
        "jobs_a_day": round(len(sizes) / days),
        "job_size": _quantiles(sizes),
        "disturbed": round(new.rerun.mean(), 3),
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
            "disturbed": round((old.end.notna() & (old.ending != google.FINISH)).mean(), 3),
            "priority": _quantiles(old.priority),
            "request": _quantiles(old.cpu),
        },
    }


def _quantiles(values: pd.Series) -> list[float]:
    return values.quantile(LEVELS).round(5).tolist()
