"""`wb.training_step`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import polars as pl

from workbench.display import summary_html
from workbench.errors import WorkbenchError
from workbench.wording import counted
from workbench.workload.collectives import Ranks, members_of
from workbench.workload.graph import graph
from workbench.workload.training.assumptions import notices_of
from workbench.workload.training.gpus import Gpu
from workbench.workload.training.job import TrainingSettings, checked_job
from workbench.workload.training.memory import memory_table
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.wiring import Label, Wiring
from workbench.workload.training.work import Costs
from workbench.workload.types import Graph

_LABELS = dict(zip(Label._fields, (pl.String, pl.Int64, pl.String, pl.Int64, pl.Int64, pl.Int64), strict=True))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TrainingStep(Graph):
    """What `wb.training_step` returns: a workload that knows its job.

    Attributes:
        job: The settings, with every default filled in.
        memory: What a GPU of each pipeline stage needs at its peak.
        labels: The stage, phase, chunk, microbatch and timeline of each part of the graph.
        name, assumptions, warnings, notices: As for any workload.
        members, keys, edges, turn: The graph, as from `wb.graph`.

    >>> step = wb.training_step(wb.ModelShape(8, 1024, 4096, 2048), data=2, pipeline=2)
    >>> step.placed([0, 2, 4, 6]).describe()
    '0.396 billion parameters and 4,096 tokens on 4 GPUs (data 2, pipeline 2, 1f1b)'
    """

    job: TrainingSettings
    memory: pl.DataFrame
    labels: pl.DataFrame

    @property
    def is_placed(self) -> bool:
        """Whether it was given ranks. If not, `wb.parallel` gives it GPUs of its own."""
        return not self._movable_ranks

    @property
    def gpus(self) -> int:
        """The ranks of the job."""
        return self.job.gpus

    @property
    def tokens(self) -> int:
        """In the whole batch."""
        return self.job.data * self.job.microbatches * self.job.microbatch_sequences * self.job.model.sequence

    @property
    def model_flops(self) -> float:
        """In the forward and backward passes over the whole batch. Recomputation does not count."""
        return 3 * self.tokens * self.job.model.forward_flops_per_token

    def placed(self, ranks: Ranks) -> "TrainingStep":
        """The same job on other endpoints.

        Args:
            ranks: The endpoints in rank order, as from `wb.place_ranks`.

        Returns:
            A new training step, with this one's name and whatever `using` and `prioritized` gave it.
        """
        step = replace(_built(self.job, ranks), name=self.name)
        settings = {(each.transport, each.queue, each.priority) for each in self._traffic} - {(None, 0, 0)}
        for transport, queue, priority in settings:  # At most one, as those two set all its steps alike.
            step = step.using(transport, queue=queue).prioritized(priority)
        return step

    def describe(self) -> str:
        """The job in a few words.

        Returns:
            The sizes of its model and its batch, and its layout.
        """
        job = self.job
        degrees = [f"{name} {getattr(job, name)}" for name in job.order if getattr(job, name) > 1]
        layout = ", ".join([*degrees, job.schedule] if job.pipeline > 1 else degrees)
        billions = float(f"{job.model.parameters / 1e9:.3g}")
        what = f"{billions:,g} billion parameters and {counted(self.tokens, 'token')}"
        return f"{what} on {counted(self.gpus, 'GPU')}" + (f" ({layout})" if layout else "")

    def _repr_html_(self) -> str:
        return summary_html("Training step", self.describe(), self.memory, self.notices)


def training_step(
    model: ModelShape,
    *,
    data: int = 1,
    tensor: int = 1,
    pipeline: int = 1,
    expert: int = 1,
    context: int = 1,
    order: str | Sequence[str] = "tp-cp-ep-dp-pp",
    microbatches: int = 1,
    microbatch_sequences: int = 1,
    schedule: str | None = None,
    interleave: int = 1,
    stage_layers: Sequence[int] | None = None,
    sequence_parallel: bool = False,
    scatter_gather: bool = False,
    zero: int = 0,
    shard_group: int | None = None,
    prefetch: int = 1,
    bucket_size: float | str = "25MiB",
    recompute: str = "none",
    fused_attention: bool = True,
    nodes_per_token: int | None = None,
    expert_imbalance: float = 1.0,
    gpu: Gpu | str | None = None,
    gpu_tflops: float | None = None,
    precision: str = "bf16",
    activation_bytes: float = 2,
    gradient_bytes: float = 4,
    parameter_bytes: float = 2,
    dispatch_bytes: float | None = None,
    combine_bytes: float | None = None,
    overlap: bool = True,
    tensor_overlap: bool = False,
    ranks: Ranks | None = None,
) -> TrainingStep:
    """One training iteration on `data * context * tensor * pipeline` GPUs, with each stage's own timeline.

    Its steps are named for their dimension, so `wb.exposed_communication(result)` says what each one costs.

    Args:
        model: A `wb.ModelShape`.
        data, tensor, pipeline, context: The parallel degrees.
        expert: How many data and context ranks share one set of experts.
        order: The dimensions from the innermost, whose ranks are neighbours: `"tp-cp-pp-dp"`, or a list of names.
        microbatches, microbatch_sequences: How many each pipeline runs in one iteration, and the sequences in each.
        schedule: `"1f1b"`, `"interleaved"` or `"dualpipe"`. By default the first, or the second with `interleave`.
        interleave: Chunks of the model on each stage.
        stage_layers: The layers in each chunk, from the input. By default as even as can be, and fewest at the ends.
        sequence_parallel: Whether tensor ranks split the sequence between blocks.
        scatter_gather: Whether, without that, each tensor rank sends the next stage a slice, to be gathered there.
        zero: What data ranks shard: 1 the optimiser, 2 also the gradients, 3 also the weights.
        shard_group: For hybrid sharding, how many data ranks share one copy; all by default.
        prefetch: How many layers ahead `zero` 2 and 3 gather weights.
        bucket_size: Gradients are reduced in buckets of whole layers, each at least this large.
        recompute: `"none"`, `"selective"` (the attention scores) or `"full"` (every layer's forward pass).
        fused_attention: Whether attention keeps its scores out of memory and skips masked ones, as FlashAttention does.
        nodes_per_token: The most nodes that a token's experts lie on. It then goes once to each node that
            holds any, as with DeepEP. By default it goes once to each expert.
        expert_imbalance: The tokens on the busiest GPU of an expert group, over the mean.
        gpu: A name such as `"H100"`, or a `wb.Gpu`. It sets the compute times and the memory to fit in.
        gpu_tflops: A flat rate for all compute instead, in 10^12 operations a second; 400 if no `gpu` is named.
        precision: Of the layers' matrix products on a named GPU: `"bf16"`, `"fp16"` or `"fp8"`.
        activation_bytes, gradient_bytes, parameter_bytes: The size of one value, on the wire and in memory.
        dispatch_bytes, combine_bytes: The same on the way to the experts and back; `activation_bytes` by default.
        overlap: Whether traffic runs beside compute where Megatron-LM and FSDP let it: weights, gradients, backward
            tensor sums, keys and values, and the sends of the interleaved and DualPipe schedules.
        tensor_overlap: Whether all tensor traffic runs beside its block's compute.
        ranks: The endpoints in rank order, as from `wb.place_ranks`; the first ones by default.

    Returns:
        A workload with `gpus`, `tokens`, a `memory` table and `assumptions`. Its `warnings` say if the layout does not
        fit in memory (code `"out-of-memory"`), or is one that Megatron-LM refuses.

    >>> model = wb.ModelShape(layers=32, hidden=4096, mlp_hidden=14336, sequence=8192, key_value_share=0.25)
    >>> step = wb.training_step(model, gpu="H100", data=4, tensor=2, pipeline=2, microbatches=8, zero=1)
    >>> step.gpus, step.tokens
    (16, 262144)
    """
    return _built(checked_job(model, locals()), ranks)


def _built(job: TrainingSettings, ranks: Ranks | None) -> TrainingStep:
    members, _ = members_of(job.gpus if ranks is None else ranks)
    if len(members) != job.gpus:
        raise WorkbenchError(
            f"data * context * tensor * pipeline is {job.gpus:,}, but there are {len(members):,} ranks."
        )
    costs = Costs(job)
    wiring = Wiring(job, costs, members)
    memory = memory_table(job, costs)
    plain = replace(graph(wiring.parts, wiring.after, name="training step"), notices=notices_of(job, memory))
    labels = pl.DataFrame(dict(zip(_LABELS, zip(*wiring.labels, strict=True), strict=True)), _LABELS)
    inherited = {each.name: getattr(plain, each.name) for each in fields(plain)}
    inherited |= {"_job_gpus": job.gpus, "_movable_ranks": range(job.gpus if ranks is None else 0)}
    return TrainingStep(**inherited, job=job, memory=memory, labels=labels)
