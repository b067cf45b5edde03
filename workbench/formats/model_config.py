"""A Hugging Face `config.json` as a model's shape. Model families spell the same sizes in different ways."""

from typing import Any

from workbench.checks import whole_number
from workbench.errors import WorkbenchError
from workbench.files import PathLike, as_path, read_text
from workbench.formats.documents import parse_json
from workbench.formats.format import is_folder
from workbench.workload.training.shape import ModelShape

_SPELLINGS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "key_value_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num"),
    "head_width": ("qk_nope_head_dim", "head_dim", "kv_channels"),
    "mlp_hidden": ("intermediate_size", "ffn_hidden_size", "n_inner", "ffn_dim"),
    "expert_hidden": ("moe_intermediate_size",),
    "vocabulary": ("vocab_size", "padded_vocab_size"),
    "sequence": ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"),
    "experts_per_token": ("num_experts_per_tok", "experts_per_token", "moe_top_k"),
    "shared_experts": ("n_shared_experts", "num_shared_experts"),
    "shared_hidden": ("shared_expert_intermediate_size",),
    "dense_layers": ("first_k_dense_replace",),
    "key_value_rank": ("kv_lora_rank",),
    "query_rank": ("q_lora_rank",),
    "rope_width": ("qk_rope_head_dim",),
    "value_width": ("v_head_dim",),
}
# What a config leaves to its model_type's code.
_PLAIN_MLP = {
    *("gpt2", "gptj", "gpt_neo", "gpt_neox", "gpt_bigcode", "opt", "bloom", "falcon", "mpt", "phi", "starcoder2"),
    *("nemotron", "persimmon", "codegen"),
}
_TIED = {"gpt2", "gpt_neo", "gpt_bigcode", "opt", "bloom", "falcon", "mpt", "starcoder2", "cohere", "cohere2"}
_PLAIN_ACTIVATIONS = ("gelu", "gelu_new", "gelu_fast", "relu", "relu2")
_OTHER_ARCHITECTURES = (
    "is_encoder_decoder",
    "state_size",
    "mamba_d_state",
    "hybrid_override_pattern",
    "linear_key_head_dim",
)


def read_model_config(path: PathLike, *, sequence: int | None = None) -> ModelShape:
    """A model's shape from its Hugging Face `config.json`. Sliding windows and extra prediction heads are not read.

    Args:
        path: The file, or the model's folder. Nothing is downloaded.
        sequence: Tokens in a training sequence. By default the config's longest context before any RoPE scaling.

    Returns:
        A `wb.ModelShape`, for `wb.training_step`.

    >>> round(wb.read_model_config("data/training/config.json", sequence=4096).parameters / 1e9, 2)
    8.03
    """
    path = as_path(path) / "config.json" if is_folder(path) else path
    config = parse_json(read_text(path), str(path))
    if not isinstance(config, dict):
        raise WorkbenchError(f"{path} is not a Hugging Face config: it must hold one JSON object.")
    for section in ("text_config", "llm_config", "attn_config", "ffn_config"):
        if isinstance(config.get(section), dict):
            config = config | config[section]
    try:
        return _shape(config, sequence)
    except WorkbenchError as error:
        raise type(error)(f"{path}: {error}") from None


def _shape(config: dict[str, Any], sequence: int | None) -> ModelShape:
    if other := [key for key in _OTHER_ARCHITECTURES if config.get(key)]:
        raise WorkbenchError(
            f"{other[0]} is set, so this is not a decoder-only transformer. Give a wb.ModelShape like it."
        )
    sizes = _sizes(config)
    scaling = config.get("rope_scaling") or config.get("rope_parameters")
    if sequence is None:
        unscaled = scaling.get("original_max_position_embeddings") if isinstance(scaling, dict) else None
        sequence = unscaled or sizes.get("sequence")
    if sequence is None:
        raise WorkbenchError("it gives no context length. Give the tokens of a training sequence as sequence.")
    for name in ("layers", "hidden", "heads", "vocabulary"):
        if name not in sizes:
            raise WorkbenchError(f"it has no {_SPELLINGS[name][0]}. Give the config.json of a language model.")
    family = str(config.get("model_type", "")).lower()
    is_plain = family in _PLAIN_MLP or (config.get("hidden_act") in _PLAIN_ACTIVATIONS and "gemma" not in family)
    if "mlp_hidden" not in sizes and not is_plain and "expert_hidden" not in sizes:
        raise WorkbenchError("it has no intermediate_size. Give the config.json of a language model.")
    mlp_hidden = sizes.get("mlp_hidden") or config.get("expansion_ratio", 4) * sizes["hidden"]
    is_multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    key_value_heads = 1 if is_multi_query else sizes.get("key_value_heads", sizes["heads"])
    attention: dict[str, Any] = {"key_value_share": key_value_heads / sizes["heads"]}
    if "key_value_rank" in sizes:
        attention = {
            name: sizes[name] for name in ("key_value_rank", "query_rank", "rope_width", "value_width") if name in sizes
        }
    return ModelShape(
        **{name: sizes[name] for name in ("layers", "hidden", "heads", "vocabulary", "head_width") if name in sizes},
        **attention,
        **_mlps(config, sizes, mlp_hidden),
        sequence=sequence,
        gated_mlp=not is_plain,
        tied_embeddings=config.get("tie_word_embeddings", family in _TIED or "gemma" in family),
    )


def _sizes(config: dict[str, Any]) -> dict[str, Any]:
    """Those that are given and are not 0, each by the first of its spellings."""
    keys = {name: next((key for key in spellings if config.get(key)), None) for name, spellings in _SPELLINGS.items()}
    return {name: whole_number(config[key], key) for name, key in keys.items() if key}


def _mlps(config: dict[str, Any], sizes: dict[str, int], mlp_hidden: int) -> dict[str, Any]:
    if sizes.get("experts", 1) == 1:
        return {"mlp_hidden": mlp_hidden}
    for key in ("moe_layer_freq", "decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period"):
        if config.get(key) not in (None, 1):
            raise WorkbenchError(
                f"{key} puts dense layers between expert layers. Only dense layers before them can be modelled."
            )
    dense = config.get("mlp_only_layers") or []
    if not isinstance(dense, list) or dense != list(range(len(dense))):
        raise WorkbenchError(
            "mlp_only_layers must be the first layers: only dense layers before the experts can be modelled."
        )
    if "experts_per_token" not in sizes:
        raise WorkbenchError("it has experts, but no num_experts_per_tok. Add how many of them a token goes to.")
    expert_hidden, dense_layers = sizes.get("expert_hidden", mlp_hidden), sizes.get("dense_layers", len(dense))
    shared, left_over = divmod(sizes.get("shared_hidden", 0), expert_hidden)
    if left_over:
        raise WorkbenchError(
            "its shared expert is not as wide as a whole number of routed ones. Give a wb.ModelShape like it."
        )
    return {
        "mlp_hidden": expert_hidden,
        "experts": sizes["experts"],
        "experts_per_token": sizes["experts_per_token"],
        # Llama 4 has a shared expert that its config does not mention.
        "shared_experts": sizes.get("shared_experts", shared) + str(config.get("model_type")).startswith("llama4"),
        "dense_layers": dense_layers,
        "dense_mlp_hidden": mlp_hidden if dense_layers else None,
    }
