"""A month on some of Google's machines, generated from statistics of its 2011 trace.

Each latency class has short tasks and long-lived ones. Short tasks come in jobs, and a job is an instance of
a recurring one: a user, a request, a typical duration and a typical use. The variance of log duration is split, as
in the trace, into what user and request explain, what differs between their jobs, and what differs within a job.
Long-lived tasks are like those that ran when the trace began, and are replaced at the rate at which those ended.

The load follows that of Google's whole cell by day of the month and hour of the day: short jobs arrive in proportion
to it, and long-lived tasks use CPU in proportion to it. Each task's use also wanders, as that of real jobs does over
ten days. `wattbook.inputs.month_fitting` says where each statistic comes from.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from wattbook.core import workload
from wattbook.core.clock import unix_time
from wattbook.core.series import DAY, HOUR
from wattbook.core.workload import SLOT_S
from wattbook.errors import InputError
from wattbook.inputs import calibration
from wattbook.inputs.calibration import LEVELS, Statistics
from wattbook.jit import kernel

SLOTS_A_DAY = round(DAY / SLOT_S)
JOB_NUMBERS = 2**38  # job numbers are drawn below this, in no order
LONG_KINDS = 500  # recurring jobs among each class's long-lived tasks
LEAST_USE = 1e-5  # of a machine, on average over a run
MOST_USE = 0.5
# A memory is an autoregression's correlation from one slot to the next. These fade in so many slots.
WANDER_MEMORIES = np.exp(-1 / np.array([0.3, 6, 72, 1440]))
WANDER_PLACES = 2**20  # the slots at which a run may begin to read the wandering series
SCALING_ROUNDS = 8


def generate_month(
    machines: int = 500,
    days: float = 29,
    seed: int = 0,
    start: float | str = "2015-05-01",
    utilisation: float = 0.24,
    profiles: bool = True,
    *,
    long_lived: float | None = None,
    spare_machines: int = 0,
) -> pd.DataFrame:
    """Generate runs of tasks on a sample of machines, like those that `read_usage` reads from Google's trace.

    Every seed has the same users and recurring jobs, so one month can train a predictor for another. Job numbers
    say nothing of the date.

    Parameters
    ----------
    machines : int, default 500
        The size of the sample.
    days : float, default 29
        The length of the trace. The load's shape repeats after 29 days.
    seed : int, default 0
        Seeds the jobs, their tasks and their use.
    start : float or str, default "2015-05-01"
        The date, or the second, at which the trace begins.
    utilisation : float, default 0.24
        The mean CPU use of a machine, from 0 to 1. The default is what the wind paper reports.
    profiles : bool, default True
        Whether to make each run's `usage` in every slot. Its mean, `use`, is all that training needs.
    long_lived : float, optional
        The share of all CPU use that is by long-lived tasks, from 0 to below 1. The default, 0.82, is the share of
        *requested* CPU that tasks from before the trace held on its first day. With a lower share there are fewer
        long-lived tasks, and the short ones are split among more jobs and use more each.
    spare_machines : int, default 0
        Further machines, numbered from `machines` up, of which only the `undisturbed` runs are kept. `paper_traces`
        tops the custom trace up with them.

    Returns
    -------
    pandas.DataFrame
        A workload in order of submission, with times in whole slots of 300 s and CPU in machines. `latency` is 0 (low)
        to 2 (high). A run is `undisturbed` if it was its task's only one and finished within the trace. It is
        `censored` if the trace's start or end cuts it: its `duration` is then only a part of the true one, and no
        forecast learns from it.

    Examples
    --------
    >>> import wattbook as wb
    >>> month = wb.generate_month(10, days=2, long_lived=0.4)
    >>> round(float(month.use @ month.duration) / (10 * 2 * 86400), 2)
    0.24
    """
    fitted = calibration.bundled("month")
    share = fitted["long_lived_share"] if long_lived is None else long_lived
    _check(machines, days, utilisation, share, spare_machines)
    all_machines = machines + spare_machines
    tasks_a_day = sum(own["tasks_a_day"] for own in fitted["classes"])
    workload.refuse_too_many(all_machines * days * tasks_a_day, "the generated month")

    rng = np.random.default_rng(seed)
    origin = unix_time(start)
    load = _load(fitted, origin, int(np.ceil(days * SLOTS_A_DAY)))
    more_long = share / fitted["long_lived_share"]
    more_jobs = (1 - share) / (1 - fitted["long_lived_share"])
    groups = []
    for latency, own in enumerate(fitted["classes"]):
        groups.append(_short_tasks(latency, own, all_machines, more_jobs, load, rng))
        groups.append(_long_lived_tasks(latency, own, all_machines * more_long, len(load), rng))
    runs = _as_traced(pd.concat(groups, ignore_index=True), machines, all_machines, len(load), rng)
    use = _mean_use(runs, fitted, rng)
    use = _scaled(use, runs, load, machines, utilisation, share)

    tasks = pd.DataFrame({"submit": origin + SLOT_S * runs.slot, "duration": SLOT_S * runs.slots})
    tasks = tasks.join(
        runs[["cores", "user", "latency", "priority", "job", "machine", "undisturbed", "censored"]]
    )
    tasks["use"] = use
    if profiles:
        usage, means = _profiles(runs, use, load, fitted, rng)
        tasks["use"] = means
        tasks["usage"] = usage.column()
    return tasks


def _check(machines: int, days: float, utilisation: float, long_lived: float, spare_machines: int) -> None:
    if not (1 <= machines <= 20_000 and 0 < days <= 400 and 0 < utilisation <= 1):
        raise InputError(
            "machines must be 1 to 20,000, days at most 400, and utilisation above 0 and up to 1"
        )
    if not 0 <= long_lived < 1:
        raise InputError(f"long_lived must be a share from 0 to below 1, not {long_lived}")
    if not spare_machines >= 0:
        raise InputError(f"spare_machines must be zero or more, not {spare_machines}")


def _load(fitted: Statistics, origin: float, slots: int) -> np.ndarray:
    """The cell's load in each slot, relative to its mean over these slots."""
    seconds = SLOT_S * np.arange(slots)
    daily = fitted["daily_load"]
    by_day = np.interp(seconds / DAY, np.arange(len(daily)) + 0.5, daily, period=len(daily))
    by_hour = np.interp((origin + seconds) / HOUR, np.arange(24) + 0.5, fitted["hourly_load"], period=24)
    load = by_day * by_hour
    return load / load.mean()


