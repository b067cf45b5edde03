"""What one GPU of an instance holds, and how long its compute takes."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.workload.serving.pool import Pool, key_value_heads
from workbench.workload.training.gpus import Gpu
from workbench.workload.training.shape import ModelShape

MEMORY_SHARE = 0.9  # For weights and caches, as vLLM's default leaves.


class Roofline:
    """Methods take numbers or arrays alike."""

    def __init__(self, model: ModelShape, gpu: Gpu, pool: Pool, precision: str, kv_bytes: float) -> None:
        self.model = model
        self.gpu = gpu
        self.pool = pool
        self.weight_bytes = 1 if precision == "fp8" else 2
        self.kv_bytes = kv_bytes
        self.memory_bytes_per_s = gpu.memory_gbytes_per_s * 1e9 * gpu.memory_efficiency
        self._score_flops_per_s = gpu.bf16_tflops * 1e12 * gpu.matrix_efficiency * pool.tensor
        fp8_flops_per_s = gpu.fp8_tflops * 1e12 * gpu.fp8_efficiency * pool.tensor
        flops_per_s = fp8_flops_per_s if precision == "fp8" else self._score_flops_per_s
        self._token_s = 2 * model._multiplied_parameters / flops_per_s

        in_each_layer = model.expert_layers * model.mlp_parameters
        common = model._multiplied_parameters - model.experts_per_token * in_each_layer
        self._experts = model.experts + pool.redundant_experts
        self._common_bytes = common * self.weight_bytes / pool.tensor
        self._routed_bytes = self._experts * in_each_layer * self.weight_bytes / pool.instance_gpus
        looked_up_bytes = (model.active_parameters - model._multiplied_parameters) * self.weight_bytes / pool.tensor
        self.held_bytes = self._common_bytes + self._routed_bytes + looked_up_bytes
        self.room_bytes = MEMORY_SHARE * gpu.memory_gb * 1e9 - self.held_bytes

    def cache_bytes(self, tokens: Any) -> Any:
        """Of a sequence, on each of its tensor ranks."""
        return self.model._cached_values(tokens) * self.kv_bytes / min(self.pool.tensor, key_value_heads(self.model))

    def reading_s(self, tokens: Any) -> Any:
        """Of the weights that this many tokens of the whole instance need. Each microbatch reads them anew."""
        passes = self.pool.microbatches
        unread = (1 - self.model.experts_per_token / self._experts) ** (tokens / passes)
        return passes * (self._common_bytes + self._routed_bytes * (1 - unread)) / self.memory_bytes_per_s

    def prefill_s(self, tokens: np.ndarray) -> np.ndarray:
        scores_s = self.model.layers * self.model._score_flops_per_token(tokens) / self._score_flops_per_s
        return np.maximum(tokens * (self._token_s + scores_s), self.reading_s(tokens * self.pool.replicas))

    def products_s(self, batch: int) -> float:
        """Of one decode step for this many requests on the instance, but for the reading of their caches."""
        return max(-(-batch // self.pool.replicas) * self._token_s, self.reading_s(batch))

    def check_memory(self, most_tokens: int) -> None:
        role, gpu = self.pool.role, self.gpu
        usable = f"{MEMORY_SHARE * gpu.memory_gb:,.1f} GB of the {gpu.name}'s {gpu.memory_gb:,.1f} GB can be used"
        weights = f"{self.held_bytes / 1e9:,.1f} GB of weights"
        if self.room_bytes <= 0:
            raise WorkbenchError(
                f"The model does not fit in memory: a {role} GPU would hold {weights}, and {usable}. Raise {role}'s "
                "tensor or expert, give precision='fp8', or name a larger gpu."
            )
        if (cache_bytes := self.cache_bytes(most_tokens)) > self.room_bytes:
            raise WorkbenchError(
                f"The cache of a request of {most_tokens:,} tokens does not fit in memory: it takes "
                f"{cache_bytes / 1e9:,.1f} GB of a {role} GPU beside {weights}, and {usable}. Raise {role}'s tensor, "
                "give kv_bytes=1, or leave that request out."
            )
