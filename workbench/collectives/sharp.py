"""An all-reduce in the network's switches."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.sharp_tree import sharp_tree_edges
from workbench.collectives.stage import STRIPED, Stage
from workbench.routing.routes import Entries
from workbench.routing.topology import directed_ends


def sharp(call: Call) -> list[Stage]:
    """Each host reduces; then each channel's part goes once up a tree of switches and once down it."""
    layout, fabric, job, nvls = call.layout, call.fabric, call.step.tree, call.transport.nvls
    links, group, depth = [], [], np.ones(len(layout.hosts))
    for number in np.flatnonzero(layout.hosts > 1):
        first_ranks = layout.first_rank[layout.host_group == number]
        for channel in range(layout.channels[number]):
            upward, cables = sharp_tree_edges(fabric, layout.rows[first_ranks + channel], job)
            links += [upward, upward ^ 1]
            group.append(np.full(2 * len(upward), number))
            depth[number] = max(depth[number], cables)
    link = np.concatenate(links)
    inside = layout.reduce_in_hosts(layout.channels, nvls=nvls)
    used = np.asarray(inside.weight) > 0
    tail, head = directed_ends(fabric)
    stage = Stage(
        source=np.concatenate([tail[link], layout.rows[inside.source[used]]]),
        target=np.concatenate([head[link], layout.rows[inside.target[used]]]),
        weight=np.concatenate([np.ones(len(link)), np.asarray(inside.weight)[used]]),
        transfer=np.concatenate([*group, layout.group[used]]),
        pinned=Entries(np.arange(len(link)), link, np.ones(len(link))),
        size_bytes=1 / layout.channels,
        steps=2 * (layout.hosts > 1),
        switch_steps=2 * (depth - 1),
        scale_up_steps=2 * (layout.widest > 1),
        fills=True,
        nvls=nvls,
        sharp=True,
        port=STRIPED,
    )
    return [stage]
