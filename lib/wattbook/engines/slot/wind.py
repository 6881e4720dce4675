"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469, and two of ours.

Time moves in slots of five minutes, counted from the first submission. Only the low latency class is ever held back
for wind. CPU is the only resource. The kernels are in `slots` and `following`.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from wattbook import stopping
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import heat_removal_w
from wattbook.core.schedule import COMPLETED, REJECTED, Schedule, always_awake, outcome_table
from wattbook.core.workload import SLOT_S, Profiles
from wattbook.engines.record import Policy
from wattbook.engines.slot import following, slots
from wattbook.engines.slot.slots import AHEAD, HIGH, LOW, MARGIN, Arrivals
from wattbook.errors import InputError
from wattbook.jit import kernel

MAX_BOOKINGS = 1_000_000_000  # machines times the slots of the longest task


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    *,
    supply: pd.Series | None = None,
    forecast: pd.DataFrame | None = None,
    awake: str = "on-demand",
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
    _check(cluster, policy, awake)
    usage = workload.profiles(tasks)
    if usage.step_s != SLOT_S:
        raise InputError(f"{policy.name} needs usage in steps of {SLOT_S:g} s, not {usage.step_s:g} s")
    origin = workload.first_submission(tasks)
    ready = np.maximum(workload.column(tasks, "submit", np.nan), workload.column(tasks, "release", 0))
    slot = np.ceil((ready - origin - _rounding(ready)) / SLOT_S).astype(np.int64)

    packing = policy.rules["packing"]
    if packing == "as logged":
        server = _logged_machines(tasks, cluster.size)
    else:
        green = _green_machines(policy, cluster, supply, forecast, origin, int(slot.max(initial=0)))
        latest = _latest_slots(tasks, policy, origin)
        pack = _pack_by_margin if packing == "by margin" else _pack_first_fit
        server, slot = pack(tasks, cluster, policy, usage, slot, latest, green)

    overbooks = packing not in ("first fit", "aligned")
    made = placed(tasks, usage, server, origin + SLOT_S * slot, overbooks, cluster)
    if awake == "always":
        made = replace(made, states=always_awake(cluster.size))
    return replace(made, obeys=frozenset(["machine"])) if packing == "as logged" else made


def _check(cluster: Cluster, policy: Policy, awake: object) -> None:
    settings = policy.settings
    if any(kind.cores != cluster.servers[0].cores for kind in cluster.servers):
        raise InputError(f"{policy.name} needs servers with the same cores, as in the cluster 'wind'")
    if not isinstance(awake, str) or awake not in ("on-demand", "always"):
        raise InputError(f"{policy.name} takes no patterns: awake must be 'on-demand' or 'always'")
    if not settings.get("max_delay_s", 0) >= 0:
        raise InputError(f"max_delay_s must be zero or more, not {settings['max_delay_s']}")
    if not 0 < settings.get("buffer", 1) <= 1:
        raise InputError(f"buffer must be above 0 and up to 1, not {settings['buffer']}")
    if settings.get("machine_w") is not None and not settings["machine_w"] > 0:
        raise InputError(f"machine_w must be above zero, not {settings['machine_w']}")


def _rounding(times: np.ndarray) -> np.ndarray:
    """How far rounding can take these times from a slot's edge."""
    return 4 * np.spacing(np.minimum(abs(times), workload.MAX_SECONDS))


def _logged_machines(tasks: pd.DataFrame, size: int) -> np.ndarray:
    machines = pd.to_numeric(tasks["machine"], errors="coerce")
    if not machines.isin(range(size)).all():
        raise InputError(f"the column 'machine' must number the cluster's servers, 0 to {size - 1}")
    return machines.to_numpy(int)


def _latest_slots(tasks: pd.DataFrame, policy: Policy, origin: float) -> np.ndarray:
    """The slot from which each task is no longer held: by `max_delay_s`, or so that it can meet its deadline."""
    latest = workload.column(tasks, "submit", np.nan) + policy.settings.get("max_delay_s", 0)
    if "deadline" in tasks:
        known = "duration" if policy.foresees else "estimate" if "estimate" in policy.reads else ""
        run_s = workload.column(tasks, known, workload.MAX_SECONDS)  # with no idea of it, do not hold
        latest = np.minimum(latest, workload.column(tasks, "deadline", np.inf) - run_s)
    return np.floor((latest - origin + _rounding(latest)) / SLOT_S)


