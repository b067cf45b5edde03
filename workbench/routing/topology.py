"""A fabric as routing sees it: a core of switches, and hosts that hang off it by gateways.

A route has three legs: from the source to a gateway of its host, across the core, and from a gateway to the target.
Distances are kept only towards switches with gateways, and within hosts, so they stay small on large fabrics. A host
that is cabled straight to another host is built to forward, and is part of the core. Endpoints that scale-up
links join use only those.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph, csr_array

from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP, TERMINALS, UNLIMITED_GBPS
from workbench.routing.hops import FAR, HopGraph, expand

NO_LINK = -1


class Exits(NamedTuple):
    """The ways from each node into the core, nearest first. A node of the core has one, with no link."""

    first: np.ndarray  # Per node, as are the next two.
    nearest_count: np.ndarray
    total_count: np.ndarray
    link: np.ndarray  # Per exit: the gateway, directed out of the host.
    inner_node: np.ndarray
    core_node: np.ndarray
    inner_hops: np.ndarray


def directed_ends(fabric: Fabric) -> tuple[np.ndarray, np.ndarray]:
    """The tail and head of each directed link. Link row r is 2r from source to target, and 2r + 1 back."""
    return fabric.link_ends.ravel(), fabric.link_ends[:, ::-1].ravel()


class Islands:
    """The small, separate graphs that some directed links form, with distances to the endpoints in each."""

    def __init__(
        self, tail: np.ndarray, head: np.ndarray, links: np.ndarray, endpoints: np.ndarray, nodes: int
    ) -> None:
        self.island = components(tail[links], head[links], nodes)
        self._column = np.full(nodes, -1)
        self._column[endpoints] = _rank_within(self.island[endpoints])
        self.graph = HopGraph(tail[links], head[links], links, endpoints, self._column[endpoints])

    def joins(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return (self.island[source] == self.island[target]) & (
            np.minimum(self._column[source], self._column[target]) >= 0
        )

    def towards(self, nodes: np.ndarray, endpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The graph's rows and columns for walks from these nodes to these endpoints."""
        return self.graph.rows(nodes), self._column[endpoints]


class Core:
    """Switches, as rows among so many `nodes`, and the directed links between them."""

    def __init__(self, tail: np.ndarray, head: np.ndarray, link: np.ndarray, nodes: int) -> None:
        self.edges, self.nodes = (tail, head, link), nodes
        self._known: tuple[HopGraph, np.ndarray] | None = None

    def towards(self, targets: np.ndarray) -> tuple[HopGraph, np.ndarray]:
        """The graph with distances to at least these nodes, and each node's column in it."""
        known = self._known
        if known is None or (known[1][targets] < 0).any():
            wanted = np.zeros(self.nodes, bool) if known is None else known[1] >= 0
            wanted[targets] = True
            column = np.where(wanted, np.cumsum(wanted) - 1, -1)
            known = self._known = HopGraph(*self.edges, np.flatnonzero(wanted), column[wanted]), column
        return known