def _recurring_jobs(latency: int, fitted: Statistics, count: int) -> pd.DataFrame:
    """The kinds of job of a class. `use_score` is the normal score of the share of its request that a kind uses."""
    rng = np.random.default_rng([latency, count])  # the same for every month
    # Each of the four features takes evenly spread quantile levels, in an order of its own.
    ranks = rng.permuted(np.tile(np.arange(count), (4, 1)), axis=1)
    levels = (ranks + 0.5) / count
    return pd.DataFrame(
        {
            "user": 1000 * latency + rng.integers(fitted["users"], size=count),
            "latency": latency,
            "disturbed": fitted["disturbed"],
            "priority": np.interp(levels[0], LEVELS, fitted["priority"]).round(),
            "cores": np.interp(levels[1], LEVELS, fitted["request"]).round(5),
            "typical_log_s": np.interp(levels[2], LEVELS, fitted["typical_log_s"]),
            "use_score": ndtri(levels[3]),
        }
    )


def _short_tasks(
    latency: int,
    fitted: Statistics,
    machines: int,
    more_jobs: float,
    load: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A class's short tasks. Each job of the whole cell puts a Poisson number of them on the sampled machines."""
    days = len(load) / SLOTS_A_DAY
    job_count = rng.poisson(fitted["jobs_a_day"] * days * more_jobs)
    kinds = _recurring_jobs(latency, fitted, fitted["recurring"])
    kind = rng.integers(len(kinds), size=job_count)
    whole_sizes = np.interp(rng.random(job_count), LEVELS, fitted["job_size"])
    # No job asks for more CPU than any real one.
    most_tasks = fitted["largest_job"] / kinds.cores.to_numpy()[kind]
    whole_sizes = np.minimum(whole_sizes, most_tasks)
    expected_tasks = fitted["tasks_a_day"] * machines * days
    sizes = rng.poisson(whole_sizes * expected_tasks / max(whole_sizes.sum(), 1))

    jobs = kinds.iloc[kind[sizes > 0]]
    jobs = jobs.assign(
        slot=rng.choice(len(load), len(jobs), p=load / load.sum()),
        job=rng.integers(JOB_NUMBERS, size=len(jobs)),
        typical_log_s=rng.normal(jobs.typical_log_s, fitted["between_jobs"]),
    )
    tasks = jobs.iloc[np.arange(len(jobs)).repeat(sizes[sizes > 0])]
    seconds = rng.lognormal(tasks.typical_log_s, fitted["within_job"]).clip(1, fitted["longest_s"])
    return tasks.drop(columns="typical_log_s").assign(slots=np.ceil(seconds / SLOT_S).astype(int), long=False)


def _long_lived_tasks(
    latency: int, fitted: Statistics, machines: float, slots: int, rng: np.random.Generator
) -> pd.DataFrame:
    """A class's long-lived tasks. Those that already run when the trace begins have the slot -1."""
    running = fitted["long_lived"] * machines
    mean_slots = SLOTS_A_DAY / fitted["ends_a_day"]
    replacements = rng.integers(slots, size=rng.poisson(running * slots / mean_slots))
    slot = np.append(np.full(round(running), -1), replacements)
    kinds = _recurring_jobs(latency, fitted | fitted["long"], LONG_KINDS).drop(columns="typical_log_s")
    tasks = kinds.iloc[rng.integers(len(kinds), size=len(slot))]
    return tasks.assign(
        user=tasks.user + LONG_KINDS,
        slot=slot,
        job=rng.integers(JOB_NUMBERS, size=len(slot)),
        slots=rng.geometric(1 / mean_slots, len(slot)),
        long=True,
    )


def _as_traced(
    runs: pd.DataFrame, machines: int, all_machines: int, slots: int, rng: np.random.Generator
) -> pd.DataFrame:
    """What a trace of so many slots records of the runs, in order of time."""
    first = runs.slot.clip(lower=0)
    unfinished = first + runs.slots > slots
    runs = runs.assign(
        slot=first,
        slots=np.minimum(runs.slots, slots - first),
        machine=rng.integers(all_machines, size=len(runs)),
        undisturbed=(rng.random(len(runs)) > runs.disturbed) & ~unfinished,
        censored=(runs.slot < 0) | unfinished,
    )
    kept = np.flatnonzero((runs.machine < machines) | runs.undisturbed)
    in_order = kept[np.argsort(runs.slot.to_numpy()[kept], kind="stable")]
    return runs.iloc[in_order].reset_index(drop=True)


def _mean_use(runs: pd.DataFrame, fitted: Statistics, rng: np.random.Generator) -> np.ndarray:
    """Each run's use before scaling: a share of its request, which is alike within a kind of job."""
    alike = fitted["use_within_job"]
    scores = np.sqrt(alike) * runs.use_score.to_numpy() + np.sqrt(1 - alike) * rng.normal(size=len(runs))
    return runs.cores.to_numpy() * np.interp(ndtr(scores), LEVELS, fitted["share_of_request"])


def _scaled(
    use: np.ndarray,
    runs: pd.DataFrame,
    load: np.ndarray,
    machines: int,
    utilisation: float,
    long_lived: float,
) -> np.ndarray:
    """The use, scaled so that the sampled machines have this utilisation and this share of long-lived work."""
    long = runs.long.to_numpy()
    first = runs.slot.to_numpy()
    slots = runs.slots.to_numpy()
    load_so_far = np.append(0, load.cumsum())
    # A run's weight is the work that it does on the sampled machines for each unit of its use.
    weight = np.where(long, load_so_far[first + slots] - load_so_far[first], slots)
    weight[runs.machine.to_numpy() >= machines] = 0
    work = utilisation * machines * len(load)
    long_work = work * long_lived if weight[long].any() else 0.0

    scaled = use.copy()
    for group, wanted in ((long, long_work), (~long, work - long_work)):
        own = use[group]
        own_weight = weight[group]
        if not own_weight.any():
            continue
        for _ in range(SCALING_ROUNDS):  # clipping takes some work away, so scale again
            own = (own * wanted / (own * own_weight).sum()).clip(max=MOST_USE)
        scaled[group] = own
    return scaled.clip(LEAST_USE)


def _profiles(
    runs: pd.DataFrame, use: np.ndarray, load: np.ndarray, fitted: Statistics, rng: np.random.Generator
) -> tuple[workload.Profiles, np.ndarray]:
    """Each run's use in every slot, and its mean.

    Each reads one long wandering series from its own random place, which is much faster than drawing a series each.
    """
    wander = _wander(fitted, WANDER_PLACES + len(load), rng)
    place = rng.integers(WANDER_PLACES, size=len(runs))
    offsets = np.append(0, runs.slots.cumsum())
    values = np.empty(offsets[-1], np.float32)
    means = _fill(offsets, values, use, runs.slot.to_numpy(), runs.long.to_numpy(), place, wander, load)
    return workload.Profiles(offsets, values), means


def _wander(fitted: Statistics, count: int, rng: np.random.Generator) -> np.ndarray:
    """A log-normal series with a mean of 1: autoregressions from minutes to days, and a task's own daily cycle."""
    from scipy.signal import lfilter

    *weights, cycle_weight = fitted["wander_weights"]
    scores = np.sqrt(2 * cycle_weight) * np.cos(2 * np.pi * np.arange(count) / SLOTS_A_DAY)
    for weight, memory in zip(weights, WANDER_MEMORIES, strict=True):
        scores += lfilter([np.sqrt(weight * (1 - memory**2))], [1, -memory], rng.normal(size=count))
    wander = np.exp(fitted["wander_spread"] * scores)
    return (wander / wander.mean()).astype(np.float32)


@kernel
def _fill(
    offsets: np.ndarray,
    values: np.ndarray,
    use: np.ndarray,
    first: np.ndarray,
    long: np.ndarray,
    place: np.ndarray,
    wander: np.ndarray,
    load: np.ndarray,
) -> np.ndarray:
    """Write each run's use in every slot into `values`, and return the runs' means."""
    means = np.zeros(len(use))
    for run in range(len(use)):
        length = offsets[run + 1] - offsets[run]
        total = 0.0
        for i in range(length):
            level = load[first[run] + i] if long[run] else 1.0
            values[offsets[run] + i] = min(use[run] * wander[place[run] + i] * level, 1.0)
            total += values[offsets[run] + i]
        means[run] = total / length
    return means
