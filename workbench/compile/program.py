"""The passes, called in order."""

from workbench.compile.background import BackgroundLoad
from workbench.compile.constrain import constrain
from workbench.compile.expand import expand
from workbench.compile.fold import fold, transfers_of
from workbench.compile.lower import Program
from workbench.compile.route import route
from workbench.compile.types import TransferGraph
from workbench.fabric.core import Fabric, check_fabric
from workbench.routing.modes import Routing
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.types import Workload


def transfer_graph(fabric: Fabric, workload: Workload, transport: Transport) -> TransferGraph:
    check_fabric(fabric)
    check_workload(workload)
    return expand(fabric, workload, transport)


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
