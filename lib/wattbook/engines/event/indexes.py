"""Finding the first server with room in logarithmic time.

An index is a tree over the servers in some order. Each node holds a ceiling on the free cores below it, and on one more
resource: GPUs if the cluster has any, and otherwise memory. Ceilings are raised when room is freed, and lowered only
when a search finds them too high. A node whose servers are all of one pool is passed over by tasks that may not use it.
"""

from typing import Any

import numpy as np

from wattbook.core.hardware import Record, covers
from wattbook.engines.event.heap import unsigned
from wattbook.engines.event.sorting import note_change
from wattbook.jit import inlined, jitable

WAIT = -1  # no server
BRANCHES = 8  # node n has the children 8n to 8n + 7, and the root is node 1
BY_NUMBER, BY_EFFICIENCY, AWAKE, AWAKE_BY_EFFICIENCY, ASLEEP, ASLEEP_BY_SIZE = INDEXES = range(6)
MIXED = -1  # a node's pool where its servers are of several
RANKING = len(INDEXES)  # an order without a tree: that in which servers are kept awake


def prepare(servers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Room for the trees; their orders, which give the server at each place and then each server's place; and pools."""
    count = len(servers)
    leaves = BRANCHES
    while leaves < count:
        leaves *= BRANCHES
    orders = np.empty((RANKING + 1, 2, count), np.int32)
    orders[:] = np.arange(count)
    keys = {BY_EFFICIENCY: servers["inefficiency"], ASLEEP_BY_SIZE: servers["cores"]}
    for index, key in keys.items():
        orders[index, 0] = np.argsort(key, kind="stable")
        orders[index, 1, orders[index, 0]] = np.arange(count)
    orders[AWAKE_BY_EFFICIENCY] = orders[BY_EFFICIENCY]
    return np.empty((len(INDEXES), 2 * leaves, 2)), orders, _pools(servers["pool"], orders, leaves)


def _pools(pool: np.ndarray, orders: np.ndarray, leaves: int) -> np.ndarray:
    """For each index, the pool of each node. It has no nodes where the cluster is one pool."""
    if not pool.any():
        return np.zeros((len(INDEXES), 0), np.int16)
    pools = np.zeros((len(INDEXES), 2 * leaves), np.int16)
    level = pool[orders[: len(INDEXES), 0]]
    level = np.pad(level, [(0, 0), (0, leaves - len(pool))], "edge")
    while True:
        width = level.shape[1]
        pools[:, width : 2 * width] = level
        if width == 1:
            return pools
        children = level.reshape(len(INDEXES), -1, BRANCHES)
        level = np.where(np.ptp(children, axis=2) == 0, children[:, :, 0], MIXED)


@inlined
def search(index: int, start: int, task: Record, servers: np.recarray, state: Any) -> int:
    """The first server with room in an index, from place `start` on, or `WAIT`."""
    return search_with(task.cores, index, start, task, servers, state)


@inlined
def search_with(cores: float, index: int, start: int, task: Record, servers: np.recarray, state: Any) -> int:
    """The same among the servers that have at least so many free `cores`."""
    if not state.tally[0].indexes >> index & 1:
        _build(index, state.tally[0].second, servers, state.trees, state.orders)
        state.tally[0].indexes |= 1 << index
    trees = state.trees
    second = task.request[state.tally[0].second]
    leaves = trees.shape[1] // 2
    if start >= len(servers):
        return WAIT
    node = leaves + start if start else 1
    while node:
        if (
            trees[index, node, 0] >= cores
            and trees[index, node, 1] >= second
            and _may_enter(task, state.pools, index, node)
        ):
            if node < leaves:
                node = _first_child(trees, index, node, cores)
                continue
            s = state.orders[index, 0, node - leaves]
            if covers(servers[s].free, task.request):
                return s
        while node % BRANCHES == BRANCHES - 1:
            node //= BRANCHES
            _lower(trees, index, node)
        node = node + 1 if node > 1 else 0
    return WAIT


@inlined
def _first_child(trees: np.ndarray, index: int, node: int, cores: float) -> int:
    """The first child with so many cores, or else the last. Trying them all leaves no branch to mispredict."""
    first = BRANCHES * node
    found = BRANCHES - 1
    for child in range(BRANCHES - 2, -1, -1):
        found = child if trees[index, unsigned(first + child), 0] >= cores else found
    return first + found


@inlined
def place_after(index: int, s: int, state: Any) -> int:
    """Where to go on with a search that found server `s`."""
    return state.orders[index, 1, s] + 1


@inlined
def _may_enter(task: Record, pools: np.ndarray, index: int, node: int) -> bool:
    return not pools.shape[1] or pools[index, node] == MIXED or task.may_use[pools[index, node]] > 0


@inlined
def _lower(trees: np.ndarray, index: int, node: int) -> None:
    cores = second = -1.0
    for number in range(BRANCHES):
        child = unsigned(BRANCHES * node + number)
        cores = max(cores, trees[index, child, 0])
        second = max(second, trees[index, child, 1])
    trees[index, node, 0] = cores
    trees[index, node, 1] = second


@inlined
def _note_room(trees: np.ndarray, index: int, leaf: int, second: int, server: Record) -> None:
    listed = server.open and (index < AWAKE or server.awake == (index < ASLEEP))
    trees[index, leaf, 0] = server.free_cores if listed else -1.0
    trees[index, leaf, 1] = server.free[second] if listed else -1.0


@jitable
def _build(index: int, second: int, servers: np.recarray, trees: np.ndarray, orders: np.ndarray) -> None:
    """Fill an index on its first use, so that a run pays only for those that its policy searches."""
    level = trees.shape[1] // 2
    count = len(servers)
    for place in range(count):
        _note_room(trees, index, level + place, second, servers[orders[index, 0, place]])
    while level > 1:
        parents = (count + BRANCHES - 1) // BRANCHES
        for unused in range(level + count, level + parents * BRANCHES):
            trees[index, unused, 0] = trees[index, unused, 1] = -1.0
        level //= BRANCHES
        count = parents
        for node in range(level, level + count):
            _lower(trees, index, node)


@inlined
def reindex(s: int, servers: np.recarray, state: Any) -> None:
    """Bring the indexes in use up to date after server `s` changed."""
    note_change(s, servers, state)
    trees = state.trees
    used = state.tally[0].indexes
    index = 0
    while used >> index:
        if used >> index & 1:
            node = trees.shape[1] // 2 + state.orders[index, 1, s]
            _note_room(trees, index, node, state.tally[0].second, servers[s])
            cores = trees[index, node, 0]
            second = trees[index, node, 1]
            while node > 1:
                node //= BRANCHES
                trees[index, node, 0] = max(trees[index, node, 0], cores)
                trees[index, node, 1] = max(trees[index, node, 1], second)
        index += 1
