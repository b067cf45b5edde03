"""Rings and chains, as NCCL lays them over hosts with several GPUs and NICs."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage


def ring(call: Call) -> list[Stage]:
    """A ring per lane. It passes through each host and returns to its own NIC, so it never changes rail."""
    layout = call.layout
    laps = 2 if call.step.kind == "all_reduce" else 1
    steps = laps * (layout.count - 1)
    hops = layout.in_rank_order(layout.around_hosts(layout.lanes[layout.group]), layout.to_next_host())
    # With one rank a host, no step inside the host hides the posting of the next send.
    posts = steps * (layout.widest == 1)
    size = steps / layout.count / layout.lanes
    return [layout.pipeline(hops, size, steps=steps, laps=laps, posts=posts, overlaps=True, is_ring=True)]


def chain(call: Call) -> list[Stage]:
    """A broadcast from each group's first rank: on from host to host on every lane, and through each host."""
    layout = call.layout
    inside = layout.along_hosts()
    from_root = layout.lanes[layout.group] * (inside.target > inside.source)
    inside = inside._replace(weight=np.where(layout.host_place[layout.host] == 0, from_root, inside.weight))
    following = layout.host_place + 1
    across = layout.between_hosts(np.where(following < layout.hosts[layout.host_group], following, -1))
    return [layout.pipeline(layout.in_rank_order(inside, across), 1 / layout.lanes, steps=layout.count - 1, laps=1)]
