"""What a layout takes at least, in memory and in time. All costs are those of `wb.training_step`'s own parts."""

from functools import cache
from math import gcd
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.simulation.longest_path import LongestPath
from workbench.studies.design.layout_space import DATA_INSIDE, Layout, Space
from workbench.studies.design.layout_traffic import LeastTimes
from workbench.workload.training.job import DENSE_LAYER, EMBEDDING, EXPERT_LAYER, OUTPUT, TrainingSettings
from workbench.workload.training.memory import memory_table
from workbench.workload.training.passes import Passes, in_order
from workbench.workload.training.schedules import BACKWARD, FORWARD
from workbench.workload.training.step import TrainingStep
from workbench.workload.training.traffic import JobTraffic
from workbench.workload.training.work import Costs

UNITS = (EMBEDDING, DENSE_LAYER, EXPERT_LAYER, OUTPUT)


class _PassCosts(NamedTuple):
    """Of one microbatch."""

    both_s: np.ndarray  # For each of `UNITS`, its forward and its backward pass.
    paired_s: float  # An expert layer's two passes, where they hide each other's exchanges.


class _DataCosts(NamedTuple):
    """For each of `UNITS`."""

    gather_s: np.ndarray
    reduce_s: np.ndarray
    optimizer_s: np.ndarray


