"""The second pass: the links of every hop, found once for each pattern."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from workbench.collectives.stage import Stage
from workbench.compile.types import Hops, Pattern
from workbench.engine.problem import LOSSY, PACING, PLAIN
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP
from workbench.limits import check_limit
from workbench.routing import paths
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.routing.routes import Entries, Routes, joined
from workbench.routing.topology import directed_ends
from workbench.transport import Transport
from workbench.transport.effects import Legs


@dataclass(frozen=True, eq=False)
class Routed:
    """From `route`. The stages of all patterns lie end to end, and so do their hops and their routes.

    What only some transports need is found when it is first used, so the ideal one pays for none of it.
    """

    fabric: Fabric
    patterns: list[Pattern]
    first_stage: np.ndarray  # (patterns + 1,)
    first_route: np.ndarray  # (stages + 1,)
    hops: Hops
    hop_routes: Routes  # A row per hop.
    routes: Routes

    @property
    def count(self) -> int:
        return int(self.first_route[-1])

    @cached_property
    def pattern(self) -> np.ndarray:
        """(routes,)"""
        return np.repeat(np.arange(len(self.patterns)), np.diff(self.first_route[self.first_stage]))

    @cached_property
    def own_transports(self) -> list[Transport | None]:
        return [pattern.transport for pattern in self.patterns]

    @cached_property
    def hop_count(self) -> np.ndarray:
        """(routes,)"""
        return np.bincount(self.hops.route, minlength=self.count)

    @cached_property
    def _traits(self) -> dict[str, np.ndarray]:
        return {}

    def trait(self, name: str) -> np.ndarray:
        """(routes,): a field of `Stage`."""
        if name not in self._traits:
            self._traits[name] = route_column(self.patterns, name)
        return self._traits[name]

    @cached_property
    def legs(self) -> Legs:
        stages = _stages(self.patterns)
        leg = _column(stages, "leg", [len(stage.source) for stage in stages], np.int64)
        return Legs.of(leg, self.hops.route, self.hop_is_inside)

    @cached_property
    def link_role(self) -> np.ndarray:
        """(directed links,): PLAIN inside a host or scale-up domain, PACING for a host's cable, and else LOSSY."""
        links, in_host = self.fabric.links, self.fabric.nodes["host"].is_not_null().to_numpy()[self.fabric.link_ends]
        inside = (in_host[:, 0] & links["internal"].to_numpy()) | (links["tier"] == SCALE_UP).to_numpy()
        return np.where(inside, PLAIN, np.where(in_host[:, 0] | in_host[:, 1], PACING, LOSSY)).astype(np.int8).repeat(2)

    @cached_property
    def hop_is_inside(self) -> np.ndarray:
        """(hops,): whether it stays inside a host."""
        return self.hop_routes.path_sums((self.link_role != PLAIN) * 1.0) == 0

    @cached_property
    def leaves_host(self) -> np.ndarray:
        """(routes,): whether any of its hops does."""
        return np.bincount(self.hops.route, ~self.hop_is_inside, self.count) > 0

    @cached_property
    def nic_weights(self) -> coo_array:
        """(routes, directed links), as are the next two."""
        return _weights_on(self.routes, self.link_role == PACING)

    @cached_property
    def scale_up_weights(self) -> coo_array:
        return _weights_on(self.routes, self.link_role == PLAIN)

    @cached_property
    def sharp_weights(self) -> coo_array:
        """Between switches, for the routes of SHARP trees alone."""
        uses = csr_array(self.routes.uses * self.trait("sharp")[:, None])
        uses.eliminate_zeros()
        return _weights_on(Routes(uses, self.routes.spread), self.link_role == LOSSY)

    def ends_crossing(self, link: int) -> tuple[str, str]:
        """The names of the sender and the receiver of one hop that crosses a directed link."""
        crossing = self.hop_routes.path_sums(np.arange(len(directed_ends(self.fabric)[0])) == link)
        hop, names = np.flatnonzero(crossing)[0], self.fabric.nodes["node"]
        return names[int(self.hops.source[hop])], names[int(self.hops.target[hop])]