class Topology:
    def __init__(self, fabric: Fabric) -> None:
        nodes, links = fabric.nodes, fabric.links
        self.basis = nodes, _without_rates(links)
        tail, head = directed_ends(fabric)
        in_host = nodes["host"].is_not_null().to_numpy()
        live = np.repeat(links["capacity_gbps"].to_numpy() > 0, 2)
        self.in_core = ~in_host | _in_forwarding_host(nodes["host"], fabric.link_ends[in_host[fabric.link_ends].all(1)])
        self.in_core &= (nodes["tier"] != SCALE_UP).to_numpy()  # A rack's scale-up switch belongs to its trays.
        self.rising = nodes["level"].to_numpy()[head] > nodes["level"].to_numpy()[tail]

        # A switch drawn as ports around a chip is one hop, like any other.
        free = links["internal"] & (links["capacity_gbps"] >= UNLIMITED_GBPS) & (links["latency_us"] == 0)
        merged = np.repeat(free.to_numpy(), 2) & ~in_host[tail] & ~in_host[head]
        core_node = components(tail[merged], head[merged], nodes.height)

        inner = np.flatnonzero(live & ~self.in_core[tail] & ~self.in_core[head] & (tail != head))
        is_endpoint = nodes["kind"].is_in(TERMINALS).to_numpy()
        endpoints = np.flatnonzero(is_endpoint & ~self.in_core)
        self.inner = Islands(tail, head, inner, endpoints, nodes.height)
        scale_up = np.flatnonzero(live & np.repeat((links["tier"] == SCALE_UP).to_numpy(), 2))
        on_scale_up = np.unique(tail[scale_up])
        self.scale_up = Islands(tail, head, scale_up, on_scale_up[is_endpoint[on_scale_up]], nodes.height)

        gateways = np.flatnonzero(live & ~self.in_core[tail] & self.in_core[head])
        self.exits = self._exits(endpoints, gateways, tail, core_node[head], core_node)
        across = np.flatnonzero(live & self.in_core[tail] & self.in_core[head] & (core_node[tail] != core_node[head]))
        self.core = Core(core_node[tail[across]], core_node[head[across]], across, nodes.height)
        self.edge_switches = np.flatnonzero(np.bincount(core_node[head[gateways]]))

    def switches_among(self, nodes: np.ndarray) -> np.ndarray:
        """The core's nodes for those of `nodes` that lie in it."""
        return self.exits.core_node[self.exits.first[nodes[self.in_core[nodes]]]]

    def connects(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """For each pair of nodes, whether the links that are up give it a route."""
        exits, nodes = self.exits, self.core.nodes
        part = components(*self.core.edges[:2], nodes)[exits.core_node]
        enters = csr_array((np.ones(len(part)), part, np.append(exits.first, len(part))), shape=(nodes, nodes))
        is_local = (source == target) | self.inner.joins(source, target) | self.scale_up.joins(source, target)
        return is_local | ((enters[source] * enters[target]).sum(axis=1) > 0)

    def _exits(
        self, endpoints: np.ndarray, gateways: np.ndarray, tail: np.ndarray, beyond: np.ndarray, core_node: np.ndarray
    ) -> Exits:
        gateways = gateways[np.argsort(self.inner.island[tail[gateways]], kind="stable")]
        per_island = np.bincount(self.inner.island[tail[gateways]], minlength=len(self.inner.island))
        islands = self.inner.island[endpoints]
        owner, position = expand((np.cumsum(per_island) - per_island)[islands], per_island[islands])
        link, endpoint = gateways[position], endpoints[owner]
        inner_hops = self.inner.graph.distance(*self.inner.towards(tail[link], endpoint))

        own = np.flatnonzero(self.in_core)
        node = np.concatenate([endpoint, own])
        columns = (
            np.concatenate([link, np.full(len(own), NO_LINK)]),
            np.concatenate([tail[link], own]),
            np.concatenate([beyond[link], core_node[own]]),
            np.concatenate([inner_hops, np.zeros(len(own), np.int64)]),
        )
        order = np.argsort(node * FAR + columns[-1], kind="stable")
        node, hops = node[order], columns[-1][order]
        count = np.bincount(node, minlength=len(self.inner.island))
        first = np.cumsum(count) - count
        nearest_count = np.bincount(node[hops == hops[first[node]]], minlength=len(count))
        return Exits(first, nearest_count, count, *(column[order] for column in columns))


def _in_forwarding_host(host: pl.Series, ends: np.ndarray) -> np.ndarray:
    """For each node, whether its host is cabled straight to another. `ends` are of the links with both in hosts."""
    between = ends[(host[ends[:, 0]] != host[ends[:, 1]]).to_numpy()]
    if not len(between):
        return np.zeros(len(host), bool)
    return host.is_in(host[between.ravel()].implode()).fill_null(False).to_numpy()


def components(tail: np.ndarray, head: np.ndarray, nodes: int) -> np.ndarray:
    """For each node, the first node of its connected component."""
    if not len(tail):
        return np.arange(nodes)
    graph = coo_array((np.ones(len(tail), bool), (tail, head)), shape=(nodes, nodes))
    _, label = csgraph.connected_components(graph, directed=False)
    return np.unique(label, return_index=True)[1][label]


def _rank_within(groups: np.ndarray) -> np.ndarray:
    sizes, ranks = np.bincount(groups), np.empty(len(groups), np.int64)
    ranks[np.argsort(groups, kind="stable")] = expand(np.zeros_like(sizes), sizes)[1]
    return ranks


_TOPOLOGIES: WeakKeyDictionary[Fabric, Topology] = WeakKeyDictionary()
_LATEST: WeakValueDictionary[int, Topology] = WeakValueDictionary()  # By the identity of the table of nodes.


def topology_of(fabric: Fabric) -> Topology:
    """Built once per fabric, which is immutable. One with other rates shares it, while the same links are up."""
    if fabric not in _TOPOLOGIES:
        found = _LATEST.get(id(fabric.nodes))
        if found is None or not found.basis[1].equals(_without_rates(fabric.links)):
            found = _LATEST[id(fabric.nodes)] = Topology(fabric)
        _TOPOLOGIES[fabric] = found
    return _TOPOLOGIES[fabric]


def _without_rates(links: pl.DataFrame) -> pl.DataFrame:
    gbps = pl.col("capacity_gbps")
    is_free = (gbps >= UNLIMITED_GBPS) & (pl.col("latency_us") == 0) & pl.col("internal")
    return links.select("source", "target", "tier", "internal", is_up=gbps > 0, is_free=is_free)
