"""The memory that a GPU of each stage needs at its peak."""

from itertools import accumulate

import polars as pl

from workbench.tables import Column, Schema
from workbench.workload.training.job import DENSE_LAYER, EXPERT_LAYER, TrainingSettings
from workbench.workload.training.schedules import BACKWARD, FORWARD, WEIGHT_GRADIENT, Pass
from workbench.workload.training.work import Costs

_MASTER_BYTES = 4
ADAM_STATE_BYTES = 3 * _MASTER_BYTES  # The master copy and two moments.
_KEEPS = {FORWARD: 1, BACKWARD: -1, WEIGHT_GRADIENT: -1}

MEMORY = Schema(
    "step.memory",
    "one GPU of a pipeline stage",
    Column("stage", pl.Int64, "the stage, from 0"),
    Column("layers", pl.Int64, "the transformer layers that it holds"),
    Column("weights_gb", pl.Float64, "the weights that it computes with; under zero=3, those gathered at one time"),
    Column("gradients_gb", pl.Float64, "their gradients"),
    Column("optimizer_gb", pl.Float64, "Adam's master weights and moments"),
    Column("activations_gb", pl.Float64, "what the microbatches in flight keep for their backward passes, at most"),
    Column("total_gb", pl.Float64, "all four together"),
)


def memory_table(job: TrainingSettings, costs: Costs) -> pl.DataFrame:
    rows = []
    kept_bytes = [sum(costs.kept_bytes(unit, job.recompute) for unit in units) for units in job.chunks]
    for stage, turns in enumerate(job.turns):
        passes = [one for turn in turns for one in turn]
        units = tuple(unit for chunk in sorted({one.chunk for one in passes}) for unit in job.chunks[chunk])
        whole, shard = costs.all_weights(units), costs.owned_weights(units)
        weights, gradient_bytes = whole, whole * job.gradient_bytes
        if job.zero >= 2:
            if job.shards_every_microbatch:
                unreduced = max(costs.all_weights((unit,)) for unit in set(units))
                if job.zero == 3:  # The master copy is the only shard of the weights.
                    weights = min(whole, (1 + job.prefetch) * unreduced)
            else:
                unreduced = _most_unreduced(job, costs, passes)
            gradient_bytes = min(whole * _MASTER_BYTES, shard * _MASTER_BYTES + unreduced * job.gradient_bytes)
        activations = max(accumulate(_KEEPS.get(one.kind, 0) * kept_bytes[one.chunk] for one in passes))
        layers = [unit for unit in units if unit in (DENSE_LAYER, EXPERT_LAYER)]
        if job.recompute == "full":
            activations += max((costs.kept_bytes(unit, "none") for unit in set(layers)), default=0)
        parts = (weights * job.parameter_bytes, gradient_bytes, shard * ADAM_STATE_BYTES, activations)
        rows.append((stage, len(layers), *(part / 1e9 for part in parts), sum(parts) / 1e9))
    return pl.DataFrame(rows, MEMORY.dtypes, orient="row")


def _most_unreduced(job: TrainingSettings, costs: Costs, passes: list[Pass]) -> float:
    """The most weights whose gradients are whole at once, each chunk's from its first backward pass to its last."""
    summing = [(at, one.chunk) for at, one in enumerate(passes) if one.kind in (BACKWARD, WEIGHT_GRADIENT)]
    first, last = ({chunk: at for at, chunk in order} for order in (summing[::-1], summing))
    weights = {chunk: costs.all_weights(job.chunks[chunk]) for chunk in first}
    return max(sum(weights[chunk] for chunk in first if first[chunk] <= at <= last[chunk]) for at in first.values())
