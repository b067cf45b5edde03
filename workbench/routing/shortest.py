"""Shortest paths that each switch hashes or sprays over, for all pairs at once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.errors import RoutingError
from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.routing.hops import FAR, HopGraph, expand
from workbench.routing.modes import ECMP, SPRAY, mix
from workbench.routing.routes import Entries, Pairs, Routes, joined, routes_of
from workbench.routing.topology import NO_LINK, Core, Exits, Topology, directed_ends, topology_of


class CoreLegs(NamedTuple):
    """Ways for pairs to cross the core, sorted by pair: out by one exit, and in by another."""

    pair: np.ndarray
    out: np.ndarray
    into: np.ndarray


@dataclass(frozen=True)
class Chooser:
    """How pairs pick among equal next hops."""

    modes: int | np.ndarray
    tail: np.ndarray
    rising: np.ndarray
    hashes: np.ndarray  # Rows for ECMP and ECMP_3_TUPLE, and a column per pair.
    striped: np.ndarray | None  # Pairs that spray whatever the mode.

    def mode_on(self, link: np.ndarray) -> int | np.ndarray:
        return self.modes if isinstance(self.modes, int) else self.modes[self.tail[link], self.rising[link].astype(int)]

    def pick(
        self, pair: np.ndarray, place: np.ndarray, mode: int | np.ndarray, first: np.ndarray, count: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each chosen option's owner, the option, and its share. `place` salts the hash, so tiers choose apart."""
        if count.max(initial=1) == 1:
            return np.arange(len(pair)), first, np.ones(len(pair))
        sprayed = np.asarray(mode == SPRAY) if self.striped is None else (mode == SPRAY) | self.striped[pair]
        if not sprayed.all():
            hashed = mix(self.hashes[np.where(sprayed, ECMP, mode), pair] + place.astype(np.uint64))
            offset = ((hashed >> np.uint64(32)) * count.astype(np.uint64)) >> np.uint64(32)
            first, count = np.where(sprayed, first, first + offset.astype(np.int64)), np.where(sprayed, count, 1)
        check_limit("route_entries", count.sum(), "Spraying this traffic")
        owner, option = expand(first, count)
        return owner, option, 1 / count[owner]


def shortest_routes(fabric: Fabric, given: Pairs, modes: int | np.ndarray, seed: int) -> Routes:
    """A pair with a negative `port` is striped, as NCCL's channels are: it uses all equal NICs and ways in a host."""
    source, target, port = given[:3]
    topology = topology_of(fabric)
    exits = topology.exits
    addresses = mix(mix(np.full(1, seed % 2**64, np.uint64)) + (source << 32 | target).astype(np.uint64))
    hashes = np.stack([mix(addresses + port.astype(np.uint64)), addresses])
    chooser = Chooser(modes, directed_ends(fabric)[0], topology.rising, hashes, port < 0)

    uses, remote = within_hosts(topology, chooser, given)
    core, core_column, legs = shortest_legs(fabric, exits, topology.core, remote, source, target)
    first = np.flatnonzero(np.diff(legs.pair, prepend=-1))
    gateway = exits.link[legs.out[first]]
    pairs, count = legs.pair[first], np.diff(first, append=len(legs.pair))
    _, chosen, share = chooser.pick(pairs, source[pairs] + (1 << 40), chooser.mode_on(gateway), first, count)
    pair, out, into = (values[chosen] for values in legs)
    uses += to_gateways(topology, chooser, CoreLegs(pair, out, into), share, source, target)

    start, column = core.rows(exits.core_node[out]), core_column[exits.core_node[into]]
    # Each stripe is a connection of its own, and is hashed like one.
    stripe = np.where(port[pair] < 0, out << 32 | into, 0).astype(np.uint64)
    by_leg = replace(chooser, hashes=hashes[:, pair] ^ stripe * np.uint64(0x9E3779B97F4A7C15), striped=None)
    across = _walk(core, by_leg, np.arange(len(pair)), start, column, share)
    return routes_of([*uses, across._replace(row=pair[across.row]), given.pinned], len(source), len(chooser.tail))


def within_hosts(topology: Topology, chooser: Chooser, pairs: Pairs) -> tuple[list[Entries], np.ndarray]:
    """The links of the free pairs that stay in a host or a scale-up domain, and the positions of the other ones."""
    uses, source, target, remote = [], pairs.source, pairs.target, pairs.is_free.copy()
    for islands in (topology.scale_up, topology.inner):
        local = np.flatnonzero(remote & islands.joins(source, target))
        start, column = islands.towards(source[local], target[local])
        uses.append(_walk(islands.graph, chooser, local, start, column, np.ones(len(local))))
        remote[local] = False
    return uses, np.flatnonzero(remote)


