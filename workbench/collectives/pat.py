"""NCCL's parallel aggregated trees: an all-gather or reduce-scatter in log2 N steps, for one rank a host."""

from workbench.collectives.call import Call
from workbench.collectives.stage import Stage
from workbench.errors import WorkbenchError

NIC_SHARE = 0.75


def pat(call: Call) -> list[Stage]:
    """Each rank's part spreads by a binomial tree. Half of all parts go one rank on, a quarter two, and so on."""
    layout, count = call.layout, call.count
    if layout.has_scale_up:
        raise WorkbenchError("algorithm='pat' needs one rank a host. Use 'ring', or 'auto'.")
    levels, hops = (count - 1).bit_length(), []
    for level in range(levels):
        parts = (count - 1 + 2**level) // 2 ** (level + 1)
        sends = layout.between_hosts((layout.host_place + 2**level) % count, leg=level)
        hops.append(sends._replace(weight=parts / (count // 2)))
    return [layout.pipeline(hops, count // 2 / count, steps=levels, laps=1, posts=count, nic_share=NIC_SHARE)]
