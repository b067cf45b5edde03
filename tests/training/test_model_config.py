"""Each config has a public model's sizes, and the expected count is the one that its makers state."""

import json

import pytest

import workbench as wb
from tests.operations.cases import FAULTS


def sizes(layers, hidden, heads, vocabulary, **others):
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size", "max_position_embeddings")
    return dict(zip(names, (layers, hidden, heads, vocabulary, 4096), strict=True)) | others


LLAMA = sizes(80, 8192, 64, 128256, intermediate_size=28672, num_key_value_heads=8, model_type="llama")
MIXTRAL = sizes(
    32, 4096, 32, 32000, intermediate_size=14336, num_key_value_heads=8, num_local_experts=8, num_experts_per_tok=2
)
MIXTRAL["model_type"] = "mixtral"
LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
DEEPSEEK = sizes(61, 7168, 128, 129280, intermediate_size=18432, moe_intermediate_size=2048, q_lora_rank=1536, **LATENT)
DEEPSEEK |= {"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "first_k_dense_replace": 3}
DEEPSEEK |= {"model_type": "deepseek_v3", "ep_size": 1, "n_group": 8, "num_nextn_predict_layers": 1}
QWEN3 = sizes(94, 4096, 64, 151936, head_dim=128, num_key_value_heads=4, moe_intermediate_size=1536, num_experts=128)
QWEN3["model_type"] = "qwen3_moe"
GEMMA = sizes(42, 3584, 16, 256000, head_dim=256, num_key_value_heads=8, intermediate_size=14336, model_type="gemma2")
GPT2 = {"model_type": "gpt2", "n_layer": 48, "n_embd": 1600, "n_head": 25, "n_inner": None, "vocab_size": 50257}


def read(tmp_path, config, **options):
    (tmp_path / "config.json").write_text(json.dumps(config))
    return wb.read_model_config(tmp_path, **options)


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (LLAMA, 70.6),
        ({"text_config": LLAMA, "vision_config": {"hidden_size": 1}}, 70.6),
        (MIXTRAL, 46.7),
        (DEEPSEEK, 671),
        (QWEN3 | {"num_experts_per_tok": 8, "mlp_only_layers": []}, 235),
        (GEMMA | {"hidden_act": "gelu"}, 9.24),
        (GPT2, 1.558),
        (DEEPSEEK | {"first_k_dense_replace": None, "moe_layer_freq": ["0"] * 3 + ["1"] * 58}, 671),
        ({key: value for key, value in GEMMA.items() if key != "head_dim"}, 9.24),
        (sizes(32, 4544, 71, 65024, model_type="falcon"), 6.92),
    ],
)
def test_public_models_have_their_size(tmp_path, config, billions):
    assert read(tmp_path, config, sequence=1024).parameters / 1e9 == pytest.approx(billions, rel=0.003)


def test_the_sequence_is_the_context_before_scaling(tmp_path):
    assert read(tmp_path, LLAMA).sequence == 4096
    assert read(tmp_path, LLAMA | {"rope_scaling": {"original_max_position_embeddings": 512}}).sequence == 512


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "one JSON object"),
        (GPT2, "no context length"),
        (LLAMA | {"hidden_size": None}, "no hidden_size"),
        (LLAMA | {"hidden_size": "wide"}, "hidden_size must be a whole number"),
        (LLAMA | {"is_encoder_decoder": True}, "not a decoder-only"),
        (MIXTRAL | {"decoder_sparse_step": 2}, "between expert layers"),
        (LLAMA | {"model_type": "novel"}, "'novel' is not known"),
        (LLAMA | {"o_lora_rank": 1024}, "'o_lora_rank' .* not understood"),
        (LLAMA | {"q_lora_rank": 1024}, "'q_lora_rank' .* not understood"),
        (LLAMA | {"layer_types": ["linear_attention"] * 80}, "'layer_types' .* not understood"),
        (MIXTRAL | {"moe_layer_freq": [1, 0] * 16}, "between expert layers"),
        (QWEN3, "no num_experts_per_tok"),
    ],
)
def test_what_cannot_be_modelled_is_refused(tmp_path, config, message):
    with pytest.raises(wb.WorkbenchError, match=f"config.json.*{message}"):
        read(tmp_path, config)


@pytest.mark.parametrize(
    ("name", "millions"), [("qwen1", 60), ("apertus", 68), ("leading-dense-list", 120), ("quoted-numbers", 84)]
)
def test_what_a_family_leaves_unsaid(name, millions):
    assert wb.read_model_config(FAULTS / f"{name}.config.json").parameters == millions * 1e6


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lfm2", "'lfm2'"),
        ("longcat", "'longcat_flash'"),
        ("mamba-blocks", "'nemotron_h'.*layers_block_type"),
        ("low-rank-output", "'deepseek_v4'"),
    ],
)
def test_other_families_are_refused_by_name_and_by_their_keys(tmp_path, name, message):
    path = FAULTS / f"{name}.config.json"
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.read_model_config(path)
    with pytest.raises(wb.WorkbenchError, match="not understood"):
        read(tmp_path, json.loads(path.read_text()) | {"model_type": "llama"})


@pytest.mark.parametrize(
    ("changes", "windowed"),
    [
        ({}, 4),
        ({"model_type": "qwen2"}, 0),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 3}, 1),
        ({"model_type": "gpt_oss"}, 2),
        ({"layer_types": ["sliding_attention"] * 3 + ["full_attention"]}, 3),
    ],
)
def test_a_token_sees_only_its_window(tmp_path, changes, windowed):
    config = json.loads((FAULTS / "sliding-window.config.json").read_text()) | changes
    seen = windowed * 1008 + (4 - windowed) * 16384
    assert read(tmp_path, config, sequence=32768).forward_flops_per_token == 2 * 74e6 + 4000 * seen


def test_guesses_are_warnings_that_reach_the_step(tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="131,072 tokens is the model's longest context"):
        shape = wb.read_model_config(FAULTS / "long-context.config.json")
    assert shape.warnings[0] in wb.training_step(shape, data=2).notices
    assert wb.read_model_config(FAULTS / "long-context.config.json", sequence=4096).warnings == []
    with pytest.warns(wb.WorkbenchWarning, match="no model_type"):
        assert read(tmp_path, LLAMA | {"model_type": None}).gated_mlp
