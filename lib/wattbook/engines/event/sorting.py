"""The awake servers, kept sorted by their free cores, so that a policy need look only at those with room.

There are three *sortings*: of all awake servers, of each group, and of each label. Each is a treap: a binary search tree
that stays shallow because every node also has a pseudo-random weight, and no node is heavier than its parent.

A sorting is built on its first use. After that the engine only lists the servers that change, and the next search
moves them.
"""

from typing import TYPE_CHECKING

import numpy as np

from wattbook.core.hardware import Record, record_type
from wattbook.jit import inlined, jitable

if TYPE_CHECKING:
    from wattbook.engines.event.interface import State

#: For `tightest`: search all awake servers.
ALL_AWAKE = 0
#: For `tightest`: search the awake servers of one group, which are of the same kind and in the same cooling module.
OF_GROUP = 1
#: For `tightest`: search the awake servers that have one label.
WITH_LABEL = 2
SORTINGS = 3
NONE = -1  # no node. It equals `WAIT`.
LEFT, RIGHT = range(2)
# Node s is server s. The nodes are in order of `value`, then of `room`, and then of s. One more node, the last, stands
# above the tree and has the root as its left child.
NODE = record_type(
    {
        "value": float,  # the server's group or label, or 0 in the sorting of all
        "room": float,  # its free cores
        "second": float,  # what it has free of the second resource, as in `indexes`
        "most_second": float,  # the highest `second` in its subtree
        "parent": int,
        "is_listed": bool,  # whether it is in the tree
    },
    [("child", "i4", 2)],
)


def prepare(servers: int) -> np.ndarray:
    """Room for the sortings. Memory is only touched as they are used."""
    return np.zeros((SORTINGS, servers + 1), NODE)


@inlined
def note_change(s: int, servers: np.recarray, state: "State") -> None:
    """Put a server on the list of those that may have to move, if any sorting is in use."""
    tally = state.tally[0]
    if tally.sortings and not servers[s].has_changed:
        servers[s].has_changed = True
        servers[s].changed_before = tally.last_changed
        tally.last_changed = s
        tally.changes += 1


@inlined
def first_from(
    sorting: int, value: float, room: float, number: int, servers: np.recarray, state: "State"
) -> int:
    """The first server with this value that has more room, or as much and at least this number. Or `NONE`."""
    if state.tally[0].changes or not (state.tally[0].sortings >> sorting) & 1:
        _catch_up(sorting, servers, state.tally, state.awake, state.nodes)
    nodes = state.nodes
    found = NONE
    s = nodes[sorting, len(servers)].child[LEFT]
    while s != NONE:
        node = nodes[sorting, s]
        is_before = _comes_before(node, s, value, room, number)
        found = found if is_before else s
        s = node.child[int(is_before)]  # RIGHT if it is before, without a branch
    return found if found != NONE and nodes[sorting, found].value == value else NONE


@inlined
def _comes_before(node: Record, s: int, value: float, room: float, number: int) -> bool:
    """Whether node s sorts before this key. `|` and `&` avoid the branches that `or` and `and` would make."""
    has_less_room = (node.room < room) | ((node.room == room) & (s < number))
    return (node.value < value) | ((node.value == value) & has_less_room)


@inlined
def first_beyond(sorting: int, s: int, number: int, servers: np.recarray, state: "State") -> int:
    """The server after `s` with the same value, passing over those with the same room and a number below this."""
    node = state.nodes[sorting, s]
    return first_from(sorting, node.value, node.room, number, servers, state)


@jitable
def following(s: int, second: float, nodes: np.ndarray) -> int:
    """In the `nodes` of one sorting, the next server after `s` with the same value and so much `second`. Or `NONE`."""
    value = nodes[s].value
    while True:
        if _most_second(nodes[s].child[RIGHT], nodes) >= second:
            s = nodes[s].child[RIGHT]  # go down to the leftmost subtree there that has enough
            while _most_second(nodes[s].child[LEFT], nodes) >= second:
                s = nodes[s].child[LEFT]
        else:  # go up to the first ancestor that comes later
            while _side_of(s, nodes) == RIGHT:
                s = nodes[s].parent
            s = nodes[s].parent
        if nodes[s].value != value:
            return NONE
        if nodes[s].second >= second:
            return s


@inlined
def _most_second(s: int, nodes: np.ndarray) -> float:
    return nodes[s].most_second if s != NONE else -1.0


