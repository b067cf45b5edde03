"""A short cut through dense traffic, where one finish changes the rates of thousands of transfers.

Transfers that differ only on links with room have one rate, so they form a class with one clock of bytes sent. An event
then costs a filling of the classes. That is exact for as long as no transfer is faster than its equal share of any link
that was left out, and the short cut ends there. It holds only once all transfers have started.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.local import heap
from workbench.engine.local.compiling import inlined, of_this_source
from workbench.engine.local.heap import Heap, new_heap
from workbench.engine.local.network import ENTRY, EPSILON, record

# A link is left out if its equal share is this far above its fastest transfer, and the short cut ends at the next.
ROOM, LEAST_ROOM = 1.25, 1.02
# Sums of weights that differ by more, as those of priorities do, lose their digits when one is taken away.
MOST_WEIGHT_RATIO = 1e6
WORK_PER_LINK = 8

CLASS = record(
    sent="f8",  # By each of its transfers.
    rate="f8",
    limit="f8",  # A rate at which the links that were left out are known to have room.
    next="i4",  # The rows `next` to `end` of `transfers` are unfinished, the smallest first.
    end="i4",
    first_entry="i4",
    end_entry="i4",
)
MEMBER = record(total="f8", cap="f8", finish="f8", first_entry="i4", end_entry="i4")
SHARED = record(capacity="f8", left="f8", weight="f8", unfrozen="i4", first_entry="i4", end_entry="i4")


class Classes(NamedTuple):
    now: np.ndarray  # One number.
    classes: np.ndarray
    links: np.ndarray  # Those that may fill.
    class_links: np.ndarray
    link_classes: np.ndarray
    filling: Heap
    transfers: np.ndarray
    roomy: np.ndarray  # The links that were left out.
    transfer_links: np.ndarray  # Among those.


def classes_of(
    weights: csr_array, capacity: np.ndarray, size: np.ndarray, cap: np.ndarray, rate: np.ndarray, most_work: float
) -> tuple[Classes, np.ndarray] | None:
    """The classes of running transfers, and their order in it; None if an event would cost over `most_work`."""
    if not weights.nnz or weights.data.max() > MOST_WEIGHT_RATIO * weights.data.min() or (cap < ROOM * rate).any():
        return None
    total, fastest = np.bincount(weights.indices, weights.data, len(capacity)), np.zeros(len(capacity))
    np.maximum.at(fastest, weights.indices, rate.repeat(np.diff(weights.indptr)))
    may_fill = capacity < ROOM * fastest * total
    link_work = WORK_PER_LINK * np.count_nonzero(may_fill)
    if link_work > most_work:
        return None
    tight, roomy = weights[:, may_fill], weights[:, ~may_fill]
    tight.sort_indices()
    # Two random projections tell routes apart, short of a 64-bit collision.
    keys = tight @ (1 + np.random.default_rng(0).random((tight.shape[1], 2)))
    order = np.lexsort((size, *keys.T))
    first = np.flatnonzero(np.append(True, np.diff(keys[order], axis=0).any(axis=1)))
    by_class = tight[order[first]]
    if 2 * by_class.nnz + link_work > most_work:
        return None
    by_link, roomy = by_class.T.tocsr(), roomy[order]
    classes, links, transfers = (
        _rows(matrix, dtype) for matrix, dtype in ((by_class, CLASS), (by_link, SHARED), (roomy, MEMBER))
    )
    classes["rate"] = np.inf
    classes["next"], classes["end"], links["capacity"] = first, np.append(first[1:], len(order)), capacity[may_fill]
    transfers["total"], transfers["cap"], transfers["finish"] = size[order], cap[order], np.inf
    others = np.zeros(roomy.shape[1], SHARED)
    others["capacity"], others["weight"] = capacity[~may_fill], total[~may_fill]
    entries = _entries(by_class), _entries(by_link)
    return Classes(
        np.zeros(1), classes, links, *entries, new_heap(len(links)), transfers, others, _entries(roomy)
    ), order


def _rows(matrix: csr_array, dtype: np.dtype) -> np.ndarray:
    rows = np.zeros(matrix.shape[0], dtype)
    rows["first_entry"], rows["end_entry"] = matrix.indptr[:-1], matrix.indptr[1:]
    return rows


def _entries(matrix: csr_array) -> np.ndarray:
    entries = np.empty(matrix.nnz, ENTRY)
    entries["number"], entries["weight"] = matrix.indices, matrix.data
    return entries


@of_this_source
def advance_classes(source: str) -> Callable:
    def advance_classes(state: Classes, events: int) -> int:
        """Run so many events, or fewer if the short cut ends. Returns how many."""
        _ = source
        for event in range(events):
            _fill(state)
            wait, soonest = np.inf, -1
            for number, group in enumerate(state.classes):
                if group.next < group.end:
                    if group.rate > group.limit and not _has_room(state, group):
                        return event
                    due = (state.transfers[group.next].total - group.sent) / group.rate
                    if due < wait:
                        wait, soonest = due, number
            if soonest < 0:
                return event
            state.now[0] += wait
            for number, group in enumerate(state.classes):
                if group.next < group.end:
                    is_due = number == soonest
                    group.sent = state.transfers[group.next].total if is_due else group.sent + wait * group.rate
                    _finish_sent(state, group)
        return events

    return advance_classes


@inlined
def _fill(state: Classes) -> None:
    """Progressive filling. A link's share only rises, so its place in the heap is mended when it comes up."""
    for number, link in enumerate(state.links):
        link.left, link.weight, link.unfrozen = link.capacity, 0.0, 0
        for entry in state.link_classes[link.first_entry : link.end_entry]:
            group = state.classes[entry.number]
            link.weight += entry.weight * (group.end - group.next)
            link.unfrozen += group.next < group.end
            group.rate = np.inf
        if link.unfrozen:
            heap.put(state.filling, number, link.left / link.weight, 0.0)
    while heap.size(state.filling):
        number = state.filling.slots[1].number
        link = state.links[number]
        share = link.left / link.weight
        if link.unfrozen and share > state.filling.slots[1].key:
            heap.put(state.filling, number, share, 0.0)
            continue
        heap.pop(state.filling)
        for entry in state.link_classes[link.first_entry : link.end_entry if link.unfrozen else link.first_entry]:
            group = state.classes[entry.number]
            if group.rate == np.inf and group.next < group.end:
                group.rate = share
                for crossed in state.class_links[group.first_entry : group.end_entry]:
                    other, weight = state.links[crossed.number], crossed.weight * (group.end - group.next)
                    other.left -= weight * share
                    other.weight -= weight
                    other.unfrozen -= 1


@inlined
def _has_room(state: Classes, group: np.record) -> bool:
    group.limit = np.inf
    for transfer in state.transfers[group.next : group.end]:
        group.limit = min(group.limit, transfer.cap)
        for entry in state.transfer_links[transfer.first_entry : transfer.end_entry]:
            link = state.roomy[entry.number]
            group.limit = min(group.limit, link.capacity / link.weight)
    return group.rate * LEAST_ROOM <= group.limit


@inlined
def _finish_sent(state: Classes, group: np.record) -> None:
    while group.next < group.end and state.transfers[group.next].total <= group.sent * (1 + 4 * EPSILON):
        transfer = state.transfers[group.next]
        transfer.finish = state.now[0]
        for entry in state.transfer_links[transfer.first_entry : transfer.end_entry]:
            state.roomy[entry.number].weight -= entry.weight
        group.next += 1
