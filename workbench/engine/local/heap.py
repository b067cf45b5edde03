"""A binary heap of numbered items whose keys can change."""

from typing import NamedTuple

import numpy as np

from workbench.engine.local.compiling import inlined, stage

# `fine` decides between equal keys. Slot 0 holds the heap's size as its `number`.
SLOT = np.dtype([("key", "f8"), ("fine", "f8"), ("number", "i8")])


class Heap(NamedTuple):
    slots: np.ndarray
    place: np.ndarray  # Each item's slot; 0 if it has none.


def new_heap(items: int) -> Heap:
    return Heap(np.zeros(items + 2, SLOT), np.zeros(items, np.int32))


@inlined
def size(heap: Heap) -> int:
    return heap.slots[0].number


@inlined
def key_of(heap: Heap, item: int) -> float:
    return heap.slots[heap.place[item]].key if heap.place[item] else np.inf


@stage
def put(heap: Heap, item: int, key: float, fine: float) -> None:
    """Add an item, or change its key."""
    slots, at = heap.slots, np.int64(heap.place[item])
    if not at:
        slots[0].number += 1
        at = slots[0].number
    while at > 1 and _precedes(key, fine, slots[at >> 1].key, slots[at >> 1].fine):
        _move(heap, at >> 1, at)
        at >>= 1
    while 2 * at <= slots[0].number:
        child = 2 * at
        left, right = slots[child], slots[child + 1]
        child += (child < slots[0].number) & _precedes(right.key, right.fine, left.key, left.fine)
        if not _precedes(slots[child].key, slots[child].fine, key, fine):
            break
        _move(heap, child, at)
        at = child
    slots[at].key, slots[at].fine, slots[at].number, heap.place[item] = key, fine, item, at


@stage
def remove(heap: Heap, item: int) -> None:
    at = heap.place[item]
    if at:
        last = heap.slots[size(heap)]
        heap.slots[0].number -= 1
        heap.place[last.number], heap.place[item] = at, 0
        if last.number != item:
            put(heap, last.number, last.key, last.fine)


@inlined
def pop(heap: Heap) -> int:
    item = heap.slots[1].number
    remove(heap, item)
    return item


@inlined
def _precedes(key: float, fine: float, other_key: float, other_fine: float) -> bool:
    return (key < other_key) | ((key == other_key) & (fine < other_fine))


@inlined
def _move(heap: Heap, source: int, target: int) -> None:
    heap.slots[target] = heap.slots[source]
    heap.place[heap.slots[target].number] = target
