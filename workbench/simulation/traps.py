"""Warnings for a job that runs, but is probably not the one that was meant."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from workbench.collectives.hosts import machines_of
from workbench.compile.types import TransferGraph
from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.domains import live_domains, scale_up_domains, without_network
from workbench.notices import Notice, warning
from workbench.simulation.incast import spreading_incast
from workbench.simulation.job import Job
from workbench.simulation.sharing import shared_gpus
from workbench.transport import PRESETS
from workbench.wording import counted, listed
from workbench.workload.serving.service import Serving
from workbench.workload.training.gpus import Gpu
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Collective, Flows, Graph, Parallel, Traffic, Workload


def traps(job: Job, graph: TransferGraph) -> Iterator[Notice]:
    senders = _Senders(graph)
    yield from _ignored_settings(job, graph)
    yield from _lost_nics(job.fabric, graph)
    yield from _empty_hosts(job.fabric, graph, senders)
    yield from _spreading(job, graph)
    for part in graph.parts.objects:
        if isinstance(part, TrainingStep):
            yield from _other_gpu(job.fabric, part, part.job.gpu, senders)
            yield from _split_tensor_groups(job.fabric, part, "tensor", part.job.tensor, senders)
        elif isinstance(part, Serving):
            yield from _other_gpu(job.fabric, part, part.decode.gpu, senders)
            for pool in (part.prefill.pool, part.decode.pool):
                yield from _split_tensor_groups(job.fabric, part, f"{pool.role} tensor", pool.tensor, senders)
        elif isinstance(part, Parallel | Graph):
            yield from shared_gpus(job.fabric, part, senders.nodes)


def check_whole_jobs(job: Job, graph: TransferGraph) -> None:
    """A collective takes a host for all its GPUs, but a whole job was laid out for one GPU a rank."""
    ranks = {id(part): graph.patterns[nth].expansion.ranks for part, nth in _patterns(graph)}
    for whole in job.workload._jobs:
        for step in whole._traffic:
            if isinstance(step, Collective) and (ranks.get(id(step)) or 0) > step.group_size:
                raise WorkbenchError(
                    f"The ranks of a training step, service or trace are GPUs, but {some(step.ranks)} are or include "
                    "hosts with several. List each GPU, as wb.place_ranks(fabric, count, hosts) does."
                )


def _patterns(graph: TransferGraph) -> Iterator[tuple[Workload, int]]:
    parts = zip(graph.parts.objects, graph.part_pattern.tolist(), strict=True)
    return ((part, nth) for part, nth in parts if isinstance(part, Traffic))


class _Senders:
    """The nodes that each part of the workload sends from or to."""

    def __init__(self, graph: TransferGraph) -> None:
        self._graph = graph
        self._pattern = {id(part): nth for part, nth in _patterns(graph)}

    def hops(self, steps: list[Workload]) -> np.ndarray:
        """(2, hops): the sources and targets of these steps, with each pattern once."""
        patterns = [self._graph.patterns[number] for number in {self._pattern[id(step)] for step in steps}]
        ends = [(stage.source, stage.target) for pattern in patterns for stage in pattern.expansion.stages]
        return np.concatenate([np.zeros((2, 0), np.int64), *ends], axis=1)

    def nodes(self, steps: list[Workload]) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.hops(steps).ravel()))


def _ignored_settings(job: Job, graph: TransferGraph) -> Iterator[Notice]:
    uses = np.bincount(graph.tree.part, minlength=len(graph.parts.objects)).tolist()
    traffic = [(step, n) for step, n in zip(graph.parts.objects, uses, strict=True) if isinstance(step, Traffic)]
    own = sum(count for step, count in traffic if step.transport and step.transport != job.transport)
    if own and job.transport != PRESETS["ideal"]:
        text = f"A step's own transport takes the place of {job.transport.name!r} in {counted(own, 'step')}."
        yield Notice(text, "own-transport", is_assumption=True)
    tables = [(step.table, count) for step, count in traffic if type(step) is Flows]
    if to_self := sum(count * int((table["source"] == table["target"]).sum()) for table, count in tables):
        text = f"A flow from a node to itself uses no link, which applies to {counted(to_self, 'flow')}."
        yield warning("flow-to-self", text, "Give those flows other targets, or drop them.")
    if any(step.queue for step, _ in traffic) and (job.background is None or job.background.scheduler == "fifo"):
        text = "QoS queues have no effect without background traffic under a priority or round-robin scheduler."
        yield warning("idle-queues", text, "Give background=wb.background(..., scheduler=...).")


def _lost_nics(fabric: Fabric, graph: TransferGraph) -> Iterator[Notice]:
    is_cut_off = without_network(fabric)
    if not is_cut_off.any():
        return
    domain, is_affected = scale_up_domains(fabric), np.zeros(len(is_cut_off), bool)
    for stage in (stage for pattern in graph.patterns for stage in pattern.expansion.stages):
        leaves = domain[stage.source] != domain[stage.target]
        if leaves.any():
            is_affected[stage.source] = is_affected[stage.target] = True
    if names := fabric.nodes["node"].filter(is_cut_off & is_affected).to_list():
        yield warning(
            "lost-nic",
            f"No live cable is left to {counted(len(names), 'GPU')}: {listed(names)}. The job is assumed to survive "
            "that, by sending through other GPUs' NICs. A real NCCL job fails, and must be restarted.",
            "Leave those hosts out of the ranks to see the job after a restart.",
        )


def _empty_hosts(fabric: Fabric, graph: TransferGraph, senders: _Senders) -> Iterator[Notice]:
    """A fabric that is ideal, or names its GPUs, lacks links inside hosts on purpose."""
    nodes = fabric.nodes
    is_bare = nodes.select(
        (pl.col("kind") == "endpoint")
        & pl.col("host").is_not_null()
        & (pl.col("gpu_model").is_null() if "gpu_model" in nodes.columns else True)
    ).to_series()
    if fabric.network == "ideal" or not nodes["host"].filter(is_bare).is_duplicated().any():
        return
    source, target = senders.hops([step for step in graph.parts.objects if isinstance(step, Collective)])
    host, domain = machines_of(fabric).host, scale_up_domains(fabric)
    leaves_and_returns = (
        is_bare.to_numpy()[source] & (host[source] == host[target]) & (domain[source] != domain[target])
    )
    if names := nodes["host"][np.unique(source[leaves_and_returns])].unique(maintain_order=True).to_list():
        yield warning(
            "empty-hosts",
            f"The fabric has no links inside {counted(len(names), 'host')} ({listed(names)}), so ranks of one host "
            "talk across the network. On GPU servers, a collective is then several times too slow.",
            "Add the GPUs with wb.fill_hosts, from a server's name or NCCL's topology XML.",
        )


def _spreading(job: Job, graph: TransferGraph) -> Iterator[Notice]:
    """Only a lossless network pushes back."""
    if job.transport.name.split()[-1:] not in (["infiniband"], ["roce"]):
        return
    if incast := spreading_incast(job.fabric, graph):
        yield warning(
            "congestion-spreading",
            f"{incast.senders:,} senders converge on {job.fabric.nodes['node'][incast.receiver]}, over links that "
            "other traffic uses too. A lossless network pushes back along those links, and the model does not: on "
            "one measured cluster that traffic took up to 5 times as long, though on two others it did not.",
            "Pace the senders with rate_cap_gbps, stagger their start_s, or keep the two on separate switches.",
        )


def _other_gpu(fabric: Fabric, step: Workload, gpu: Gpu | None, senders: _Senders) -> Iterator[Notice]:
    if gpu is None or "gpu_model" not in fabric.nodes.columns:
        return
    models = fabric.nodes["gpu_model"][senders.nodes(step._traffic)].drop_nulls().unique(maintain_order=True).to_list()
    if others := [model for model in models if model != gpu.name]:
        name = gpu.name
        yield warning(
            "other-gpu",
            f"The job computes as the {name} does, but the fabric was built for the {listed(others)}. Its "
            "traffic runs at the fabric's rates.",
            f"Build the fabric with gpu={name!r}.",
        )


def _split_tensor_groups(fabric: Fabric, step: Workload, name: str, tensor: int, senders: _Senders) -> Iterator[Notice]:
    if tensor == 1:
        return
    source, target = senders.hops([part for part in step._traffic if part.name == name])
    domain = live_domains(fabric)
    if (domain[source] != domain[target]).any():
        yield warning(
            "split-tensor-group",
            f"Tensor groups of {tensor} GPUs span scale-up domains, so their traffic crosses the NICs.",
            "Use hosts with that many GPUs and sound scale-up links, lower tensor, or place whole hosts.",
        )
