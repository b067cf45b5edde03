"""The parts of a route that lie inside hosts, where a subnet manager's tables have no say."""

import numpy as np
import polars as pl
from scipy.sparse import coo_array, csgraph

from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP
from workbench.routing.topology import directed_ends

Hops = tuple[np.ndarray, np.ndarray]
"""The pair and the directed link of each hop."""


class InsideHosts:
    """`nic` holds, for each node, the nearest node of its host that has a live cable; or itself, if none has."""

    def __init__(self, fabric: Fabric) -> None:
        tail, self._head = directed_ends(fabric)
        count, in_host = fabric.nodes.height, fabric.nodes["host"].is_not_null().to_numpy()
        kinds = fabric.links.select(
            live=pl.col("capacity_gbps") > 0, scale_up=pl.col("tier") == SCALE_UP, inner="internal"
        )
        live, scale_up, inner = np.repeat(kinds.to_numpy(), 2, axis=0).T
        inner = (inner & in_host[tail]) | scale_up

        self._to_switch = np.full(count, -1)
        rising = np.flatnonzero(live & scale_up & (fabric.nodes["kind"] == "endpoint").to_numpy()[tail])
        self._to_switch[tail[rising]] = rising

        self.nic, self._to_nic = np.arange(count), np.full(count, -1)
        links, cabled = np.flatnonzero(live & inner), np.unique(tail[live & ~inner])
        if len(links) and len(cabled):
            graph = coo_array((np.ones(len(links)), (tail[links], self._head[links])), shape=(count, count))
            _, closer, nic = csgraph.dijkstra(
                graph.tocsr(), indices=cabled, unweighted=True, min_only=True, return_predecessors=True
            )
            self.nic = np.where(nic >= 0, nic, self.nic)
            towards = links[self._head[links] == closer[tail[links]]]
            self._to_nic[tail[towards]] = towards

    def joins(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Whether each pair hangs from one scale-up switch."""
        up, down = self._to_switch[sources], self._to_switch[targets]
        return (up >= 0) & (down >= 0) & (self._head[up] == self._head[down])

    def across(self, pair: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> list[Hops]:
        """The hops of pairs that `joins` holds for."""
        return [(pair, self._to_switch[sources[pair]]), (pair, self._to_switch[targets[pair]] ^ 1)]

    def out_of(self, pair: np.ndarray, nodes: np.ndarray) -> list[Hops]:
        """The hops from each pair's node to its NIC."""
        hops, at = [], nodes[pair]
        while (going := self._to_nic[at] >= 0).any():
            pair, link = pair[going], self._to_nic[at[going]]
            hops.append((pair, link))
            at = self._head[link]
        return hops

    def into(self, pair: np.ndarray, nodes: np.ndarray) -> list[Hops]:
        """The hops from the NIC to each pair's node."""
        return [(pairs, links ^ 1) for pairs, links in reversed(self.out_of(pair, nodes))]
