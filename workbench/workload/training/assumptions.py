"""What a training step assumes, and what about its layout is worth acting on."""

from collections.abc import Iterator

import polars as pl

from workbench.notices import Notice, assumption, merged, warning
from workbench.workload.training.job import TrainingSettings
from workbench.workload.training.traffic import copies_per_token


def notices_of(job: TrainingSettings, memory: pl.DataFrame) -> tuple[Notice, ...]:
    return merged(_shortfall(job, memory), job.model.notices, _compute(job), _layout(job), _experts(job))


def _shortfall(job: TrainingSettings, memory: pl.DataFrame) -> Iterator[Notice]:
    worst, gpu = memory.row(int(memory["total_gb"].to_numpy().argmax()), named=True), job.hardware
    if worst["total_gb"] > gpu.memory_gb:
        names = ("weights", "gradients", "optimizer", "activations")
        parts = ", ".join(f"{name} {worst[f'{name}_gb']:,.0f}" for name in names)
        yield warning(
            "out-of-memory",
            f"The job does not fit in memory: a GPU of stage {worst['stage']} needs {worst['total_gb']:,.1f} GB "
            f"({parts}), and the {gpu.name} has {gpu.memory_gb:,.1f} GB. It is timed as if it did.",
            "Raise zero, tensor, context or pipeline, give recompute='full', or name a larger gpu.",
        )


def _compute(job: TrainingSettings) -> Iterator[Notice]:
    gpu = job.hardware
    if job.gpu_tflops:
        judged = "" if job.gpu else f" No GPU was named, so the job is judged against the {gpu.name}'s data sheet."
        text = f"Compute runs at a flat {job.gpu_tflops:g} TFLOP/s, with no optimiser time.{judged}"
        yield assumption("flat-compute", text, "Name a gpu, and leave gpu_tflops out, to time each kind of kernel.")
    else:
        fp8 = f", {gpu.fp8_efficiency:.0%} of its FP8 peak" if job.precision == "fp8" else ""
        yield assumption(
            "gpu-efficiency",
            f"The {gpu.name} is taken to reach {gpu.matrix_efficiency:.0%} of its BF16 peak{fp8} and "
            f"{gpu.memory_efficiency:.0%} of its HBM rate.",
            "wb.calibrate_training finds these from measured runs.",
        )
    yield assumption(
        "lockstep",
        "There are no stragglers. Within a data-parallel replica, a stage's sends and exchanges move at the pace of "
        "their slowest path.",
    )
    yield assumption(
        "free-overlap", "Compute does not slow while tensor, context, pipeline or data traffic overlaps it."
    )
    if job.model.attention_window is None:
        yield assumption("full-attention", "Attention is causal over the whole sequence in every layer.")
    yield assumption(
        "training-extras", "Data loading, checkpoints and the reductions of losses and norms are left out."
    )
    yield assumption(
        "least-memory",
        "Memory counts weights, gradients, Adam's state and the activations that Megatron-LM keeps, but no buffers.",
    )


def _layout(job: TrainingSettings) -> Iterator[Notice]:
    layers = job.stage_layers
    if len(set(layers)) > 1:
        yield assumption(
            "uneven-pipeline",
            f"The pipeline is uneven: its {len(layers)} chunks hold {min(layers)} to {max(layers)} layers, with "
            f"{layers[0]} beside the embedding and {layers[-1]} beside the output layer.",
            "stage_layers sets them.",
        )
    if job.schedule == "interleaved" and job.microbatches % job.pipeline:
        yield assumption(
            "uneven-rounds",
            f"Interleaving takes microbatches in rounds of {job.pipeline}, which does not divide {job.microbatches}, "
            "so the rounds change their size to suit.",
        )
    if job.zero >= 2 and job.pipeline > 1:
        yield assumption(
            "sharded-pipeline",
            f"In a pipeline, ZeRO stage {job.zero} keeps the weights whole, and a chunk's gradients until its last "
            "backward pass. So it moves what stage 1 does.",
        )
    if job.shards_every_microbatch and job.microbatches > 1:
        text = f"ZeRO stage {job.zero} gathers weights and scatters gradients for every microbatch, as FSDP does."
        yield assumption("sharded-microbatches", text)
    if job.schedule == "dualpipe" and job.expert > 1:
        cost = "at no cost to that compute" if job.gpu_tflops else "whose compute then has 85% of the GPU"
        yield assumption("paired-passes", f"DualPipe runs each exchange beside the other pass of its pair, {cost}.")
    if job.context > 1:
        text = "Context ranks send keys and values to their neighbours, and share the causal work evenly."
        yield assumption("context-ring", text)
    if job.tensor_overlap and job.tensor > 1:
        text = "Tensor overlap is perfect: a block takes the longer of its compute and its tensor traffic."
        yield assumption("tensor-overlap", text)


def _experts(job: TrainingSettings) -> Iterator[Notice]:
    if not job.model.expert_layers:
        return
    if job.expert_imbalance == 1:
        text = "Tokens go to the experts evenly, and none is dropped."
        yield assumption("expert-balance", text, "expert_imbalance sets a skew.")
    else:
        yield assumption(
            "expert-balance",
            f"One GPU of each expert group gets {job.expert_imbalance:g} times the mean of tokens in every layer, and "
            "the others equal shares of the rest.",
        )
    if job.nodes_per_token is not None and job.expert > 1:
        yield assumption(
            "token-copies",
            f"A token goes once to each node of {job.hardware.gpus_per_domain} GPUs that holds any of its experts, or "
            f"in a group of one node to each such GPU: {copies_per_token(job):.3g} copies on average. Nodes hand "
            "them on as DeepEP's normal kernel does.",
        )
    if job.tensor > 1 and not job.sequence_parallel:
        yield warning(
            "experts-unsplit",
            "Megatron-LM needs sequence parallelism for experts under tensor parallelism. The expert layers' tokens "
            "are split among the tensor ranks as if it were on.",
            "Give sequence_parallel=True.",
        )
    if job.pipeline > 1 and job.order[-1] != "pipeline" and job.expert != job.context:
        yield warning(
            "expert-order",
            "Megatron-LM refuses this rank order for a mixture of experts, as the experts' stages would lie on other "
            "GPUs than the rest of their layers. Here each stage's experts stay on its own GPUs.",
            "Give an order that ends in pp.",
        )
