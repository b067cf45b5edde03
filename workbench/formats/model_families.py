"""What a Hugging Face config leaves to the code of its `model_type`. A family that is not here is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    """How a family differs from Llama.

    Attributes:
        mlp_share: The MLP's inner width over the one that the config states.
        unstated_shared_experts: Those that the config does not mention.
        full_attention_every: With a sliding window, every so many layers attend to the whole sequence; 0 for none.
        defaults: Keys that real configs of the family omit.
    """

    gated_mlp: bool = True
    tied_embeddings: bool = False
    mlp_share: float = 1.0
    unstated_shared_experts: int = 0
    full_attention_every: int = 0
    defaults: Mapping[str, Any] = field(default_factory=dict)


def _each(names: str, **traits: Any) -> dict[str, Family]:
    return dict.fromkeys(names.split(), Family(**traits))


_GEMMA_3 = {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262_208}
FAMILIES = {
    **_each("llama mistral ministral ministral3 mixtral phi3 phimoe olmo olmo2 olmoe granite granitemoe stablelm"),
    **_each("deepseek deepseek_v2 deepseek_v3 kimi_k2 dots1 glm4_moe mimo_v2_flash dbrx chatglm baichuan"),
    **_each("internlm internlm2 internlm3 hunyuan_v1_dense qwen3_moe qwen3_vl_moe_text"),
    **_each("qwen2 qwen2_vl qwen2_vl_text qwen2_5_vl qwen2_5_vl_text", defaults={"use_sliding_window": False}),
    **_each("qwen2_moe", full_attention_every=2, defaults={"use_sliding_window": False}),
    **_each("qwen3 qwen3_vl_text glm glm4 seed_oss helium minimax_m2", defaults={"head_dim": 128}),
    **_each("qwen", mlp_share=0.5),  # Its intermediate_size counts the gate and the up projection together.
    **_each("gpt_oss", full_attention_every=2),
    **_each("olmo3 exaone4", full_attention_every=4),
    **_each("llama4 llama4_text", unstated_shared_experts=1),
    **_each("cohere smollm3", tied_embeddings=True),
    **_each("cohere2", tied_embeddings=True, full_attention_every=4),
    **_each("ernie4_5", tied_embeddings=True, defaults={"head_dim": 128}),
    **_each("ernie4_5_moe", tied_embeddings=True, defaults={"moe_layer_start_index": 1}),
    **_each("gemma", tied_embeddings=True, defaults={"head_dim": 256}),
    **_each("gemma2", tied_embeddings=True, full_attention_every=2, defaults={"head_dim": 256}),
    **_each("gemma3 gemma3_text", tied_embeddings=True, full_attention_every=6, defaults=_GEMMA_3),
    **_each("gptj gpt_neox codegen phi nemotron persimmon apertus arcee", gated_mlp=False),
    **_each("gpt2 opt bloom mpt starcoder2", gated_mlp=False, tied_embeddings=True),
    **_each("falcon gpt_bigcode", gated_mlp=False, tied_embeddings=True, defaults={"multi_query": True}),
}
