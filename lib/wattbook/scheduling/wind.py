"""CB, CP-A and N-CP-A, from section 3 of Osnes et al. (2022), doi:10.3390/en15124469.

Time moves in slots of five minutes. In each, waiting tasks are tried by latency class, high first, and go to
the first machine that passes. Only the low class is ever held back for wind. CPU is the only resource.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wattbook import series, workload
from wattbook.cluster import Cluster
from wattbook.errors import InputError
from wattbook.hardware import heat_removal_w
from wattbook.jit import inlined, kernel
from wattbook.schedule import COMPLETED, OVERFULL, REJECTED, Schedule, outcome_table
from wattbook.workload import SLOT_S, Profiles

LOW, MEDIUM, HIGH = range(3)
AHEAD = 36  # slots for which the wind is looked at: three hours
BLOCK = 32  # machines that share a ceiling on their room, so that a search can skip them together


class Arrivals(NamedTuple):
    """`order[firsts[c]:firsts[c + 1]]` are the tasks of class c in order of `slot`. The last two are predictions."""

    order: np.ndarray
    firsts: np.ndarray
    slot: np.ndarray
    slots: np.ndarray
    use: np.ndarray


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
    caution: float = 0.0,
    seed: int = 0,
) -> Schedule:
    """``original`` replays the `machine` column. ``cb`` and ``cp-a`` are clairvoyant; ``n-cp-a`` overbooks.

    ``cp-a`` knows the `supply` three hours ahead. ``n-cp-a`` has the `forecast`, by default persistence, and
    the columns `estimate` and `use_estimate`. Wind runs one machine for each `machine_w`: by default its peak
    power with cooling. Once the series has ended, nothing is held back, nor is a task that has waited
    `max_delay_s`, a limit that the paper does not have. ``n-cp-a`` fills a machine's measured use up to
    `buffer`. With `caution`, as in ``follow-wind``, a new task counts for that many times its predicted use
    until it has been measured, and predictions are not used after that. Nothing here is random.
    """
    workload.check(tasks)
    hardware = cluster.hardware()
    size, machine = cluster.size, hardware.servers[0]
    if (
        (hardware.servers.cores != machine.cores).any()
        or hardware.servers.boot_s.any()
        or (hardware.servers.speed != 1).any()
    ):
        raise InputError(
            f"{method} needs servers of one size, with speed 1 and no boot delay, as in the cluster 'wind'"
        )
    needs = {
        "original": ["machine"],
        "cp-a": ["latency"],
        "n-cp-a": ["latency", "estimate", "use_estimate"],
    }.get(method.replace("follow-wind", "n-cp-a"), [])
    if missing := [name for name in needs if name not in tasks or tasks[name].isna().any()]:
        raise InputError(f"{method} needs the column {missing[0]!r} for every task")
    usage, origin = (
        workload.profiles(tasks),
        float(tasks["submit"].min()) // SLOT_S * SLOT_S if len(tasks) else 0.0,
    )
    if usage.step_s != SLOT_S:
        raise InputError(f"{method} needs usage in steps of {SLOT_S:g} s, not {usage.step_s:g} s")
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
    arrivals = _arrivals(tasks, usage, slot, predicted, machine.cores, buffer)
    if caution:
        cautious = np.minimum(caution * arrivals.use, buffer * machine.cores)
        arrivals = arrivals._replace(use=cautious, slots=np.ones_like(arrivals.slots))
    longest = int(max(np.diff(usage.offsets).max(initial=0), arrivals.slots.max(initial=0)))
    patience = float(np.floor(max_delay_s / SLOT_S))
    horizon, done = max(int(slot.max(initial=0)), len(green)) + longest + 1000, False
    while not done:  # how long the last tasks wait is found by trying
        if size * horizon > 4e9:
            raise InputError(
                f"{size:,} machines for {horizon:,} slots are over the limit of 4e9 machine slots"
            )
        server, start, booked = np.full(len(tasks), -1), slot.copy(), np.zeros((1 + predicted, size, horizon))
        done, horizon = (
            _place(
                arrivals,
                usage,
                green,
                predicted,
                machine.cores,
                buffer,
                patience,
                longest,
                booked,
                server,
                start,
            ),
            2 * horizon,
        )
    return placed(tasks, usage, server, origin + SLOT_S * start, predicted)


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
    tasks: pd.DataFrame, usage: Profiles, slot: np.ndarray, predicted: bool, cores: float, buffer: float
) -> Arrivals:
    lengths = np.diff(usage.offsets)
    wanted = lengths > 0
    if not predicted and usage.values.max(initial=0) > cores:  # such a task fits nowhere, and is rejected
        wanted[np.searchsorted(usage.offsets, np.flatnonzero(usage.values > cores), "right") - 1] = False
    level = workload.column(tasks, "latency", HIGH).clip(LOW, HIGH).astype(np.int64)
    order = np.flatnonzero(wanted)[
        np.argsort((level * (slot.max(initial=0) + 1) + slot)[wanted], kind="stable")
    ]
    firsts = np.searchsorted(level[order], np.arange(HIGH + 2))
    if not predicted:
        return Arrivals(order, firsts, slot, lengths, np.zeros(0))
    slots = np.ceil(workload.column(tasks, "estimate", np.nan) / SLOT_S).clip(1, 1e5).astype(np.int64)
    return Arrivals(
        order, firsts, slot, slots, workload.column(tasks, "use_estimate", np.nan).clip(0, buffer * cores)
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


@inlined
def _with_room(room: np.ndarray, ceilings: np.ndarray, m: int, limit: int, need: float) -> int:
    """The first machine from m on with this much room now, or one from `limit` on."""
    while m < limit:
        block = m // BLOCK
        if need <= ceilings[block]:
            for other in range(m, (block + 1) * BLOCK):
                if need <= room[other]:
                    return other
            if m % BLOCK == 0:
                ceilings[block] = room[m]
                for other in range(m, m + BLOCK):
                    ceilings[block] = max(ceilings[block], room[other])
        m = (block + 1) * BLOCK
    return m


@inlined
def _fits_throughout(
    booked: np.ndarray, tight: np.ndarray, m: int, now: int, usage: Profiles, t: int, full: float
) -> bool:
    """`tight[m]` is the slot that last refused a task, with its use then. It is likely to refuse this one too."""
    first = usage.offsets[t]
    i, length = int(tight[m, 0]) - now, usage.offsets[t + 1] - first
    if 0 < i < length and tight[m, 1] + usage.values[first + i] > full:
        return False
    for i in range(1, length):
        if booked[0, m, now + i] + usage.values[first + i] > full:
            tight[m, 0], tight[m, 1] = now + i, booked[0, m, now + i]
            return False
    return True


@kernel
def _place(
    arrivals: Arrivals,
    usage: Profiles,
    green: np.ndarray,
    predicted: bool,
    cores: float,
    buffer: float,
    patience: float,
    longest: int,
    booked: np.ndarray,
    server: np.ndarray,
    start: np.ndarray,
) -> bool:
    """Fill in each task's server and starting slot. Returns False if `booked` is too short.

    `booked[0]` is each machine's use in each slot. With predictions it is instead the use measured in the slot
    before, of tasks that still run, and `booked[1]` is the predicted use.
    """
    size, full, firsts = booked.shape[1], cores * (1 + OVERFULL / 2), arrivals.firsts
    room = np.full((size // BLOCK + 1) * BLOCK, buffer * full if predicted else full)
    ceilings, current = np.zeros(len(room) // BLOCK), np.zeros(size)
    busy_until, high_until, high = (
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(booked.shape[2], np.int64),
    )
    tight = np.zeros((size, 2))
    waiting = arrivals.order.copy()  # each class's deferred tasks gather at the front of its part
    deferred, arrived, left, used = firsts[:-1].copy(), firsts[:-1].copy(), len(waiting), 0
    for now in range(booked.shape[2] - longest):
        if left == 0:
            break
        active, ceilings[:] = 0, np.inf
        for m in range(used):
            current[m], active = booked[0, m, now], active + (busy_until[m] > now)
            room[m] = (
                min(buffer * full - current[m], full - booked[1, m, now]) if predicted else full - current[m]
            )
        for level in (HIGH, MEDIUM, LOW):
            while arrived[level] < firsts[level + 1] and arrivals.slot[arrivals.order[arrived[level]]] <= now:
                waiting[deferred[level]] = arrivals.order[arrived[level]]
                arrived[level] += 1
                deferred[level] += 1
            capped = level == LOW and now < len(green)
            overdue = (
                deferred[level] > firsts[level] and now - arrivals.slot[waiting[firsts[level]]] >= patience
            )
            if capped and not predicted and not overdue and green[now, 0] < max(active, 1):
                continue
            stop, deferred[level] = deferred[level], firsts[level]
            for place in range(firsts[level], stop):
                t, limit = waiting[place], size
                slots, first = arrivals.slots[t], usage.offsets[t]
                held = capped and now - arrivals.slot[t] < patience
                if held and predicted:
                    limit = max(high[now + slots - 1], green[now, AHEAD - 1])
                elif held:
                    limit = green[now, min(slots, AHEAD) - 1]
                    limit *= limit >= active
                need = arrivals.use[t] if predicted else np.float64(usage.values[first])
                m = _with_room(room, ceilings, 0, limit, need)
                while m < limit and not (
                    predicted or _fits_throughout(booked, tight, m, now, usage, t, full)
                ):
                    m = _with_room(room, ceilings, m + 1, limit, need)
                if m >= limit:
                    if not (predicted and level == HIGH):
                        waiting[deferred[level]] = t
                        deferred[level] += 1
                        continue
                    m = int(np.argmin(current))
                length = usage.offsets[t + 1] - first
                for i in range(length - predicted):
                    booked[0, m, now + i + predicted] += usage.values[first + i]
                if predicted:
                    booked[1, m, now : now + slots] += need
                    if level == HIGH and now + slots > high_until[m]:
                        high[max(high_until[m], now) : now + slots] += 1
                        high_until[m] = now + slots
                room[m], current[m], active = (
                    room[m] - need,
                    current[m] + need,
                    active + (busy_until[m] <= now),
                )
                busy_until[m], used, left = max(busy_until[m], now + length), max(used, m + 1), left - 1
                server[t], start[t] = m, now
    return left == 0
