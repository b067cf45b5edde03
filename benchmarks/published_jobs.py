"""Published training recipes for a job of any size. docs/cluster.md has the sources.

Each keeps its degrees, as far as they divide the job, and its tokens for each GPU and step. Memory is not checked.
"""

from dataclasses import dataclass
from math import gcd

import workbench as wb
from tests.support import ROOT


@dataclass(frozen=True)
class Recipe:
    model: wb.ModelShape
    tokens_per_gpu: int
    tensor: int = 1
    pipeline: int = 1
    expert: int = 1
    zero: int = 1
    sequences: int = 1

    def __call__(self, gpus: int) -> wb.Workload:
        pipeline = gcd(self.pipeline, gpus // 8)
        data = gpus // self.tensor // pipeline
        return wb.training_step(
            self.model,
            gpu="H100",
            data=data,
            tensor=self.tensor,
            pipeline=pipeline,
            expert=gcd(self.expert, data),
            microbatches=self.tokens_per_gpu * self.tensor * pipeline // self.model.sequence // self.sequences,
            microbatch_sequences=self.sequences,
            sequence_parallel=self.tensor > 1,
            zero=self.zero,
            bucket_size="4GB",
        )


_MPT = wb.ModelShape(32, 4096, 16384, 2048, 50_368, gated_mlp=False)
_GPT = wb.ModelShape(48, 7168, 28672, 4096, 131_072, gated_mlp=False)
_DEEPSEEK = wb.read_training_step(ROOT / "data/training/deepseek-v3.yaml").job.model
_QWEN = wb.ModelShape(94, 4096, 1536, 4096, 151_936, 128, 8, 4 / 64, heads=64, head_width=128)
# Three in four of its layers have linear attention, which a short window stands in for.
_LINEAR = {"attention_window": 128, "windowed_layers": 36}
_QWEN_NEXT = wb.ModelShape(48, 2048, 512, 4096, 151_936, 512, 10, 2 / 16, True, 16, 256, shared_experts=1, **_LINEAR)

RECIPES = {
    "MPT 7B with FSDP": Recipe(_MPT, 12_288, zero=3, sequences=6),
    "Megatron-LM's GPT 32B": Recipe(_GPT, 2048, tensor=8),
    "DeepSeek-V3": Recipe(_DEEPSEEK, 32_768, pipeline=8, expert=64),
    "Qwen3-Next 80B": Recipe(_QWEN_NEXT, 32_768, expert=128),
    "Qwen3 235B": Recipe(_QWEN, 32_768, pipeline=8, expert=32),
}
