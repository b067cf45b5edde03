"""The passes, called in order."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Expansion
from workbench.collectives.tuning import Timer
from workbench.compile.background import BackgroundLoad
from workbench.compile.constrain import constrain
from workbench.compile.expand import NO_TRAFFIC, expand, parts_of, tree_of
from workbench.compile.fold import fold, transfers_of
from workbench.compile.lower import Program, lower, stated_parameters, unhindered
from workbench.compile.route import route
from workbench.compile.types import Loads, Pattern, TransferGraph
from workbench.fabric.core import Fabric, check_fabric
from workbench.routing.modes import Routing
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload


def transfer_graph(fabric: Fabric, workload: Workload, transport: Transport) -> TransferGraph:
    check_fabric(fabric)
    check_workload(workload)
    return expand(fabric, workload, transport, _timer_for)


def program_of(
    fabric: Fabric,
    graph: TransferGraph,
    routing: Routing,
    transport: Transport,
    seed: int = 0,
    background: Background | None = None,
) -> Program:
    routed = route(fabric, graph.patterns, routing, transport, seed)
    transfers = transfers_of(graph, routed)
    folded = fold(graph, routed, transfers)
    load = BackgroundLoad(fabric, background, routing, seed)
    constrained = constrain(routed, transfers, folded, transport, load.queue_for)
    return Program(graph, routed, transfers, folded, constrained, load)


def _timer_for(call: Call, expansion: Expansion) -> Timer:
    """Each candidate of `algorithm="auto"` is one transfer, so it needs no kernel."""
    parts, one = parts_of(call.step), np.ones(1, np.int64)
    patterns = [NO_TRAFFIC, Pattern(expansion, None, 0)]
    graph = TransferGraph(parts, tree_of(parts), patterns, one, Loads(one, np.ones(1), np.zeros(1, np.int64)))
    program = program_of(call.fabric, graph, "spray", call.transport)
    per_byte = stated_parameters(call.fabric, graph, call.transport)

    def time_s(size_bytes: float) -> float:
        quantities = lower(program, per_byte._replace(size_bytes=per_byte.size_bytes * size_bytes))
        return float((unhindered(quantities).busy + quantities.latency).max())

    return time_s
