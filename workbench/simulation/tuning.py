"""`algorithm="auto"`: the quickest algorithm for one collective."""

from dataclasses import replace

from workbench.errors import RoutingError
from workbench.fabric.core import Fabric
from workbench.simulation.collectives import candidates
from workbench.simulation.lowering import lower, stated_parameters, unhindered_s
from workbench.simulation.plan import Plan
from workbench.transport import Transport
from workbench.workload.types import Collective


def quickest_algorithm(step: Collective, fabric: Fabric, transport: Transport) -> str:
    """Like NCCL's tuner, this judges one group alone and knows nothing of hash collisions or other traffic."""
    first, *others = names = candidates(step, fabric, transport)
    if not others:
        return first
    alone = replace(step, ranks=step.ranks[: step.group_size], groups=1, queue=0)
    times_s = {}
    for name in names:
        try:
            plan = Plan(fabric, replace(alone, algorithm=name), "spray", transport, 0, None)
        except RoutingError:  # No SHARP tree may span the ranks. If no ring does either, the run itself says so.
            continue
        quantities = lower(plan, stated_parameters(plan))  # Each candidate is one transfer, so it needs no engine.
        times_s[name] = float((unhindered_s(quantities) + quantities.latency).max())
    return min(times_s, key=times_s.__getitem__, default=first)