def route(fabric: Fabric, patterns: list[Pattern], routing: Routing, transport: Transport, seed: int) -> Routed:
    stages = _stages(patterns)
    hop_counts = [len(stage.source) for stage in stages]
    first_hop, first_route = np.cumsum([0, *hop_counts]), np.cumsum([0, *(stage.transfers for stage in stages)])
    first_stage = np.cumsum([0, *(len(pattern.expansion.stages) for pattern in patterns)])

    source, target, port = (_column(stages, name, hop_counts, np.int64) for name in ("source", "target", "port"))
    of_hops = (first + _transfer_of_hops(stage) for stage, first in zip(stages, first_route[:-1], strict=True))
    hops = Hops(source, target, _column(stages, "weight", hop_counts), _joined(of_hops, np.int64))
    pins = [s.pinned._replace(row=s.pinned.row + first) for s, first in zip(stages, first_hop[:-1], strict=True)]
    pairs: dict[str, Any] = {"source": source, "target": target, "port": port}
    if router_for(routing).adapts:
        demand = hops.weight * route_column(patterns, "size_bytes")[hops.route]
        pairs |= {"stage": np.repeat(np.arange(len(stages)), hop_counts), "demand": demand}

    of_patterns = np.array([(pattern.transport or transport).queue_pairs for pattern in patterns])
    is_split = (of_patterns > 1).any() or any(np.any(stage.connections != 1) for stage in stages)
    if router_for(routing).hashes and is_split:
        draws = of_patterns.repeat(np.diff(first_hop[first_stage])) * _column(stages, "connections", hop_counts)
        check_limit("flows", draws.sum(), "The workload, with all its channels and queue pairs,")
        counts = draws.astype(np.int64)
        hop_routes = _by_queue_pairs(fabric, pairs, joined(pins), counts, routing, seed)
    else:
        hop_routes = paths.route(fabric, **pairs, routing=routing, seed=seed, pinned=joined(pins))
    routes = hop_routes.grouped(hops.weight, hops.route, first_route[-1])
    return Routed(fabric, patterns, first_stage, first_route, hops, hop_routes, routes)


def route_column(patterns: list[Pattern], name: str) -> np.ndarray:
    """(routes,): a field of `Stage`."""
    stages = _stages(patterns)
    return _column(stages, name, [stage.transfers for stage in stages])


def _by_queue_pairs(
    fabric: Fabric, pairs: dict[str, Any], pinned: Entries, counts: np.ndarray, routing: Routing, seed: int
) -> Routes:
    """A row per hop. Each of its queue pairs is routed by itself and carries an equal part."""
    counts[pinned.row] = 1
    hop, nth = ranges(np.zeros_like(counts), counts)
    pairs = {name: values[hop] for name, values in pairs.items()}
    pairs["port"] ^= nth << 16
    pinned = pinned._replace(row=(np.cumsum(counts) - counts)[pinned.row])
    each = paths.route(fabric, **pairs, routing=routing, seed=seed, pinned=pinned)
    return each.grouped(1 / counts[hop], hop, len(counts))


def _weights_on(routes: Routes, wanted: np.ndarray) -> coo_array:
    spread = csr_array(routes.spread * wanted)
    spread.eliminate_zeros()
    return (routes.uses @ spread).tocoo()


def _stages(patterns: list[Pattern]) -> list[Stage]:
    return [stage for pattern in patterns for stage in pattern.expansion.stages]


def _transfer_of_hops(stage: Stage) -> np.ndarray:
    return np.arange(len(stage.source)) if stage.transfer is None else stage.transfer


def _column(stages: list[Stage], name: str, lengths: list[int], dtype: Any = np.float64) -> np.ndarray:
    column, first = np.empty(sum(lengths), dtype), 0
    for stage, length in zip(stages, lengths, strict=True):
        column[first : first + length] = getattr(stage, name)
        first += length
    return column


def _joined(parts: Iterable[np.ndarray], dtype: Any) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *parts], dtype=dtype, casting="unsafe")
