"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469, and two of ours.

Time moves in slots of five minutes. Only the low latency class is ever held back for wind. CPU is the only
resource. The kernels are in `slots` and `following`.
"""

import numpy as np
import pandas as pd

from wattbook import series, workload
from wattbook.cluster import Cluster
from wattbook.errors import InputError
from wattbook.hardware import heat_removal_w
from wattbook.jit import kernel
from wattbook.schedule import COMPLETED, REJECTED, Schedule, outcome_table
from wattbook.scheduling import following, slots
from wattbook.scheduling.slots import AHEAD, HIGH, LOW, Arrivals
from wattbook.workload import SLOT_S, Profiles

NEEDS = {
    "original": ["machine"],
    "cb": [],
    "cp-a": ["latency"],
    "align-wind": ["latency"],
    "n-cp-a": ["latency", "estimate", "use_estimate"],
    "follow-wind": ["latency", "use_estimate"],
}


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    *,
    method: str,
    supply: pd.Series | None = None,
    forecast: pd.DataFrame | None = None,
    machine_w: float | None = None,
    max_delay_s: float = np.inf,
    buffer: float = 0.8,
    seed: int = 0,
) -> Schedule:
    """``original`` replays the `machine` column. ``cb`` and ``cp-a`` are clairvoyant; ``n-cp-a`` overbooks.

    ``cp-a`` knows the `supply` three hours ahead. ``n-cp-a`` has the `forecast`, by default persistence, and
    the columns `estimate` and `use_estimate`. Wind runs one machine for each `machine_w`: by default its peak
    power with cooling. Once the series has ended, nothing is held back, nor is a task that has waited
    `max_delay_s`, a limit that the paper does not have. ``n-cp-a`` fills a machine's measured use up to
    `buffer`. ``follow-wind`` goes by the forecast's first step and `use_estimate`. ``align-wind`` knows what
    ``cp-a`` knows, but packs tasks, longest first, by when they end. Nothing here is random.
    """
    usage, hardware = _checked(tasks, cluster, method), cluster.hardware()
    if not (max_delay_s >= 0 and 0 < buffer <= 1 and (machine_w is None or machine_w > 0)):
        raise InputError("max_delay_s must be zero or more, machine_w above zero, and buffer from 0 to 1")
    size, machine = cluster.size, hardware.servers[0]
    origin = float(tasks["submit"].min()) // SLOT_S * SLOT_S if len(tasks) else 0.0
    slot = np.ceil((workload.column(tasks, "submit", np.nan) - origin) / SLOT_S).astype(np.int64)
    if method == "original":
        if not tasks["machine"].isin(range(size)).all():
            raise InputError(f"the column 'machine' must number the cluster's servers, 0 to {size - 1}")
        return placed(tasks, usage, tasks["machine"].to_numpy(int), origin + SLOT_S * slot, overbooks=True)

    predicted, green = method in ("n-cp-a", "follow-wind"), np.zeros((0, AHEAD), np.int64)
    if method != "cb":
        watts = _outlook(supply, forecast, predicted, origin, origin + SLOT_S * slot.max(initial=0))
        each_w = machine_w or machine.peak_w + heat_removal_w(machine.peak_w, hardware.plant)
        green = np.minimum(np.minimum.accumulate(watts, axis=1) // each_w, size).astype(np.int64)
    server, start = np.full(len(tasks), -1), slot.copy()
    longest = int(np.diff(usage.offsets).max(initial=0))
    limit = np.floor((workload.column(tasks, "submit", np.nan) + max_delay_s - origin) / SLOT_S)
    if method == "follow-wind":
        level, wanted = workload.column(tasks, "latency", HIGH), np.diff(usage.offsets) > 0
        latest = np.maximum(slot, np.minimum(limit, len(green)) * (level == LOW)).astype(np.int64)
        order = np.flatnonzero(wanted)[np.argsort((3 * slot - level.clip(LOW, HIGH))[wanted], kind="stable")]
        measured = np.zeros((size, _within_limit(size, int(latest.max(initial=0)) + longest + 1), 2))
        known = workload.column(tasks, "use_estimate", np.nan), usage, green[:, 0].copy(), machine.cores
        following.place(order, slot, latest, *known, measured, server, start)
    else:
        aligned = method == "align-wind"
        arrivals = _arrivals(tasks, usage, slot, predicted, aligned, machine.cores, buffer)
        longest = max(longest, int(arrivals.slots.max(initial=0)))
        rules = green, predicted, aligned, machine.cores, float(buffer), limit, longest
        horizon, done = max(int(slot.max(initial=0)), len(green)) + longest + 1000, False
        while not done:  # how long the last tasks wait is found by trying
            booked = np.zeros((1 + predicted, size, _within_limit(size, horizon)))
            done, horizon = slots.place(arrivals, usage, *rules, booked, server, start), 2 * horizon
    return placed(tasks, usage, server, origin + SLOT_S * start, predicted)


def _checked(tasks: pd.DataFrame, cluster: Cluster, method: str) -> Profiles:
    """The tasks' profiles, if tasks and cluster suit the method."""
    workload.check(tasks)
    if any((k.cores, k.speed, k.boot_s) != (cluster.servers[0].cores, 1, 0) for k in cluster.servers):
        raise InputError(
            f"{method} needs servers of one size, with speed 1 and no boot delay, as in the cluster 'wind'"
        )
    if missing := [name for name in NEEDS[method] if name not in tasks or tasks[name].isna().any()]:
        raise InputError(f"{method} needs the column {missing[0]!r} for every task")
    usage = workload.profiles(tasks)
    if usage.step_s != SLOT_S:
        raise InputError(f"{method} needs usage in steps of {SLOT_S:g} s, not {usage.step_s:g} s")
    return usage


