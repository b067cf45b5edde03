"""Which of the free hosts a job gets when it starts. docs/cluster.md states the rules."""

from typing import Any, NamedTuple

import numba
import numpy as np

from workbench.engine.local.compiling import kept_on_disk

PLACEMENTS = ("tree", "block", "consecutive", "random")
TREE, BLOCK, CONSECUTIVE, RANDOM = range(len(PLACEMENTS))
# Numba compiles a function anew for each literal that it is given.
plain_int: Any = np.int64


class HostFloor(NamedTuple):
    """Hosts are numbered so that those of a group, which is a leaf or a base block, are neighbours."""

    rule: int
    is_free: np.ndarray  # (hosts,), as is the next.
    group: np.ndarray
    first_host: np.ndarray  # (groups + 1,)
    group_free: np.ndarray  # (groups,), as is the next.
    parent: np.ndarray
    parent_free: np.ndarray


class Claims(NamedTuple):
    first_entry: np.ndarray  # As in a `Plan`, and so is the next.
    entries: np.ndarray
    first_host: np.ndarray  # (claims + 1,): its rows of the next two.
    hosts: np.ndarray
    lots: np.ndarray  # Uniform, from 0 to 1.


def new_floor(rule: int, group: np.ndarray, parent: np.ndarray) -> HostFloor:
    """`group` and `parent` are per host, and change only between neighbours."""
    group, parent = (np.cumsum(np.diff(each, prepend=each[0]) != 0) for each in (group, parent))
    sizes = np.bincount(group)
    first = np.append(0, sizes.cumsum())
    return HostFloor(rule, np.ones(len(group), bool), group, first, sizes, parent[first[:-1]], np.bincount(parent))


@numba.njit
def _mark(floor: HostFloor, host: int, change: int) -> None:
    floor.is_free[host] = change > 0
    floor.group_free[floor.group[host]] += change
    floor.parent_free[floor.parent[floor.group[host]]] += change


@numba.njit
def _take(floor: HostFloor, host: int, count: int, chosen: np.ndarray, done: int) -> int:
    """The next free hosts from this one on. Returns how many are chosen by then."""
    for at in range(done, done + count):
        while not floor.is_free[host]:
            host += 1
        chosen[at] = host
        _mark(floor, host, plain_int(-1))
    return done + count


@numba.njit
def _wins(free: int, best_free: int, needed: int) -> bool:
    return needed <= free < best_free if best_free >= needed else free > best_free


@numba.njit
def _by_tree(floor: HostFloor, chosen: np.ndarray) -> None:
    # A leaf is the nearer to those taken, the more of them have its parent.
    near, done = np.zeros(len(floor.parent_free), np.int64), plain_int(0)
    while done < len(chosen):
        best, needed = -1, len(chosen) - done
        for leaf in range(len(floor.group_free)):
            if not floor.group_free[leaf]:
                continue
            if best < 0:
                best = leaf
            free, best_free = floor.group_free[leaf], floor.group_free[best]
            parent, best_parent = floor.parent[leaf], floor.parent[best]
            if max(free, best_free) < needed and parent != best_parent:
                free, best_free = floor.parent_free[parent], floor.parent_free[best_parent]
            is_nearer, is_as_near = near[parent] > near[best_parent], near[parent] == near[best_parent]
            if (is_nearer and free >= needed) or (is_as_near and _wins(free, best_free, needed)):
                best = leaf
        near[floor.parent[best]] += 1
        done = _take(floor, floor.first_host[best], min(needed, floor.group_free[best]), chosen, done)


@numba.njit
def _by_runs(floor: HostFloor, chosen: np.ndarray) -> None:
    done = plain_int(0)
    while done < len(chosen):
        best, best_length, length, needed = 0, 0, 0, len(chosen) - done
        for host in range(len(floor.is_free) + 1):
            if host < len(floor.is_free) and floor.is_free[host]:
                length += 1
            elif length:
                if _wins(length, best_length, needed):
                    best, best_length = host - length, length
                length = 0
        done = _take(floor, best, min(needed, best_length), chosen, done)


@numba.njit
def _by_lots(floor: HostFloor, chosen: np.ndarray, lots: np.ndarray) -> None:
    free, count = np.zeros(len(floor.is_free), np.int64), 0
    for host in range(len(free)):
        free[count] = host
        count += floor.is_free[host]
    for at in range(len(chosen)):
        drawn = int(lots[at] * (count - at))
        _take(floor, free[drawn], plain_int(1), chosen, at)
        free[drawn] = free[count - at - 1]


@kept_on_disk
@numba.njit(nogil=True)
def place_claims(floor: HostFloor, claims: Claims, events: np.ndarray) -> None:
    """An event is a claim that starts, or the complement of one that ends."""
    for event in events:
        claim = max(event, ~event)
        first, end = claims.first_host[claim], claims.first_host[claim + 1]
        chosen = claims.hosts[first:end]
        if event < 0:
            for host in chosen:
                _mark(floor, host, plain_int(1))
        elif floor.rule == TREE:
            _by_tree(floor, chosen)
        elif floor.rule == CONSECUTIVE:
            _by_runs(floor, chosen)
        elif floor.rule == RANDOM:
            _by_lots(floor, chosen, claims.lots[first:end])
        else:
            done = plain_int(0)
            for entry in range(claims.first_entry[claim], claims.first_entry[claim + 1]):
                done = _take(floor, floor.first_host[claims.entries[entry, 0]], claims.entries[entry, 1], chosen, done)
