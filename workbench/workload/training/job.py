"""The checked settings of a training job."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import gcd
from typing import Any

from workbench.checks import flag, number, whole_number
from workbench.errors import WorkbenchError, choose
from workbench.limits import check_limit
from workbench.units import parse_size
from workbench.workload.training.gpus import GPUS, Gpu, gpu_preset
from workbench.workload.training.schedules import SCHEDULES, Turn
from workbench.workload.training.shape import ModelShape

AXES = {"pp": "pipeline", "dp": "data", "ep": "expert", "cp": "context", "tp": "tensor"}

EMBEDDING, DENSE_LAYER, EXPERT_LAYER, OUTPUT = "embedding", "dense layer", "expert layer", "output"
DEFAULT_TFLOPS = 400.0
_COUNTS = ("data", "tensor", "pipeline", "expert", "context", "interleave", "microbatches", "microbatch_sequences")
_FLAGS = ("overlap", "tensor_overlap", "sequence_parallel", "scatter_gather", "fused_attention")


@dataclass(frozen=True)
class TrainingSettings:
    """The arguments of `wb.training_step`, which explains them, with every default filled in."""

    model: ModelShape
    data: int
    tensor: int
    pipeline: int
    expert: int
    context: int
    order: tuple[str, ...]
    microbatches: int
    microbatch_sequences: int
    schedule: str
    interleave: int
    stage_layers: tuple[int, ...]
    sequence_parallel: bool
    scatter_gather: bool
    zero: int
    shard_group: int
    prefetch: int
    bucket_bytes: float
    recompute: str
    fused_attention: bool
    nodes_per_token: int | None
    expert_imbalance: float
    gpu: Gpu | None
    gpu_tflops: float | None
    precision: str
    activation_bytes: float
    gradient_bytes: float
    parameter_bytes: float
    dispatch_bytes: float
    combine_bytes: float
    overlap: bool
    tensor_overlap: bool

    @property
    def gpus(self) -> int:
        return self.data * self.context * self.tensor * self.pipeline

    @property
    def hardware(self) -> Gpu:
        """The GPU whose memory and peak the job is judged by."""
        return self.gpu or GPUS["H100"]

    @property
    def tokens(self) -> float:
        """Of one microbatch, on one GPU."""
        return self.microbatch_sequences * self.model.sequence / self.context

    @property
    def activations_bytes(self) -> float:
        """The residual stream of those tokens."""
        return self.tokens * self.model.hidden * self.activation_bytes

    @property
    def shards_every_microbatch(self) -> bool:
        """Whether weights are gathered, and gradients scattered, for each microbatch and not once a step."""
        return self.zero >= 2 and self.pipeline == 1

    @cached_property
    def chunks(self) -> list[tuple[str, ...]]:
        """The units in each chunk of the model, from its input."""
        dense = self.model.layers - self.model.expert_layers
        units = [EMBEDDING, *[DENSE_LAYER] * dense, *[EXPERT_LAYER] * self.model.expert_layers, OUTPUT]
        cuts = [0, *(1 + layers for layers in accumulate(self.stage_layers[:-1])), len(units)]
        return [tuple(units[first:last]) for first, last in pairwise(cuts)]

    @cached_property
    def turns(self) -> list[list[Turn]]:
        """For each stage, in order. A lone stage that shards nothing repeats itself, so only three are listed."""
        listed = self.microbatches - self.unlisted_microbatches
        return [SCHEDULES[self.schedule](each, self.pipeline, listed, self.interleave) for each in range(self.pipeline)]

    @property
    def unlisted_microbatches(self) -> int:
        return max(0, self.microbatches - 3) if self.pipeline == 1 and not self.shards_every_microbatch else 0

    def stage_of(self, chunk: int, microbatch: int) -> int:
        if self.schedule == "dualpipe" and microbatch >= self.microbatches // 2:
            return self.pipeline - 1 - chunk
        return chunk % self.pipeline

    def stages_holding(self, chunk: int) -> tuple[int, ...]:
        return tuple(sorted({self.stage_of(chunk, 0), self.stage_of(chunk, self.microbatches - 1)}))

    def shard_count(self, *, routed: bool) -> int:
        """Among how many ranks ZeRO splits the routed experts' weights, or the others."""
        if self.zero == 0:
            return 1
        holders = self.data * self.context // (self.expert if routed else 1)
        if self.shard_group == self.data * self.context:
            return holders * len(self.stages_holding(0))
        return gcd(holders, max(1, self.shard_group // self.expert)) if routed else self.shard_group


def checked_job(model: ModelShape, given: dict[str, Any]) -> TrainingSettings:
    """`given` holds the keywords of `wb.training_step`."""
    if not isinstance(model, ModelShape):
        raise WorkbenchError(
            f"Expected a wb.ModelShape, not {type(model).__name__}. wb.read_training_step reads a job's file, and "
            "wb.read_model_config a Hugging Face config.json."
        )
    settings: dict[str, Any] = {name: whole_number(given[name], name) for name in _COUNTS}
    settings |= {name: flag(given[name], name) for name in _FLAGS}
    check_limit("steps", model.layers, "The number of layers")
    for name in ("activation_bytes", "gradient_bytes", "parameter_bytes", "dispatch_bytes", "combine_bytes"):
        follows_activations = given[name] is None and name in ("dispatch_bytes", "combine_bytes")
        settings[name] = settings["activation_bytes"] if follows_activations else number(given[name], name)
    gpu, tflops, nodes, shards = (given[name] for name in ("gpu", "gpu_tflops", "nodes_per_token", "shard_group"))
    if gpu is None and tflops is None:
        tflops = DEFAULT_TFLOPS
    usual_schedule = "interleaved" if settings["interleave"] > 1 else "1f1b"
    job = TrainingSettings(
        model=model,
        order=_order(given["order"]),
        schedule=choose(usual_schedule if given["schedule"] is None else given["schedule"], SCHEDULES, "schedule"),
        stage_layers=_stage_layers(given["stage_layers"], model.layers, settings["pipeline"] * settings["interleave"]),
        zero=whole_number(given["zero"], "zero", least=0),
        shard_group=settings["data"] * settings["context"] if shards is None else whole_number(shards, "shard_group"),
        prefetch=whole_number(given["prefetch"], "prefetch", least=0),
        bucket_bytes=parse_size(given["bucket_size"]),
        recompute=choose(given["recompute"], ("none", "selective", "full"), "recompute"),
        nodes_per_token=None if nodes is None else whole_number(nodes, "nodes_per_token"),
        expert_imbalance=number(given["expert_imbalance"], "expert_imbalance"),
        gpu=None if gpu is None else gpu_preset(gpu),
        gpu_tflops=None if tflops is None else number(tflops, "gpu_tflops", positive=True),
        precision=choose(given["precision"], ("bf16", "fp16", "fp8"), "precision"),
        **settings,
    )
    check_limit("nodes", job.gpus, "data * context * tensor * pipeline")
    _check_degrees(job)
    _check_schedule(job)
    if shards is not None and job.zero == 0:
        raise WorkbenchError("shard_group needs something to shard. Give zero=1, 2 or 3.")
    return job


def _check_degrees(job: TrainingSettings) -> None:
    model = job.model
    for part, whole, what in (
        (job.tensor, model.hidden, "tensor, {}, must divide the model's hidden width of {}"),
        (job.tensor, model.heads or job.tensor, "tensor, {}, must divide the model's {} heads"),
        (job.context, model.sequence, "context, {}, must divide the sequence of {} tokens"),
        (job.expert, job.data * job.context, "expert, {}, must divide data * context, {}, whose ranks it groups"),
        (job.expert, model.experts, "expert, {}, must divide the model's {} experts"),
        (job.shard_group, job.data * job.context, "shard_group, {}, must divide data * context, {}"),
    ):
        if whole % part:
            raise WorkbenchError(f"The degree {what.format(part, whole)}.")
    if job.zero > 3:
        raise WorkbenchError(f"zero is 0, 1, 2 or 3, not {job.zero}.")
    if not 1 <= job.expert_imbalance <= job.expert:
        raise WorkbenchError(
            f"expert_imbalance is the busiest GPU's tokens over the mean, so from 1 to expert ({job.expert}), "
            f"not {job.expert_imbalance:g}."
        )
    if job.precision == "fp8" and not job.hardware.fp8_tflops:
        raise WorkbenchError(f"The {job.hardware.name} has no FP8. Use precision='bf16', or another GPU.")


def _check_schedule(job: TrainingSettings) -> None:
    if (job.schedule == "interleaved") != (job.interleave > 1):
        raise WorkbenchError(
            f"schedule={job.schedule!r} does not go with interleave={job.interleave}: the interleaved schedule, and "
            "no other, has several chunks on a stage."
        )
    if job.interleave > 1 and job.pipeline == 1:
        raise WorkbenchError("interleave needs a pipeline. Give pipeline above 1, or interleave=1.")
    if job.schedule == "dualpipe" and (job.pipeline % 2 or job.microbatches % 2 or job.microbatches < 2 * job.pipeline):
        raise WorkbenchError(
            "DualPipe needs an even number of stages, and an even number of microbatches that is at least twice that. "
            f"Here pipeline is {job.pipeline} and microbatches is {job.microbatches}."
        )
    pieces = job.model.layers if job.shards_every_microbatch else len(job.stage_layers)
    parts = 4 * pieces * (job.microbatches - job.unlisted_microbatches)  # Two passes, and the traffic after each.
    check_limit("steps", parts, "The training step")


def _order(order: object) -> tuple[str, ...]:
    """Every axis, innermost first. Experts lie just inside `data` unless they are listed."""
    words = re.findall(r"\w+", order) if isinstance(order, str) else order
    if not isinstance(words, Sequence):
        raise WorkbenchError(f"order lists the dimensions from the innermost, as in 'tp-cp-pp-dp', not {order!r}.")
    chosen = [choose(word, [*AXES, *AXES.values()], "dimension in order") for word in words]
    axes = [AXES.get(word, word) for word in chosen]
    if len(set(axes)) < len(axes) or not {"tensor", "data", "pipeline"} <= set(axes):
        raise WorkbenchError(f"order must name tp, dp and pp, and no dimension twice. It is {order!r}.")
    if "context" not in axes:
        axes.insert(axes.index("tensor") + 1, "context")
    if "expert" not in axes:
        axes.insert(axes.index("data"), "expert")
    return tuple(axes)


def _stage_layers(given: object, layers: int, chunks: int) -> tuple[int, ...]:
    """Layers that are left over go to the middle, as the ends also hold the embedding and the output layer."""
    if chunks > layers + 2:
        raise WorkbenchError(
            f"pipeline * interleave is {chunks:,}, but the model has only {layers} layers, an embedding and an output "
            "layer to put in those chunks."
        )
    if given is None:
        each, left_over = divmod(layers, chunks)
        longer = {*[*range(1, chunks - 1), 0][:left_over]}
        return tuple(each + (chunk in longer) for chunk in range(chunks))
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise WorkbenchError(f"stage_layers is a list with the layers of each chunk, not {given!r}.")
    counts = tuple(whole_number(count, "Each of stage_layers", least=0) for count in given)
    if len(counts) != chunks or sum(counts) != layers or 0 in counts[1:-1]:
        raise WorkbenchError(
            f"stage_layers must share {layers} layers among {chunks} chunks (pipeline * interleave), of which only the "
            f"first and last may be empty. It shares {sum(counts)} among {len(counts)}."
        )
    return counts
