"""The state that a policy sees, and the helpers that it can call. `views` describes tasks, servers and ticks."""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import (
    GPUS,
    MEMORY,
    SPEC,
    Hardware,
    Plant,
    Record,
    covers,
    gpus_w,
    record_type,
    server_w,
)
from wattbook.engines.compiling import MAX_PARAMETERS
from wattbook.engines.event import indexes, sorting
from wattbook.engines.event.indexes import ASLEEP, AWAKE, BY_EFFICIENCY, BY_NUMBER, WAIT, search
from wattbook.engines.event.sorting import ALL_AWAKE, WITH_LABEL
from wattbook.engines.event.views import SERVER, TASK, TICK
from wattbook.engines.record import NOTES
from wattbook.forecast.signals import NO_SIGNAL
from wattbook.jit import inlined, inlined_array, jitable
from wattbook.numba_internals import by_reference

NO_ANSWER = -(2**40)  # stands for None from `choose`
DOUBT = 100  # see `estimate_error`
MODULE = record_type(
    dict.fromkeys(["tag", "cores", "busy_cores", "power_w"], float)
    | dict.fromkeys(["pick", "awake", "first_group", "stop_group"], int)
)
# The servers of one kind in one module. `spare` of them can be woken.
GROUP = record_type({"first": int, "spare": int})
SLOT = record_type({"deferrable": float, "urgent": float})  # mean cores or GPUs that are booked
MAX_CALENDAR_ROWS = 64  # two for the cluster, and two for each of its first 31 partitions
NO_CALENDAR = np.zeros((0, 0), SLOT).view(np.recarray)
# `extended` is the server whose `busy_until` was last put off, and `second` the resource that the indexes keep beside
# cores. `empty_w` to `gpu_w`, `slot`, and for each of its rows `bookable` and `usual_urgent`, belong to the calendar.
# The module `sorting` keeps `sortings`, `changes` and `last_changed`.
TALLY = record_type(
    dict.fromkeys(["finished", "misjudged", "doubt", "empty_w", "full_w", "gpu_w"], float)
    | dict.fromkeys(["awake", "indexes", "second", "slot"], int)
    | dict.fromkeys(["sortings", "changes", "last_changed"], int),
    [
        ("extended", "i8"),
        ("arguments", "f8", (4, MAX_PARAMETERS)),
        ("bookable", "f8", MAX_CALENDAR_ROWS),
        ("usual_urgent", "f8", MAX_CALENDAR_ROWS),
    ],
)


@by_reference
class State(NamedTuple):
    """The data centre beyond its servers.

    Attributes
    ----------
    carbon, price, supply
        The series as known so far, to pass to `wb.expected`, `wb.last_reading` and `wb.usual`.
    notes
        64 floats of your own, which start at zero. All of a policy's functions share them.
    settings
        The policy's settings, in alphabetical order of their names.
    origin
        The time of the first submission.
    modules
        For each cooling module: `cores`, `busy_cores`, `power_w` and the servers `awake`. `tag` and `pick` are yours.

    The other fields serve the helpers, such as the `calendar` behind `wb.has_room`.
    """

    modules: np.recarray
    groups: np.recarray
    notes: np.ndarray
    settings: np.ndarray
    origin: float
    curves: np.ndarray
    plant: Plant
    tally: np.recarray
    awake: np.ndarray
    nodes: np.ndarray
    trees: np.ndarray
    orders: np.ndarray
    pools: np.ndarray
    carbon: np.recarray = NO_SIGNAL
    price: np.recarray = NO_SIGNAL
    supply: np.recarray = NO_SIGNAL
    calendar: np.recarray = NO_CALENDAR


FIELDS = [name for kind in (TASK, SERVER, TICK, MODULE, GROUP, TALLY) for name in kind.names or ()]


def prepare(hardware: Hardware, settings: list[float], origin: float) -> tuple[np.recarray, State]:
    """The servers, all asleep and empty, and the state that goes with them."""
    spec = hardware.servers.view(np.ndarray)
    count = len(spec)
    servers = np.zeros(count, SERVER)
    for name, _ in SPEC:
        servers[name] = spec[name]
    servers["free"] = servers["capacity"]
    servers["number"] = np.arange(count)
    servers["power_w"] = spec["sleep_w"]
    servers["open"] = True
    servers["busy_until"] = -np.inf

    new_group = np.ones(count, bool)
    new_group[1:] = (spec["kind"][1:] != spec["kind"][:-1]) | (spec["module"][1:] != spec["module"][:-1])
    servers["group"] = new_group.cumsum() - 1
    groups = np.zeros(np.count_nonzero(new_group), GROUP)
    groups["first"] = new_group.nonzero()[0]
    groups["spare"] = np.bincount(servers["group"])
    modules = np.zeros(hardware.modules, MODULE)
    modules["cores"] = np.bincount(spec["module"], spec["cores"])
    modules["power_w"] = np.bincount(spec["module"], spec["sleep_w"])
    modules["stop_group"] = np.bincount(spec["module"][new_group]).cumsum()
    modules["first_group"][1:] = modules["stop_group"][:-1]

    trees, orders, pools = indexes.prepare(spec)
    tally = np.zeros(1, TALLY)
    tally["second"] = GPUS if spec["gpus"].any() else MEMORY
    return servers.view(np.recarray), State(
        modules=modules.view(np.recarray),
        groups=groups.view(np.recarray),
        notes=np.zeros(NOTES),
        settings=np.array(settings, float),
        origin=origin,
        curves=hardware.curves,
        plant=hardware.plant,
        tally=tally.view(np.recarray),
        awake=np.zeros(count, np.int32),
        nodes=sorting.prepare(count),
        trees=trees,
        orders=orders,
        pools=pools,
    )


