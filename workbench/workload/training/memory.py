"""The memory that a GPU of each stage needs at its peak."""

from itertools import accumulate

import polars as pl

from workbench.tables import Column, Schema
from workbench.workload.training.job import DENSE_LAYER, EXPERT_LAYER, TrainingSettings
from workbench.workload.training.schedules import BACKWARD, FORWARD, WEIGHT_GRADIENT
from workbench.workload.training.traffic import shard_count
from workbench.workload.training.work import Costs

_ADAM_STATE_BYTES = 12  # A master copy and two moments, of 32 bits each.

MEMORY = Schema(
    "step.memory",
    "one GPU of a pipeline stage",
    Column("stage", pl.Int64, "the stage, from 0"),
    Column("layers", pl.Int64, "the transformer layers that it holds"),
    Column("weights_gb", pl.Float64, "its weights, with those that are gathered at one time"),
    Column("gradients_gb", pl.Float64, "their gradients"),
    Column("optimizer_gb", pl.Float64, "Adam's master weights and moments"),
    Column("activations_gb", pl.Float64, "what the microbatches in flight keep for their backward passes, at most"),
    Column("total_gb", pl.Float64, "all four together"),
)


def memory_table(job: TrainingSettings, costs: Costs) -> pl.DataFrame:
    rows = []
    kept_bytes = [sum(costs.kept_bytes(unit, job.recompute) for unit in units) for units in job.chunks]
    for stage, turns in enumerate(job.turns):
        units = tuple(
            unit for chunk, held in enumerate(job.chunks) if stage in job.stages_holding(chunk) for unit in held
        )
        whole = _weights(costs, units)
        shard = sum(costs.weights(units, routed=each) / shard_count(job, routed=each) for each in (False, True))
        weights = gradients = whole
        if job.shards_every_microbatch:
            largest = max(_weights(costs, (unit,)) for unit in set(units))
            gradients = min(whole, shard + largest)
            if job.zero == 3:
                weights = min(whole, shard + (1 + job.prefetch) * largest)
        signs = {FORWARD: 1, BACKWARD: -1, WEIGHT_GRADIENT: -1}
        activations = max(accumulate(signs.get(one.kind, 0) * kept_bytes[one.chunk] for turn in turns for one in turn))
        layers = [unit for unit in units if unit in (DENSE_LAYER, EXPERT_LAYER)]
        if job.recompute == "full":
            activations += max((costs.kept_bytes(unit, "none") for unit in set(layers)), default=0)
        parts = (weights * job.parameter_bytes, gradients * job.gradient_bytes, shard * _ADAM_STATE_BYTES, activations)
        rows.append((stage, len(layers), *(part / 1e9 for part in parts), sum(parts) / 1e9))
    return pl.DataFrame(rows, MEMORY.dtypes, orient="row")


def _weights(costs: Costs, units: tuple[str, ...]) -> float:
    return costs.weights(units, routed=False) + costs.weights(units, routed=True)
