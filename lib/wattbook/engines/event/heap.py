"""A binary min-heap of (key, item) pairs in arrays that are made beforehand.

Keys are floats, such as times, and items are integers. Keys below zero come first, but in no set order.
"""

from typing import NamedTuple

import numpy as np

from wattbook.jit import inlined

unsigned = np.uint64  # as an index, it spares numba the test for a negative one


class Heap(NamedTuple):
    """The entries are at places 1 to `size`, and the children of place i are at 2i and 2i + 1."""

    keys: np.ndarray  # the one after the last entry is always inf, so `first` needs no test for an empty heap
    bits: np.ndarray  # `keys` seen as integers, which are in the same order and faster to compare
    items: np.ndarray  # ``items[0]`` is the number of entries


def empty(capacity: int) -> Heap:
    """An empty heap. Memory is only touched as it fills."""
    keys = np.empty(capacity + 2)
    heap = Heap(keys, keys.view(np.int64), np.empty(capacity + 2, np.int32))
    clear(heap)
    return heap


def with_more_room(heap: Heap, more: int) -> Heap:
    """A copy that can hold so many more entries."""
    keys = np.append(heap.keys, np.empty(more))
    return Heap(keys, keys.view(np.int64), np.append(heap.items, np.empty(more, np.int32)))


@inlined
def clear(heap: Heap) -> None:
    """Remove all entries."""
    heap.keys[1] = np.inf
    heap.items[0] = 0


@inlined
def size(heap: Heap) -> int:
    """The number of entries."""
    return heap.items[0]


@inlined
def first(heap: Heap) -> float:
    """The least key, or inf if the heap is empty."""
    return heap.keys[1]


@inlined
def least(heap: Heap) -> int:
    """The item with the least key."""
    return heap.items[1]


@inlined
def push(heap: Heap, key: float, item: int) -> None:
    """Add an entry. The heap must have room for it."""
    heap.items[0] += 1
    heap.keys[heap.items[0] + 1] = np.inf
    _rise(heap, heap.items[0], key, item)


@inlined
def pop(heap: Heap) -> int:
    """Remove the least entry and return its item."""
    keys, bits, items = heap
    top = items[1]
    last = items[0]
    key = keys[last]
    item = items[last]
    keys[last] = np.inf
    items[0] = last - 1
    if last > 1:
        hole = 1
        child = 2
        # Sink the hole at the top to the bottom, and then fill it with the last entry. The lesser child is found by
        # adding a comparison's result, since the processor would mispredict a branch half of the time.
        while child < last:
            is_right_less = bits[unsigned(child + 1)] < bits[unsigned(child)]
            child += int(is_right_less)
            _copy(heap, child, hole)
            hole = child
            child *= 2
        _rise(heap, hole, key, item)
    return top


@inlined
def _rise(heap: Heap, hole: int, key: float, item: int) -> None:
    """Put an entry into a hole, or as far above it as its key belongs."""
    while hole > 1 and key < heap.keys[hole >> 1]:
        _copy(heap, hole >> 1, hole)
        hole >>= 1
    heap.keys[hole] = key
    heap.items[hole] = item


@inlined
def _copy(heap: Heap, source: int, target: int) -> None:
    heap.keys[unsigned(target)] = heap.keys[unsigned(source)]
    heap.items[unsigned(target)] = heap.items[unsigned(source)]