def to_gateways(
    topology: Topology, chooser: Chooser, legs: CoreLegs, share: np.ndarray, source: np.ndarray, target: np.ndarray
) -> list[Entries]:
    """The links between each leg's two endpoints and the core."""
    exits, pair, uses = topology.exits, legs.pair, []
    # Both inner legs are found from the gateway, since distances inside a host are kept towards its endpoints.
    for way, endpoint, outbound in ((legs.out, source[pair], 1), (legs.into, target[pair], 0)):
        has = np.flatnonzero(exits.link[way] != NO_LINK)
        uses.append(Entries(pair[has], exits.link[way[has]] ^ (1 - outbound), share[has]))
        deep = has[exits.inner_hops[way[has]] > 0]
        start, column = topology.inner.towards(exits.inner_node[way[deep]], endpoint[deep])
        inward = _walk(topology.inner.graph, chooser, pair[deep], start, column, share[deep])
        uses.append(inward._replace(item=inward.item ^ outbound))
    return uses


def shortest_legs(
    fabric: Fabric, exits: Exits, switches: Core, pairs: np.ndarray, source: np.ndarray, target: np.ndarray
) -> tuple[HopGraph, np.ndarray, CoreLegs]:
    """The shortest ways between the nearest exits of each pair; failing that, between any of their exits."""
    ends = np.zeros(len(exits.total_count), bool)
    ends[source[pairs]] = ends[target[pairs]] = True
    core, core_column = switches.towards(exits.core_node[np.repeat(ends, exits.total_count)])
    found = []
    for counts in (exits.nearest_count, exits.total_count):
        ways_in = counts[target[pairs]]
        ways = counts[source[pairs]] * ways_in
        check_limit("route_entries", ways.sum(), "Routing this traffic")
        owner, way = expand(np.zeros_like(ways), ways)
        out, into = np.divmod(way, ways_in[owner])
        out, into = out + exits.first[source[pairs]][owner], into + exits.first[target[pairs]][owner]
        hops = core.distance(core.rows(exits.core_node[out]), core_column[exits.core_node[into]])
        # Among equals, the host that sends moves the traffic to another NIC, as NCCL does.
        cost = (hops + exits.inner_hops[out] + exits.inner_hops[into]) * 2 + (exits.inner_hops[into] > 0)
        least = np.full(len(pairs), 2 * FAR)
        np.minimum.at(least, owner, cost)
        best = (cost == least[owner]) & (hops < FAR)
        found.append(CoreLegs(pairs[owner[best]], out[best], into[best]))
        pairs = pairs[least == 2 * FAR]
        if not len(pairs):
            return core, core_column, CoreLegs(*(np.concatenate(column) for column in zip(*found, strict=True)))
    names = fabric.nodes["node"]
    others = f", nor for {len(pairs) - 1:,} more pairs" if len(pairs) > 1 else ""
    raise RoutingError(
        f"There is no route from {names[int(source[pairs[0]])]!r} to {names[int(target[pairs[0]])]!r}{others}. "
        "Check for missing or failed links; only endpoints and switches send, and hosts do not forward for others."
    )


def _walk(
    graph: HopGraph, chooser: Chooser, pair: np.ndarray, row: np.ndarray, column: np.ndarray, share: np.ndarray
) -> Entries:
    """Move all traffic one hop closer at a time, until it has arrived."""
    crossed: list[Entries] = []
    walker, hops_left = np.arange(len(pair)), graph.distance(row, column)
    while len(moving := np.flatnonzero(hops_left[walker] > len(crossed))):
        walker, row, share = walker[moving], row[moving], share[moving]
        first, count = graph.choices(row, column[walker])
        mode = chooser.mode_on(graph.follow(first)[0]) if isinstance(chooser.modes, np.ndarray) else chooser.modes
        owner, choice, part = chooser.pick(pair[walker], graph.nodes(row), mode, first, count)
        walker, share = walker[owner], share[owner] * part
        link, row = graph.follow(choice)
        crossed.append(Entries(pair[walker], link, share))
        if len(owner) > len(moving) or len(moving) > len(pair):  # Sprayed parts that meet again go on together.
            keys, part_of = np.unique(walker << 32 | row, return_inverse=True)
            walker, row, share = keys >> 32, keys & 0xFFFFFFFF, np.bincount(part_of, share)
    return joined(crossed)