def _green_machines(
    policy: Policy,
    cluster: Cluster,
    supply: pd.Series | None,
    forecast: pd.DataFrame | None,
    origin: float,
    last_slot: int,
) -> np.ndarray:
    """For each slot, how many machines the wind is expected to keep running for 1 to `AHEAD` slots."""
    if "wind" not in policy.rules:
        return np.zeros((0, AHEAD), np.int32)
    hardware = cluster.hardware()
    peak_w = hardware.servers[0].peak_w
    machine_w = policy.settings["machine_w"] or peak_w + heat_removal_w(peak_w, hardware.plant)
    predicted = policy.rules["wind"] == "forecast"
    watts = _outlook(supply, forecast, predicted, origin, origin + SLOT_S * last_slot)
    return np.minimum(np.minimum.accumulate(watts, axis=1) // machine_w, cluster.size).astype(np.int32)


def _bookings(layers: int, machines: int, longest: int) -> np.ndarray:
    """Room to book each machine's use, as far ahead as the longest task reaches."""
    if machines * longest > MAX_BOOKINGS:
        raise InputError(
            f"{machines:,} machines and a task of {longest:,} slots are over the limit of "
            f"{MAX_BOOKINGS:,} machine slots"
        )
    return np.zeros((layers, machines, longest + MARGIN + 1))


def _pack_first_fit(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    usage: Profiles,
    slot: np.ndarray,
    latest: np.ndarray,
    green: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each task's machine, or -1, and its starting slot, by the kernel in `slots`."""
    predicted = policy.rules["packing"] == "predicted"
    aligned = policy.rules["packing"] == "aligned"
    cores = float(cluster.servers[0].cores)
    buffer = float(policy.settings.get("buffer", 1.0))
    arrivals = _arrivals(tasks, usage, slot, predicted, aligned, cores, buffer)
    longest = max(np.diff(usage.offsets).max(initial=0), arrivals.slots.max(initial=0))
    booked = _bookings(2 if predicted else 1, cluster.size, int(longest))
    server = np.full(len(tasks), -1)
    start = slot.copy()
    rules = green, predicted, aligned, cores, buffer, latest
    stopping.run(partial(slots.place, arrivals, usage, *rules, booked, server, start))
    return server, start


def _pack_by_margin(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    usage: Profiles,
    slot: np.ndarray,
    latest: np.ndarray,
    green: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The same, by the kernel in `following`."""
    level = workload.column(tasks, "latency", HIGH).clip(LOW, HIGH)
    lengths = np.diff(usage.offsets)
    latest = np.where(level == LOW, np.minimum(latest, len(green)), 0)
    latest = np.maximum(slot, latest).astype(np.int64)
    wanted = np.flatnonzero(lengths > 0)
    order = wanted[np.lexsort((-level[wanted], slot[wanted]))]
    measured = _bookings(2, cluster.size, int(lengths.max(initial=0)))
    server = np.full(len(tasks), -1)
    start = slot.copy()
    known = (
        workload.column(tasks, "use_estimate", np.nan),
        usage,
        green[:, 0].copy(),
        cluster.servers[0].cores,
    )
    stopping.run(partial(following.place, order, slot, latest, *known, measured, server, start))
    return server, start


def _outlook(
    supply: pd.Series | None, forecast: pd.DataFrame | None, predicted: bool, origin: float, last: float
) -> np.ndarray:
    """For each slot, the power expected in it and in the next three hours."""
    if supply is None and (forecast is None or not predicted):
        raise InputError("a power-aware policy needs the wind: give supply (--supply)")
    if not predicted:
        series.over(supply, origin, last)
        edges, watts = series.steps(supply)
        count = int((edges[-1] - origin) // SLOT_S)
        times = origin + SLOT_S * np.arange(count + AHEAD)
        in_slot = np.nan_to_num(watts[(np.searchsorted(edges, times, "right") - 1).clip(max=len(watts) - 1)])
        return np.lib.stride_tricks.sliding_window_view(in_slot, AHEAD)[:count]
    if forecast is None:
        from wattbook.forecast import persistence

        forecast = persistence(supply)
    issued, _ = series.steps(forecast.iloc[:, 0])
    series.over(forecast.iloc[:, 0].rename("forecast"), min(origin + 2 * SLOT_S, last), last)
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
    tasks: pd.DataFrame,
    usage: Profiles,
    server: np.ndarray,
    start: np.ndarray,
    overbooks: bool,
    cluster: Cluster,
) -> Schedule:
    """The schedule of tasks on these servers (-1 if rejected) from these times.

    Packing reserves whole slots, but a task draws power only for its duration. Empty machines nap once their
    idle timeout has passed.
    """
    submit, duration, cores = (workload.column(tasks, name, np.nan) for name in workload.REQUIRED)
    task = np.flatnonzero((server >= 0) & (duration > 0))
    columns = {"task": task, "server": server[task], "start": start[task], "end": (start + duration)[task]}
    rows = pd.DataFrame(columns | {"cores": cores[task]}, copy=False)
    first = workload.first_submission(tasks)
    end = float(max(columns["end"].max(initial=first), submit[duration == 0].max(initial=first)))
    timeout_s = cluster.hardware().servers.idle_timeout_s[columns["server"]]
    needed_until = columns["end"] + timeout_s
    stints = _stints(np.argsort(columns["start"]), columns["server"], columns["start"], needed_until)
    states = pd.DataFrame(stints, columns=["server", "wake", "sleep"]).astype({"server": int})
    states.insert(2, "ready", states.wake)
    wait = np.where(duration == 0, 0.0, np.where(server >= 0, (start - submit).clip(0), np.nan))
    outcomes = outcome_table(np.where(np.isnan(wait), REJECTED, COMPLETED), wait)
    return Schedule(rows, states, outcomes, first, end, usage, slotted=True, overbooks=overbooks)


@kernel
def _stints(order: np.ndarray, server: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Rows of server, wake and sleep, from merging the stretches in which each server is needed."""
    stints = np.empty((len(order), 3))
    latest = np.full(server.max() + 1 if len(order) else 0, -1)
    count = 0
    for row in order:
        s = server[row]
        if latest[s] < 0 or stints[latest[s], 2] < start[row] - 4 * np.spacing(start[row]):
            latest[s] = count
            stints[count] = float(s), start[row], end[row]
            count += 1
        stints[latest[s], 2] = max(stints[latest[s], 2], end[row])
    return stints[:count].copy()
