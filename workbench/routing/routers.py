"""The one interface behind `routing=`: a fabric, pairs and their demand go in, and shares of links come out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.notices import Notice, assumption
from workbench.routing.adaptive import adaptive_routes
from workbench.routing.detours import has_flat_top
from workbench.routing.modes import MODES, RouteTable, Routing, node_modes
from workbench.routing.routes import Entries, joined
from workbench.routing.shortest import shortest_routes


class Pairs(NamedTuple):
    """The traffic to route, with a value per pair in each field."""

    source: np.ndarray  # A row of `fabric.nodes`, as is the next.
    target: np.ndarray
    port: np.ndarray  # What tells connections between the same nodes apart in a hash.
    stage: np.ndarray  # Pairs with the same number send together.
    demand: np.ndarray  # In proportion to its bytes, among the pairs of its stage.


class Shares(NamedTuple):
    """An item is a directed link or, numbered on from those, a bundle of links that many pairs use alike."""

    uses: Entries  # Each pair's share of each item.
    bundles: Entries  # Each bundle's share of each directed link.
    bundle_count: int


class Router(Protocol):
    @property
    def hashes(self) -> bool:
        """Whether the seed and the ports can change a route."""

    @property
    def adapts(self) -> bool:
        """Whether links' rates or the demand can change a route. Otherwise only a link's being down does."""

    def shares(self, fabric: Fabric, pairs: Pairs, seed: int) -> Shares:
        """The routes of pairs whose ends differ."""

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

    def shares(self, fabric: Fabric, pairs: Pairs, seed: int) -> Shares:
        modes = node_modes(fabric, self.modes)
        return Shares(*shortest_routes(fabric, pairs.source, pairs.target, pairs.port, modes, seed))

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

    def shares(self, fabric: Fabric, pairs: Pairs, seed: int) -> Shares:
        pair, link = self.tables.walk(fabric, pairs.source, pairs.target)
        return Shares(Entries(pair, link, np.ones(len(pair))), joined([]), 0)

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        return []


@dataclass(frozen=True)
class Adaptive:
    """Each switch splits traffic by the capacity beyond its next hops, and a dragonfly's also takes detours."""

    hashes: bool = False
    adapts: bool = True

    def shares(self, fabric: Fabric, pairs: Pairs, seed: int) -> Shares:
        return Shares(*adaptive_routes(fabric, pairs.source, pairs.target, pairs.stage, pairs.demand))

    def assumptions(self, fabric: Fabric) -> list[Notice]:
        settled = assumption(
            "adaptive-routing",
            "Adaptive routing is taken as settled: traffic splits by the capacity that each next hop leads to, "
            "at no cost for reordering, and does not move when other traffic starts or stops.",
        )
        detours = "Detours are chosen for each stage of a step by its own traffic, blind to what runs beside it."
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
