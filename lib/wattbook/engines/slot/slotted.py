"""From a workload, a cluster and a policy to a schedule: the plain Python front of the slot engine.

Slots are counted from the first submission. Only the low latency class is ever held back for wind.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wattbook import inspecting, progress
from wattbook.core import series, workload
from wattbook.core.cluster import Cluster
from wattbook.core.hardware import heat_removal_w
from wattbook.core.schedule import COMPLETED, OVERFULL, REJECTED, Schedule, always_awake, outcome_table
from wattbook.core.workload import SLOT_S, Profiles
from wattbook.engines import compiling
from wattbook.engines.record import NOTES, Policy
from wattbook.engines.slot import engine, interface
from wattbook.engines.slot.interface import AHEAD, BLOCK, HIGH, LOW
from wattbook.errors import InputError, PolicyError
from wattbook.jit import kernel

MAX_BOOKINGS = 1_000_000_000  # machines times the slots of the longest task


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    *,
    given: dict[str, pd.Series] | None = None,
    forecast: dict[str, Any] | None = None,
    awake: str = "on-demand",
    seed: int = 0,
    compiled: bool = True,
) -> Schedule:
    """Run the engine. A policy without functions replays the `machine` column. Nothing here is random.

    A clairvoyant policy knows the `given` supply three hours ahead. Another has its `forecast`, by default
    persistence, and the columns `estimate` and `use_estimate`. Wind runs one machine for each `machine_w`: by default
    its peak power with cooling. Once the series has ended, nothing is held back, nor is a task that has waited
    `max_delay_s`.
    """
    _check(cluster, policy, awake)
    usage = workload.profiles(tasks)
    if usage.step_s != SLOT_S:
        raise InputError(f"{policy.name} needs usage in steps of {SLOT_S:g} s, not {usage.step_s:g} s")
    origin = workload.first_submission(tasks)
    ready = np.maximum(workload.column(tasks, "submit", np.nan), workload.column(tasks, "release", 0))
    slot = np.ceil((ready - origin - _rounding(ready)) / SLOT_S).astype(np.int64)

    if policy.functions:
        supply, outlook = ((named or {}).get("supply") for named in (given, forecast))
        wind = _green_machines(policy, cluster, supply, outlook, origin, int(slot.max(initial=0)))
        latest = np.minimum(_latest_slots(tasks, policy, origin), len(wind))
        server, slot = _pack(_as_told(tasks, policy, usage, slot, latest), cluster, policy, wind, compiled)
    else:
        server = _logged_machines(tasks, cluster.size)

    overbooks = not policy.foresees or bool(policy.users_functions())
    made = placed(tasks, usage, server, origin + SLOT_S * slot, overbooks, cluster)
    if awake == "always":
        made = replace(made, states=always_awake(cluster.size))
    return made if policy.functions else replace(made, obeys=frozenset(["machine"]))


def _check(cluster: Cluster, policy: Policy, awake: object) -> None:
    settings = policy.settings
    if any(kind.cpus != cluster.servers[0].cpus for kind in cluster.servers):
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
    if "supply" not in policy.sees:
        return np.zeros((0, AHEAD), np.int32)
    hardware = cluster.hardware()
    peak_w = hardware.servers[0].peak_w
    machine_w = policy.settings["machine_w"] or peak_w + heat_removal_w(peak_w, hardware.plant)
    watts = _outlook(supply, forecast, not policy.foresees, origin, origin + SLOT_S * last_slot)
    return np.minimum(np.minimum.accumulate(watts, axis=1) // machine_w, cluster.size).astype(np.int32)


def _as_told(
    tasks: pd.DataFrame, policy: Policy, usage: Profiles, slot: np.ndarray, latest: np.ndarray
) -> engine.Tasks:
    """The tasks with their true use and length for a clairvoyant policy, and otherwise with the predictions it reads."""
    latency = workload.column(tasks, "latency", HIGH).clip(LOW, HIGH).astype(np.int8)
    if policy.foresees:
        slots = np.diff(usage.offsets)
        use = np.zeros(len(tasks))
        use[slots > 0] = usage.values[usage.offsets[:-1][slots > 0]]
    else:
        estimate = workload.column(tasks, "estimate" if "estimate" in policy.reads else "", 0)
        slots = np.ceil(estimate / SLOT_S).clip(1, 1e5).astype(np.int64)
        use = workload.column(tasks, "use_estimate", np.nan).clip(0)
    latest = np.where(latency == LOW, latest.clip(0), 0).astype(np.int64)
    return engine.Tasks(slot, latest, latency, use, slots, usage)


def _queues(tasks: engine.Tasks, policy: Policy, cores: float) -> engine.Queues:
    """The tasks in the policy's order. One that is known to fit on no machine is left out, and so rejected."""
    offsets, values = tasks.usage[:2]
    wanted = np.diff(offsets) > 0
    if policy.foresees and values.max(initial=0) > cores:
        wanted[np.searchsorted(offsets, np.flatnonzero(values > cores), "right") - 1] = False
    queue, rank = policy.rules["order"](tasks.latency.astype(np.int64), tasks.slots)
    key = (queue * (tasks.slot.max(initial=0) + 1) + tasks.slot) * (rank.max(initial=0) + 1) + rank
    order = np.flatnonzero(wanted)[np.argsort(key[wanted], kind="stable")]
    firsts = np.searchsorted(queue[order], np.arange(queue.max(initial=0) + 2))
    due = np.full(len(firsts) - 1, engine.NEVER)
    return engine.Queues(order, firsts, firsts[:-1].copy(), order.copy(), firsts[:-1].copy(), due)


