"""What a training step assumes, in the words of its warnings."""

from collections.abc import Iterator

import polars as pl

from workbench.workload.training.job import TrainingSettings
from workbench.workload.training.traffic import copies_per_token


def assumptions(job: TrainingSettings, memory: pl.DataFrame) -> tuple[str, ...]:
    return (*_shortfall(job, memory), *_compute(job), *_layout(job), *_experts(job))


def _shortfall(job: TrainingSettings, memory: pl.DataFrame) -> Iterator[str]:
    worst, gpu = memory.sort("total_gb", descending=True, maintain_order=True).row(0, named=True), job.hardware
    if worst["total_gb"] > gpu.memory_gb:
        names = ("weights", "gradients", "optimizer", "activations")
        parts = ", ".join(f"{name} {worst[f'{name}_gb']:,.0f}" for name in names)
        yield (
            f"The job does not fit in memory: a GPU of stage {worst['stage']} needs {worst['total_gb']:,.0f} GB "
            f"({parts}), and the {gpu.name} has {gpu.memory_gb:g} GB. It is timed as if it did. Shard it further "
            "(zero, tensor, pipeline), recompute, or name a larger GPU."
        )


def _compute(job: TrainingSettings) -> Iterator[str]:
    gpu = job.hardware
    if job.gpu_tflops:
        judged = "" if job.gpu else f" No GPU was named, so the job is judged against the {gpu.name}'s data sheet."
        yield f"Compute is assumed to run at a flat {job.gpu_tflops:g} TFLOP/s, with no optimiser time.{judged}"
    else:
        fp8 = f", {gpu.fp8_efficiency:.0%} of its FP8 peak" if job.precision == "fp8" else ""
        yield (
            f"The {gpu.name} is assumed to reach {gpu.matrix_efficiency:.0%} of its BF16 peak{fp8} and "
            f"{gpu.memory_efficiency:.0%} of its HBM rate. wb.calibrate_training finds these from measured runs."
        )
    yield (
        "The GPUs of a pipeline stage are assumed to keep in step, with no stragglers: their sends and exchanges move "
        "in lockstep, at the pace of the slowest path."
    )
    yield (
        "Compute is assumed not to slow while traffic overlaps it. Data loading, checkpoints and the small reductions "
        "of losses and norms are left out."
    )
    yield "Attention is taken to be causal over the whole sequence in every layer, with no sliding window."
    yield "Memory is a lower bound: it counts weights, gradients, Adam's state and activations, but no buffers."


def _layout(job: TrainingSettings) -> Iterator[str]:
    layers = job.stage_layers
    if len(set(layers)) > 1:
        yield (
            f"The pipeline is uneven: its {len(layers)} chunks hold {min(layers)} to {max(layers)} layers, with "
            f"{layers[0]} beside the embedding and {layers[-1]} beside the output layer. stage_layers sets them."
        )
    if job.schedule == "interleaved" and job.microbatches % job.pipeline:
        yield (
            f"Interleaving takes microbatches in rounds of {job.pipeline}, which does not divide {job.microbatches}: "
            "the rounds are assumed to change their size to suit."
        )
    if job.zero >= 2 and job.pipeline > 1:
        yield (
            f"In a pipeline, zero={job.zero} is assumed to keep weights and gradients whole between microbatches, so "
            "it moves and holds what zero=1 does."
        )
    if job.shards_every_microbatch and job.microbatches > 1:
        yield f"zero={job.zero} is assumed to gather weights and scatter gradients for every microbatch, as FSDP does."
    if job.schedule == "dualpipe" and job.expert > 1:
        yield "DualPipe is assumed to hide each exchange behind the other pass of its pair, at no cost to that compute."
    if job.context > 1:
        yield "Context parallelism is assumed to pass keys and values round a ring, with the causal work shared evenly."
    if job.tensor_overlap and job.tensor > 1:
        yield "tensor_overlap is assumed to be perfect: a block takes the longer of its compute and its tensor traffic."


def _experts(job: TrainingSettings) -> Iterator[str]:
    if not job.model.expert_layers:
        return
    if job.expert_imbalance == 1:
        yield "Tokens are assumed to go to the experts evenly, and none is dropped. expert_imbalance sets a skew."
    else:
        yield (
            f"One GPU of each expert group is assumed to get {job.expert_imbalance:g} times the mean of tokens in "
            "every layer, and the others equal shares of the rest."
        )
    if (copies := copies_per_token(job)) < job.model.experts_per_token:
        yield (
            f"Each token is assumed to go to {copies} nodes of {job.hardware.gpus_per_domain} GPUs, once to each. Its "
            "further copies inside those nodes are left out."
        )
    if job.tensor > 1 and not job.sequence_parallel:
        yield (
            "Megatron-LM needs sequence_parallel=True for experts under tensor parallelism. The expert layers' tokens "
            "are split among the tensor ranks as if it were set."
        )
