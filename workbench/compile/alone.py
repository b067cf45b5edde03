"""Times the candidates of `algorithm="auto"`. Each is one transfer a group, so it needs no kernel."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Expansion
from workbench.collectives.tuning import Timer
from workbench.compile.lower import hop_latency_us
from workbench.compile.route import route
from workbench.compile.types import Pattern
from workbench.transport.effects import Effects


def timer_for(call: Call, expansions: list[Expansion]) -> Timer:
    routed = route(call.fabric, [Pattern(each, None, 0) for each in expansions], "spray", call.transport, 0)
    capacity_gbps, latency_us = (call.fabric.links[name].to_numpy() for name in ("capacity_gbps", "latency_us"))
    wire = Effects(routed, call.transport, capacity_gbps, hop_latency_us(routed, latency_us), 0.0)
    per_byte, routes = routed.trait("size_bytes"), np.arange(routed.count)
    return lambda size_bytes: wire.alone_s(per_byte * size_bytes, routes).reshape(len(expansions), -1)
