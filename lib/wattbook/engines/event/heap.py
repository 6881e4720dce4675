"""A binary heap of (key, item) in preallocated arrays. Keys below zero come first, but in no set order."""

from typing import NamedTuple

import numpy as np

from wattbook.jit import inlined

unsigned = np.uint64  # as an index, it spares numba the test for a negative one


class Heap(NamedTuple):
    """Entries sit at 1 to `items[0]`; the key after the last is always inf, so `first` needs no check.

    `bits` is `keys` seen as integers, which are in the same order and faster to compare.
    """

    keys: np.ndarray
    bits: np.ndarray
    items: np.ndarray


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
    heap.keys[1] = np.inf
    heap.items[0] = 0


@inlined
def size(heap: Heap) -> int:
    return heap.items[0]


@inlined
def first(heap: Heap) -> float:
    """The least key, or inf."""
    return heap.keys[1]


@inlined
def least(heap: Heap) -> int:
    """The item with the least key."""
    return heap.items[1]


@inlined
def push(heap: Heap, key: float, item: int) -> None:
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
        while child < last:  # sink the hole to the bottom without a branch to mispredict, then fill it
            child += bits[unsigned(child + 1)] < bits[unsigned(child)]
            _copy(heap, child, hole)
            hole = child
            child *= 2
        _rise(heap, hole, key, item)
    return top


@inlined
def _rise(heap: Heap, hole: int, key: float, item: int) -> None:
    while hole > 1 and key < heap.keys[hole >> 1]:
        _copy(heap, hole >> 1, hole)
        hole >>= 1
    heap.keys[hole] = key
    heap.items[hole] = item


@inlined
def _copy(heap: Heap, source: int, target: int) -> None:
    heap.keys[unsigned(target)] = heap.keys[unsigned(source)]
    heap.items[unsigned(target)] = heap.items[unsigned(source)]
