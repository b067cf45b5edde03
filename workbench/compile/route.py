"""The second pass: the links of every hop, found once for each pattern."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from workbench.collectives.stage import Stage
from workbench.compile.background import BackgroundLoad
from workbench.compile.company import crowds
from workbench.compile.types import Hops, Pattern, TransferGraph
from workbench.engine.problem import LOSSY, PACING, PLAIN, Array
from workbench.engine.segments import namespace, segment_sum
from workbench.fabric.core import Fabric
from workbench.fabric.schemas import SCALE_UP
from workbench.limits import check_limit
from workbench.routing import paths
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.routing.routes import LEAST_BYTES, Demand, Entries, Routes, joined
from workbench.routing.topology import directed_ends, topology_of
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


class Company(NamedTuple):
    """What adaptive routing needs to know beside the patterns."""

    graph: TransferGraph
    background: BackgroundLoad
    size_bytes: np.ndarray | None  # (transfers,), if not the stated ones.


def route(
    fabric: Fabric,
    patterns: list[Pattern],
    routing: Routing,
    transport: Transport,
    seed: int,
    company: Company | None = None,
) -> Routed:
    stages = _stages(patterns)
    hop_counts = [len(stage.source) for stage in stages]
    first_hop, first_route = np.cumsum([0, *hop_counts]), np.cumsum([0, *(stage.transfers for stage in stages)])
    first_stage = np.cumsum([0, *(len(pattern.expansion.stages) for pattern in patterns)])

    source, target, port = (_column(stages, name, hop_counts, np.int64) for name in ("source", "target", "port"))
    of_hops = (first + _transfer_of_hops(stage) for stage, first in zip(stages, first_route[:-1], strict=True))
    hops = Hops(source, target, _column(stages, "weight", hop_counts), _joined(of_hops, np.int64))
    pins = [s.pinned._replace(row=s.pinned.row + first) for s, first in zip(stages, first_hop[:-1], strict=True)]
    pairs: dict[str, Any] = {"source": source, "target": target, "port": port}
    if company and router_for(routing).adapts:
        pairs["gbps"] = left_gbps(company.background, patterns, fabric.links["capacity_gbps"].to_numpy())
        pairs["demand"] = partial(_demand, fabric, company, hops, first_stage, first_hop)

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


def transfer_sizes(graph: TransferGraph) -> np.ndarray:
    """(transfers,): the stated payloads."""
    load, route = _transfers(graph)
    return route_column(graph.patterns, "size_bytes")[route] * graph.loads.scale[load]


def hop_bytes(graph: TransferGraph, hops: Hops, size_bytes: Array) -> Array:
    """(hops,): over all runs, given each transfer's size."""
    load, route = _transfers(graph)
    of_routes = segment_sum(size_bytes * _runs(graph)[load], route, route.max() + 1)
    return of_routes[hops.route] * hops.weight + LEAST_BYTES


def left_gbps(background: BackgroundLoad, patterns: list[Pattern], capacity_gbps: Array) -> Array:
    """(queues, directed links): what the background leaves to each queue that is in use, in their order."""
    queues = [background.queue_for({queue}) for queue in sorted({pattern.queue for pattern in patterns})]
    each = [background.available_gbps(capacity_gbps.repeat(2), queue) for queue in queues]
    return namespace(capacity_gbps).stack(each)


def _demand(fabric: Fabric, company: Company, hops: Hops, first_stage: np.ndarray, first_hop: np.ndarray) -> Demand:
    graph, _, size_bytes = company
    topology, patterns = topology_of(fabric), graph.patterns
    stage = np.repeat(np.arange(first_stage[-1]), np.diff(first_hop))
    pattern = np.repeat(np.arange(len(patterns)), np.diff(first_stage))
    is_inside = topology.inner.joins(hops.source, hops.target) | topology.scale_up.joins(hops.source, hops.target)
    crowd, sees = crowds(graph, first_stage, np.bincount(stage, ~is_inside, len(pattern)) > 0)
    queue = np.zeros(sees.shape[0], np.int64)
    queue[crowd] = np.unique([each.queue for each in patterns], return_inverse=True)[1][pattern]
    runs = np.bincount(graph.loads.pattern, _runs(graph), len(patterns))[pattern]
    trips = route_column(patterns, "steps")[hops.route] * runs[stage]
    sent = hop_bytes(graph, hops, transfer_sizes(graph) if size_bytes is None else size_bytes)
    return Demand(sent, trips, crowd[stage], sees, queue)


def _transfers(graph: TransferGraph) -> tuple[np.ndarray, np.ndarray]:
    """Each transfer's load and route."""
    counts = np.array([sum(stage.transfers for stage in pattern.expansion.stages) for pattern in graph.patterns])
    return ranges((counts.cumsum() - counts)[graph.loads.pattern], counts[graph.loads.pattern])


def _runs(graph: TransferGraph) -> np.ndarray:
    """(loads,)"""
    return np.bincount(graph.loads.of_step, graph.tree.passes[graph.tree.step_node], len(graph.loads.pattern))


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
