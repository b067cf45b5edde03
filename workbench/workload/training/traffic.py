"""The collectives of a job. Each is built once, so that all its uses share their routes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from workbench.workload.experts import KERNELS, copies_to_hosts, copy_bytes
from workbench.workload.training.job import TrainingSettings
from workbench.workload.training.ranks import RankGrid
from workbench.workload.training.work import Costs
from workbench.workload.types import Collective, Parallel, TokenSpread, Workload

Steps = list[Workload]
"""Steps that run one after another. Groups of a single rank have none."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ReplicaTraffic(Collective):
    """A collective that stays inside the data-parallel replicas. `replica` has the number of each group's."""

    replica: np.ndarray


class JobTraffic:
    """Builds the traffic of each dimension on the ranks of a job, which are given in the job's order."""

    def __init__(self, job: TrainingSettings, costs: Costs, ranks: pl.Series) -> None:
        self._job = job
        self._costs = costs
        self._ranks = ranks
        self._grid = RankGrid(job)
        self._copies = copies_per_token(job)
        self._members: dict[bytes, pl.Series] = {}
        self._built: dict[tuple, Steps] = {}

    def tensor(self, stage: int, kind: str, size_bytes: float, name: str, *, routed: bool = False) -> Steps:
        if self._job.tensor == 1:
            return []
        return self._among(self._grid.groups((stage,), "tensor", routed=routed), kind, size_bytes, name)

    def context(self, stage: int, copies: int) -> Steps:
        """Each rank sends the next one a rank's keys and values, or their gradients, or as two copies both."""
        job, ring = self._job, self._grid.groups((stage,), "context")
        size_bytes = copies * job.tokens * job.model.key_value_width / job.tensor * job.activation_bytes
        pairs = np.stack([ring, np.roll(ring, -1, axis=1)], axis=2).reshape(-1, 2)
        return self._among(pairs, "broadcast", size_bytes, "context", "direct")

    def exchange(self, stage: int, *, outward: bool) -> Steps:
        """Tokens, or their gradients, to their experts or back. Each tensor rank sends its own part of the tokens."""
        job = self._job
        if job.expert == 1:
            return []
        groups = self._grid.groups((stage,), "expert", routed=True)
        value_bytes = job.dispatch_bytes if outward else job.combine_bytes
        if job.nodes_per_token is None:
            once_bytes = job.tokens / job.tensor * job.model.hidden * value_bytes
            evenly = partial(self._among, groups, "all_to_all", name="expert")
        else:
            once_bytes = job.tokens / job.tensor * copy_bytes(job.model.hidden, value_bytes, "normal")
            deep_ep: dict[str, Any] = {"algorithm": "normal", "spread": _spread(job), "overheads": KERNELS["normal"]}
            evenly = partial(self._among, groups, "expert_exchange", name="expert", **deep_ep)
        size_bytes = once_bytes * job.model.experts_per_token
        if job.expert_imbalance == 1:
            return evenly(size_bytes)
        # The first rank of each group is the busy one: an even exchange at the others' load, and its surplus.
        others_load = (job.expert - job.expert_imbalance) / (job.expert - 1)
        surplus_bytes = once_bytes * self._copies * (job.expert_imbalance - others_load)
        even = evenly(size_bytes * others_load)
        surplus = self._among(groups, "gather" if outward else "scatter", surplus_bytes, "expert", "direct")
        return [Parallel(members=(*even, *surplus))]

    def send(self, stage: int, to_stage: int) -> Steps:
        """Activations or their gradients, from each rank to the one in its place on another stage."""
        job, pairs = self._job, self._grid.groups((stage, to_stage), "pipeline")
        slices = job.tensor if job.sequence_parallel or job.scatter_gather else 1
        return self._among(pairs, "broadcast", job.activations_bytes / slices, "pipeline", "direct")

    def gather_weights(self, chunk: int, units: tuple[str, ...]) -> Steps:
        steps: Steps = []
        for weights, replicas in self._holders(chunk, units):
            size_bytes = weights * self._job.parameter_bytes
            steps += self._among(replicas.reshape(-1, replicas.shape[2]), "all_gather", size_bytes, "data")
        return steps

    def reduce_gradients(self, chunk: int, units: tuple[str, ...]) -> Steps:
        """Scatter the sums among the ranks that shard these weights, then sum each shard over its copies."""
        steps: Steps = []
        for weights, replicas in self._holders(chunk, units):
            _, copies, shards = replicas.shape
            size_bytes = weights * self._job.gradient_bytes
            steps += self._among(replicas.reshape(-1, shards), "reduce_scatter", size_bytes, "data")
            steps += self._among(replicas.swapaxes(1, 2).reshape(-1, copies), "all_reduce", size_bytes / shards, "data")
        return steps

    def reduce_tied_embedding(self) -> Steps:
        """The first and the last stage each hold a copy of a tied embedding."""
        job = self._job
        if not job.model.tied_embeddings or job.pipeline == 1:
            return []
        size_bytes = job.model.embedding_parameters / job.tensor * job.gradient_bytes
        return self._among(self._grid.groups((0, -1), "pipeline"), "all_reduce", size_bytes, "embedding")

    def _holders(self, chunk: int, units: tuple[str, ...]) -> list[tuple[float, np.ndarray]]:
        """Weights, and the ranks that have them in common: by group, copy and shard."""
        job, stages = self._job, self._job.stages_holding(chunk)
        common, routed = (self._costs.weights(units, routed=each) for each in (False, True))
        if job.expert == 1:
            common, routed = common + routed, 0
        parts = []
        for weights, is_routed, axes in ((common, False, ("data", "context")), (routed, True, ("data",))):
            if weights:
                # Sorted, so that a ring visits each host once.
                groups = np.sort(self._grid.groups(stages, "pipeline", *axes, routed=is_routed))
                parts.append((weights, groups.reshape(len(groups), -1, job.shard_count(routed=is_routed))))
        return parts

    def _among(
        self, groups: np.ndarray, kind: str, size_bytes: float, name: str, algorithm: str = "auto", **others: Any
    ) -> Steps:
        if groups.shape[1] == 1:
            return []
        listed = groups.tobytes()
        if listed not in self._members:
            self._members[listed] = self._ranks.gather(groups.ravel())
        members = self._members[listed]
        key = (id(members), len(groups), kind, size_bytes, name)
        if key not in self._built:
            make = Collective if name == "data" else partial(ReplicaTraffic, replica=self._grid.replica[groups[:, 0]])
            step = make(
                kind=kind,
                ranks=members,
                groups=len(groups),
                size_bytes=size_bytes,
                algorithm=algorithm,
                name=name,
                lockstep=True,  # A stage waits for all its messages anyway, and one transfer costs far fewer events.
                **others,
            )
            self._built[key] = [step]
        return self._built[key]


def copies_per_token(job: TrainingSettings) -> float:
    """The mean copies of a token in an exchange: one for each of its experts, unless `nodes_per_token` is given.

    It then goes once to each node that holds any of them, or within a single node once to each such GPU.
    """
    if job.nodes_per_token is None or job.expert == 1:
        return job.model.experts_per_token
    first_group = RankGrid(job).groups((0,), "expert", routed=True)[0]
    _, gpus_in_node = np.unique(first_group // job.hardware.gpus_per_domain, return_counts=True)
    to_node, to_gpu = copies_to_hosts(_spread(job), gpus_in_node, np.zeros_like(gpus_in_node))
    return float(to_node.sum() if len(gpus_in_node) > 1 else job.expert * to_gpu[0])


def _spread(job: TrainingSettings) -> TokenSpread:
    return TokenSpread(job.model.experts_per_token, job.model.experts, job.nodes_per_token)
