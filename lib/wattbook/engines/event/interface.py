"""What a policy sees, and the searches that it can call.

A policy is a function ``choose(task, servers, state)`` that returns a server's number, or `WAIT`.
"""

from typing import NamedTuple

import numpy as np

from wattbook.core.hardware import SPEC, Hardware, Plant, Record, server_w
from wattbook.jit import inlined, inlined_array, jitable

WAIT = -1


def _record(floats: str, integers: str = "", flags: str = "", more: list | None = None) -> np.dtype:
    kinds = {"f8": floats, "i4": integers, "?": flags}
    fields = [(name, kind) for kind, names in kinds.items() for name in names.split()]
    return np.dtype((np.record, np.dtype(fields + (more or []), align=True)))


TASK = _record(
    "now submit estimate cores memory storage priority deadline draw label", "number waiting parts"
)
SERVER = _record(
    "free_cores free_memory free_storage busy_until ready_at power_w sleep_at",
    "tasks group slot stint",
    "awake open planned timed",
    SPEC,
)
MODULE = _record("tag cores busy_cores power_w", "pick awake first_group stop_group")
GROUP = _record("", "first spare")  # the servers of one kind in one module; `spare` of them can be woken
TALLY = _record("finished misjudged", "awake indexes")

# An index is a tree over the servers in some order. Each node holds a ceiling on the free cores and on
# the free memory below it, so that the first server with room is found in logarithmic time. Ceilings are
# raised when room is freed, and lowered only when a search finds them too high.
FAN = 8  # node n has the children 8n to 8n + 7, and the root is node 1
BY_NUMBER, BY_EFFICIENCY, AWAKE, AWAKE_BY_EFFICIENCY, ASLEEP, ASLEEP_BY_SIZE = range(6)


class State(NamedTuple):
    """The data centre beyond its servers. `notes` is the policy's own: 64 floats that start at zero.

    `origin` is the time of the first submission, and `settings` holds the policy's in alphabetical order.
    `labels` runs beside the list of awake servers, for policies that classify them. An empty server has 0,
    and then takes the ``task.label`` that the policy gave to its first task.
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
    labels: np.ndarray
    trees: np.ndarray
    orders: np.ndarray


def prepare(hardware: Hardware, settings: list[float], origin: float) -> tuple[np.recarray, State]:
    """The servers, all asleep and empty, and the state that goes with them."""
    spec, count = hardware.servers, len(hardware.servers)
    servers = np.zeros(count, SERVER).view(np.recarray)
    for name, _ in SPEC:
        servers[name] = spec[name]
    servers.free_cores, servers.free_memory, servers.free_storage = spec.cores, spec.memory, spec.storage
    servers.power_w, servers.open, servers.busy_until = spec.sleep_w, True, -np.inf

    new_group = np.append(True, (np.diff(spec.kind) != 0) | (np.diff(spec.module) != 0))
    servers.group = np.cumsum(new_group) - 1
    groups = np.rec.fromarrays([np.flatnonzero(new_group), np.bincount(servers.group)], GROUP)
    modules = np.zeros(hardware.modules, MODULE).view(np.recarray)
    modules.cores, modules.power_w = (
        np.bincount(spec.module, spec.cores),
        np.bincount(spec.module, spec.sleep_w),
    )
    modules.stop_group = np.cumsum(np.bincount(spec.module[new_group]))
    modules.first_group[1:] = modules.stop_group[:-1]

    leaves = FAN ** -(-max(count - 1, 1).bit_length() // 3)
    orders = np.empty((6, 2, count), np.int32)  # per index: the server at each place, and each server's place
    orders[:] = np.arange(count)
    for index, key in ((BY_EFFICIENCY, spec.peak_w / spec.cores), (ASLEEP_BY_SIZE, spec.cores)):
        orders[index, 0] = np.argsort(key, kind="stable")
        orders[index, 1, orders[index, 0]] = np.arange(count)
    orders[AWAKE_BY_EFFICIENCY] = orders[BY_EFFICIENCY]
    return servers, State(
        modules=modules,
        groups=groups,
        notes=np.zeros(64),
        settings=np.array(settings, float),
        origin=origin,
        curves=hardware.curves,
        plant=hardware.plant,
        tally=np.zeros(1, TALLY).view(np.recarray),
        awake=np.zeros(count, np.int32),
        labels=np.zeros(count),
        trees=np.empty((len(orders), 2 * leaves, 2)),
        orders=orders,
    )


@inlined
def fits(task: Record, server: Record) -> bool:
    """Whether the server may take the task now."""
    return (
        task.cores <= server.free_cores
        and task.memory <= server.free_memory
        and task.storage <= server.free_storage
        and server.open
    )


@inlined_array
def awake_servers(state: State) -> np.ndarray:
    """The numbers of the servers that are awake or booting, in no particular order."""
    return state.awake[: state.tally[0].awake]


@inlined
def added_w(task: Record, server: Record, state: State) -> float:
    """How much the server's power would rise now if it took the task."""
    return server_w(server, server.cores - server.free_cores + task.cores, state.curves) - server.power_w


