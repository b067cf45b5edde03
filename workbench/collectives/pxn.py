"""NCCL's all-to-all for hosts with several GPUs and NICs."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.layout import Sends, joined
from workbench.collectives.stage import Stage
from workbench.limits import check_limit
from workbench.routing.hops import expand


def pxn(call: Call) -> list[Stage]:
    """All-to-all that changes rail inside the sending host, then sends each peer one message for the whole host."""
    layout = call.layout
    hosts = layout.hosts[layout.group]
    check_limit("flows", hosts.sum() + (layout.width**2).sum(), f"An all-to-all of {layout.count:,} ranks")
    target, host = expand(layout.first_host[layout.group], hosts)
    source = layout.first_rank[host] + layout.place[target] % layout.width[host]
    across = Sends(source, target, layout.width[host] * (source != target) / layout.widest[layout.group[target]])
    sender, relay = expand(layout.first_rank[layout.host], layout.width[layout.host])
    inside = Sends(sender, relay, np.bincount(source)[relay] * (sender != relay) / layout.widest[layout.group[sender]])
    each = call.peer_connections(layout.hosts - 1)
    # No message waits for another's journey, so a cable's delay counts once.
    traits = {"steps": layout.hosts > 1, "posts": layout.count - layout.widest, "scale_up_steps": 1, "overlaps": True}
    return [layout.stage(joined([inside, across]), layout.widest / layout.count, each, channels=each, **traits)]
