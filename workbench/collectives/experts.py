"""DeepEP's two ways to take tokens to their experts. A buffer holds a copy of a rank's tokens for each expert."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.layout import Sends, joined
from workbench.collectives.stage import Stage
from workbench.engine.segments import segment_max
from workbench.limits import check_limit
from workbench.routing.hops import expand
from workbench.workload.experts import copies_to_hosts
from workbench.workload.types import TokenSpread


def low_latency(call: Call) -> list[Stage]:
    """Every copy goes straight to its expert's GPU."""
    layout, senders = call.layout, _senders(call)
    check_limit("flows", len(senders) * call.count, f"An expert exchange of {call.count:,} ranks")
    sender, target = expand(layout.group[senders] * call.count, np.full(len(senders), call.count))
    source = senders[sender]
    return [_stage(call, [Sends(source, target, (source != target) / call.count)], forwards=False)]


def normal(call: Call) -> list[Stage]:
    """One copy goes to the GPU in the sender's place on each host, which hands it to the GPUs that need it."""
    layout, senders, spread = call.layout, _senders(call), _spread(call)
    hosts = layout.hosts[layout.group[senders]]
    check_limit("flows", hosts.sum() + (layout.width**2).sum(), f"An expert exchange of {call.count:,} ranks")
    to_host, to_gpu = copies_to_hosts(spread, layout.width, layout.host_group)
    sender, host = expand(layout.first_host[layout.group[senders]], hosts)
    source = senders[sender]
    relay = layout.first_rank[host] + layout.place[source] % layout.width[host]
    across = Sends(source, relay, to_host[host] * (source != relay) / spread.experts_per_token)
    served = np.bincount(relay, minlength=len(layout.rows))
    relay, target = expand(layout.first_rank[layout.host], layout.width[layout.host] * (served > 0))
    copies = served[relay] * to_gpu[layout.host[relay]] * (relay != target)
    return [_stage(call, [across, Sends(relay, target, copies / spread.experts_per_token)], forwards=True)]


def _spread(call: Call) -> TokenSpread:
    assert call.step.spread is not None
    return call.step.spread


def _senders(call: Call) -> np.ndarray:
    """Positions in `Layout.rows`."""
    places = _spread(call).senders
    if places is None:
        return np.arange(call.ranks.size)
    return np.flatnonzero(np.isin(call.layout.rows, call.ranks[:, places]))


def _stage(call: Call, parts: list[Sends], *, forwards: bool) -> Stage:
    """A group competes for a link as its messages between hosts would, so the largest of those has a weight of 1."""
    layout, hops = call.layout, joined(parts)
    group, groups = layout.group[hops.source], len(layout.hosts)
    counts = (layout.host[hops.source] != layout.host[hops.target]) | (layout.hosts[group] == 1)
    size = segment_max(np.asarray(hops.weight) * counts, group, groups)
    hops = hops._replace(weight=hops.weight / size[group])
    relayed = (layout.hosts > 1) & (layout.widest > 1) & forwards
    each = call.peer_connections(layout.hosts - 1)
    return layout.stage(hops.reversed() if _spread(call).returns else hops, size, each, scale_up_steps=relayed)
