"""The passes, called in order."""

from dataclasses import replace
from functools import cache

import numpy as np

from workbench.compile.background import BackgroundLoad
from workbench.compile.company import apart_by_company
from workbench.compile.constrain import constrain
from workbench.compile.expand import expand
from workbench.compile.fold import fold, transfers_of
from workbench.compile.guard import quicker_sprayed
from workbench.compile.lower import Program, stated_parameters
from workbench.compile.route import Company, Routed, route
from workbench.compile.types import Folded, TransferGraph
from workbench.fabric.core import Fabric, check_fabric
from workbench.routing.detours import has_flat_top
from workbench.routing.modes import Routing
from workbench.transport import PRESETS, Transport
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload


def transfer_graph(fabric: Fabric, workload: Workload, transport: Transport) -> TransferGraph:
    check_fabric(fabric)
    check_workload(workload)
    # Whether a detour is worth its latency depends on the size.
    by_size = fabric.links["latency_us"].sum() > 0 and has_flat_top(fabric)
    return apart_by_company(expand(fabric, workload, transport), by_size=by_size)


def program_of(
    fabric: Fabric,
    graph: TransferGraph,
    routing: Routing,
    transport: Transport,
    seed: int = 0,
    background: Background | None = None,
    size_bytes: np.ndarray | None = None,
) -> Program:
    """`size_bytes` has the transfers' sizes that adaptive routes are chosen for, if not the stated ones."""
    load = BackgroundLoad(fabric, background, routing, seed)
    routed = route(fabric, graph.patterns, routing, transport, seed, Company(graph, load, size_bytes))
    transfers = transfers_of(graph, routed)

    def program(routes: Routed, transport: Transport, folded: Folded | None = None) -> Program:
        folded = folded or fold(graph, routes, transfers)
        constrained = constrain(routes, transfers, folded, transport, load.queue_for)
        return Program(graph, routes, transfers, folded, constrained, load)

    found = program(routed, transport)
    if routed.hop_routes.split is None or routed.hop_routes.split.is_even:
        return found
    ideal = PRESETS["ideal"]
    sprayed = cache(lambda: program(route(fabric, graph.patterns, "spray", transport, seed), ideal, found.folded))
    given = stated_parameters(fabric, graph, ideal)
    is_sprayed = quicker_sprayed(found, sprayed, given if size_bytes is None else given._replace(size_bytes=size_bytes))
    if not is_sprayed.any():
        return found
    hops = routed.hops
    mixed = routed.hop_routes.with_rows_of(sprayed().routed.hop_routes, is_sprayed[hops.route])
    return program(
        replace(routed, hop_routes=mixed, routes=mixed.grouped(hops.weight, hops.route, routed.count)), transport
    )