def _within_limit(machines: int, horizon: int) -> int:
    if machines * horizon > 4e9:
        raise InputError(
            f"{machines:,} machines for {horizon:,} slots are over the limit of 4e9 machine slots"
        )
    return horizon


def _outlook(
    supply: pd.Series | None, forecast: pd.DataFrame | None, predicted: bool, origin: float, last: float
) -> np.ndarray:
    """For each slot, the power expected in it and in the next three hours."""
    if supply is None and (forecast is None or not predicted):
        raise InputError("a power-aware policy needs the wind: give supply (--supply)")
    if not predicted:
        series.over(supply, origin, last)
        edges, watts = series.steps(supply)
        times = origin + SLOT_S * (np.arange((edges[-1] - origin) // SLOT_S)[:, None] + np.arange(AHEAD))
        return np.nan_to_num(watts[(np.searchsorted(edges, times, "right") - 1).clip(max=len(watts) - 1)])
    if forecast is None:
        from wattbook.forecast import persistence

        forecast = persistence(supply)
    issued, _ = series.steps(forecast.iloc[:, 0])
    series.over(forecast.iloc[:, 0], min(origin + 2 * SLOT_S, last), last)
    times = origin + SLOT_S * np.arange((issued[-1] - origin) // SLOT_S)
    latest = np.searchsorted(issued, times, "right") - 1  # before the first forecast, no wind is expected
    horizon = np.searchsorted(forecast.columns.to_numpy(float), SLOT_S * np.arange(1, AHEAD + 1)).clip(
        max=forecast.shape[1] - 1
    )
    return np.nan_to_num(forecast.to_numpy(float))[latest][:, horizon] * (latest >= 0)[:, None]


def _arrivals(
    tasks: pd.DataFrame,
    usage: Profiles,
    slot: np.ndarray,
    predicted: bool,
    aligned: bool,
    cores: float,
    buffer: float,
) -> Arrivals:
    lengths = np.diff(usage.offsets)
    wanted = lengths > 0
    if not predicted and usage.values.max(initial=0) > cores:  # such a task fits nowhere, and is rejected
        wanted[np.searchsorted(usage.offsets, np.flatnonzero(usage.values > cores), "right") - 1] = False
    level = workload.column(tasks, "latency", HIGH).clip(LOW, HIGH).astype(np.int64)
    rank = level * (slot.max(initial=0) + 1) + slot
    if aligned:  # longest first
        rank = rank * (lengths.max(initial=0) + 1) - lengths
    order = np.flatnonzero(wanted)[np.argsort(rank[wanted], kind="stable")]
    firsts = np.searchsorted(level[order], np.arange(HIGH + 2))
    if not predicted:
        return Arrivals(order, firsts, slot, lengths, np.zeros(0))
    lengths = np.ceil(workload.column(tasks, "estimate", np.nan) / SLOT_S).clip(1, 1e5).astype(np.int64)
    return Arrivals(
        order, firsts, slot, lengths, workload.column(tasks, "use_estimate", np.nan).clip(0, buffer * cores)
    )


def placed(
    tasks: pd.DataFrame, usage: Profiles, server: np.ndarray, start: np.ndarray, overbooks: bool
) -> Schedule:
    """The schedule of tasks on these servers (-1 if rejected) from these times. Empty machines nap."""
    seconds, submit = SLOT_S * np.diff(usage.offsets), workload.column(tasks, "submit", np.nan)
    task = np.flatnonzero((server >= 0) & (seconds > 0))
    columns = {"task": task, "server": server[task], "start": start[task], "end": (start + seconds)[task]}
    rows = pd.DataFrame(columns | {"cores": workload.column(tasks, "cores", np.nan)[task]}, copy=False)
    first = float(submit.min()) if len(tasks) else 0.0
    end = float(max(columns["end"].max(initial=first), submit[seconds == 0].max(initial=first)))
    stints = _stints(np.argsort(columns["start"]), columns["server"], columns["start"], columns["end"])
    states = pd.DataFrame(stints, columns=["server", "wake", "sleep"]).astype({"server": int})
    states.insert(2, "ready", states.wake)
    wait = np.where(seconds == 0, 0.0, np.where(server >= 0, start - submit, np.nan))
    outcomes = outcome_table(np.where(np.isnan(wait), REJECTED, COMPLETED), wait)
    return Schedule(rows, states, outcomes, first, end, usage, True, overbooks)


@kernel
def _stints(order: np.ndarray, server: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    stints, latest, count = np.empty((len(order), 3)), np.full(server.max() + 1 if len(order) else 0, -1), 0
    for row in order:
        s = server[row]
        if latest[s] < 0 or stints[latest[s], 2] < start[row]:
            latest[s], count = count, count + 1
            stints[latest[s], 0], stints[latest[s], 1], stints[latest[s], 2] = s, start[row], end[row]
        stints[latest[s], 2] = max(stints[latest[s], 2], end[row])
    return stints[:count].copy()
