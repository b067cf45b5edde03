"""An all-reduce in three stages that do not overlap."""

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage


def hierarchical(call: Call) -> list[Stage]:
    """Reduce-scatter inside each host, a ring across hosts on each lane, then all-gather inside each host."""
    layout = call.layout
    inside = layout.around_hosts(1 - 1 / layout.width[layout.host])
    local = layout.pipeline([inside], 1.0, steps=layout.widest - 1, overlaps=True)
    steps = 2 * (layout.hosts - 1)
    share = steps / layout.hosts / layout.lanes
    across = layout.pipeline([layout.to_next_host()], share, steps=steps, laps=2, overlaps=True, is_ring=True)
    return [local, across, local]
