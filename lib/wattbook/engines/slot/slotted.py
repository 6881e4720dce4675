"""From a workload, a cluster and a policy to a schedule: the plain Python front of the slot engine.

Slots are counted from the first submission. Only the low latency class is ever held back for wind.
"""

import numpy as np
import pandas as pd

from wattbook import inspecting, progress
from wattbook.core import workload
from wattbook.core.cluster import Cluster
from wattbook.core.schedule import COMPLETED, OVERFULL, REJECTED, Schedule
from wattbook.core.workload import SLOT_S, Profiles
from wattbook.engines import assembling, compiling
from wattbook.engines.record import NOTES, Policy
from wattbook.engines.slot import engine, interface, outlook
from wattbook.engines.slot.interface import AHEAD, BLOCK, HIGH, LOW
from wattbook.errors import InputError, PolicyError

MAX_BOOKINGS = 1_000_000_000  # machines times the slots of the longest task
MAX_PREDICTED_SLOTS = 100_000


def schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    *,
    given: dict[str, pd.Series] | None = None,
    forecast: dict[str, pd.DataFrame] | None = None,
    awake: str = "on-demand",
    seed: int = 0,
    compiled: bool = True,
) -> Schedule:
    """Run the engine. A policy without functions replays the `machine` column. Nothing here is random.

    A clairvoyant policy knows the `given` supply three hours ahead. Another has its `forecast`, and the columns
    `estimate` and `use_estimate`. No task is held back once the series has ended, or once it has waited `max_delay_s`.
    """
    _check(cluster, policy, awake)
    usage = workload.profiles(tasks)
    if usage.step_s != SLOT_S:
        raise InputError(f"{policy.name} needs usage in steps of {SLOT_S:g} s, not {usage.step_s:g} s")
    origin = workload.first_submission(tasks)
    ready = np.maximum(workload.column(tasks, "submit", np.nan), workload.column(tasks, "release", 0))
    slot = np.ceil((ready - origin - _rounding(ready)) / SLOT_S).astype(np.int64)

    if policy.functions:
        supply = (given or {}).get("supply")
        predicted = (forecast or {}).get("supply")
        last_arrival = origin + SLOT_S * int(slot.max(initial=0))
        wind = outlook.green_machines(policy, cluster, supply, predicted, origin, last_arrival)
        latest = np.minimum(_latest_slots(tasks, policy, origin), len(wind))
        server, slot = _pack(_as_told(tasks, policy, usage, slot, latest), cluster, policy, wind, compiled)
    else:
        server = _logged_machines(tasks, cluster.size)
    return _as_schedule(tasks, cluster, policy, usage, server, origin + SLOT_S * slot, awake)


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
    """Each task's machine, from the column `machine`."""
    machines = pd.to_numeric(tasks["machine"], errors="coerce")
    if not machines.isin(range(size)).all():
        raise InputError(f"the column 'machine' must number the cluster's servers, 0 to {size - 1}")
    return machines.to_numpy(int)


def _latest_slots(tasks: pd.DataFrame, policy: Policy, origin: float) -> np.ndarray:
    """The slot from which each task is no longer held: by `max_delay_s`, or so that it can meet its deadline."""
    latest = workload.column(tasks, "submit", np.nan) + policy.settings.get("max_delay_s", 0)
    if "deadline" in tasks:
        run_s = _known_run_s(tasks, policy, unknown_s=workload.MAX_SECONDS)  # so that it is not held at all
        latest = np.minimum(latest, workload.column(tasks, "deadline", np.inf) - run_s)
    return np.floor((latest - origin + _rounding(latest)) / SLOT_S)


def _known_run_s(tasks: pd.DataFrame, policy: Policy, unknown_s: float) -> np.ndarray:
    """Each task's run time as the policy knows it, or `unknown_s` where it does not."""
    if policy.foresees:
        return workload.column(tasks, "duration", unknown_s)
    if "estimate" in policy.reads:
        return workload.column(tasks, "estimate", unknown_s)
    return np.full(len(tasks), unknown_s)


def _as_told(
    tasks: pd.DataFrame, policy: Policy, usage: Profiles, slot: np.ndarray, latest: np.ndarray
) -> engine.Tasks:
    """The tasks with their true use and length for a clairvoyant policy, and otherwise with the predictions it reads."""
    latency = workload.column(tasks, "latency", HIGH).clip(LOW, HIGH).astype(np.int8)
    if policy.foresees:
        slots = np.diff(usage.offsets)
        use = np.zeros(len(tasks))
        runs = slots > 0
        use[runs] = usage.values[usage.offsets[:-1][runs]]  # in its first slot
    else:
        estimate = _known_run_s(tasks, policy, unknown_s=0.0)
        slots = np.ceil(estimate / SLOT_S).clip(1, MAX_PREDICTED_SLOTS).astype(np.int64)
        use = workload.column(tasks, "use_estimate", np.nan).clip(0)
    latest = np.where(latency == LOW, latest.clip(0), 0).astype(np.int64)
    return engine.Tasks(slot, latest, latency, use, slots, usage)