@inlined
def first_fit(task: Record, servers: np.recarray, state: State) -> int:
    """The lowest-numbered server with room."""
    return search(BY_NUMBER, 0, task, servers, state)


@inlined
def efficient_first(task: Record, servers: np.recarray, state: State) -> int:
    """The server with room that has the fewest peak watts per core."""
    return search(BY_EFFICIENCY, 0, task, servers, state)


@inlined
def can_wake(group: Record, task: Record, servers: np.recarray) -> bool:
    """Whether a group has a sleeping server that may take the task."""
    kind = servers[group.first]
    return (
        group.spare > 0
        and task.cores <= kind.cores
        and task.memory <= kind.memory
        and task.storage <= kind.storage
    )


@jitable
def first_spare(group: Record, task: Record, servers: np.recarray, state: State) -> int:
    """That server, where `can_wake` says that there is one. If it is reserved, the next that fits, or `WAIT`."""
    return search(ASLEEP, group.first, task, servers, state)


@inlined
def search(index: int, start: int, task: Record, servers: np.recarray, state: State) -> int:
    """The first server with room in an index, from place `start` on, or `WAIT`."""
    if not state.tally[0].indexes >> index & 1:
        _build(index, servers, state.trees, state.orders)
        state.tally[0].indexes |= 1 << index
    trees, cores, memory = state.trees, task.cores, task.memory
    leaves = trees.shape[1] // 2
    node = 0 if start >= len(servers) else leaves + start if start else 1
    while node:
        if trees[index, node, 0] >= cores and trees[index, node, 1] >= memory:
            if node < leaves:
                node *= FAN
                continue
            s = state.orders[index, 0, node - leaves]
            if task.storage <= servers[s].free_storage:
                return s
        while node % FAN == FAN - 1:
            node //= FAN
            _lower(trees, index, node)
        node = node + 1 if node > 1 else 0
    return WAIT


@inlined
def _lower(trees: np.ndarray, index: int, node: int) -> None:
    cores, memory = -1.0, -1.0
    for child in range(FAN * node, FAN * node + FAN):
        cores, memory = max(cores, trees[index, child, 0]), max(memory, trees[index, child, 1])
    trees[index, node, 0], trees[index, node, 1] = cores, memory


@inlined
def _room(index: int, server: Record) -> tuple[float, float]:
    listed = server.open and (index < AWAKE or server.awake == (index < ASLEEP))
    return (server.free_cores, server.free_memory) if listed else (-1.0, -1.0)


@jitable
def _build(index: int, servers: np.recarray, trees: np.ndarray, orders: np.ndarray) -> None:
    """Fill an index on its first use, so that a run pays only for those that its policy searches."""
    level, count = trees.shape[1] // 2, len(servers)
    for place in range(count):
        trees[index, level + place, 0], trees[index, level + place, 1] = _room(
            index, servers[orders[index, 0, place]]
        )
    while level > 1:
        for node in range(level + count, level + -(-count // FAN) * FAN):
            trees[index, node, 0], trees[index, node, 1] = -1.0, -1.0
        level, count = level // FAN, (count + FAN - 1) // FAN
        for node in range(level, level + count):
            _lower(trees, index, node)


@inlined
def reindex(s: int, servers: np.recarray, state: State) -> None:
    """Bring the indexes in use up to date after server `s` changed."""
    trees, index, used = state.trees, 0, state.tally[0].indexes
    while used >> index:
        if used >> index & 1:
            node = trees.shape[1] // 2 + state.orders[index, 1, s]
            cores, memory = _room(index, servers[s])
            trees[index, node, 0], trees[index, node, 1] = cores, memory
            while node > 1:
                node //= FAN
                trees[index, node, 0] = max(trees[index, node, 0], cores)
                trees[index, node, 1] = max(trees[index, node, 1], memory)
        index += 1
