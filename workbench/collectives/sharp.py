"""An all-reduce in the network's switches."""

import numpy as np

from workbench.collectives.call import Call
from workbench.collectives.layout import joined
from workbench.collectives.sharp_tree import sharp_tree_edges
from workbench.collectives.stage import STRIPED, Stage
from workbench.routing.routes import Entries
from workbench.routing.topology import directed_ends


def sharp(call: Call) -> list[Stage]:
    """Each host reduces; then each lane's part goes once up a tree of switches and once down it."""
    layout, fabric, job, nvls = call.layout, call.fabric, call.step.tree, call.has_nvls
    links, group, depth = [], [], np.ones(len(layout.hosts))
    for number in np.flatnonzero(layout.hosts > 1):
        first_ranks = layout.first_rank[layout.host_group == number]
        for lane in range(layout.lanes[number]):
            upward, cables = sharp_tree_edges(fabric, layout.rows[first_ranks + lane], job)
            links += [upward, upward ^ 1]
            group.append(np.full(2 * len(upward), number))
            depth[number] = max(depth[number], cables)
    link = np.concatenate(links)
    inside = layout.over_meshes(joined([layout.reduce_in_hosts(layout.lanes, nvls=nvls[layout.group])]))
    tail, head = directed_ends(fabric)
    stage = Stage(
        source=np.concatenate([tail[link], layout.rows[inside.source]]),
        target=np.concatenate([head[link], layout.rows[inside.target]]),
        weight=np.concatenate([np.ones(len(link)), inside.weight]),
        transfer=np.concatenate([*group, layout.group[inside.source]]),
        pinned=Entries(np.arange(len(link)), link, np.ones(len(link))),
        size_bytes=1 / layout.lanes,
        steps=2 * (layout.hosts > 1),
        switch_steps=2 * (depth - 1),
        scale_up_steps=2 * (layout.widest > 1),
        fills=True,
        nvls=nvls * call.nvls_share,
        sharp=True,
        port=STRIPED,
    )
    return [stage]