class Bounds:
    """The rough bounds time each kind of unit once, in a job of one stage whose groups lie as close as any could."""

    def __init__(self, space: Space, least: LeastTimes) -> None:
        self._space = space
        self._least = least
        self._packed = np.arange(space.gpus) // np.bincount(least.domain_of_rank).max()
        self._positions = pl.int_range(space.gpus, eager=True)
        # Layouts that differ only in what does not matter to one of these share its answer.
        self._units = cache(self._units_of)
        self._kept_gb = cache(self._kept_gb_of)
        self._state_gb = cache(self._state_gb_of)
        self._peak_gb = cache(self._peak_gb_of)
        self._pass_costs = cache(self._pass_costs_of)
        self._data_costs = cache(self._data_costs_of)
        self._pipeline_s = cache(self._pipeline_s_of)
        self._data_s = cache(self._data_s_of)
        self._least_gb = cache(self._least_gb_of)

    def least_gb(self, layout: Layout) -> float:
        """A GPU's memory is at least the mean of the stages', and at least what the first stage keeps."""
        mean_gb, first_gb = self._least_gb(_without_sharding(layout))
        return max(mean_gb + self._state_gb(_with_one_microbatch(layout)), first_gb)

    def memory_gb(self, layout: Layout) -> float:
        return self._peak_gb(layout._replace(order=DATA_INSIDE))

    def rough_s(self, layout: Layout) -> float:
        """From the busiest stage: its passes, the filling and draining of the pipeline, and its data traffic."""
        exposed_s, data_s, optimizer_s = self._data_s(_with_one_microbatch(layout), layout.interleave)
        compute_s = self._pipeline_s(_without_sharding(layout))
        if layout.zero >= 2 and layout.pipeline == 1:
            data_s *= layout.microbatches
        return max(compute_s + exposed_s, data_s) + optimizer_s

    def close_s(self, step: TrainingStep) -> float:
        """The longest path through the step itself, which is built on positions."""
        path, timer = LongestPath(step), self._least.on(self._least.domain_of_rank)
        return path.time_s(np.array([[timer.time_s(leaf)] for leaf in path.leaves])).item()

    def _peak_gb_of(self, layout: Layout) -> float:
        job = self._space.settings(layout)
        return float(memory_table(job, Costs(job))["total_gb"].to_numpy().max())

    def _state_gb_of(self, layout: Layout) -> float:
        table = memory_table(job := self._space.settings(layout), Costs(job))
        # What a pipeline under zero=2 holds of its gradients depends on its schedule.
        gradients_gb = table["gradients_gb"] * (layout.zero < 2 or layout.pipeline == 1)
        return float((table["weights_gb"] + gradients_gb + table["optimizer_gb"]).to_numpy().mean())

    def _least_gb_of(self, layout: Layout) -> tuple[float, float]:
        units = self._units(layout.pipeline, layout.interleave)
        by_stage_gb = units.sum(axis=0) @ self._kept_gb(_one_replica(layout))
        # A stage has a microbatch in flight for itself and for each later stage; under DualPipe, up to one fewer.
        later = np.arange(layout.pipeline, 0, -1) - (layout.schedule == "dualpipe")
        kept_gb = by_stage_gb * later.clip(1, layout.microbatches)
        return kept_gb.mean(), kept_gb[0]

    def _kept_gb_of(self, layout: Layout) -> np.ndarray:
        costs = Costs(self._space.settings(layout))
        return np.array([costs.kept_bytes(unit, layout.recompute) for unit in UNITS]) / 1e9

    def _units_of(self, pipeline: int, interleave: int) -> np.ndarray:
        """(interleave, pipeline, `UNITS`): how many of each a chunk holds."""
        job = self._space.staged(pipeline, interleave)
        return np.array([[chunk.count(unit) for unit in UNITS] for chunk in job.chunks]).reshape(
            interleave, pipeline, -1
        )

    def _pipeline_s_of(self, layout: Layout) -> float:
        units, costs = self._units(layout.pipeline, layout.interleave), self._pass_costs(_one_replica(layout))
        if layout.schedule == "dualpipe":
            return _dualpipe_s(units[0], costs, layout.microbatches)
        chunk_s = units @ costs.both_s
        before_s = np.cumsum(chunk_s[0]) - chunk_s[0]
        return float((before_s + layout.microbatches * chunk_s.sum(axis=0)).max())

    def _pass_costs_of(self, layout: Layout) -> _PassCosts:
        """A pass's time is convex in its sequences, so the line through its first two values stays below it."""
        if layout.microbatch_sequences > 2:
            one, two = (self._pass_costs(layout._replace(microbatch_sequences=each)) for each in (1, 2))
            more = layout.microbatch_sequences - 1
            return _PassCosts(*(first + more * (second - first) for first, second in zip(one, two, strict=True)))
        job = self._space.settings(layout)
        costs, timer = Costs(job), self._least.on(self._packed)
        passes, held = Passes(job, costs, self._traffic(job, costs), 0), set(job.chunks[0])
        forward_s, backward_s = (
            np.array([timer.time_s(passes.alone(kind, (unit,))) if unit in held else 0 for unit in UNITS])
            for kind in (FORWARD, BACKWARD)
        )
        paired_s = timer.time_s(passes.paired((EXPERT_LAYER,), (EXPERT_LAYER,))) if EXPERT_LAYER in held else 0
        return _PassCosts(forward_s + backward_s, paired_s)

    def _data_s_of(self, layout: Layout, interleave: int) -> tuple[float, float, float]:
        """What no pass can hide of the data traffic, all of that on the busiest stage, and the optimiser's time."""
        costs = self._data_costs(layout._replace(pipeline=1))
        units = self._units(layout.pipeline, interleave).sum(axis=0)
        both_s = costs.gather_s + costs.reduce_s
        stage_s = units @ both_s
        if layout.zero == 3 and layout.pipeline == 1:  # Layers are gathered again for their backward passes.
            stage_s += units[:, 1:-1] @ costs.gather_s[1:-1]
        exposed_s = both_s[0] if self._space.overlaps else stage_s[0]
        return float(exposed_s), float(stage_s.max()), float((units @ costs.optimizer_s).mean())

    def _data_costs_of(self, layout: Layout) -> _DataCosts:
        job = self._space.settings(layout)
        # Units share a collective in a bucket, and so its start.
        costs, timer = Costs(job), self._least.on(self._packed, startup=False)
        traffic, held = self._traffic(job, costs), set(job.chunks[0])
        gather_s, reduce_s = (
            np.array([timer.time_s(in_order(steps(0, (unit,)))) if unit in held else 0.0 for unit in UNITS])
            for steps in (traffic.gather_weights, traffic.reduce_gradients)
        )
        updates = (costs.kernels(costs.optimizer(costs.owned_weights((unit,)))) for unit in UNITS)
        return _DataCosts(gather_s, reduce_s, np.array([update.seconds for update in updates]))

    def _traffic(self, job: TrainingSettings, costs: Costs) -> JobTraffic:
        return JobTraffic(job, costs, self._positions[: job.gpus])


def _dualpipe_s(units: np.ndarray, costs: _PassCosts, microbatches: int) -> float:
    """A stage runs half of the microbatches through its own chunk, and half through that of its mirror image."""
    both_s, experts = costs.both_s, UNITS.index(EXPERT_LAYER)
    pairs = np.minimum(units[:, experts], units[::-1, experts])
    others_s = np.delete(units + units[::-1], experts, axis=1) @ np.delete(both_s, experts)
    return float(microbatches * (pairs * min(costs.paired_s, both_s[experts]) + others_s / 2).max())


def _without_sharding(layout: Layout) -> Layout:
    return Layout(*layout[:-3], 0, None, layout.order)


def _with_one_microbatch(layout: Layout) -> Layout:
    return Layout(*layout[:5], 1, 1, "1f1b", 1, "none", True, *layout[-3:])


def _one_replica(layout: Layout) -> Layout:
    tensor, context, _, _, expert, sequences = layout[:6]
    data = expert // gcd(expert, context)
    others = layout.recompute, layout.sequence_parallel, 0, None, layout.order
    return Layout(tensor, context, 1, data, expert, sequences, 1, "1f1b", 1, *others)
