"""Routes that use many paths at once: evenly when sprayed, and by the links' loads when adaptive."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Array
from workbench.fabric.core import Fabric
from workbench.routing.balance import Balance, Conditions
from workbench.routing.choices import NOTHING, Choices, Layer
from workbench.routing.detours import Crowded, has_flat_top, with_detours
from workbench.routing.hops import distinct
from workbench.routing.modes import SPRAY
from workbench.routing.routes import Demand, Entries, Pairs, Routes, as_matrix, joined, routes_of
from workbench.routing.shortest import Chooser, shortest_legs, to_gateways, within_hosts
from workbench.routing.topology import NO_LINK, directed_ends, topology_of
from workbench.routing.trunks import Trunks, trunks_of
from workbench.units import S_PER_US

# Traffic looks for detours once its senders offer a link this many times its capacity.
OVERLOAD = 1.01


class _Plan(NamedTuple):
    """A bundle is the traffic of one crowd between two switches."""

    choices: Choices
    bundle: np.ndarray  # (legs,)
    first_choice: np.ndarray  # (bundles,)


class SplitLegs(NamedTuple):
    pair: np.ndarray  # (legs,), as are the next two.
    bundle: np.ndarray
    share: np.ndarray
    cables: np.ndarray  # (2, legs): out of one host and into the other.
    rivals: np.ndarray  # The legs of the pairs that have several, which are the last layer's options.


@dataclass(frozen=True, eq=False)
class Split:
    """Adaptive shares, with all that they follow from."""

    balance: Balance
    shares: list[np.ndarray]
    legs: SplitLegs
    first_choice: np.ndarray  # (bundles,)
    is_fixed: np.ndarray | bool = False  # (pairs,): whether it has been given another route since.

    @property
    def is_even(self) -> bool:
        layers = zip(self.balance.choices.layers, self.shares, strict=True)
        return all(each.toll is None and np.allclose(each.normalized(each.weight), share) for each, share in layers)


def sprayed_routes(fabric: Fabric, pairs: Pairs) -> Routes:
    crossing = _Crossing(fabric, pairs, np.zeros((0, 2 * fabric.links.height)))
    return crossing.evenly(crossing.plan())


def adaptive_routes(fabric: Fabric, pairs: Pairs) -> Routes:
    crossing = _Crossing(fabric, pairs, _traits(pairs.gbps, pairs.pinned.item))
    plan, takes_detours = crossing.plan(), has_flat_top(fabric)
    if plan.choices.are_forced and not (len(crossing.rival_legs) or takes_detours):
        return crossing.evenly(plan)
    demand = pairs.demand()
    given = Conditions(pairs.gbps, demand.size_bytes, core_latency_s(fabric, fabric.links["latency_us"].to_numpy()))
    if len(demand.queue) > 1:
        plan = crossing.plan(demand.crowd)
    balance = crossing.balance(plan, demand)
    if takes_detours and len((crowded := crossing.crowded(plan, balance, demand, given)).pair):
        plan = crossing.plan(demand.crowd, crowded)
        balance = crossing.balance(plan, demand)
    shares, leg_share = balance.shares(given), np.ones(len(plan.bundle))
    leg_share[crossing.rival_legs] = shares[-1]
    legs = SplitLegs(crossing.legs.pair, plan.bundle, leg_share, crossing.cables, crossing.rival_legs)
    split = Split(balance, shares, legs, plan.first_choice)
    return replace(crossing.routes(plan, shares[:-1], leg_share), split=split)


def forced_trunks(fabric: Fabric, gbps: np.ndarray, pinned_links: np.ndarray, ends: np.ndarray) -> Trunks | None:
    """The trunks, if they leave traffic between these nodes no choice, so that adaptive routing just sprays."""
    topology = topology_of(fabric)
    if topology.exits.nearest_count.max(initial=0) > 1:
        return None
    trunks = trunks_of(topology, _traits(gbps, pinned_links), topology.switches_among(ends))
    return trunks if trunks.is_tree else None


def core_latency_s(fabric: Fabric, latency_us: Array) -> Array:
    rows = topology_of(fabric).core.edges[2] // 2
    return latency_us[rows].sum() / max(len(rows), 1) * S_PER_US


def _traits(gbps: np.ndarray, pinned_links: np.ndarray) -> np.ndarray:
    """A pinned path loads some cables of a trunk and not others, so its links stay apart."""
    own = np.zeros(gbps.shape[1])
    own[pinned_links] = 1 + pinned_links
    return np.vstack([gbps, own])


class _Crossing:
    """The legs by which some pairs can cross the core."""

    def __init__(self, fabric: Fabric, pairs: Pairs, traits: np.ndarray) -> None:
        self._pairs, self._topology = pairs, topology_of(fabric)
        topology, exits = self._topology, self._topology.exits
        self._chooser = Chooser(SPRAY, directed_ends(fabric)[0], topology.rising, np.zeros((2, 0), np.uint64), None)
        self._inside, remote = within_hosts(topology, self._chooser, pairs)
        switches = topology.switches_among(np.append(pairs.source[remote], pairs.target[remote]))
        self._trunks = trunks_of(topology, traits, switches)
        self.legs = legs = shortest_legs(fabric, exits, self._trunks.core, remote, pairs.source, pairs.target)[2]
        self._leg_count = np.bincount(legs.pair)[legs.pair]
        self.rival_legs = np.flatnonzero(self._leg_count > 1)

    def plan(self, crowd: np.ndarray | None = None, crowded: Crowded | None = None) -> _Plan:
        legs, exits = self.legs, self._topology.exits
        switches, number = distinct(exits.core_node)
        shape = 1 if crowd is None else crowd.max(initial=0) + 1, max(len(switches), 1), max(len(switches), 1)
        of_legs = 0 if crowd is None else crowd[legs.pair]
        keys, bundle = distinct((of_legs * shape[1] + number[legs.out]) * shape[2] + number[legs.into])
        of_bundles, start, end = np.unravel_index(keys, shape)
        choices, ends = Choices(self._trunks), (of_bundles, switches[start], switches[end])
        if crowded is None:
            return _Plan(choices, bundle, choices.between(*ends))
        return _Plan(choices, bundle, with_detours(choices, *ends, crowded, self._topology.edge_switches))

    def balance(self, plan: _Plan, demand: Demand) -> Balance:
        """Its last layer is the choice among NICs or planes, of the pairs that have one."""
        pair, pinned, rivals = self.legs.pair, self._pairs.pinned, self.rival_legs
        parts, sole = self._leg_parts(plan, demand), self._leg_count == 1
        choosers, owner = distinct(pair[rivals])
        chosen = plan.choices.add(Layer(len(choosers), owner, parts[:, rivals], np.ones(len(rivals))))
        roots = [
            *(Entries(pair[sole], part[sole], np.ones(sole.sum())) for part in parts),
            Entries(choosers, chosen, np.ones(len(chosen))),
            pinned._replace(item=plan.choices.link(demand.crowd[pinned.row], pinned.item)),
        ]
        return Balance(plan.choices, joined(roots), demand.sees, demand.queue)

    def crowded(self, plan: _Plan, balance: Balance, demand: Demand, given: Conditions) -> Crowded:
        """Each pair offers the rate at which the busier of its hosts' cables would just get all its bytes through."""
        pair, shares = self.legs.pair, balance.first_shares(given.gbps)
        busy_s = np.append(0, balance.busy_s(given, shares))
        out, into, _ = self._leg_parts(plan, demand)
        out_s, into_s = busy_s[balance.numbered(out)], busy_s[balance.numbered(into)]
        cable, cable_s = np.where(out_s >= into_s, out, into), np.maximum(out_s, into_s)
        paced_s = np.zeros(len(given.size_bytes))
        np.maximum.at(paced_s, pair, cable_s)
        # Pinned paths, and senders without a cable of their own, are taken to offer as much as can be.
        bytes_per_s = given.size_bytes / np.where(paced_s > 0, paced_s, 1e-20)
        has_room = balance.busy_s(given._replace(size_bytes=bytes_per_s), shares) <= OVERLOAD
        crowded = np.flatnonzero(balance.narrowest(has_room * 1.0)[balance.numbered(plan.first_choice)] < 1 - 1e-9)

        least_s, floor, trips = np.full((3, len(plan.first_choice)), [[np.inf], [NOTHING], [0]])
        np.minimum.at(least_s, plan.bundle, cable_s)
        is_least = cable_s == least_s[plan.bundle]
        floor[plan.bundle[is_least]] = cable[is_least]
        np.maximum.at(trips, plan.bundle, demand.trips[pair])
        return Crowded(crowded, floor[crowded].astype(np.int64), trips[crowded])

    @cached_property
    def cables(self) -> np.ndarray:
        gateway = self._topology.exits.link
        return np.stack([gateway[self.legs.out], np.where(gateway == NO_LINK, NO_LINK, gateway ^ 1)[self.legs.into]])

    def _leg_parts(self, plan: _Plan, demand: Demand) -> np.ndarray:
        return np.vstack([plan.choices.link(demand.crowd[self.legs.pair], self.cables), plan.first_choice[plan.bundle]])

    def evenly(self, plan: _Plan) -> Routes:
        return self.routes(plan, [layer.normalized(layer.weight) for layer in plan.choices.layers], 1 / self._leg_count)

    def routes(self, plan: _Plan, shares: list[np.ndarray], leg_share: np.ndarray) -> Routes:
        pairs, legs, links = self._pairs, self.legs, plan.choices.links
        at_hosts = to_gateways(self._topology, self._chooser, legs, leg_share, pairs.source, pairs.target)
        direct = joined([*self._inside, *at_hosts, pairs.pinned])
        bundles = plan.choices.trunk_shares(plan.first_choice, shares)
        crosses = plan.first_choice[plan.bundle] != NOTHING
        across = Entries(legs.pair[crosses], plan.bundle[crosses], leg_share[crosses])
        trunks, column = distinct(bundles.indices)
        bundles = csr_array((bundles.data, column, bundles.indptr), shape=(bundles.shape[0], len(trunks)))
        spread = self._trunks.spread(trunks)
        # Either the pairs name their trunks, or they name bundles that name their links: whichever is shorter.
        if np.diff(bundles.indptr)[across.item].sum() < len(across.row) + np.diff(spread.indptr)[column].sum():
            entries = (as_matrix(across, len(pairs.source), bundles.shape[0]) @ bundles).tocoo()
            across = Entries(entries.row, entries.col, entries.data)
        else:
            spread = bundles @ spread
        return routes_of([direct, across._replace(item=links + across.item)], len(pairs.source), links, spread)
