"""What a run assumes or ignores, for the result's warnings."""

import numpy as np

from workbench.compile.types import TransferGraph
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.routing.routers import router_for
from workbench.transport import PRESETS, Transport
from workbench.wording import counted
from workbench.workload.background import Background
from workbench.workload.types import Flows, Traffic


def assumptions(
    fabric: Fabric, graph: TransferGraph, routing: Routing, transport: Transport, background: Background | None
) -> list[str]:
    parts = graph.parts.objects
    notes = [*fabric.notices, *(warning for part in reversed(parts) for warning in part.notices)]
    notes += [warning for pattern in graph.patterns for warning in pattern.expansion.warnings]
    notes.append(
        "Flow model: rates are max-min fair and settle at once. Buffers, queueing delay, loss and the transients of "
        "congestion control are not modelled."
    )
    uses = np.bincount(graph.tree.part, minlength=len(parts)).tolist()
    traffic = [(part, count) for part, count in zip(parts, uses, strict=True) if isinstance(part, Traffic)]
    for used in dict.fromkeys(step.transport or transport for step, _ in traffic):
        if used == PRESETS["ideal"]:
            notes.append("The transport is ideal: no headers, start-up time or window limit.")
        elif used == PRESETS.get(used.name):
            notes.append(f"The {used.name!r} preset holds typical values, not this cluster's. wb.calibrate fits them.")
    own = sum(count for step, count in traffic if step.transport and step.transport != transport)
    if own and transport != PRESETS["ideal"]:
        notes.append(f"A step's own transport takes the place of {transport.name!r} in {counted(own, 'step')}.")
    notes += router_for(routing).assumptions(fabric)
    tables = [(step.table, count) for step, count in traffic if isinstance(step, Flows)]
    if to_self := sum(count * int((table["source"] == table["target"]).sum()) for table, count in tables):
        notes.append(f"A flow from a node to itself uses no link, which applies to {counted(to_self, 'flow')}.")
    if any(step.queue for step, _ in traffic) and (background is None or background.scheduler == "fifo"):
        notes.append("QoS queues have no effect without background traffic under a priority or round-robin scheduler.")
    if background is not None and not background.table.is_empty():
        notes.append("Background traffic never backs off, and loads every link of its route even past a full one.")
        if (background.table["duty"] < 1).any():
            notes.append("Bursts are averaged over time, which holds for transfers that last many bursts.")
    return list(dict.fromkeys(notes))