@jitable
def _catch_up(
    wanted: int, servers: np.recarray, tallies: np.recarray, awake: np.ndarray, nodes: np.ndarray
) -> None:
    """Move the servers that have changed, and build the `wanted` sorting if this is its first use."""
    tally = tallies[0]
    while tally.changes:
        server = servers[tally.last_changed]
        for sorting in range(len(nodes)):
            if (tally.sortings >> sorting) & 1:
                _move(server, sorting, tally.second_resource, nodes[sorting])
        server.has_changed = False
        tally.last_changed = server.changed_before
        tally.changes -= 1
    if not (tally.sortings >> wanted) & 1:
        tally.sortings |= 1 << wanted
        top = nodes[wanted, len(servers)]
        top.value = np.nan  # which equals no value
        top.child[LEFT] = NONE
        top.child[RIGHT] = NONE
        for place in range(tally.awake):
            _move(servers[awake[place]], wanted, tally.second_resource, nodes[wanted])


@jitable
def _move(server: Record, sorting: int, second_resource: int, nodes: np.ndarray) -> None:
    """Put a server where it now belongs. Within a group, cores that draw no power count as room."""
    value = 0.0
    room = server.free_cores
    if sorting == OF_GROUP:
        value = float(server.group)
        room = np.rint(1e9 * (room + server.relief)) / 1e9  # sheds the rounding of a running sum
    elif sorting == WITH_LABEL:
        value = server.label
    node = nodes[server.number]
    if node.is_listed:
        _remove(server.number, nodes)
    node.is_listed = server.awake
    if node.is_listed:
        node.value = value
        node.room = room
        node.second = server.free[second_resource]
        node.most_second = node.second
        _insert(server.number, nodes)


@inlined
def _weight(s: int) -> int:
    """A fixed pseudo-random weight for node s, by Knuth's multiplicative hash."""
    return int(s) * 2654435761 % 2**32


@inlined
def _insert(s: int, nodes: np.ndarray) -> None:
    """Add a leaf, and lift it above its lighter ancestors."""
    top = len(nodes) - 1
    new = nodes[s]
    parent = top
    side = LEFT
    while nodes[parent].child[side] != NONE:
        parent = nodes[parent].child[side]
        is_before = _comes_before(nodes[parent], parent, new.value, new.room, s)
        side = int(is_before)  # RIGHT if the parent is before, without a branch
    new.child[LEFT] = NONE
    new.child[RIGHT] = NONE
    _attach(s, parent, side, nodes)
    _update_ancestors(parent, nodes)
    while new.parent != top and _weight(s) > _weight(new.parent):
        _lift(s, nodes)


@inlined
def _remove(s: int, nodes: np.ndarray) -> None:
    """Sink a node until it has at most one child, which then takes its place."""
    child = nodes[s].child
    while child[LEFT] != NONE and child[RIGHT] != NONE:
        _lift(child[LEFT] if _weight(child[LEFT]) > _weight(child[RIGHT]) else child[RIGHT], nodes)
    only_child = max(child[LEFT], child[RIGHT])  # or `NONE`, which is below any node
    _attach(only_child, nodes[s].parent, _side_of(s, nodes), nodes)
    _update_ancestors(nodes[s].parent, nodes)


@inlined
def _lift(s: int, nodes: np.ndarray) -> None:
    """Rotate a node above its parent, which keeps the order."""
    parent = nodes[s].parent
    side = _side_of(s, nodes)
    _attach(s, nodes[parent].parent, _side_of(parent, nodes), nodes)
    _attach(nodes[s].child[1 - side], parent, side, nodes)
    _attach(parent, s, 1 - side, nodes)
    nodes[s].most_second = nodes[parent].most_second
    nodes[parent].most_second = _most_in_subtree(parent, nodes)


@inlined
def _most_in_subtree(s: int, nodes: np.ndarray) -> float:
    """What a node's `most_second` should be, going by its children's."""
    node = nodes[s]
    return max(node.second, _most_second(node.child[LEFT], nodes), _most_second(node.child[RIGHT], nodes))


@inlined
def _update_ancestors(s: int, nodes: np.ndarray) -> None:
    """Bring `most_second` up to date from a node upward, as far as it changes."""
    while s != len(nodes) - 1 and nodes[s].most_second != _most_in_subtree(s, nodes):
        nodes[s].most_second = _most_in_subtree(s, nodes)
        s = nodes[s].parent


@inlined
def _side_of(s: int, nodes: np.ndarray) -> int:
    """Whether node s is its parent's `LEFT` or `RIGHT` child."""
    return RIGHT if nodes[nodes[s].parent].child[RIGHT] == s else LEFT


@inlined
def _attach(s: int, parent: int, side: int, nodes: np.ndarray) -> None:
    """Make s, which may be `NONE`, a child of `parent`."""
    nodes[parent].child[side] = s
    if s != NONE:
        nodes[s].parent = parent
