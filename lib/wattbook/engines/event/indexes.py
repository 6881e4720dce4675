"""Finding the first server with room in logarithmic time.

An *index* is a tree whose leaves are the servers in some order, such as by number or by efficiency. Each node holds a
*ceiling*, or upper bound, on the free cores of any server below it, and another on a second resource: GPUs if the
cluster has any, and otherwise memory. A search goes from left to right, and skips the nodes whose ceilings are too low.
It also skips a node whose servers are all of one pool, if the task may not use that pool.

Ceilings are raised as soon as room is freed, but are lowered only when a search finds them too high. An index is built
when it is first searched.
"""

from typing import TYPE_CHECKING

import numpy as np

from wattbook.core.hardware import Record, covers
from wattbook.engines.event.heap import unsigned
from wattbook.engines.event.sorting import note_change
from wattbook.jit import inlined, jitable

if TYPE_CHECKING:
    from wattbook.engines.event.interface import State

#: What `choose` returns to leave a task in the queue, and what a search returns if it finds no server.
WAIT = -1
BRANCHES = 8  # node n has the children 8n to 8n + 7, and the root is node 1
# The indexes. The first two have all open servers, the next two those that are awake, and the last two those asleep.
INDEXES = range(6)
BY_NUMBER, BY_EFFICIENCY, AWAKE, AWAKE_BY_EFFICIENCY, ASLEEP, ASLEEP_BY_SIZE = INDEXES
RANKING = len(INDEXES)  # one more order, which has no tree: that in which servers are kept awake
SERVER_AT, PLACE_OF = range(2)  # as in ``orders[index, SERVER_AT, place]`` and ``orders[index, PLACE_OF, s]``
MOST_CORES, MOST_SECOND = range(2)  # a node's ceilings, as in ``trees[index, node, MOST_CORES]``
MIXED = -1  # a node's pool where its servers are of several


