"""What one GPU computes, holds and keeps for each unit of the model, and how long that takes it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from workbench.units import S_PER_US
from workbench.workload.training.job import DENSE_LAYER, EMBEDDING, EXPERT_LAYER, OUTPUT, TrainingSettings
from workbench.workload.types import Compute

# Bytes that kernels other than matrix products read and write in a forward pass, for each value of 16 bits.
_NORM_AND_RESIDUAL_BYTES = 11
_ROTATE_OR_PERMUTE_BYTES = 4
_SCORE_BYTES = 13
_LOGIT_BYTES = 16
_BACKWARD_MEMORY_FACTOR = 1.5
# A product reads its inputs and writes its outputs, which is why narrow matrices reach less of the peak.
_OPERAND_BYTES = 2
_CAST_BYTES = 4  # For an FP8 product a value is read, and written once by rows and once by columns.
# The share of a GPU that is left beside the kernels of an expert exchange. DeepEP's hold 20 of 132 multiprocessors.
_LEFT_BESIDE_EXCHANGE = 112 / 132
_ADAM_BYTES = 34  # For each weight: its gradient, master copy and two moments are read, and all but one written.
# Bytes kept for the backward pass.
_KEPT_SCORE_BYTES = 5
_KEPT_MASK_BYTES = 1
_KEPT_LOGIT_BYTES = 4

EFFICIENCIES = ("matrix_efficiency", "fp8_efficiency", "memory_efficiency", "launch_us")


class Work(NamedTuple):
    """Seconds at the GPU's peak rates, and the number of layers' forward passes that are launched."""

    matrix_s: Any = 0.0
    fp8_s: Any = 0.0
    memory_s: Any = 0.0
    launches: Any = 0.0

    def scaled(self, factor: float) -> "Work":
        return Work(*(factor * part for part in self))

    def seconds(self, matrix_efficiency: Any, fp8_efficiency: Any, memory_efficiency: Any, launch_us: Any) -> Any:
        """For numbers or arrays alike. The CPU launches kernels while the GPU runs them, so the slower one counts."""
        busy_s = self.matrix_s / matrix_efficiency + self.fp8_s / fp8_efficiency + self.memory_s / memory_efficiency
        return np.maximum(busy_s, self.launches * launch_us * S_PER_US)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Kernels(Compute):
    """A compute step that remembers its work, so that a fit can time it for other efficiencies."""

    work: Work


class Block(NamedTuple):
    """Attention, an MLP, the routed experts or an embedding, on one GPU for one microbatch.

    Attributes:
        role: `"attention"`, `"mlp"`, `"experts"`, `"embedding"` or `"output"`.
        weights: The parameters that the GPU holds before any ZeRO sharding.
        matrix_flops, score_flops: Forward operations with weights, and between queries, keys and values.
        memory_bytes, score_bytes: Forward memory traffic outside matrix products; the second is attention's own.
        input_share: The share of `matrix_flops` that is in the matrices which take the block's input.
        kept_bytes: What it keeps for the backward pass if nothing is recomputed, besides the scores.
        inputs, outputs: The values that its matrices take and give, in a layer's forward pass.
        cast_elsewhere: Those of each that another tensor rank casts to FP8, as it holds that part of the sequence.
        expanding_flops: The operations that expand latent attention, which its backward pass repeats.
    """

    role: str
    weights: float
    matrix_flops: float
    memory_bytes: float
    input_share: float
    kept_bytes: float
    score_flops: float = 0.0
    score_bytes: float = 0.0
    inputs: float = 0.0
    outputs: float = 0.0
    cast_elsewhere: float = 0.0
    expanding_flops: float = 0.0


class Costs:
    """The blocks of each kind of unit, and their work."""

    def __init__(self, job: TrainingSettings) -> None:
        self._job, model = job, job.model
        # Norms and residual sums are repeated on every tensor rank, unless those split the sequence.
        self._stream_values = job.tokens * model.hidden / (job.tensor if job.sequence_parallel else 1)
        # An FP8 product keeps its input as it took it.
        self._operand_bytes = 1 if job.precision == "fp8" else job.activation_bytes
        # A block keeps its norm's input and output. Models with a plain MLP, as GPT's, also keep a dropout mask.
        mask_bytes = 0 if model.gated_mlp else _KEPT_MASK_BYTES
        self._kept_stream_bytes = self._stream_values * (job.activation_bytes + self._operand_bytes + mask_bytes)
        table = model.vocabulary * model.hidden / job.tensor
        logits = job.tokens * model.vocabulary / job.tensor
        shares_table = model.tied_embeddings and job.pipeline == 1
        attention = self._attention()
        shared = [self._shared_experts()] if model.shared_experts else []
        self.blocks: dict[str, list[Block]] = {
            EMBEDDING: [Block(EMBEDDING, table, 0, _ROTATE_OR_PERMUTE_BYTES * self._stream_values, 0, 0)],
            DENSE_LAYER: [attention, self._mlp(model.dense_mlp_hidden or model.mlp_hidden)],
            EXPERT_LAYER: [attention, *shared, self._experts()],
            OUTPUT: [
                Block(
                    OUTPUT,
                    weights=0 if shares_table else table,
                    matrix_flops=2 * job.tokens * table,
                    memory_bytes=_LOGIT_BYTES * logits,
                    input_share=1,
                    kept_bytes=_KEPT_LOGIT_BYTES * logits,
                )
            ],
        }

    def _attention(self) -> Block:
        job, model = self._job, self._job.model
        share = job.tokens / job.tensor
        heads_values = share * (model.query_width + model.key_value_width)
        scores = 0 if job.fused_attention else share * model.head_count * model.sequence
        kept_values, latent_values, expanding_weights = heads_values, 0.0, 0.0
        if model.key_value_rank:  # Latent attention keeps what is compressed, and expands it again.
            kept_values = job.tokens * (model.key_value_rank + model.rope_width + (model.query_rank or model.hidden))
            latent_values = job.tokens * (model.key_value_rank + (model.query_rank or 0))
            for_queries = (model.query_rank or 0) * model.query_width
            expanding_weights = for_queries + model.key_value_rank * model.key_value_width
        whole_values = job.tokens * model.hidden
        return Block(
            "attention",
            weights=model.attention_parameters / job.tensor,
            matrix_flops=2 * share * model.attention_parameters,
            memory_bytes=_NORM_AND_RESIDUAL_BYTES * self._stream_values + _ROTATE_OR_PERMUTE_BYTES * heads_values,
            input_share=1 - model.attended_width * model.hidden / model.attention_parameters,
            kept_bytes=self._kept_stream_bytes + job.activation_bytes * (kept_values + share * model.attended_width),
            # Only a fused kernel skips the scores that the causal mask hides.
            score_flops=share * model.score_flops_per_token * (1 if job.fused_attention else 2),
            score_bytes=_SCORE_BYTES * scores,
            inputs=whole_values + latent_values + share * model.attended_width,
            outputs=whole_values + latent_values + heads_values,
            cast_elsewhere=whole_values - self._stream_values,
            expanding_flops=2 * share * expanding_weights,
        )

    def _mlp(self, width: int, passes: float = 1) -> Block:
        job, matrices = self._job, self._job.model.mlp_matrices
        weights = matrices * job.model.hidden * width / job.tensor
        inner_values = passes * job.tokens * width / job.tensor
        whole_values = passes * job.tokens * job.model.hidden
        return Block(
            "mlp",
            weights=weights,
            matrix_flops=2 * passes * job.tokens * weights,
            memory_bytes=_NORM_AND_RESIDUAL_BYTES * self._stream_values + 2 * matrices * inner_values,
            input_share=1 - 1 / matrices,
            kept_bytes=self._kept_stream_bytes + self._operand_bytes * matrices * inner_values,
            inputs=whole_values + inner_values,
            outputs=whole_values + (matrices - 1) * inner_values,
            cast_elsewhere=whole_values - self._stream_values,
        )

    def _shared_experts(self) -> Block:
        """They take the same input as the routed experts, which keep it."""
        one = self._mlp(self._job.model.shared_experts * self._job.model.mlp_hidden)
        return one._replace(kept_bytes=one.kept_bytes - self._kept_stream_bytes)

    def _experts(self) -> Block:
        """On the busiest GPU, for which the others wait."""
        job, model = self._job, self._job.model
        passes = model.experts_per_token * job.expert_imbalance
        one, routed_values = self._mlp(model.mlp_hidden, passes), passes * job.tokens * model.hidden
        return one._replace(
            role="experts",
            weights=one.weights * model.experts / job.expert,
            memory_bytes=one.memory_bytes + 2 * _ROTATE_OR_PERMUTE_BYTES * routed_values,
            kept_bytes=one.kept_bytes + job.dispatch_bytes * routed_values,
            cast_elsewhere=0.0,
        )

    def weights(self, units: tuple[str, ...], *, routed: bool) -> float:
        """Those of the routed experts, or all others."""
        blocks = (block for unit in units for block in self.blocks[unit])
        return sum(block.weights for block in blocks if (block.role == "experts") == routed)

    def all_weights(self, units: tuple[str, ...]) -> float:
        return sum(block.weights for unit in units for block in self.blocks[unit])

    def owned_weights(self, units: tuple[str, ...]) -> float:
        """Those whose optimiser state ZeRO leaves with one GPU."""
        return sum(self.weights(units, routed=each) / self._job.shard_count(routed=each) for each in (False, True))

    def kept_bytes(self, unit: str, recompute: str) -> float:
        """What one microbatch leaves in a unit until its backward pass."""
        if recompute == "full" and unit in (DENSE_LAYER, EXPERT_LAYER):
            return self._job.activation_bytes * self._stream_values
        per_score_byte = _KEPT_SCORE_BYTES / _SCORE_BYTES if recompute == "none" else 0
        return sum(block.kept_bytes + per_score_byte * block.score_bytes for block in self.blocks[unit])

    def forward(self, block: Block) -> Work:
        read_bytes = 0 if block.role == EMBEDDING else block.weights * self._job.parameter_bytes
        memory_bytes = block.memory_bytes + block.score_bytes + read_bytes
        memory_bytes += _OPERAND_BYTES * (block.inputs + block.outputs) + self._cast_bytes(block, block.inputs)
        return self._work(block, block.matrix_flops, block.score_flops, memory_bytes, launches=0.5)

    def backward(self, block: Block) -> Work:
        """The weights are read, and their gradients summed into those so far."""
        job = self._job
        memory_bytes = _BACKWARD_MEMORY_FACTOR * (block.memory_bytes + block.score_bytes)
        memory_bytes += block.weights * (job.parameter_bytes + 2 * job.gradient_bytes)
        memory_bytes += 2 * _OPERAND_BYTES * (block.inputs + block.outputs) + self._cast_bytes(block, block.outputs)
        if job.recompute == "selective":
            memory_bytes += block.score_bytes
        return self._work(block, *self._backward_flops(block), memory_bytes, launches=1)

    def backward_shares(self, block: Block) -> tuple[float, float]:
        """Of a backward pass's operations, those for the weights' gradients and those for the attention scores."""
        matrix_flops, score_flops = self._backward_flops(block)
        flops = matrix_flops + score_flops
        return (block.matrix_flops / flops, score_flops / flops) if flops else (0.0, 0.0)

    def _backward_flops(self, block: Block) -> tuple[float, float]:
        """With weights, and for scores. Each product has two gradients. A flat rate stands for what kernels repeat."""
        job = self._job
        matrix_flops = 2 * block.matrix_flops
        score_flops = (3 if job.recompute == "selective" else 2) * block.score_flops
        if job.gpu_tflops:
            return matrix_flops, score_flops
        # A fused kernel kept no scores, so it multiplies queries and keys again.
        return matrix_flops + block.expanding_flops, score_flops + job.fused_attention * block.score_flops / 2

    def _cast_bytes(self, block: Block, values: float) -> float:
        return _CAST_BYTES * (values - block.cast_elsewhere) if self._job.precision == "fp8" else 0.0

    def beside_exchange(self, kernels: Kernels) -> Kernels:
        return kernels if self._job.gpu_tflops else self.kernels(kernels.work.scaled(1 / _LEFT_BESIDE_EXCHANGE))

    def optimizer(self, weights: float) -> Work:
        return Work(memory_s=self._memory_s(_ADAM_BYTES * weights))

    def kernels(self, work: Work, name: str = "compute") -> Kernels:
        job = self._job
        seconds = work.matrix_s if job.gpu_tflops else work.seconds(*(getattr(job.gpu, each) for each in EFFICIENCIES))
        return Kernels(seconds=float(seconds), work=work, name=name)

    def _work(
        self, block: Block, matrix_flops: float, score_flops: float, memory_bytes: float, launches: float
    ) -> Work:
        job, gpu = self._job, self._job.hardware
        if job.gpu_tflops:
            return Work(matrix_s=(matrix_flops + score_flops) / job.gpu_tflops / 1e12)
        in_layer = block.role not in (EMBEDDING, OUTPUT)
        fp8_flops = matrix_flops if job.precision == "fp8" and in_layer else 0
        return Work(
            matrix_s=(matrix_flops - fp8_flops + score_flops) / gpu.bf16_tflops / 1e12,
            fp8_s=fp8_flops / gpu.fp8_tflops / 1e12 if fp8_flops else 0.0,
            memory_s=self._memory_s(memory_bytes),
            launches=launches if in_layer else 0.0,
        )

    def _memory_s(self, memory_bytes: float) -> float:
        return 0.0 if self._job.gpu_tflops else memory_bytes / self._job.hardware.memory_gbytes_per_s / 1e9
