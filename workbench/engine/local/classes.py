"""A short cut through dense traffic, where one finish changes the rates of thousands of transfers.

Transfers that differ only on links with room have one rate, so they form a class with one clock of bytes sent. An event
then costs a filling of the classes. That is exact for as long as every link that was left out has room, and the short
cut ends before one fills. It holds only once all transfers have started.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.local.compiling import inlined, of_this_source
from workbench.engine.local.network import ENTRY, EPSILON, record

# A link is left out if its capacity is this far above its load, and the short cut ends at the next.
ROOM, LEAST_ROOM = 1.25, 1.02
# Sums of weights that differ by more, as those of priorities do, lose their digits when one is taken away.
MOST_WEIGHT_RATIO = 1e6
# What an event costs, where the kernel proper's visit to one member of a link costs 1.
WORK_PER_LINK, WORK_PER_ENTRY = 1.0, 0.6

CLASS = record(
    sent="f8",  # By each of its transfers.
    rate="f8",
    limit="f8",  # A rate at which the links that were left out are known to have room.
    next="u4",  # The rows `next` to `end` of `transfers` are unfinished, the smallest first.
    end="u4",
    first_entry="u4",
    end_entry="u4",
)
MEMBER = record(total="f8", cap="f8", finish="f8", first_entry="u4", end_entry="u4")
SHARED = record(
    capacity="f8",
    left="f8",
    weight="f8",  # Of the classes that have no rate yet, which `unfrozen` counts.
    share="f8",  # The rate that it could give each of their transfers.
    unfrozen="u4",
    first_entry="u4",
    end_entry="u4",
    is_full="?",
)
ROOMY = record(capacity="f8", load="f8")
CLOCK = record(now="f8", events="i8", work="i8")


class Classes(NamedTuple):
    clock: np.ndarray  # One row.
    classes: np.ndarray
    links: np.ndarray  # Those that may fill.
    class_links: np.ndarray
    link_classes: np.ndarray
    filled: np.ndarray  # (2, links): the order in which links filled, in even events and in odd ones.
    transfers: np.ndarray
    roomy: np.ndarray  # The links that were left out.
    transfer_links: np.ndarray  # Among those.


def classes_of(
    weights: csr_array, capacity: np.ndarray, size: np.ndarray, cap: np.ndarray, rate: np.ndarray, most_work: float
) -> tuple[Classes, np.ndarray] | None:
    """The classes of running transfers, and their order in it; None if an event would cost over `most_work`."""
    if not weights.nnz or weights.data.max() > MOST_WEIGHT_RATIO * weights.data.min() or (cap < ROOM * rate).any():
        return None
    may_fill = capacity < ROOM * (rate @ weights)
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
    if WORK_PER_ENTRY * by_class.nnz + link_work > most_work:
        return None
    by_link, roomy = by_class.T.tocsr(), roomy[order]
    classes, links, transfers = (
        _rows(matrix, dtype) for matrix, dtype in ((by_class, CLASS), (by_link, SHARED), (roomy, MEMBER))
    )
    classes["next"], classes["end"], links["capacity"] = first, np.append(first[1:], len(order)), capacity[may_fill]
    transfers["total"], transfers["cap"], transfers["finish"] = size[order], cap[order], np.inf
    others = np.zeros(roomy.shape[1], ROOMY)
    others["capacity"] = capacity[~may_fill]
    entries, filled = (_entries(by_class), _entries(by_link)), np.tile(np.arange(len(links), dtype=np.uint32), (2, 1))
    return Classes(np.zeros(1, CLOCK), classes, links, *entries, filled, transfers, others, _entries(roomy)), order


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
    def advance_classes(state: Classes, work: int) -> bool:
        """Run events until the clock shows about so much work. Returns whether the short cut goes on."""
        _ = source
        clock = state.clock[0]
        while clock.work < work:
            _fill(state)
            wait, soonest, is_past_limit = np.inf, -1, False
            for number, group in enumerate(state.classes):
                if group.next < group.end:
                    is_past_limit |= group.rate > group.limit
                    due = (state.transfers[group.next].total - group.sent) / group.rate
                    if due < wait:
                        wait, soonest = due, number
            if soonest < 0 or (is_past_limit and not _has_room(state)):
                return False
            for number, group in enumerate(state.classes):
                if group.next < group.end:
                    is_due = number == soonest
                    group.sent = state.transfers[group.next].total if is_due else group.sent + wait * group.rate
                    _finish_sent(state, group, clock.now + wait)
            clock.now += wait
            clock.events += 1
            clock.work += len(state.class_links)
        return True

    return advance_classes


@inlined
def _fill(state: Classes) -> None:
    """Progressive filling. Shares only rise, so a link fills at its share once no link beside it has a lower one.

    The last event's order nearly always has that property still, which spares a heap.
    """
    for group in state.classes:
        group.rate = np.inf if group.next < group.end else 0.0
    for link in state.links:
        weight, unfrozen = 0.0, 0
        for entry in state.link_classes[link.first_entry : link.end_entry]:
            group = state.classes[entry.number]
            weight += entry.weight * (group.end - group.next)
            unfrozen += group.next < group.end
        link.left, link.weight, link.unfrozen, link.share = link.capacity, weight, unfrozen, link.capacity / weight
        link.is_full = False
    turn = state.clock[0].events % 2
    earlier, order, count = state.filled[turn], state.filled[1 - turn], 0
    for number in earlier:
        while state.links[number].unfrozen:
            order[count] = _lowest_near(state, number)
            _freeze(state, state.links[order[count]])
            count += 1
    for number in earlier:
        if not state.links[number].is_full:
            order[count] = number
            count += 1


@inlined
def _lowest_near(state: Classes, number: int) -> int:
    """Step to links with lower shares, through classes that are not frozen, until there is none."""
    while True:
        link, lowest = state.links[number], number
        share = link.share
        for entry in state.link_classes[link.first_entry : link.end_entry]:
            group = state.classes[entry.number]
            if group.rate == np.inf:
                for crossed in state.class_links[group.first_entry : group.end_entry]:
                    if state.links[crossed.number].share < share:
                        lowest, share = crossed.number, state.links[crossed.number].share
        if lowest == number:
            return number
        number = lowest


@inlined
def _freeze(state: Classes, link: np.record) -> None:
    share = link.share
    for entry in state.link_classes[link.first_entry : link.end_entry]:
        group = state.classes[entry.number]
        if group.rate == np.inf:
            group.rate = share
            for crossed in state.class_links[group.first_entry : group.end_entry]:
                other, weight = state.links[crossed.number], crossed.weight * (group.end - group.next)
                other.left -= weight * share
                other.weight -= weight
                other.unfrozen -= 1
                other.share = other.left / other.weight
    link.is_full = True


@inlined
def _has_room(state: Classes) -> bool:
    """Whether all rates could rise somewhat before a link that was left out fills, or a cap is met. Sets the limits."""
    room = np.inf
    for link in state.roomy:
        link.load = 0.0
    for group in state.classes:
        for transfer in state.transfers[group.next : group.end]:
            room = min(room, transfer.cap / group.rate)
            for entry in state.transfer_links[transfer.first_entry : transfer.end_entry]:
                state.roomy[entry.number].load += entry.weight * group.rate
            state.clock[0].work += transfer.end_entry - transfer.first_entry
    for link in state.roomy:
        if room * link.load > link.capacity:
            room = link.capacity / link.load
    for group in state.classes:
        group.limit = room * group.rate
    return room >= LEAST_ROOM


@inlined
def _finish_sent(state: Classes, group: np.record, now: float) -> None:
    while group.next < group.end and state.transfers[group.next].total <= group.sent * (1 + 4 * EPSILON):
        state.transfers[group.next].finish = now
        group.next += 1
