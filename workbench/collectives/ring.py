"""Rings and chains, as NCCL lays them over hosts with several GPUs and NICs."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage


def ring(call: Call) -> list[Stage]:
    """A ring per channel. It passes through each host and returns to its own NIC, so it never changes rail."""
    layout = call.layout
    steps = (2 if call.step.kind == "all_reduce" else 1) * (layout.count - 1)
    hops = [layout.around_hosts(layout.channels[layout.group]), layout.to_next_host()]
    return [layout.pipeline(hops, steps / layout.count / layout.channels, steps=steps, overlaps=True)]


def chain(call: Call) -> list[Stage]:
    """A broadcast from each group's first rank: on from host to host on every channel, and through each host."""
    layout = call.layout
    inside = layout.along_hosts()
    from_root = layout.channels[layout.group] * (inside.target > inside.source)
    inside = inside._replace(weight=np.where(layout.host_place[layout.host] == 0, from_root, inside.weight))
    following = layout.host_place + 1
    across = layout.between_hosts(np.where(following < layout.hosts[layout.host_group], following, -1))
    return [layout.pipeline([inside, across], 1 / layout.channels, steps=layout.count - 1)]
