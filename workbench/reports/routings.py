"""Routings as a reader knows them: what each is called, what it does, and which fabrics have it."""

import polars as pl

from workbench.errors import choose
from workbench.fabric.core import Fabric
from workbench.routing.modes import MODES, Routing, routing_name
from workbench.routing.routers import ROUTERS

EXPLAINED = {
    "adaptive": (
        "Adaptive routing",
        "Packets take all paths, in proportion to the room on each, so they avoid a slow or missing cable. Found in "
        "InfiniBand with adaptive routing turned on, Spectrum-X, Slingshot, and senders that spray and react to "
        "trimmed packets, as in Ultra Ethernet.",
    ),
    "spray": (
        "Spraying",
        "Each flow's packets are dealt evenly over all shortest paths, blind to their load and rate. Found in "
        "lossless Ethernet that balances packet by packet.",
    ),
    "ecmp": (
        "ECMP",
        "Each flow stays on one path, picked by a hash, so flows can collide. A hash seed is one draw of that luck. "
        "Found in most Ethernet and RoCE fabrics; InfiniBand without adaptive routing is static too, by planned "
        "tables.",
    ),
    "ecmp_3_tuple": (
        "3-tuple ECMP",
        "All flows between two hosts stay on one path, picked by a hash. A hash seed is one draw of that luck. "
        "Found in Ethernet switches that hash on addresses and protocol alone.",
    ),
}
"""The term for each mode, and its meaning."""


def modes_used(fabric: Fabric, routing: Routing) -> list[str]:
    """The modes that a routing comes to on a fabric; none for forwarding tables."""
    if isinstance(routing, dict):
        return list(dict.fromkeys(choose(mode, MODES, "routing mode") for mode in routing.values()))
    if not isinstance(routing, str):
        return []
    if (mode := choose(routing, ROUTERS, "routing")) != "configured":
        return [mode]
    stated = pl.concat([fabric.nodes["uplink_mode"], fabric.nodes["downlink_mode"]]).drop_nulls()
    return stated.unique(maintain_order=True).to_list() or ["ecmp"]


def resolved_name(fabric: Fabric, routing: Routing) -> str:
    """As `routing_name`, but a config's own routing is named by its mode where it has only one."""
    modes = modes_used(fabric, routing)
    return modes[0] if isinstance(routing, str) and len(modes) == 1 else routing_name(routing)
