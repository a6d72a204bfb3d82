"""Hybrids, Gemma, mixtures of experts and latent attention, against transformers."""

import json

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

from small_models import (
    FULL,
    HYBRID,
    LATENT,
    LINEAR,
    NEWER,
    REMOVED,
    edit_json,
    load_model,
    random_windows,
    save_byte_tokenizer,
    save_model,
)
from transformers_peer import RoundTripCache, measure

EXACT = ("--compute=f32", "--reference=fp32", "--threads=1")
FORMATS = ["fp8_e4m3", "int8_per_token_head", "q4_0"]
WINDOWS = random_windows(2, 150)

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
IMAGES = {**TOWER, "image_size": 8, "patch_size": 4}
QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 128}
UNNAMED_LAYERS = {"rope_parameters": REMOVED, "layer_types": REMOVED}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 1e5}

# The multimodal models, and the spellings of published configs.
VARIANTS = {
    "qwen3_5-multimodal": {
        **NEWER["qwen3_5_moe"],
        "fused": False,
        "rope_parameters": {**YARN, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
        "within": {"model_type": "qwen3_5_moe", "vision_config": QWEN_TOWER},
    },
    "qwen3_5-ends-recurrent": {
        **HYBRID,
        "family": "qwen3_5_text",
        "layer_types": [FULL, LINEAR, FULL, LINEAR],
        "linear_conv_kernel_dim": 2,
        "linear_num_value_heads": 6,
        "within": {"model_type": "qwen3_5", "vision_config": QWEN_TOWER, "tie_word_embeddings": True},
    },
    "qwen3_next-old": {
        **NEWER["qwen3_next"],
        "norm_topk_prob": False,
        "edits": {**UNNAMED_LAYERS, "full_attention_interval": 2, "rope_theta": 1e7, "partial_rotary_factor": 0.75},
    },
    "gemma3-multimodal": {
        **NEWER["gemma3"],
        "final_logit_softcapping": None,
        "within": {"model_type": "gemma3", "vision_config": IMAGES, "mm_tokens_per_image": 4},
    },
    "gemma3-old": {
        **NEWER["gemma3"],
        "edits": UNNAMED_LAYERS
        | {
            "sliding_window_pattern": 2,
            "rope_local_base_freq": 50,
            "rope_scaling": {"rope_type": "linear", "factor": 8},
        },
    },
    "gemma4-multimodal": {
        **NEWER["gemma4"],
        "attention_k_eq_v": True,
        "use_bidirectional_attention": "vision",
        "within": {"model_type": "gemma4", "vision_config": {**TOWER, "num_key_value_heads": 2, "head_dim": 8}},
    },
    "gemma4-published": {
        **NEWER["gemma4_moe"],
        "edits": {"per_layer_config": REMOVED, "global_head_dim": 64, "num_global_key_value_heads": 1},
    },
    "gemma4-unified": {"family": "gemma4_unified_text", "head_dim": 32, "sliding_window": 9, "attention_k_eq_v": True},
    "mistral3": {
        "family": "mistral",
        "within": {"model_type": "mistral3", "vision_config": {**IMAGES, "model_type": "pixtral", "head_dim": 8}},
    },
    "deepseek_v2": {
        **LATENT,
        "family": "deepseek_v2",
        "q_lora_rank": None,
        "topk_method": "group_limited_greedy",
        "routed_scaling_factor": 1.5,
        "rope_parameters": {**YARN, "mscale": 0.7, "mscale_all_dim": 0.7},
    },
    "deepseek_v3-full-latent": {
        **NEWER["deepseek_v3"],
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "rope_interleave": False,
    },
    "mixtral-fused": {**NEWER["mixtral"], "fused": True, "sliding_window": 30},
    "qwen3_moe-many": {**NEWER["qwen3_moe"], "num_experts": 70, "num_experts_per_tok": 9, "norm_topk_prob": True},
}


pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {}

    def folder_of(name):
        if name not in folders:
            folders[name] = save_model(tmp_path_factory.mktemp(name), **NEWER[name], eos_token_id=None)
            save_byte_tokenizer(folders[name])
        return folders[name]

    return folder_of


def assert_matches(found, expected):
    assert found["fp32"]["perplexity"] == approx(expected["fp32"]["perplexity"], rel=1e-4)
    for name in list(expected)[1:]:
        assert found[name]["kl_mean"] == approx(expected[name]["kl_mean"], rel=0.05), name


@pytest.mark.parametrize("family", NEWER)
def test_family_matches_transformers(compare, saved, family, device):
    folder = saved(family)
    expected = measure(load_model(folder), WINDOWS, "fp32", FORMATS)
    assert_matches(compare(folder, WINDOWS, FORMATS, *EXACT, "--device", device), expected)
    assert_matches(compare(folder, WINDOWS, FORMATS, *EXACT, "--device", device, "--chunk=1"), expected)
    rounded = compare(folder, WINDOWS, ["q4_0"], "--compute=bf16", "--threads=1", "--device", device)
    assert rounded["bf16"]["perplexity"] == approx(expected["fp32"]["perplexity"], rel=0.02)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_matches_transformers(compare, tmp_path, variant, device):
    folder = save_model(tmp_path / "model", **VARIANTS[variant])
    expected = measure(load_model(folder), WINDOWS, "fp32", ["fp8_e4m3"])
    assert_matches(compare(folder, WINDOWS, ["fp8_e4m3"], *EXACT, "--device", device), expected)


@pytest.mark.parametrize("family", NEWER)
def test_family_continues_as_transformers_does(cli, saved, tmp_path, family, device):
    folder, report = saved(family), tmp_path / "out.json"
    prompts = ["Zwölf Boxkämpfer: 12 × 3 =", "Hi"]
    options = [*(f"--prompt={prompt}" for prompt in prompts), "--format=q4_0", "--max-tokens=8", "--device", device]
    cli("generate", "--model", folder, *options, *EXACT, "--json", report)
    model, tokenizer = load_model(folder), save_byte_tokenizer(tmp_path)
    for lane in json.loads(report.read_text())["formats"]:
        for prompt, reply in zip(prompts, lane["replies"], strict=True):
            ids = torch.tensor([tokenizer.encode(prompt).ids])
            cache = RoundTripCache(lane["name"], model.config)
            tokens = model.generate(
                ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=8, past_key_values=cache
            )
            assert reply["tokens"] == tokens[0, ids.shape[1] :].tolist(), lane["name"]


@pytest.mark.parametrize(
    ("family", "unused"),
    [("gemma4", "model.layers.4.self_attn.k_proj.weight"), ("qwen3_next", "mtp.layers.0.input_layernorm.weight")],
)
def test_tensors_that_a_text_never_meets_are_passed_over(compare, saved, tmp_path, family, unused):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "config.json").write_bytes((saved(family) / "config.json").read_bytes())
    save_file({**load_file(saved(family) / "model.safetensors"), unused: torch.ones(8)}, folder / "model.safetensors")
    assert compare(folder, WINDOWS, ["q4_0"], *EXACT) == compare(saved(family), WINDOWS, ["q4_0"], *EXACT)


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("qwen3_5", {"layer_types": [LINEAR] * 4}, "no KV cache"),
        ("qwen3_5", {"layer_types": [LINEAR, FULL, "sliding_attention", FULL]}, "Layer 2 is 'sliding_attention'"),
        ("qwen3_5", {"linear_num_value_heads": 5}, "linear_num_value_heads is 5"),
        ("qwen3_5", {"linear_key_head_dim": 24}, "linear_key_head_dim is 24"),
        ("qwen3_5", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5", {"rope_parameters": {"partial_rotary_factor": 0.1}}, "partial_rotary_factor is 0.1"),
        ("qwen3_5_moe", {"num_experts_per_tok": 7}, "num_experts_per_tok is 7"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma3", {"rope_parameters": {"rope_theta": 100}}, "rope_parameters"),
        ("gemma3", {"model_type": "gemma2"}, "'gemma2'"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"num_kv_shared_layers": 4}, "num_kv_shared_layers is 4"),
        ("gemma4", {"per_layer_config": {"1": {"skip": ["mlp"]}}}, "per_layer_config.1.skip"),
        ("gemma4", {"per_layer_config": {"5": {}}}, "layer numbers below 5"),
        ("gemma4", {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input is 100"),
        ("deepseek_v3", {"n_group": 5}, "n_group is 5"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
        ("deepseek_v3", {"attention_bias": True}, "attention_bias"),
        ("gpt_oss", {"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
    ],
)
def test_config_is_refused_by_name(cli, saved, tmp_path, family, changes, named):
    (tmp_path / "config.json").write_bytes((saved(family) / "config.json").read_bytes())
    edit_json(tmp_path / "config.json", **changes)
    assert named in cli("compare", "--model", tmp_path, "--format=q4_0", status=2).stderr
