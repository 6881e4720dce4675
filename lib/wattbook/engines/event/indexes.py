"""Finding the first server with room in logarithmic time.

An index is a tree over the servers in some order. Each node holds a ceiling on the free cores and on the free memory
below it. Ceilings are raised when room is freed, and lowered only when a search finds them too high.
"""

from typing import Any

import numpy as np

from wattbook.core.hardware import Record
from wattbook.jit import inlined, jitable

WAIT = -1  # no server
BRANCHES = 8  # node n has the children 8n to 8n + 7, and the root is node 1
BY_NUMBER, BY_EFFICIENCY, AWAKE, AWAKE_BY_EFFICIENCY, ASLEEP, ASLEEP_BY_SIZE = INDEXES = range(6)
RANKING = len(INDEXES)  # an order without a tree: that in which servers are kept awake


def prepare(servers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Room for the trees, and their orders: for each, the server at each place and then each server's place."""
    count = len(servers)
    leaves = BRANCHES
    while leaves < count:
        leaves *= BRANCHES
    orders = np.empty((RANKING + 1, 2, count), np.int32)
    orders[:] = np.arange(count)
    keys = {BY_EFFICIENCY: servers["peak_w"] / servers["cores"], ASLEEP_BY_SIZE: servers["cores"]}
    for index, key in keys.items():
        orders[index, 0] = np.argsort(key, kind="stable")
        orders[index, 1, orders[index, 0]] = np.arange(count)
    orders[AWAKE_BY_EFFICIENCY] = orders[BY_EFFICIENCY]
    return np.empty((len(INDEXES), 2 * leaves, 2)), orders


@inlined
def search(index: int, start: int, task: Record, servers: np.recarray, state: Any) -> int:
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
                node *= BRANCHES
                continue
            s = state.orders[index, 0, node - leaves]
            if task.storage <= servers[s].free_storage:
                return s
        while node % BRANCHES == BRANCHES - 1:
            node //= BRANCHES
            _lower(trees, index, node)
        node = node + 1 if node > 1 else 0
    return WAIT


@inlined
def _lower(trees: np.ndarray, index: int, node: int) -> None:
    cores, memory = -1.0, -1.0
    for child in range(BRANCHES * node, BRANCHES * node + BRANCHES):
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
        for node in range(level + count, level + -(-count // BRANCHES) * BRANCHES):
            trees[index, node, 0], trees[index, node, 1] = -1.0, -1.0
        level, count = level // BRANCHES, (count + BRANCHES - 1) // BRANCHES
        for node in range(level, level + count):
            _lower(trees, index, node)


@inlined
def reindex(s: int, servers: np.recarray, state: Any) -> None:
    """Bring the indexes in use up to date after server `s` changed."""
    trees, index, used = state.trees, 0, state.tally[0].indexes
    while used >> index:
        if used >> index & 1:
            node = trees.shape[1] // 2 + state.orders[index, 1, s]
            cores, memory = _room(index, servers[s])
            trees[index, node, 0], trees[index, node, 1] = cores, memory
            while node > 1:
                node //= BRANCHES
                trees[index, node, 0] = max(trees[index, node, 0], cores)
                trees[index, node, 1] = max(trees[index, node, 1], memory)
        index += 1