def _queues(tasks: engine.Tasks, policy: Policy, cores: float) -> engine.Queues:
    """The tasks in the policy's order. One that is known to fit on no machine is left out, and so rejected."""
    usage = tasks.usage
    wanted = np.diff(usage.offsets) > 0
    if policy.foresees and usage.values.max(initial=0) > cores:
        too_big = np.searchsorted(usage.offsets, np.flatnonzero(usage.values > cores), "right") - 1
        wanted[too_big] = False

    # By queue, then by slot and then by rank. The three are made one number, which is quicker to sort.
    queue, rank = policy.rules["order"](tasks.latency.astype(np.int64), tasks.slots)
    slots = tasks.slot.max(initial=0) + 1
    ranks = rank.max(initial=0) + 1
    key = (queue * slots + tasks.slot) * ranks + rank
    order = np.flatnonzero(wanted)[np.argsort(key[wanted], kind="stable")]
    count = queue.max(initial=0) + 1
    firsts = np.searchsorted(queue[order], np.arange(count + 1))
    return engine.Queues(
        order=order,
        firsts=firsts,
        arrived=firsts[:-1].copy(),
        waiting=order.copy(),
        stops=firsts[:-1].copy(),
        due=np.full(count, engine.NEVER),
    )


def _pack(
    tasks: engine.Tasks, cluster: Cluster, policy: Policy, wind: np.ndarray, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Run the engine, and return each task's machine, or -1, and its starting slot."""
    compiling.check(policy, interface.FIELDS, ["expected"])
    books = _open_books(tasks, cluster.size, policy, wind)
    state = _first_state(tasks.usage, float(cluster.servers[0].cpus), policy, books)
    machines = np.zeros(cluster.size, interface.MACHINE).view(np.recarray)
    machines.number = np.arange(cluster.size)
    arguments = (tasks, _queues(tasks, policy, state.cores), machines, state, books)
    asked = {"choose": (books.offer[0], machines, state), "room": (machines[0], state)}
    work = progress.Work(policy.name, len(books.server), "tasks", lambda: int((books.server >= 0).sum()))
    outcome = compiling.run_with(engine.run, policy, arguments, compiled, interface.FIELDS, asked, work)
    if outcome == engine.STALLED:
        raise PolicyError(f"policy {policy.name} left tasks waiting for ever, though every machine is empty")
    return books.server, books.start


def _open_books(tasks: engine.Tasks, size: int, policy: Policy, wind: np.ndarray) -> engine.Books:
    """Empty books for a cluster of this size, with bookings that reach past the longest task."""
    longest = int(max(np.diff(tasks.usage.offsets).max(initial=0), tasks.slots.max(initial=0)))
    if size * longest > MAX_BOOKINGS:
        raise InputError(
            f"{size:,} machines and a task of {longest:,} slots are over the limit of {MAX_BOOKINGS:,} machine slots"
        )
    width = longest + engine.MARGIN + 1
    fields = inspecting.fields_read(list(policy.functions.values()))
    return engine.Books(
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


def _first_state(usage: Profiles, cores: float, policy: Policy, books: engine.Books) -> interface.State:
    """The state before the first slot. The arrays that tell the future are empty unless the policy is clairvoyant."""
    size, width = books.use.shape
    blocks = size // BLOCK + 1
    if_clairvoyant = slice(None) if policy.foresees else slice(0)  # all of an array, or none of it
    tally = np.zeros(1, interface.TALLY).view(np.recarray)
    tally["arguments"] = compiling.arguments_of(policy)
    return interface.State(
        cores=cores,
        full=cores * (1 + OVERFULL / 2),
        wind=np.zeros(AHEAD, np.int64),
        tally=tally,
        by_end=np.arange(size)[::-1][if_clairvoyant].copy(),
        notes=np.zeros(NOTES),
        settings=np.array(list(policy.numbers().values()), float),
        room=np.full(blocks * BLOCK, -np.inf),
        ceilings=np.zeros(blocks),
        high=np.zeros((1, width), np.int64),
        ahead=books.use[if_clairvoyant],
        offsets=usage.offsets[if_clairvoyant],
        profiles=usage.values[if_clairvoyant],
        tight_slot=np.zeros(blocks * BLOCK, np.int64),
        tight_use=np.zeros(blocks * BLOCK),
        summaries=np.zeros((interface.NEAR, blocks), interface.SUMMARY)[if_clairvoyant].view(np.recarray),
        changes=np.zeros(blocks, np.int64),
    )


def _as_schedule(
    tasks: pd.DataFrame,
    cluster: Cluster,
    policy: Policy,
    usage: Profiles,
    server: np.ndarray,
    start: np.ndarray,
    awake: str,
) -> Schedule:
    """The schedule of tasks on these servers (-1 if rejected) from these times.

    Packing reserves whole slots, but a task draws power only for its duration.
    """
    submit = workload.column(tasks, "submit", np.nan)
    duration = workload.column(tasks, "duration", np.nan)
    ran = np.flatnonzero((server >= 0) & (duration > 0))
    placements = {
        "task": ran,
        "server": server[ran],
        "start": start[ran],
        "end": (start + duration)[ran],
        "cores": workload.column(tasks, "cores", np.nan)[ran],
    }
    on_demand = awake == "on-demand"
    states = (
        assembling.awake_on_demand(cluster, placements) if on_demand else assembling.always_awake(cluster)
    )
    wait_s = np.where(server >= 0, (start - submit).clip(0), np.nan)
    wait_s[duration == 0] = 0.0
    return assembling.assemble(
        submit,
        placements,
        states,
        np.where(np.isnan(wait_s), REJECTED, COMPLETED),
        wait_s,
        usage=usage,
        slotted=True,
        overbooks=not policy.foresees or bool(policy.users_functions()),
        obeys=frozenset() if policy.functions else frozenset(["machine"]),
    )
