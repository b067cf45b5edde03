"""The pipelined algorithms, as NCCL lays them over hosts with several GPUs and NICs.

Each is one transfer per group. Its size is what one connection between hosts carries, so that it competes for a link
as one flow does. docs/collectives.md derives every weight.
"""

from typing import Any

import numpy as np

from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.routing.hops import expand
from workbench.routing.routes import Entries
from workbench.routing.topology import directed_ends
from workbench.simulation.layout import Hops, Layout
from workbench.simulation.sharp_tree import sharp_tree_edges
from workbench.simulation.stages import STRIPED, Stage


def ring(layout: Layout, size_bytes: float, laps: int) -> Stage:
    """A ring per channel. It passes through each host and returns to its own NIC, so it never changes rail."""
    steps = laps * (layout.count - 1)
    hops = [layout.around_hosts(layout.channels[layout.group]), _next_host(layout)]
    return layout.pipeline(hops, size_bytes * steps / layout.count / layout.channels, steps=steps, overlaps=True)


def chain(layout: Layout, size_bytes: float) -> Stage:
    """A broadcast from each group's first rank: on from host to host on every channel, and through each host."""
    inside = layout.along_hosts()
    from_root = layout.channels[layout.group] * (inside.target > inside.source)
    inside = inside._replace(weight=np.where(layout.host_place[layout.host] == 0, from_root, inside.weight))
    following = layout.host_place + 1
    across = layout.between_hosts(np.where(following < layout.hosts[layout.host_group], following, -1))
    return layout.pipeline([inside, across], size_bytes / layout.channels, steps=layout.count - 1)


def hierarchical(layout: Layout, size_bytes: float) -> list[Stage]:
    """Reduce-scatter inside each host, a ring across hosts on each channel, then all-gather inside each host."""
    inside = layout.around_hosts(1 - 1 / layout.width[layout.host])
    local = layout.pipeline([inside], size_bytes, steps=layout.widest - 1, overlaps=True)
    steps = 2 * (layout.hosts - 1)
    share = steps / layout.hosts / layout.channels
    return [local, layout.pipeline([_next_host(layout)], size_bytes * share, steps=steps, overlaps=True), local]


def tree(layout: Layout, size_bytes: float) -> Stage:
    """Two binary trees over the hosts, each with half the buffer, and a chain up and down inside each host."""
    inside = layout.along_hosts()
    inside = inside._replace(weight=2 * inside.weight)
    traits = {"scale_up_steps": 2 * (layout.widest - 1), "merges": layout.hosts > 2}
    return _double_tree(layout, [inside, inside.reversed()], size_bytes, **traits)


def nvls_tree(layout: Layout, size_bytes: float) -> Stage:
    """Each host's scale-up switch reduces and multicasts; the two trees join the hosts, if there are several."""
    inside = _reduce_in_hosts(layout, 2 * layout.channels, nvls=True)
    return _double_tree(layout, [inside], size_bytes, scale_up_steps=2, nvls=True)


def sharp(layout: Layout, size_bytes: float, fabric: Fabric, job: Any, *, nvls: bool) -> Stage:
    """Each host reduces; then each channel's part goes once up a tree of switches and once down it."""
    links, group, depth = [], [], np.ones(len(layout.hosts))
    for number in np.flatnonzero(layout.hosts > 1):
        first_ranks = layout.first_rank[layout.host_group == number]
        for channel in range(layout.channels[number]):
            upward, cables = sharp_tree_edges(fabric, layout.rows[first_ranks + channel], job)
            links += [upward, upward ^ 1]
            group.append(np.full(2 * len(upward), number))
            depth[number] = max(depth[number], cables)
    link = np.concatenate(links)
    inside = _reduce_in_hosts(layout, layout.channels, nvls=nvls)
    used = np.asarray(inside.weight) > 0
    tail, head = directed_ends(fabric)
    return Stage(
        source=np.concatenate([tail[link], layout.rows[inside.source[used]]]),
        target=np.concatenate([head[link], layout.rows[inside.target[used]]]),
        weight=np.concatenate([np.ones(len(link)), np.asarray(inside.weight)[used]]),
        transfer=np.concatenate([*group, layout.group[used]]),
        pinned=Entries(np.arange(len(link)), link, np.ones(len(link))),
        size_bytes=size_bytes / layout.channels,
        steps=2 * (layout.hosts > 1),
        switch_steps=2 * (depth - 1),
        scale_up_steps=2 * (layout.widest > 1),
        fills=True,
        nvls=nvls,
        sharp=True,
        port=STRIPED,
    )


def pxn(layout: Layout, size_bytes: float) -> Stage:
    """All-to-all that changes rail inside the sending host, then sends each peer one message for the whole host."""
    hosts = layout.hosts[layout.group]
    check_limit("flows", hosts.sum() + (layout.width**2).sum(), f"An all-to-all of {layout.count:,} ranks")
    target, host = expand(layout.first_host[layout.group], hosts)
    source = layout.first_rank[host] + layout.place[target] % layout.width[host]
    across = Hops(source, target, layout.width[host] * (source != target) / layout.widest[layout.group[target]])
    sender, relay = expand(layout.first_rank[layout.host], layout.width[layout.host])
    inside = Hops(sender, relay, np.bincount(source)[relay] * (sender != relay) / layout.widest[layout.group[sender]])
    size = size_bytes / layout.count * layout.widest
    return layout.pipeline([inside, across], size, steps=layout.hosts - 1, scale_up_steps=1, overlaps=True)


def _next_host(layout: Layout) -> Hops:
    return layout.between_hosts((layout.host_place + 1) % layout.hosts[layout.host_group])


def _reduce_in_hosts(layout: Layout, parts: np.ndarray, *, nvls: bool) -> Hops:
    """The load of an all-reduce on each GPU's scale-up link, in `parts` of the buffer, as a hop to the next GPU."""
    share = 1 / layout.width[layout.host]
    return layout.around_hosts((1 + share if nvls else 2 * (1 - share)) * parts[layout.group])


def _double_tree(layout: Layout, inside: list[Hops], size_bytes: float, **traits: Any) -> Stage:
    """The second tree is the first mirrored, or shifted if the count is odd, so that its leaves are the inner hosts."""
    place, hosts = layout.host_place, layout.hosts[layout.host_group]
    is_even = hosts % 2 == 0
    parent = _parent(np.where(is_even, hosts - 1 - place, (place - 1) % hosts), hosts)
    second = np.where(parent < 0, -1, np.where(is_even, hosts - 1 - parent, (parent + 1) % hosts))
    upward = [layout.between_hosts(parents) for parents in (_parent(place, hosts), second)]
    return layout.pipeline(
        [*inside, *upward, *(hops.reversed() for hops in upward)],
        size_bytes / 2 / layout.channels,
        steps=2 * np.ceil(np.log2(layout.hosts)),
        fills=True,
        **traits,
    )


def _parent(place: np.ndarray, count: np.ndarray) -> np.ndarray:
    """In the tree whose leaves are the odd places and whose levels are the places' lowest set bits; -1 at the root."""
    bit = place & -place
    above = (place ^ bit) | (bit << 1)
    return np.where(place == 0, -1, np.where(above < count, above, place ^ bit))