def _pack(
    tasks: engine.Tasks, cluster: Cluster, policy: Policy, wind: np.ndarray, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each task's machine, or -1, and its starting slot."""
    compiling.check(policy, interface.FIELDS, ["expected"])
    size = cluster.size
    cores = float(cluster.servers[0].cpus)
    longest = int(max(np.diff(tasks.usage.offsets).max(initial=0), tasks.slots.max(initial=0)))
    if size * longest > MAX_BOOKINGS:
        raise InputError(
            f"{size:,} machines and a task of {longest:,} slots are over the limit of {MAX_BOOKINGS:,} machine slots"
        )
    width = longest + engine.MARGIN + 1
    fields = inspecting.fields_read(list(policy.functions.values()))
    books = engine.Books(
        offer=np.zeros(1, interface.TASK).view(np.recarray),
        lag=0 if policy.foresees else 1,
        use=np.zeros((size, width)),
        squares=np.zeros((size if "measured_squares" in fields else 0, width)),
        booked=np.zeros((size if "booked" in fields else 0, width)),
        busy_until=np.zeros(size, np.int64),
        high_until=np.zeros(size, np.int64),
        wind=np.ascontiguousarray(wind),
        server=np.full(len(tasks.slot), -1),
        start=tasks.slot.copy(),
    )
    truth = slice(None) if policy.foresees else slice(0)
    blocks = size // BLOCK + 1
    state = interface.State(
        cores=cores,
        full=cores * (1 + OVERFULL / 2),
        wind=np.zeros(AHEAD, np.int64),
        tally=np.zeros(1, interface.TALLY).view(np.recarray),
        by_end=np.arange(size)[::-1][truth].copy(),
        notes=np.zeros(NOTES),
        settings=np.array(list(policy.numbers().values()), float),
        room=np.full(blocks * BLOCK, -np.inf),
        ceilings=np.zeros(blocks),
        high=np.zeros((1, width), np.int64),
        ahead=books.use[truth],
        offsets=tasks.usage.offsets[truth],
        profiles=tasks.usage.values[truth],
        tight_slot=np.zeros(blocks * BLOCK, np.int64),
        tight_use=np.zeros(blocks * BLOCK),
        changes=np.zeros(blocks, np.int64),
        refusals=np.zeros((interface.NEAR, blocks), interface.REFUSAL)[truth].view(np.recarray),
    )
    state.tally["arguments"] = compiling.arguments_of(policy)
    machines = np.zeros(size, interface.MACHINE).view(np.recarray)
    machines.number = np.arange(size)
    arguments = tasks, _queues(tasks, policy, cores), machines, state, books
    asked = {"choose": (books.offer[0], machines, state), "room": (machines[0], state)}
    work = progress.Work(policy.name, len(books.server), "tasks", lambda: int((books.server >= 0).sum()))
    outcome = compiling.run_with(engine.run, policy, arguments, compiled, interface.FIELDS, asked, work)
    if outcome == engine.STALLED:
        raise PolicyError(f"policy {policy.name} left tasks waiting for ever, though every machine is empty")
    return books.server, books.start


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
    if not isinstance(forecast, pd.DataFrame):
        raise InputError(
            "the wind policies take their forecast as a table by horizon, as wb.forecast makes it"
        )
    issued, _ = series.steps(forecast.iloc[:, 0])
    first_due = origin + 2 * SLOT_S  # a forecast from the supply's own past begins a step late
    series.over(forecast.iloc[:, 0].rename("forecast"), first_due, max(last, first_due))
    times = origin + SLOT_S * np.arange((issued[-1] - origin) // SLOT_S)
    latest = np.searchsorted(issued, times, "right") - 1  # before the first forecast, no wind is expected
    horizon = np.searchsorted(forecast.columns.to_numpy(float), SLOT_S * np.arange(1, AHEAD + 1)).clip(
        max=forecast.shape[1] - 1
    )
    return np.nan_to_num(forecast.to_numpy(float))[latest][:, horizon] * (latest >= 0)[:, None]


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
