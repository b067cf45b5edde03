"""The links and nodes that stand in the same place in a job, such as the uplinks of one leaf.

They are found by colour refinement over the cabling and the job's hops. That never splits parts that a symmetry swaps,
but in rare graphs it joins some that none does. So a caller checks a kind by trying more than one of it.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.collectives.stage import Stage
from workbench.compile.symmetry import colours
from workbench.routing.modes import hash_sums, mix
from workbench.simulation.result import Result

MOST_ROUNDS = 512
_OF_NODES = ("kind", "tier", "sharp", "gpu_model")


class Places(NamedTuple):
    """Equal numbers mark the same place."""

    links: np.ndarray
    nodes: np.ndarray


class _Hops(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    transfer: np.ndarray
    colour: np.ndarray


def places(result: Result) -> Places | None:
    """From a run whose routes involve no luck. None if paths are pinned, or the colours do not settle."""
    fabric, patterns = result.fabric, result._program.graph.patterns
    stages = [stage for pattern in patterns for stage in pattern.expansion.stages]
    if any(len(stage.pinned.row) for stage in stages):
        return None
    hops, ends = _hops(stages), fabric.link_ends
    loads = result.links.select(pl.col("forward_bytes", "reverse_bytes").cast(pl.Float64).round_sig_figs(6))
    own = colours(*fabric.links.select("tier", "capacity_gbps", "latency_us"))
    directed = [mix(own + colours(load)) for load in loads]
    nodes, count = colours(*(fabric.nodes[name] for name in _OF_NODES if name in fabric.nodes.columns)), 0
    for _ in range(MOST_ROUNDS):
        from_each_end = [mix(directed[end] + nodes[ends[:, end]]) for end in (0, 1)]
        earlier, count = count, pl.Series(nodes).n_unique()
        if count == earlier:
            return Places(from_each_end[0] + from_each_end[1], nodes)
        of_hops = mix(hops.colour + nodes[hops.source] + mix(nodes[hops.target]))
        of_hops = mix(of_hops + hash_sums(of_hops, hops.transfer, hops.transfer.max(initial=0) + 1)[hops.transfer])
        rows = np.concatenate([ends[:, 1], ends[:, 0], hops.source, hops.target])
        nodes = mix(nodes + hash_sums(np.concatenate([*from_each_end, of_hops, mix(of_hops)]), rows, len(nodes)))
    return None


def _hops(stages: list[Stage]) -> _Hops:
    parts, first = [], 0
    for number, stage in enumerate(stages):
        count = len(stage.source)
        transfer = np.arange(count) if stage.transfer is None else stage.transfer
        of_transfers = (stage.size_bytes, stage.delay_s, stage.rate_cap_gbps)
        columns = [np.broadcast_to(each, stage.transfers)[transfer] for each in of_transfers]
        colour = colours(np.full(count, number), np.broadcast_to(stage.weight, count).copy(), *columns)
        parts.append((stage.source, stage.target, first + transfer, colour))
        first += stage.transfers
    return _Hops(*map(np.concatenate, zip(*parts, strict=True)))
