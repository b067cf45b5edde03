"""What a run assumes or ignores, for the result's warnings."""

from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.schedule import Step
from workbench.transport import PRESETS, Transport
from workbench.units import counted
from workbench.workload.background import Background
from workbench.workload.types import Flows, Traffic


def assumptions(
    fabric: Fabric, steps: list[Step], routing: Routing, transport: Transport, background: Background | None
) -> list[str]:
    notes = [*fabric.warnings, *(warning for step in steps for warning in step.expansion.warnings)]
    notes.append(
        "Flow model: rates are max-min fair and settle at once. Buffers, queueing delay, loss and the transients of "
        "congestion control are not modelled."
    )
    traffic = [step.leaf for step in steps if isinstance(step.leaf, Traffic)]
    if any((leaf.transport or transport) == Transport() for leaf in traffic):
        notes.append("The transport is ideal: no headers, start-up time or window limit.")
    for used in (leaf.transport or transport for leaf in traffic):
        if used.name != "ideal" and used == PRESETS.get(used.name):
            notes.append(f"The {used.name!r} preset holds typical values, not this cluster's. wb.calibrate fits them.")
    own = [leaf.transport for leaf in traffic if leaf.transport and leaf.transport != transport]
    if own and transport != Transport():
        notes.append(f"A step's own transport takes the place of {transport.name!r} in {counted(len(own), 'step')}.")
    modes = fabric.nodes.select("uplink_mode", "downlink_mode").unpivot()["value"].drop_nulls()
    if isinstance(routing, str) and routing.lower() != "configured" and (modes != routing.lower()).any():
        notes.append(f"Routing is {routing!r} everywhere; routing='configured' would use the config's own modes.")
    tables = [leaf.table for leaf in traffic if isinstance(leaf, Flows)]
    if to_self := sum(int((table["source"] == table["target"]).sum()) for table in tables):
        notes.append(f"A flow from a node to itself uses no link, which applies to {counted(to_self, 'flow')}.")
    if any(leaf.queue for leaf in traffic) and (background is None or background.scheduler == "fifo"):
        notes.append("QoS queues have no effect without background traffic under a priority or round-robin scheduler.")
    if background is not None and not background.table.is_empty():
        notes.append("Background traffic never backs off, and loads every link of its route even past a full one.")
        if (background.table["duty"] < 1).any():
            notes.append("Bursts are averaged over time, which holds for transfers that last many bursts.")
    return list(dict.fromkeys(notes))
