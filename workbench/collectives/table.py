"""Which function runs each algorithm of each collective."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.collectives import binary_tree, butterfly, direct, experts, hierarchical, pat, pxn, ring, sharp, tree
from workbench.collectives.call import Call
from workbench.collectives.hosts import machines_of
from workbench.collectives.stage import IDLE, Expansion, Stage
from workbench.errors import WorkbenchError, suggest
from workbench.notices import Notice, assumption, warning


class Algorithm(NamedTuple):
    stages: Callable[[Call], list[Stage]]
    knows_hosts: bool = False


ALGORITHMS = {
    ("all_reduce", "ring"): Algorithm(ring.ring, knows_hosts=True),
    ("all_reduce", "tree"): Algorithm(tree.tree, knows_hosts=True),
    ("all_reduce", "hierarchical"): Algorithm(hierarchical.hierarchical, knows_hosts=True),
    ("all_reduce", "nvls"): Algorithm(tree.nvls_tree, knows_hosts=True),
    ("all_reduce", "nvls_tree"): Algorithm(tree.nvls_tree, knows_hosts=True),
    ("all_reduce", "sharp"): Algorithm(sharp.sharp, knows_hosts=True),
    ("all_reduce", "binary_tree"): Algorithm(binary_tree.all_reduce),
    ("all_reduce", "butterfly"): Algorithm(butterfly.butterfly),
    ("all_gather", "ring"): Algorithm(ring.ring, knows_hosts=True),
    ("reduce_scatter", "ring"): Algorithm(ring.ring, knows_hosts=True),
    ("all_gather", "pat"): Algorithm(pat.pat, knows_hosts=True),
    ("reduce_scatter", "pat"): Algorithm(pat.pat, knows_hosts=True),
    ("all_to_all", "direct"): Algorithm(direct.all_to_all),
    ("all_to_all", "pxn"): Algorithm(pxn.pxn, knows_hosts=True),
    ("all_to_all_v", "direct"): Algorithm(direct.all_to_all_v),
    ("broadcast", "ring"): Algorithm(ring.chain, knows_hosts=True),
    ("broadcast", "tree"): Algorithm(binary_tree.broadcast),
    ("broadcast", "direct"): Algorithm(direct.broadcast),
    ("scatter", "direct"): Algorithm(direct.scatter),
    ("gather", "direct"): Algorithm(direct.gather),
    ("expert_exchange", "low-latency"): Algorithm(experts.low_latency),
    ("expert_exchange", "normal"): Algorithm(experts.normal),
    ("kv_transfer", "direct"): Algorithm(direct.broadcast),
}


def expand_call(call: Call, algorithm: str) -> Expansion:
    """The stages of one algorithm, which is not `"auto"`."""
    kind = call.step.kind
    if (kind, algorithm) not in ALGORITHMS:
        known = [name for other, name in ALGORITHMS if other == kind]
        raise WorkbenchError(f"There is no algorithm {algorithm!r} for {kind!r}. {suggest(algorithm, known)}")
    if call.count == 1:
        return Expansion([IDLE], algorithm, call.count)
    if not ALGORITHMS[kind, algorithm].knows_hosts:
        stages = [_with_overheads(call, stage) for stage in ALGORITHMS[kind, algorithm].stages(call)]
        return Expansion(stages, algorithm, call.count)
    runs = without_needless_levels(algorithm, call)
    return Expansion(ALGORITHMS[kind, runs].stages(call), runs, call.count, tuple(_assumed(call, algorithm, runs)))


def _with_overheads(call: Call, stage: Stage) -> Stage:
    costs = call.step.overheads
    if costs is None or not call.transport.startup_us:
        return stage
    island = machines_of(call.fabric).island
    transfer = np.arange(len(stage.source)) if stage.transfer is None else stage.transfer
    leaves_host = np.bincount(transfer, island[stage.source] != island[stage.target]) > 0
    return replace(
        stage,
        kernel_us=np.where(leaves_host, costs.across_us, costs.inside_us),
        nic_share=costs.nic_share,
        scale_up_share=costs.scale_up_share,
        unhidden_share=costs.unhidden_share,
    )


def without_needless_levels(algorithm: str, call: Call) -> str:
    """What an algorithm with two levels comes down to where the ranks have only one."""
    layout = call.layout
    if algorithm.startswith("nvls") and not layout.has_scale_up:
        raise WorkbenchError(f"algorithm={algorithm!r} needs ranks that scale-up links join. Use 'tree' or 'ring'.")
    if algorithm == "nvls" and layout.spans_hosts:
        raise WorkbenchError("algorithm='nvls' works inside one host. Use 'nvls_tree' or 'sharp' across hosts.")
    if not layout.spans_hosts:
        algorithm = {"nvls_tree": "nvls", "sharp": "nvls" if call.has_nvls.all() else "ring"}.get(algorithm, algorithm)
    if not (layout.spans_hosts and layout.has_scale_up):
        algorithm = {"hierarchical": "ring", "pxn": "direct"}.get(algorithm, algorithm)
    return algorithm


def _assumed(call: Call, asked: str, algorithm: str) -> Iterator[Notice]:
    layout = call.layout
    if algorithm != asked:
        where = "share no host" if layout.spans_hosts else "are all in one host"
        yield assumption("other-algorithm", f"The algorithm {asked!r} ran as {algorithm!r} where its ranks {where}.")
    if algorithm.startswith("nvls") and not call.has_nvls.all():
        text = "NVLS assumes that each host's scale-up switch can reduce."
        yield assumption("assumed-nvls", text, "Build the fabric with gpu= to say so.")
    machines, first_rows = machines_of(call.fabric), layout.rows[layout.first_rank]
    islands = machines.island[first_rows] * len(layout.hosts) + layout.host_group
    if len(np.unique(islands)) < len(islands):
        text = "Ranks of one host that a ring does not list together talk as if they were in separate hosts."
        yield warning("scattered-ring", text, "List each host's ranks together, or leave the algorithm to 'auto'.")
    elif len(np.unique(machines.host[first_rows[: layout.hosts[0]]])) < layout.hosts[0]:
        text = "Ranks of one host that no link inside it joins talk as if they were in separate hosts."
        yield assumption("unjoined-ranks", text, "wb.fill_hosts adds such links.")
    if algorithm != "pxn" and (layout.lanes < layout.widest)[layout.hosts > 1].any():
        text = "Hosts hold unequal numbers of ranks: rings and trees leave each by as many GPUs as the smallest has."
        yield warning("unequal-hosts", text, "Give each host as many ranks.")
