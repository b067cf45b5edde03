"""Which parts of a workload can get in one another's way: they share a link, and nothing keeps them apart in time.

Where that is too costly to find out, they are taken to. That only means less folding, never another answer.
Sets of patterns are the bits of Python integers.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from workbench.compile.company import origins
from workbench.compile.route import Routed
from workbench.compile.types import GRAPH, PARALLEL, STEP, Parts, TransferGraph
from workbench.workload.types import Graph

MOST_PATTERNS = 1024
# How many times over the search for chains in one graph may walk its edges.
SEARCH_PASSES = 20


class Rivalry(NamedTuple):
    is_joint: np.ndarray  # (parts,): whether its members must be solved together.
    is_undisturbed: np.ndarray  # (parts,): whether its time follows from the times that its steps take alone.


def rivalry(graph: TransferGraph, routed: Routed) -> Rivalry:
    parts = graph.parts
    is_joint, has_graph = parts.kind == GRAPH, parts.kind == GRAPH
    if not (is_joint | (parts.kind == PARALLEL)).any():
        return Rivalry(is_joint, ~is_joint)
    bit, neighbours = _neighbours(routed, origins(graph))
    used = [bit[pattern] for pattern in graph.part_pattern]
    reached = [neighbours[each.bit_length() - 1] if each else 0 for each in used]  # What shares a link with `used`.
    contested = 0
    for number in np.flatnonzero((parts.kind != STEP) & (parts.times > 0)).tolist():
        members = _members(parts, number)
        distinct = set(members)
        used[number] = reduce(or_, (used[member] for member in distinct), 0)
        reached[number] = reduce(or_, (reached[member] for member in distinct), 0)
        has_graph[number] |= any(has_graph[member] for member in distinct)
        if parts.kind[number] == PARALLEL:
            found = _contested_side_by_side(members, used, reached)
            is_joint[number], contested = bool(found), contested | found
        elif isinstance(part := parts.objects[number], Graph):
            contested |= _contested_in_graph(part, members, used, neighbours, used[number] & ~contested)
    return Rivalry(is_joint, ~has_graph & np.array([not each & contested for each in used]))


def _members(parts: Parts, number: int) -> list[int]:
    first = parts.first_member[number]
    return parts.members[first : first + parts.member_count[number]].tolist()


def _neighbours(routed: Routed, origin: np.ndarray) -> tuple[list[int], list[int]]:
    """Each pattern's bit, which is 0 if it uses no link; and for each bit, the patterns that share a link with it."""
    count, pattern = origin.max() + 1, origin[routed.pattern]
    has_links = np.bincount(pattern, np.diff(routed.routes.uses.indptr), count) > 0
    if count > MOST_PATTERNS:
        return has_links.astype(int).tolist(), [1]
    grouped = routed.routes.grouped(np.ones(routed.count), pattern, count)
    # One link stands for all that carry the same patterns in the same shares, as a large fabric's spines do.
    signature = grouped.link_loads(1 + np.random.default_rng(0).random(count))
    links = grouped.uses @ grouped.spread[:, np.unique(signature, return_index=True)[1]]
    rows = np.packbits((links @ links.T).toarray() > 0, axis=1, bitorder="little")
    bits = [1 << number if has else 0 for number, has in enumerate(has_links)]
    return bits, [int.from_bytes(row.tobytes(), "little") for row in rows]


def _contested_side_by_side(members: list[int], used: list[int], reached: list[int]) -> int:
    contested = earlier_used = earlier_reached = 0
    for member in members:
        contested |= (used[member] & earlier_reached) | (earlier_used & reached[member])
        earlier_used, earlier_reached = earlier_used | used[member], earlier_reached | reached[member]
    return contested


def _contested_in_graph(graph: Graph, members: list[int], used: list[int], neighbours: list[int], asked: int) -> int:
    """A pattern is left in peace if all members that use its links run one after another."""
    if not asked:
        return 0
    distinct, of_member = np.unique(members, return_inverse=True)
    width = (len(neighbours) + 7) // 8
    table = np.frombuffer(b"".join(used[part].to_bytes(width, "little") for part in distinct), np.uint8)
    table = table.reshape(-1, width)
    chains, contested = _Chains(graph), 0
    by_turn = of_member[np.argsort(graph.turn)]
    is_chain: dict[int, bool] = {}
    for number, near in enumerate(neighbours):
        if asked >> number & 1:
            if near not in is_chain:
                shares = np.count_nonzero(table & np.frombuffer(near.to_bytes(width, "little"), np.uint8), axis=1)
                is_chain[near] = chains.holds(np.flatnonzero(shares[by_turn]))
            if not is_chain[near]:
                contested |= 1 << number
    return contested


class _Chains:
    """Members are numbered by their turn here, so that every edge points to a higher number."""

    def __init__(self, graph: Graph) -> None:
        earlier, later = graph.turn[graph.edges].T
        self._count = len(graph.turn)
        self._keys = np.sort(later * self._count + earlier)
        self._earlier = (self._keys % self._count).tolist()
        self._first = np.searchsorted(self._keys, np.arange(self._count + 1) * self._count).tolist()
        self._steps_left = SEARCH_PASSES * len(self._keys)

    def holds(self, members: np.ndarray) -> bool:
        """Whether each of these members, in order, waits for the one before it, directly or through others."""
        keys = members[1:] * self._count + members[:-1]
        is_direct = np.searchsorted(self._keys, keys, "right") > np.searchsorted(self._keys, keys)
        return all(self._waits_for(*divmod(key, self._count)) for key in keys[~is_direct].tolist())

    def _waits_for(self, later: int, earlier: int) -> bool:
        seen, pending = {later}, [later]
        while pending and self._steps_left > 0:
            member = pending.pop()
            before = self._earlier[self._first[member] : self._first[member + 1]]
            if earlier in before:
                return True
            self._steps_left -= len(before)
            fresh = [other for other in before if other > earlier and other not in seen]
            seen.update(fresh)
            pending += reversed(fresh)  # The earliest is tried first, as it is the nearest to the goal.
        return False