def prepare(servers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `trees`, which are yet to be built, the `orders` and the `pools` of a `State` with these servers."""
    count = len(servers)
    leaves = BRANCHES
    while leaves < count:
        leaves *= BRANCHES
    orders = np.empty((RANKING + 1, 2, count), np.int32)
    orders[:] = np.arange(count)
    keys = {BY_EFFICIENCY: servers["inefficiency"], ASLEEP_BY_SIZE: servers["cores"]}
    for index, key in keys.items():
        orders[index, SERVER_AT] = np.argsort(key, kind="stable")
        orders[index, PLACE_OF, orders[index, SERVER_AT]] = np.arange(count)
    orders[AWAKE_BY_EFFICIENCY] = orders[BY_EFFICIENCY]
    trees = np.empty((len(INDEXES), 2 * leaves, 2))
    return trees, orders, _pools(servers["pool"], orders, leaves)


def _pools(pool: np.ndarray, orders: np.ndarray, leaves: int) -> np.ndarray:
    """For each index, the pool of each node. It has no nodes where the cluster is one pool."""
    if not pool.any():
        return np.zeros((len(INDEXES), 0), np.int16)
    pools = np.zeros((len(INDEXES), 2 * leaves), np.int16)
    level = pool[orders[: len(INDEXES), SERVER_AT]]
    level = np.pad(level, [(0, 0), (0, leaves - len(pool))], "edge")
    while True:
        width = level.shape[1]
        pools[:, width : 2 * width] = level
        if width == 1:
            return pools
        children = level.reshape(len(INDEXES), -1, BRANCHES)
        level = np.where(np.ptp(children, axis=2) == 0, children[:, :, 0], MIXED)


@inlined
def search(index: int, start: int, task: Record, servers: np.recarray, state: "State") -> int:
    """The first server with room in an index, from place `start` on, or `WAIT`."""
    return search_with(task.cores, index, start, task, servers, state)


@inlined
def search_with(
    cores: float, index: int, start: int, task: Record, servers: np.recarray, state: "State"
) -> int:
    """Like `search`, among the servers that have at least so many free `cores`."""
    is_built = (state.tally[0].indexes >> index) & 1
    if not is_built:
        _build(index, state.tally[0].second_resource, servers, state.trees, state.orders)
        state.tally[0].indexes |= 1 << index
    trees = state.trees
    second = task.request[state.tally[0].second_resource]
    leaves = trees.shape[1] // 2
    if start >= len(servers):
        return WAIT
    node = leaves + start if start else 1
    while node:
        if (
            trees[index, node, MOST_CORES] >= cores
            and trees[index, node, MOST_SECOND] >= second
            and _may_enter(task, state.pools, index, node)
        ):
            if node < leaves:
                node = _first_child(trees, index, node, cores)
                continue
            s = state.orders[index, SERVER_AT, node - leaves]
            if covers(servers[s].free, task.request):
                return s
        # Go on to the next node on the right. A parent whose children all failed had its ceilings too high.
        while node % BRANCHES == BRANCHES - 1:
            node //= BRANCHES
            _lower(trees, index, node)
        node = node + 1 if node > 1 else 0  # after the root, the search is over
    return WAIT


@inlined
def _first_child(trees: np.ndarray, index: int, node: int, cores: float) -> int:
    """The first child with so many cores, or else the last. Trying them all leaves no branch to mispredict."""
    first = BRANCHES * node
    found = BRANCHES - 1
    for child in range(BRANCHES - 2, -1, -1):
        found = child if trees[index, unsigned(first + child), MOST_CORES] >= cores else found
    return first + found


@inlined
def place_after(index: int, s: int, state: "State") -> int:
    """Where to go on with a search that found server `s`."""
    return state.orders[index, PLACE_OF, s] + 1


@inlined
def _may_enter(task: Record, pools: np.ndarray, index: int, node: int) -> bool:
    """Whether the task may use any server below a node, as far as the node's pool tells."""
    return not pools.shape[1] or pools[index, node] == MIXED or task.may_use[pools[index, node]] > 0


@inlined
def _lower(trees: np.ndarray, index: int, node: int) -> None:
    """Set a node's ceilings to the highest of its children's."""
    cores = -1.0
    second = -1.0
    for number in range(BRANCHES):
        child = unsigned(BRANCHES * node + number)
        cores = max(cores, trees[index, child, MOST_CORES])
        second = max(second, trees[index, child, MOST_SECOND])
    trees[index, node, MOST_CORES] = cores
    trees[index, node, MOST_SECOND] = second


@inlined
def _set_leaf(trees: np.ndarray, index: int, leaf: int, second_resource: int, server: Record) -> None:
    """Enter a server's free room at its leaf, or -1 if the server does not belong in this index now."""
    takes_any = index < AWAKE
    takes_awake = index < ASLEEP
    listed = server.open and (takes_any or server.awake == takes_awake)
    trees[index, leaf, MOST_CORES] = server.free_cores if listed else -1.0
    trees[index, leaf, MOST_SECOND] = server.free[second_resource] if listed else -1.0


@jitable
def _build(
    index: int, second_resource: int, servers: np.recarray, trees: np.ndarray, orders: np.ndarray
) -> None:
    """Fill an index on its first use, so that a run pays only for those that its policy searches."""
    level = trees.shape[1] // 2
    count = len(servers)
    for place in range(count):
        _set_leaf(trees, index, level + place, second_resource, servers[orders[index, SERVER_AT, place]])
    while level > 1:
        parents = (count + BRANCHES - 1) // BRANCHES
        for unused in range(level + count, level + parents * BRANCHES):
            trees[index, unused, MOST_SECOND] = -1.0
            trees[index, unused, MOST_CORES] = -1.0
        level //= BRANCHES
        count = parents
        for node in range(level, level + count):
            _lower(trees, index, node)


@inlined
def reindex(s: int, servers: np.recarray, state: "State") -> None:
    """Bring the indexes in use up to date after server `s` changed."""
    note_change(s, servers, state)
    trees = state.trees
    used = state.tally[0].indexes
    index = 0
    while used >> index:
        if (used >> index) & 1:
            node = trees.shape[1] // 2 + state.orders[index, PLACE_OF, s]
            _set_leaf(trees, index, node, state.tally[0].second_resource, servers[s])
            cores = trees[index, node, MOST_CORES]
            second = trees[index, node, MOST_SECOND]
            while node > 1:
                node //= BRANCHES
                trees[index, node, MOST_CORES] = max(trees[index, node, MOST_CORES], cores)
                trees[index, node, MOST_SECOND] = max(trees[index, node, MOST_SECOND], second)
        index += 1
