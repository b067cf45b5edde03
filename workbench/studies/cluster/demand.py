"""What a cluster is asked to run, in any form, as a history and what its jobs send."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.formats.job_table import ORIGIN, as_submissions
from workbench.notices import assumption
from workbench.scheduler.history import SchedulerHistory
from workbench.studies.cluster.host_tree import host_tree
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.relocation import is_pinned
from workbench.studies.cluster.senders import ModelMix, OwnWorkloads, Senders, WorkloadFor, WorkloadMix
from workbench.studies.cluster.stream import JobClass, stream_of
from workbench.studies.design.mix import is_mix, weighted
from workbench.workload.training.gpus import Gpu
from workbench.workload.types import Workload

# Without jobs of other sizes, copies of one job would always fall into the same tidy places.
FILLER, FILLER_SHARE = "small jobs", 0.05
MIX_DAYS, MIX_LOAD = 14, 0.9
MANY_COPIES = 32  # At one moment.
ENOUGH_COPIES, FEWEST_MOMENTS = 512, 4


class ClusterDemand(NamedTuple):
    history: SchedulerHistory
    senders: Senders
    is_fixed: bool = False  # Whether its workloads take turns, each alone and where it is.


def demand_of(
    work: Any, fabric: Fabric, models: Models | None, workload_for: WorkloadFor | None, gpu: Gpu | str | None, seed: int
) -> ClusterDemand:
    if is_mix(work):
        if models is not None or workload_for is not None:
            raise WorkbenchError(
                "models and workload_for say what a history's jobs send. Leave them out for workloads."
            )
        mix = weighted(work)
        return _mix_demand([workload for workload, _ in mix], [share for _, share in mix], fabric, seed)
    if workload_for is None:
        return ClusterDemand(as_submissions(work), ModelMix(models, gpu, fabric, seed))
    if models is not None:
        raise WorkbenchError("Give models or workload_for, not both.")
    return ClusterDemand(as_submissions(work), OwnWorkloads(workload_for, fabric))


def enough_moments(work: Any, fabric: Fabric, usual: int) -> int:
    """Fewer than usual for copies of a small job: one moment then averages over many, and costs as much more."""
    if not is_mix(work):
        return usual
    workloads, shares = zip(*weighted(work), strict=True)
    copies = _copies_at_once(WorkloadMix(list(workloads), fabric), shares, fabric)
    return int(np.clip(np.ceil(ENOUGH_COPIES / copies), FEWEST_MOMENTS, usual))


def _copies_at_once(senders: WorkloadMix, shares: Sequence[float], fabric: Fabric) -> float:
    per_host = sum(share / len(hosts) for share, hosts in zip(shares, senders.hosts, strict=True))
    return MIX_LOAD * len(host_tree(fabric).in_order) * per_host


def _mix_demand(workloads: list[Workload], shares: list[float], fabric: Fabric, seed: int) -> ClusterDemand:
    tree, senders = host_tree(fabric), WorkloadMix(workloads, fabric)
    cluster = len(tree.in_order)
    is_odd = any((tree.width[hosts] != tree.usual_width).any() for hosts in senders.hosts)
    sizes = [len(hosts) for hosts in senders.hosts]
    if is_odd or any(map(is_pinned, workloads)) or min(sizes) == cluster or max(sizes) > cluster:
        senders.can_move = False
        return ClusterDemand(_in_turn(senders, shares, fabric), senders, is_fixed=True)
    if _copies_at_once(senders, shares, fabric) > MANY_COPIES:
        senders.expect_many(fabric)
    classes = [JobClass(str(kind), sizes[kind], share) for kind, share in enumerate(shares)]
    classes.append(JobClass(FILLER, 1, FILLER_SHARE / (1 - FILLER_SHARE)))
    stream = stream_of(cluster, classes, MIX_DAYS, MIX_LOAD, seed, tree.usual_width)
    text = (
        f"A job smaller than the cluster is not alone in it: copies arrive at random and ask for {MIX_LOAD:.0%} of the "
        f"hosts, beside jobs of one host that take {FILLER_SHARE:.0%} of the GPU time and send nothing."
    )
    return ClusterDemand(replace(stream, notices=(assumption("copies", text),)), senders)


def _in_turn(senders: WorkloadMix, shares: list[float], fabric: Fabric) -> SchedulerHistory:
    tree, turns, start = host_tree(fabric), [], pl.lit(ORIGIN)
    for kind, (hosts, share) in enumerate(zip(senders.hosts, shares, strict=True)):
        end = start + pl.duration(microseconds=int(np.ceil(share / tree.width[hosts].sum() * 1e13)))
        turn = pl.DataFrame({"node": pl.Series(tree.names)[hosts], "gpus": tree.width[hosts], "name": str(kind)})
        turns.append(turn.with_columns(application="name", submit_time=start, start_time=start, end_time=end))
        start = end
    allocations = pl.concat(turns)
    tables = {"allocations": allocations.drop("name"), "applications": allocations.unique("name").drop("node")}
    return SchedulerHistory.from_tables(tables, "workloads in turn")
