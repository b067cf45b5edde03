"""Which ranks of a job form its groups. As in Megatron-LM, a stage's ranks are laid out once more for the experts."""

from functools import cached_property
from math import gcd

import numpy as np

from workbench.fabric.components import connected_parts
from workbench.workload.training.job import TrainingSettings

_AXES = {False: ("pipeline", "data", "context", "tensor"), True: ("pipeline", "data", "expert", "tensor")}


class RankGrid:
    """Ranks are numbered in the order of the job. `routed` picks the experts' layout, which has no context axis."""

    def __init__(self, job: TrainingSettings) -> None:
        self._job = job
        sizes = {axis: getattr(job, axis) for axis in job.order}
        data_in_group = job.expert // gcd(job.expert, job.context)
        whole = sizes | {"expert": data_in_group, "data": job.data // data_in_group}
        outermost_first = job.order[::-1]
        ranks = np.arange(job.gpus).reshape([whole[axis] for axis in outermost_first])
        self._by_stage = np.moveaxis(ranks, outermost_first.index("pipeline"), 0).reshape(job.pipeline, -1)
        self._grids = {}
        for routed, axes in _AXES.items():
            own = sizes | {"data": job.data * job.context // job.expert} if routed else sizes
            laid = ["pipeline", *(axis for axis in outermost_first if axis in axes[1:])]
            shaped = self._by_stage.reshape([own[axis] for axis in laid])
            self._grids[routed] = shaped.transpose([laid.index(axis) for axis in axes])

    def groups(self, stages: tuple[int, ...], *axes: str, routed: bool = False) -> np.ndarray:
        """A row for each group of these stages' ranks that differ only along these axes."""
        grid, numbers = self._grids[routed][list(stages)], [_AXES[routed].index(axis) for axis in axes]
        size = np.prod([grid.shape[each] for each in numbers])
        return np.moveaxis(grid, numbers, range(-len(numbers), 0)).reshape(-1, size)

    @cached_property
    def replica(self) -> np.ndarray:
        """For each rank, its replica: the ranks that it waits for other than through weights and gradients."""
        tied = [self.groups((0,), "context", "tensor")]
        if self._job.model.expert_layers:
            tied.append(self.groups((0,), "expert", "tensor", routed=True))
        ends = np.concatenate([[groups[:, :1].repeat(groups.shape[1]), groups.ravel()] for groups in tied], axis=1)
        places = np.searchsorted(self._by_stage[0], ends)
        replica = np.empty(self._job.gpus, np.int64)
        replica[self._by_stage] = connected_parts(places.T, self._by_stage.shape[1])
        return replica
