"""The one interface behind `routing=`: a fabric, pairs and their demand go in, and shares of links come out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.notices import Notice, assumption
from workbench.routing.detours import has_flat_top
from workbench.routing.modes import MODES, SPRAY, RouteTable, Routing, node_modes
from workbench.routing.routes import Entries, Pairs, Routes, routes_of
from workbench.routing.shortest import shortest_routes
from workbench.routing.spreading import adaptive_routes, sprayed_routes


class Router(Protocol):
    @property
    def hashes(self) -> bool:
        """Whether the seed and the ports can change a route."""

    @property
    def adapts(self) -> bool:
        """Whether links' rates or the demand can change a route. Otherwise only a link's being down does."""

    def routes(self, fabric: Fabric, pairs: Pairs, seed: int) -> Routes:
        """A row for each pair."""

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        """What a result that used these routes has to say about them."""


@dataclass(frozen=True)
class ShortestPaths:
    """Each switch hashes or sprays over its equal next hops."""

    modes: str | Mapping[str, str]
    adapts: bool = False

    @property
    def hashes(self) -> bool:
        return self.modes != "spray"

    def routes(self, fabric: Fabric, pairs: Pairs, seed: int) -> Routes:
        modes = node_modes(fabric, self.modes)
        if isinstance(modes, int) and modes == SPRAY:
            return sprayed_routes(fabric, pairs)
        return shortest_routes(fabric, pairs, modes, seed)

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        if self.modes not in MODES:
            return []
        if any((fabric.nodes[column] != self.modes).any() for column in ("uplink_mode", "downlink_mode")):
            text = f"Routing is {self.modes!r} everywhere, whatever the config's own modes."
            return [assumption("other-routing", text, "routing='configured' uses those.")]
        return []


@dataclass(frozen=True)
class GivenPaths:
    """Each pair follows forwarding tables."""

    tables: RouteTable
    hashes: bool = False
    adapts: bool = False

    def routes(self, fabric: Fabric, pairs: Pairs, seed: int) -> Routes:
        free = np.flatnonzero(pairs.is_free)
        pair, link = self.tables.walk(fabric, pairs.source[free], pairs.target[free])
        walked = Entries(free[pair], link, np.ones(len(pair)))
        return routes_of([walked, pairs.pinned], len(pairs.source), 2 * fabric.links.height)

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        return []


@dataclass(frozen=True)
class Adaptive:
    """Each switch splits traffic so that its ways on are equally busy, and a dragonfly's also takes detours."""

    hashes: bool = False
    adapts: bool = True

    def routes(self, fabric: Fabric, pairs: Pairs, seed: int) -> Routes:
        return adaptive_routes(fabric, pairs)

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        settled = assumption(
            "adaptive-routing",
            "Adaptive routing is taken as settled: each flow keeps one split, which levels the load of all that runs "
            "beside it. Reordering packets costs nothing.",
        )
        detours = "Traffic whose shortest paths are overloaded also takes detours, by way of a third switch."
        return [settled, assumption("detours", detours)] if has_flat_top(fabric) else [settled]


ROUTERS: dict[str, Router] = {name: ShortestPaths(name) for name in (*MODES, "configured")}
"""Every name that `routing=` takes."""
ROUTERS["adaptive"] = Adaptive()


def router_for(routing: Routing) -> Router:
    if isinstance(routing, str):
        return ROUTERS[choose(routing, ROUTERS, "routing")]
    if isinstance(routing, Mapping):
        return ShortestPaths(routing)
    if isinstance(routing, RouteTable):
        return GivenPaths(routing)
    raise WorkbenchError(
        f"routing must be 'ecmp', 'spray', 'adaptive', modes by tier or forwarding tables, not {routing!r}."
    )
