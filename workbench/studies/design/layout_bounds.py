"""What a layout takes at least, in memory and in time. All costs are those of `wb.training_step`'s own parts."""

from functools import cache
from math import gcd
from typing import Any, NamedTuple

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
    load_s: np.ndarray  # As in `Timer.load_s`.


class _DataCosts(NamedTuple):
    """For each of `UNITS`."""

    gather_s: np.ndarray
    reduce_s: np.ndarray
    optimizer_s: np.ndarray
    load_s: np.ndarray


class Bounds:
    """The rough bounds time each kind of unit once, on groups that lie as close together as any stage's could."""

    def __init__(self, space: Space, least: LeastTimes) -> None:
        self._space = space
        self._least = least
        self._positions = pl.int_range(space.gpus, eager=True)
        # Layouts that differ only in what does not matter to one of these share its answer.
        self._units = cache(self._units_of)
        self._kept_gb = cache(self._kept_gb_of)
        self._state_gb = cache(self._state_gb_of)
        self._peak_gb = cache(self._peak_gb_of)
        self._pass_costs = cache(self._pass_costs_of)
        self._data_costs = cache(self._data_costs_of)
        self._sends_s = cache(self._sends_s_of)
        self._pipeline_s = cache(self._pipeline_s_of)
        self._data_s = cache(self._data_s_of)
        self._mirrored_s = cache(self._mirrored_s_of)
        self._least_gb = cache(self._least_gb_of)

    def least_gb(self, layout: Layout) -> float:
        """A GPU's memory is at least the mean of the stages', and at least what the first stage keeps."""
        mean_gb, first_gb = self._least_gb(_without_sharding(layout))
        return max(mean_gb + self._state_gb(_with_one_microbatch(layout)), first_gb)

    def memory_gb(self, layout: Layout) -> float:
        return self._peak_gb(layout._replace(order=DATA_INSIDE))

    def rough_s(self, layout: Layout) -> float:
        """From the busiest stage's passes and data traffic, or from all bytes that cross the narrowest cut."""
        exposed_s, data_s, data_load_s, optimizer_s = self._data_s(_with_one_microbatch(layout), layout.interleave)
        passes_s, load_s = self._pipeline_s(_without_sharding(layout))
        if layout.schedule == "dualpipe":
            data_s = max(data_s, self._mirrored_s(_with_one_microbatch(layout)))
        times = layout.microbatches if layout.zero >= 2 and layout.pipeline == 1 else 1
        return max(passes_s + exposed_s, times * data_s, load_s + times * data_load_s) + optimizer_s

    def close_s(self, step: TrainingStep) -> float:
        """The longest path through the step itself, which is built on positions."""
        path, timer = LongestPath(step), self._least.timer()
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

    def _pipeline_s_of(self, layout: Layout) -> tuple[float, float]:
        """The time of its passes and sends, and their load."""
        units, costs = self._units(layout.pipeline, layout.interleave), self._pass_costs(_one_replica(layout))
        send_s, send_load_s = layout.microbatch_sequences * self._sends_s(_of_sends(layout))
        microbatches, sends = layout.microbatches, layout.microbatches * layout.interleave
        load_s = (microbatches * (units @ costs.load_s).sum() + 2 * sends * send_load_s.sum()) / layout.pipeline
        sending_s = sends * send_s.max()  # Those from one stage to the next run one after another.
        if layout.schedule == "dualpipe":
            return max(_dualpipe_s(units[0], costs, microbatches), sending_s), load_s
        chunk_s = units @ costs.both_s
        before_s = np.cumsum(chunk_s[0] + 2 * send_s[:-1]) - chunk_s[0]
        stage_s = before_s + microbatches * chunk_s.sum(axis=0)
        if layout.schedule == "1f1b" or not self._space.overlaps:  # A stage then waits for its own sends.
            stage_s += (sends - layout.interleave) * (send_s[:-1] + send_s[1:])
        return max(stage_s.max(), sending_s), load_s

    def _sends_s_of(self, layout: Layout) -> np.ndarray:
        """The time and the load of one sequence into each stage. None enters the first, or leaves the last."""
        if layout.pipeline == 1:
            return np.zeros((2, 2))
        job, timer = self._space.settings(layout), self._least.timer(startup=False)
        traffic = self._traffic(job, Costs(job))
        sends = [in_order(traffic.send(stage - 1, stage)) for stage in range(1, layout.pipeline)]
        return np.array([[0, *map(measure, sends), 0] for measure in (timer.time_s, timer.load_s)])

    def _pass_costs_of(self, layout: Layout) -> _PassCosts:
        """A pass's time is convex in its sequences, so the line through its first two values stays below it."""
        if layout.microbatch_sequences > 2:
            one, two = (self._pass_costs(layout._replace(microbatch_sequences=each)) for each in (1, 2))
            more = layout.microbatch_sequences - 1
            pairs: list[tuple[Any, Any]] = list(zip(one, two, strict=True))
            return _PassCosts(*(first + more * (second - first) for first, second in pairs))
        job = self._space.settings(layout)
        costs, timer = Costs(job), self._least.timer(packed=True)
        passes, held = Passes(job, costs, self._traffic(job, costs), 0), set(job.chunks[0])
        both = [in_order(passes.alone(kind, (unit,)) for kind in (FORWARD, BACKWARD) if unit in held) for unit in UNITS]
        paired_s = timer.time_s(passes.paired((EXPERT_LAYER,), (EXPERT_LAYER,))) if EXPERT_LAYER in held else 0
        return _PassCosts(np.array(list(map(timer.time_s, both))), paired_s, np.array(list(map(timer.load_s, both))))

    def _data_s_of(self, layout: Layout, interleave: int) -> tuple[float, float, float, float]:
        """Of the data traffic: what no pass can hide, the busiest stage's, and its load. Then the optimiser's time."""
        costs, units = self._data_costs(layout), self._units(layout.pipeline, interleave).sum(axis=0)
        both_s = costs.gather_s + costs.reduce_s
        stage_s = units @ both_s
        if layout.zero == 3 and layout.pipeline == 1:  # Layers are gathered again for their backward passes.
            stage_s += units[:, 1:-1] @ costs.gather_s[1:-1]
        exposed_s = both_s[0] if self._space.overlaps else stage_s[0]
        return exposed_s, stage_s.max(), (units @ costs.load_s).mean(), (units @ costs.optimizer_s).mean()

    def _data_costs_of(self, layout: Layout) -> _DataCosts:
        """On the first stage's ranks. Units share a collective in a bucket, and so its start."""
        job, timer = self._space.settings(layout), self._least.timer(packed=True, startup=False)
        costs = Costs(job)
        traffic, held = self._traffic(job, costs), {unit for chunk in job.chunks for unit in chunk}
        gathers, reductions = (
            [in_order(steps(0, (unit,)) if unit in held else []) for unit in UNITS]
            for steps in (traffic.gather_weights, traffic.reduce_gradients)
        )
        updates = (costs.kernels(costs.optimizer(costs.owned_weights((unit,)))) for unit in UNITS)
        return _DataCosts(
            gather_s=np.array(list(map(timer.time_s, gathers))),
            reduce_s=np.array(list(map(timer.time_s, reductions))),
            optimizer_s=np.array([update.seconds for update in updates]),
            load_s=np.add(list(map(timer.load_s, gathers)), list(map(timer.load_s, reductions))),
        )

    def _mirrored_s_of(self, layout: Layout) -> float:
        """Under DualPipe, the data traffic of the two chunks that the first stage shares with the last."""
        job = self._space.settings(layout._replace(schedule="dualpipe", microbatches=2 * layout.pipeline))
        traffic, ends = self._traffic(job, Costs(job)), (0, layout.pipeline - 1)
        kinds = traffic.gather_weights, traffic.reduce_gradients
        steps = (step for kind in kinds for chunk in ends for step in kind(chunk, job.chunks[chunk]))
        return self._least.timer(startup=False).time_s(in_order(steps))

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


def _of_sends(layout: Layout) -> Layout:
    return Layout(*layout[:5], 1, 1, "1f1b", 1, "none", layout.sequence_parallel, 0, None, layout.order)


def _one_replica(layout: Layout) -> Layout:
    tensor, context, _, _, expert, sequences = layout[:6]
    data = expert // gcd(expert, context)
    others = layout.recompute, layout.sequence_parallel, 0, None, layout.order
    return Layout(tensor, context, 1, data, expert, sequences, 1, "1f1b", 1, *others)
