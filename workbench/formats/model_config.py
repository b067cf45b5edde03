"""A Hugging Face `config.json` as a model's shape. What is not known to fit `ModelShape` is refused, not guessed."""

import re
from typing import Any

from workbench.checks import flag, number, whole_number
from workbench.errors import WorkbenchError, some
from workbench.files import PathLike, as_path, read_text
from workbench.formats.documents import parse_json
from workbench.formats.format import is_folder
from workbench.formats.model_families import FAMILIES, Family
from workbench.notices import Notice, assumption, raise_warnings, warning
from workbench.workload.training.shape import ModelShape

Config = dict[str, Any]

_SPELLINGS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "key_value_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num"),
    "head_width": ("qk_nope_head_dim", "head_dim", "kv_channels"),
    "mlp_hidden": ("intermediate_size", "ffn_hidden_size", "n_inner", "ffn_dim"),
    "dense_hidden": ("intermediate_size_mlp",),
    "expert_hidden": ("moe_intermediate_size",),
    "vocabulary": ("vocab_size", "padded_vocab_size"),
    "sequence": ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"),
    "experts_per_token": ("num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_k"),
    "shared_experts": ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts"),
    "shared_hidden": ("shared_expert_intermediate_size", "shared_intermediate_size"),
    "dense_layers": ("first_k_dense_replace", "moe_layer_start_index"),
    "key_value_rank": ("kv_lora_rank",),
    "query_rank": ("q_lora_rank",),
    "rope_width": ("qk_rope_head_dim",),
    "value_width": ("v_head_dim",),
    "embedding_width": ("word_embed_proj_dim",),
    "window": ("sliding_window",),
    "chunk": ("attention_chunk_size",),
    "full_layers_first": ("max_window_layers",),
    "extra_heads": ("num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules"),
}
_LATENT = ("key_value_rank", "query_rank", "rope_width", "value_width")
_EXPERT_STEPS = ("moe_layer_freq", "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
_READ_KEYS = {
    *(key for spellings in _SPELLINGS.values() for key in spellings),
    *(*_EXPERT_STEPS, "mlp_only_layers", "moe_layers", "mlp_layer_types", "moe_layer_end_index"),
    *("layer_types", "use_sliding_window", "sliding_window_pattern", "_sliding_window_pattern"),
}
# A key that is not read is refused if a word of its name is one of the first, unless it also matches the second.
_OF_SHAPE = re.compile(
    r"(?:^|_)(?:size|dims?|rank|width|depth|heads?|layers?|experts?|moe|ffn?|mlp|kv|lora|shared|window|blocks?|"
    r"groups|ssm|mamba|conv|hybrid|linear|compress)(?:_|$)"
)
_HARMLESS = re.compile(
    r"eps|drop|bias|token_i|rope|rotary|norm|scal|loss|jitter|init|_act|_gate$|fp32|^(?:ep|tp)_size$|^qk_head_dim$|"
    r"^layer_switch$|^order_of_|parallel|^num_ln|_assignment$|capacity|aux_free|^output_|^fuse|^pad_"
)
_OTHER_ARCHITECTURES = ("is_encoder_decoder", "add_cross_attention", "cross_attention_layers")
# Keys of which only these values fit.
_FITTING = {"attn_type": ("multihead_attention", "grouped_query_attention"), "ffn_type": ("mptmlp",)}
_ATTENTIONS = ("full_attention", "sliding_attention", "chunked_attention")
_PLAIN_ACTIVATIONS = ("gelu", "gelu_new", "gelu_fast", "relu", "relu2", "xielu")
_LONGEST_USUAL_SEQUENCE = 8192
_INSTEAD = "Give a wb.ModelShape like it."


def read_model_config(path: PathLike, *, sequence: int | None = None) -> ModelShape:
    """A model's shape from its Hugging Face `config.json`.

    A family that is not known is refused by name, as is a key that seems to change the shape and is not understood.

    Args:
        path: The file, or the model's folder. Nothing is downloaded.
        sequence: Tokens in a training sequence. By default the config's longest context before any RoPE scaling,
            with a warning if that is above 8,192.

    Returns:
        A `wb.ModelShape`, for `wb.training_step`. Its `warnings` also come as Python warnings.

    >>> round(wb.read_model_config("data/training/config.json", sequence=4096).parameters / 1e9, 2)
    8.03
    """
    shape = configured_shape(path, sequence)
    raise_warnings(shape.notices)
    return shape


def configured_shape(path: PathLike, sequence: int | None) -> ModelShape:
    path = as_path(path) / "config.json" if is_folder(path) else path
    config = parse_json(read_text(path), str(path))
    if not isinstance(config, dict):
        raise WorkbenchError(f"{path} is not a Hugging Face config: it must hold one JSON object.")
    try:
        return _shape(config, sequence)
    except WorkbenchError as error:
        raise type(error)(f"{path}: {error}") from None


def _shape(whole: Config, sequence: int | None) -> ModelShape:
    config, notices = _language_model(whole), list[Notice]()
    if "vision_config" in whole or "audio_config" in whole:
        notices.append(assumption("language-model-only", "Only the language model is counted, not its encoders."))
    family = _family(config, notices)
    config = {**family.defaults, **config}
    sizes = _sizes(config)
    for name in ("layers", "hidden", "heads", "vocabulary"):
        if name not in sizes:
            raise WorkbenchError(f"it has no {_SPELLINGS[name][0]}. Give the config.json of a language model.")
    _refuse_what_is_not_understood(config, sizes)
    sequence = _context(config, sizes, notices) if sequence is None else whole_number(sequence, "sequence")
    if sequence > sizes.get("chunk", sequence):
        text = f"Attention in chunks of {sizes['chunk']:,} tokens is counted as full attention, which takes longer."
        notices.append(warning("chunked-attention", text))
    if "extra_heads" in sizes:
        notices.append(assumption("prediction-heads", "The layers that predict further tokens are not counted."))
    return ModelShape(
        **{name: sizes[name] for name in ("layers", "hidden", "heads", "vocabulary", "head_width") if name in sizes},
        **_attention(config, sizes),
        **_window(config, sizes, family),
        **_mlps(config, sizes, family),
        sequence=sequence,
        gated_mlp=family.gated_mlp,
        tied_embeddings=flag(config.get("tie_word_embeddings", family.tied_embeddings), "tie_word_embeddings"),
        notices=tuple(notices),
    )


def _language_model(config: Config) -> Config:
    """The keys that are set, without those of a multimodal wrapper, and with quoted numbers and flags as such."""
    for section in ("text_config", "llm_config", "language_config"):
        if isinstance(config.get(section), dict):
            config = {key: config.get(key) for key in ("model_type", "tie_word_embeddings")} | config[section]
    for section in ("attn_config", "ffn_config"):
        if isinstance(config.get(section), dict):
            config = config[section] | {key: value for key, value in config.items() if key != section}
    return {key: _unquoted(value) for key, value in config.items() if value is not None}


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\s*-?[0-9]{1,18}(?:\.0{0,2})?\s*", value):
        return int(float(value))
    return {"true": True, "false": False}.get(value.lower(), value)


def _family(config: Config, notices: list[Notice]) -> Family:
    if other := [key for key in _OTHER_ARCHITECTURES if config.get(key)]:
        raise WorkbenchError(f"{other[0]} is set, so this is not a decoder-only transformer. {_INSTEAD}")
    name = str(config.get("model_type", "")).strip().lower()
    if not name:
        is_gated = config.get("hidden_act") not in _PLAIN_ACTIVATIONS
        text = f"The config names no model_type, so it is taken for a Llama {'with' if is_gated else 'without'} gates."
        notices.append(warning("no-model-type", text, "Add its model_type."))
        return Family(gated_mlp=is_gated)
    if name not in FAMILIES:
        keys = f" It has {some(unknown)}, too." if (unknown := _unknown_keys(config)) else ""
        raise WorkbenchError(
            f"model_type {name!r:.60} is not known to be a decoder-only transformer whose weights can be counted."
            f"{keys} {_INSTEAD} If it is built just like a known family, such as llama, name that one."
        )
    return FAMILIES[name]


def _unknown_keys(config: Config) -> list[str]:
    is_set = [key for key, value in config.items() if value and value != -1]
    return [key for key in is_set if key not in _READ_KEYS and _OF_SHAPE.search(key) and not _HARMLESS.search(key)]


def _refuse_what_is_not_understood(config: Config, sizes: dict[str, int]) -> None:
    keys = _unknown_keys({key: value for key, value in config.items() if key not in _FITTING})
    keys += [key for key, fitting in _FITTING.items() if config.get(key, fitting[0]) not in fitting]
    if any(kind not in _ATTENTIONS for kind in _list(config, "layer_types")):
        keys.append("layer_types")
    if sizes.get("embedding_width", sizes["hidden"]) != sizes["hidden"]:
        keys.append("word_embed_proj_dim")
    if config.get("moe_layer_end_index", -1) not in (-1, sizes["layers"] - 1):
        keys.append("moe_layer_end_index")
    if "key_value_rank" not in sizes:
        keys += [_SPELLINGS[name][0] for name in _LATENT if name in sizes]
    if keys:
        raise WorkbenchError(f"what {some(keys)} does to the model's shape is not understood. {_INSTEAD}")


def _sizes(config: Config) -> dict[str, Any]:
    """Those that are given and are not 0, each by the first of its spellings."""
    keys = {name: next((key for key in spellings if config.get(key)), None) for name, spellings in _SPELLINGS.items()}
    return {name: whole_number(config[key], key) for name, key in keys.items() if key}


def _list(config: Config, key: str) -> list[Any]:
    if not isinstance(config.get(key, []), list):
        raise WorkbenchError(f"{key} must be a list, not {config[key]!r:.40}.")
    return config.get(key, [])


def _context(config: Config, sizes: dict[str, int], notices: list[Notice]) -> int:
    key, scaling = "original_max_position_embeddings", config.get("rope_scaling") or config.get("rope_parameters")
    unscaled = (scaling.get(key) if isinstance(scaling, dict) else None) or config.get(key)
    if not unscaled and "sequence" not in sizes:
        raise WorkbenchError("it gives no context length. Give the tokens of a training sequence as sequence.")
    tokens = whole_number(_unquoted(unscaled), key) if unscaled else sizes["sequence"]
    text = f"{tokens:,} tokens is the model's longest context, and was taken for the training sequence."
    hint = "Give sequence: most training is on 4,096 or 8,192 tokens."
    notices.append(Notice(text, "longest-context", hint, is_assumption=tokens <= _LONGEST_USUAL_SEQUENCE))
    return tokens


def _attention(config: Config, sizes: dict[str, int]) -> dict[str, Any]:
    if "key_value_rank" in sizes:
        return {name: sizes[name] for name in _LATENT if name in sizes}
    key_value_heads = sizes.get("key_value_heads", sizes["heads"])
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        key_value_heads = 1
    elif config.get("multi_query_attention") is False:
        key_value_heads = sizes["heads"]
    return {"key_value_share": key_value_heads / sizes["heads"]}


def _window(config: Config, sizes: dict[str, int], family: Family) -> dict[str, Any]:
    if "window" not in sizes or config.get("use_sliding_window") is False:
        return {}
    layers = sizes["layers"]
    every = config.get("sliding_window_pattern") or config.get("_sliding_window_pattern") or family.full_attention_every
    if kinds := _list(config, "layer_types"):
        windowed = kinds.count("sliding_attention")
    elif every:  # A pattern may be spelt out, as in LLLG.
        windowed = layers - layers // (len(every) if isinstance(every, str) else whole_number(every, "the pattern"))
    else:
        windowed = layers - sizes.get("full_layers_first", 0)
    return {"attention_window": sizes["window"], "windowed_layers": windowed} if windowed > 0 else {}


def _mlps(config: Config, sizes: dict[str, int], family: Family) -> dict[str, Any]:
    if family.gated_mlp and "mlp_hidden" not in sizes and "expert_hidden" not in sizes:
        raise WorkbenchError("it has no intermediate_size. Give the config.json of a language model.")
    stated = sizes.get("mlp_hidden") or number(config.get("expansion_ratio", 4), "expansion_ratio") * sizes["hidden"]
    mlp_hidden = int(stated * family.mlp_share)
    if sizes.get("experts", 1) == 1:
        if "expert_hidden" in sizes and "experts" not in sizes:
            raise WorkbenchError("it has moe_intermediate_size, but no number of experts. Add num_experts.")
        return {"mlp_hidden": sizes.get("dense_hidden", mlp_hidden)}
    if "experts_per_token" not in sizes:
        raise WorkbenchError("it has experts, but no num_experts_per_tok. Add how many of them a token goes to.")
    expert_hidden, dense_layers = sizes.get("expert_hidden", mlp_hidden), _leading_dense_layers(config, sizes)
    shared, left_over = divmod(sizes.get("shared_hidden", 0), expert_hidden)
    if left_over:
        raise WorkbenchError(f"its shared expert is not as wide as a whole number of routed ones. {_INSTEAD}")
    return {
        "mlp_hidden": expert_hidden,
        "experts": sizes["experts"],
        "experts_per_token": sizes["experts_per_token"],
        "shared_experts": sizes.get("shared_experts", shared) + family.unstated_shared_experts,
        "dense_layers": dense_layers,
        "dense_mlp_hidden": sizes.get("dense_hidden", mlp_hidden) if dense_layers else None,
    }


def _leading_dense_layers(config: Config, sizes: dict[str, int]) -> int:
    """Families list the dense layers, list the expert layers, flag each layer, or give a step between expert layers."""
    dense = {
        "mlp_only_layers": _list(config, "mlp_only_layers"),
        "mlp_layer_types": [layer for layer, kind in enumerate(_list(config, "mlp_layer_types")) if kind == "dense"],
    }
    if sparse := _list(config, "moe_layers"):
        first = sizes["layers"] - len(sparse)
        dense["moe_layers"] = list(range(first)) if sparse == list(range(first, sizes["layers"])) else [None]
    for key in _EXPERT_STEPS:
        if isinstance(step := config.get(key, 1), list):
            dense[key] = [layer for layer, has_experts in enumerate(step) if not has_experts]
        elif step != 1:
            dense[key] = [None]
    for key, layers in dense.items():
        if layers != list(range(len(layers))):
            raise WorkbenchError(
                f"{key} puts dense layers between expert layers. Only dense layers before them can be modelled."
            )
    return max(sizes.get("dense_layers", 0), *map(len, dense.values()))
