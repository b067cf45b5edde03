"""The collectives of a job. Each is built once, so that all its uses share their routes."""

import math
from dataclasses import replace

import numpy as np

from workbench.workload.collectives import collective
from workbench.workload.training.job import TrainingSettings, groups_along
from workbench.workload.training.work import Costs
from workbench.workload.types import Collective, Parallel, Workload

Steps = list[Workload]
"""Steps that run one after another. Groups of a single rank have none."""


class JobTraffic:
    """Builds the traffic of each dimension on the ranks of a job, which are given in the job's order."""

    def __init__(self, job: TrainingSettings, costs: Costs, ranks: np.ndarray) -> None:
        self._job, self._costs, self._ranks = job, costs, ranks
        self._grid = job.grid(np.arange(job.gpus))
        self._templates: dict[bytes, Collective] = {}
        self._built: dict[tuple, Steps] = {}

    def tensor(self, stage: int, kind: str, size_bytes: float, name: str = "tensor") -> Steps:
        return self._among(groups_along(self._grid[[stage]], "tensor"), kind, size_bytes, name)

    def context(self, stage: int, kind: str) -> Steps:
        """The keys and values of the whole sequence go round a ring, as do their gradients."""
        job = self._job
        size_bytes = job.context * job.tokens * job.model.key_value_width / job.tensor * job.activation_bytes
        return self._among(groups_along(self._grid[[stage]], "context"), kind, size_bytes, "context")

    def exchange(self, stage: int, *, outward: bool) -> Steps:
        """Tokens, or their gradients, to their experts or back. Each tensor rank sends its own part of the tokens."""
        job, groups = self._job, groups_along(self._grid[[stage]], "expert")
        value_bytes = job.dispatch_bytes if outward else job.combine_bytes
        size_bytes = job.tokens / job.tensor * job.model.hidden * value_bytes * copies_per_token(job)
        if job.expert_imbalance == 1:
            return self._among(groups, "all_to_all", size_bytes, "expert")
        # The first rank of each group is the busy one: an even exchange at the others' load, and its surplus.
        others_load = (job.expert - job.expert_imbalance) / (job.expert - 1)
        surplus_bytes = size_bytes * (job.expert_imbalance - others_load)
        even = self._among(groups, "all_to_all", size_bytes * others_load, "expert")
        surplus = self._among(groups, "gather" if outward else "scatter", surplus_bytes, "expert", "direct")
        return [Parallel(members=(*even, *surplus))]

    def send(self, stage: int, to_stage: int) -> Steps:
        """Activations or their gradients, from each rank to the one in its place on another stage."""
        job = self._job
        pairs = groups_along(self._grid[[stage, to_stage]], "pipeline")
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
        return self._among(groups_along(self._grid[[0, -1]], "pipeline"), "all_reduce", size_bytes, "embedding")

    def _holders(self, chunk: int, units: tuple[str, ...]) -> list[tuple[float, np.ndarray]]:
        """Weights, and the ranks that have them in common: by group, copy and shard."""
        job, grid = self._job, self._grid[list(self._job.stages_holding(chunk))]
        common, routed = (self._costs.weights(units, routed=each) for each in (False, True))
        if job.expert == 1:
            common, routed = common + routed, 0
        parts = []
        for weights, is_routed, axes in ((common, False, ("expert", "context")), (routed, True, ("context",))):
            groups = np.sort(groups_along(grid, "pipeline", "data", *axes))  # A ring then visits each host once.
            if weights:
                parts.append((weights, groups.reshape(len(groups), -1, shard_count(job, routed=is_routed))))
        return parts

    def _among(self, groups: np.ndarray, kind: str, size_bytes: float, name: str, algorithm: str = "auto") -> Steps:
        if groups.shape[1] == 1:
            return []
        members = groups.tobytes() + str(groups.shape).encode()
        key = (members, kind, size_bytes, name)
        if key not in self._built:
            if members not in self._templates:
                # A stage waits for all its messages anyway, and as one transfer they cost far fewer events.
                template = collective("all_reduce", self._ranks[groups], 0, "auto")
                self._templates[members] = replace(template, lockstep=True)
            step = replace(self._templates[members], kind=kind, size_bytes=size_bytes, algorithm=algorithm, name=name)
            self._built[key] = [step]
        return self._built[key]


def shard_count(job: TrainingSettings, *, routed: bool) -> int:
    """Among how many ranks ZeRO splits the routed experts' weights, or the others."""
    if job.zero == 0:
        return 1
    holders = job.data * job.context // (job.expert if routed else 1)
    if job.shard_group == job.data * job.context:
        return holders * len(job.stages_holding(0))
    return math.gcd(holders, max(1, job.shard_group // job.expert)) if routed else job.shard_group


def copies_per_token(job: TrainingSettings) -> int:
    """One for each of its experts. With a limit on nodes, one for each node, which hands it on to the experts there."""
    if job.nodes_per_token is None:
        return job.model.experts_per_token
    first_group = groups_along(job.grid(np.arange(job.gpus)), "expert")[0]
    nodes = len(np.unique(first_group // job.hardware.gpus_per_domain))
    return min(job.model.experts_per_token, job.nodes_per_token, nodes) if nodes > 1 else job.model.experts_per_token
