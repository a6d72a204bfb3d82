"""Perplexity and KL of small checkpoints of each family, against transformers."""

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

from round_trips import ROUND_TRIPS
from small_models import REMOVED, load_model, random_windows, save_model
from transformers_peer import measure

EXACT = ("--compute=f32", "--reference=fp32")
FORMATS = [name for name in ROUND_TRIPS if name != "fp32"] + ["k=q8_0,v=q4_0", "k=fp8_e5m2,v=bf16"]
WINDOWS = random_windows(4, 150)

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 64}
OLD = {"rope_parameters": REMOVED, "layer_types": REMOVED, "dtype": REMOVED, "torch_dtype": "bfloat16"}

# Each of these runs every format.
FAMILIES = {
    "llama": {"family": "llama", "rope_parameters": {**LLAMA3, "rope_theta": 5e5}, "tie_word_embeddings": True},
    "mistral": {"family": "mistral", "sliding_window": 37, "dtype": torch.float16, "shard_size": "200KB"},
    "qwen2": {"family": "qwen2", "dtype": torch.float32, "num_key_value_heads": 1, "rms_norm_eps": 1e-3},
    "qwen3": {"family": "qwen3", "head_dim": 64, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, **YARN}},
}

VARIANTS = {
    "llama3-old": {"family": "llama", "edits": {**OLD, "rope_theta": 5e5, "rope_scaling": LLAMA3}},
    "llama-linear-old": {"family": "llama", "edits": {**OLD, "rope_scaling": {"type": "linear", "factor": 2.5}}},
    "llama-biases": {"family": "llama", "attention_bias": True, "mlp_bias": True},
    "llama-defaults": {
        "family": "llama",
        "num_key_value_heads": 4,
        "edits": {**OLD, **dict.fromkeys(["num_key_value_heads", "head_dim", "rms_norm_eps", "hidden_act"], REMOVED)},
    },
    "llama-head-8": {"family": "llama", "head_dim": 8, "hidden_size": 36, "intermediate_size": 51, "vocab_size": 259},
    "llama-head-80": {"family": "llama", "head_dim": 80, "num_attention_heads": 8, "num_key_value_heads": 1},
    "llama-head-256": {"family": "llama", "head_dim": 256},
    "mistral-full": {"family": "mistral", "sliding_window": None},
    "mistral-alternating": {
        "family": "mistral",
        "sliding_window": 16,
        "edits": {"layer_types": ["full_attention", "sliding_attention"]},
    },
    "ministral": {"family": "ministral", "head_dim": 32, "sliding_window": 20},
    "qwen2-unused-window-old": {
        "family": "qwen2",
        "edits": {**OLD, "rope_theta": 1e6, "rope_scaling": None, "sliding_window": 9, "max_window_layers": 0},
    },
    "qwen2-upper-layers-slide-old": {
        "family": "qwen2",
        "edits": {**OLD, "use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1},
    },
    "qwen2-seven-heads": {"family": "qwen2", "hidden_size": 224, "num_attention_heads": 7, "num_key_value_heads": 1},
    "qwen3-layer-types": {
        "family": "qwen3",
        "attention_bias": True,
        "use_sliding_window": True,
        "sliding_window": 2,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "qwen3-yarn-old": {
        "family": "qwen3",
        "edits": {**OLD, "head_dim": REMOVED, "rope_theta": 1e6, "rope_scaling": {"type": "yarn", **YARN}},
    },
    "qwen3-yarn-tuned": {
        "family": "qwen3",
        "rope_parameters": {"rope_type": "yarn", "beta_fast": 6.0, "beta_slow": 2.0, "truncate": False, **YARN}
        | {"mscale": 2.0, "mscale_all_dim": 0.5},
    },
    "qwen3-yarn-amplitude": {
        "family": "qwen3",
        "rope_parameters": {"rope_type": "yarn", "factor": 2.0, "attention_factor": 0.8},
    },
}


@pytest.fixture(scope="module", params=FAMILIES)
def family_model(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), **FAMILIES[request.param])


def assert_matches_transformers(compare, folder, formats, device):
    expected = measure(load_model(folder), WINDOWS, "fp32", formats)
    found = compare(folder, WINDOWS, formats, *EXACT, "--device", device)
    assert list(found) == ["fp32", *formats]
    assert found["fp32"]["perplexity"] == approx(expected["fp32"]["perplexity"], rel=1e-4)
    for name in formats:
        assert found[name]["kl_mean"] == approx(expected[name]["kl_mean"], rel=0.05), name
        assert found[name]["perplexity"] == approx(expected[name]["perplexity"], rel=5e-3), name
        assert found[name]["top1_agreement"] == approx(expected[name]["top1_agreement"], abs=0.02), name


def test_every_format_matches_transformers(compare, family_model, device):
    assert_matches_transformers(compare, family_model, FORMATS, device)


@pytest.mark.parametrize("variant", VARIANTS)
def test_config_variant_matches_transformers(compare, tmp_path, variant, device):
    folder = save_model(tmp_path / "modèle à part", **VARIANTS[variant])
    assert_matches_transformers(compare, folder, ["fp8_per_token_head"], device)


@pytest.mark.parametrize("stored", ["head only", "both, different", "no prefix"])
def test_tied_embeddings_are_resolved_as_transformers_does(compare, tmp_path, stored):
    weights_file = save_model(tmp_path, "llama", tie_word_embeddings=True) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(weights_file).items()}
    if stored == "head only":
        weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")
    elif stored == "both, different":
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"].flip(0)
    else:
        weights = {name.removeprefix("model."): tensor for name, tensor in weights.items()}
    save_file(weights, weights_file)
    assert_matches_transformers(compare, tmp_path, ["q4_0"], "cpu")


def test_bf16_compute_is_close_to_f32(compare, family_model, device):
    coarse = ["fp8_e5m2", "q4_0", "q4_1"]  # whose KL is far above bf16's rounding noise
    exact = compare(family_model, WINDOWS, coarse, *EXACT, "--device", device)
    rounded = compare(family_model, WINDOWS, coarse, "--compute=bf16", "--device", device)
    assert rounded["bf16"]["perplexity"] == approx(exact["fp32"]["perplexity"], rel=5e-3)
    for name in coarse:
        assert rounded[name]["kl_mean"] == approx(exact[name]["kl_mean"], rel=0.1), name


@pytest.mark.parametrize("option", ["--chunk=1", "--chunk=7", "--page-size=1", "--page-size=5", "--page-size=256"])
def test_batching_and_paging_change_no_figure(compare, family_model, option, device):
    formats = ["fp8_e4m3", "int8_per_token_head", "q5_1", "q4_0"]
    usual = compare(family_model, WINDOWS[:2], formats, *EXACT, "--device", device)
    changed = compare(family_model, WINDOWS[:2], formats, *EXACT, "--device", device, option)
    assert changed["fp32"]["perplexity"] == approx(usual["fp32"]["perplexity"], rel=1e-5)
    for name in formats:
        # Another order of summation can move a value across a rounding boundary.
        assert changed[name]["kl_mean"] == approx(usual[name]["kl_mean"], rel=0.02), name
        assert changed[name]["perplexity"] == approx(usual[name]["perplexity"], rel=1e-3), name