@inlined
def fits(task: Record, server: Record) -> bool:
    """Whether the server may take the task now: it has room, is open, and is of the task's partition.

    A server with GPUs does not take a task that needs none while a server without GPUs could.
    """
    return covers(server.free, task.request) and server.open and task.may_use[server.pool] > 0


@inlined_array
def awake_servers(state: State) -> np.ndarray:
    """The numbers of the servers that are awake or booting, in no particular order."""
    return state.awake[: state.tally[0].awake]


@inlined
def estimate_error(state: State) -> float:
    """How poor the estimates of finished tasks were, from 0 to 1.

    It is the mean share by which the shorter of estimate and duration fell short of the longer. Estimates must earn
    trust, so the mean starts with 100 tasks that were wholly wrong, unless the estimates are the true durations.
    """
    tally = state.tally[0]
    return (tally.misjudged + tally.doubt) / max(tally.finished + tally.doubt, 1.0)


@inlined
def load(server: Record) -> float:
    """The busy cores as the power curve sees them: a core at a lower level counts for less."""
    return server.cores - server.free_cores - server.relief


@inlined
def awake_w(server: Record, more_cores: float, more_gpus: float, state: State) -> float:
    """The server's watts when awake, with its present tasks and so many more cores and GPUs held."""
    watts = server_w(server, load(server) + more_cores, state.curves)
    if server.gpus:
        watts += gpus_w(server, server.gpus - server.free_gpus - server.gpu_relief + more_gpus)
    return watts


@inlined
def starts_at(task: Record, server: Record) -> float:
    """The time in seconds at which the task would start on this server, which may have to boot first."""
    return max(task.now, server.ready_at) if server.awake else task.now + server.boot_s


@inlined
def servers_for(cores: float, servers: np.recarray, state: State) -> int:
    """How many servers, from the top of the ranking, have this many cores between them. At most all."""
    count = 0
    while cores > 1e-9 and count < len(servers):
        cores -= servers[state.orders[indexes.RANKING, 0, count]].cores
        count += 1
    return count


@inlined
def added_w(task: Record, server: Record, state: State) -> float:
    """How much the server's power would rise now if it took the task."""
    return awake_w(server, task.cores, task.gpus, state) - server.power_w


@inlined
def first_fit(task: Record, servers: np.recarray, state: State) -> int:
    """The lowest-numbered server with room."""
    return search(BY_NUMBER, 0, task, servers, state)


@inlined
def efficient_first(task: Record, servers: np.recarray, state: State) -> int:
    """The server with room that has the fewest peak watts per core or, among those with GPUs, per GPU."""
    return search(BY_EFFICIENCY, 0, task, servers, state)


@inlined
def next_awake(after: int, task: Record, servers: np.recarray, state: State) -> int:
    """The next awake server by number that fits the task, or `WAIT`. Start with `WAIT` for `after`."""
    return search(AWAKE, max(after + 1, 0), task, servers, state)


@jitable
def tightest(
    task: Record, servers: np.recarray, state: State, among: int = ALL_AWAKE, value: float = 0.0
) -> int:
    """The awake server with the fewest free cores that fits the task, or `WAIT`. Equal ones go by number.

    Parameters
    ----------
    among, value
        `wb.ALL_AWAKE`; or `wb.WITH_LABEL` and a label; or `wb.OF_GROUP` and a ``server.group``.
    """
    if not 0 <= among < len(state.nodes):
        raise ValueError("among must be wb.ALL_AWAKE, wb.OF_GROUP or wb.WITH_LABEL")
    s = sorting.first_from(among, value, task.cores - 1e-9, 0, servers, state)
    return first_that_fits(s, among, task, servers, state)


@inlined
def next_tightest(s: int, task: Record, servers: np.recarray, state: State, among: int = ALL_AWAKE) -> int:
    """The server that comes after `s`, which `tightest` or this function gave, or `WAIT` after the last."""
    if not (0 <= among < len(state.nodes) and 0 <= s < len(servers) and state.nodes[among, s].is_listed):
        raise ValueError("next_tightest needs a server that wb.tightest gave, with the same among")
    return first_that_fits(_following(s, among, task, state), among, task, servers, state)


@jitable
def next_empty(after: int, task: Record, servers: np.recarray, state: State) -> int:
    """Of the awake servers without a label that fit, one for each group in turn. `WAIT` starts and ends the turn."""
    if after == WAIT:
        return tightest(task, servers, state, WITH_LABEL, 0.0)
    next_group = servers[after].group + 1
    number = state.groups[next_group].first if next_group < len(state.groups) else len(servers)
    s = sorting.first_beyond(WITH_LABEL, after, number, servers, state)
    return first_that_fits(s, WITH_LABEL, task, servers, state)


@inlined
def first_that_fits(s: int, among: int, task: Record, servers: np.recarray, state: State) -> int:
    """Server `s` if it fits the task, or else the next in its sorting that does."""
    while s != WAIT and not fits(task, servers[s]):
        s = _following(s, among, task, state)
    return s


@inlined
def _following(s: int, among: int, task: Record, state: State) -> int:
    return sorting.following(s, task.request[state.tally[0].second], state.nodes[among])


@inlined
def can_wake(group: Record, task: Record, servers: np.recarray) -> bool:
    """Whether a group has a sleeping server that may take the task."""
    kind = servers[group.first]
    return group.spare > 0 and covers(kind.capacity, task.request) and task.may_use[kind.pool] > 0


@jitable
def first_spare(group: Record, task: Record, servers: np.recarray, state: State) -> int:
    """That server, where `can_wake` says that there is one. If it is reserved, the next that fits, or `WAIT`."""
    return search(ASLEEP, group.first, task, servers, state)
