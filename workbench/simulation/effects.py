"""What a transport does to each transfer. The same code runs in numpy for a plain run and in JAX for gradients."""

from typing import NamedTuple

import numpy as np

from workbench.engine.incidence import Array
from workbench.engine.segments import namespace
from workbench.simulation.plan import Plan
from workbench.transport import Transport
from workbench.units import BYTES_PER_S_PER_GBPS, S_PER_US


class Wire(NamedTuple):
    """Per transfer."""

    size_bytes: Array
    rate_cap_gbps: Array
    latency_s: Array


def on_the_wire(plan: Plan, transport: Transport, payload_bytes: Array, hop_latency_us: Array) -> Wire:
    """`hop_latency_us` is the one-way latency of each transfer's slowest hop."""

    def setting(name: str) -> Array:
        return _setting(plan, transport, name)

    transfers = plan.transfers
    overhead = 1 + setting("header_bytes") / setting("payload_bytes")
    window_bytes, rtt_s = setting("window_bytes"), 2 * hop_latency_us * S_PER_US
    xp = namespace(window_bytes, rtt_s, overhead)
    windowed = (window_bytes > 0) & (rtt_s > 0)
    window_gbps = window_bytes * overhead / xp.where(windowed, rtt_s, 1) / BYTES_PER_S_PER_GBPS
    latency_us = setting("startup_us") * (transfers.hops > 0) + transfers.steps * (hop_latency_us + setting("step_us"))
    return Wire(
        payload_bytes * overhead,
        xp.where(windowed, xp.minimum(window_gbps, transfers.rate_cap_gbps), transfers.rate_cap_gbps),
        latency_us * S_PER_US,
    )


def _setting(plan: Plan, transport: Transport, name: str) -> Array:
    """A transport's field for each transfer, or one value if no step has a transport of its own."""
    default = getattr(transport, name)
    own = [getattr(getattr(step.leaf, "transport", None), name, np.nan) for step in plan.steps]
    if np.isnan(own).all():
        return default
    of_transfers = np.array(own)[plan.transfers.step]
    return namespace(default).where(np.isnan(of_transfers), default, np.nan_to_num(of_transfers))
