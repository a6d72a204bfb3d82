"""Packed and rounded weights in models whose matrices are stacked, sliced or interleaved."""

import re
import shutil
from functools import partial

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import packed_models as packed
from small_models import NEWER, edit_json, load_model, random_windows, save_model
from transformers_peer import measure

EXACT = ("--compute=f32", "--reference=fp32")
WINDOWS = random_windows(2, 80)
# Neither routers nor the projections of per-layer inputs.
LAYER_MATRIX = re.compile(r"(attn|mlp|experts)\..*(_proj|_mqa|in_proj_\w+|w[123])\.weight$|experts\.\w+_proj$")


def rewrite(folder, change, **config):
    """`change` gives the tensors that take a layer matrix's place."""
    tensors = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors |= change(name, tensor) if LAYER_MATRIX.search(name) else {name: tensor}
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    edit_json(folder / "config.json", **config)
    return folder


def twins(tmp_path, family):
    folder = save_model(tmp_path / "codes", dtype=torch.float32, **NEWER[family])
    return folder, shutil.copytree(folder, tmp_path / "values")


def perplexity_in_transformers(folder):
    return measure(load_model(folder), WINDOWS, "fp32", [])["fp32"]["perplexity"]


def by_matrix(pack, name, weight):
    if weight.dim() == 2:
        tensors, values = pack(weight)
        return {name.removesuffix("weight") + ending: tensor for ending, tensor in tensors.items()}, values
    experts, values = zip(*map(pack, weight), strict=True)
    stacked = {ending: torch.stack([expert[ending] for expert in experts]) for ending in experts[0]}
    return {name + ending.removeprefix("weight"): tensor for ending, tensor in stacked.items()}, torch.stack(values)


FP8 = (
    partial(packed.fp8, block=(32, 32), ending="weight_scale_inv"),
    {"quant_method": "fp8", "weight_block_size": [32, 32]},
)
GPTQ = (partial(packed.gptq, group=8, act_order=True), {"quant_method": "gptq", "bits": 4, "group_size": 8})
AWQ = (partial(packed.awq, group=8), {"quant_method": "awq", "group_size": 8})


@pytest.mark.parametrize(
    ("family", "pack", "config"),
    [("qwen3_5_moe", *FP8), ("qwen3_next", *GPTQ), ("qwen3_next", *AWQ), ("gemma4", *AWQ), ("deepseek_v3", *FP8)],
    ids=["fp8-stacked-experts", "gptq-hybrid", "awq-hybrid", "awq-gemma", "fp8-latent"],
)
def test_a_packed_family_runs_as_its_values_do(compare, tmp_path, family, pack, config, device):
    codes, values = twins(tmp_path, family)
    rewrite(codes, lambda name, weight: by_matrix(pack, name, weight)[0], quantization_config=config)
    rewrite(values, lambda name, weight: {name: by_matrix(pack, name, weight)[1]})
    found = compare(codes, WINDOWS, ["q8_0"], *EXACT, "--device", device)
    assert found["fp32"]["perplexity"] == approx(perplexity_in_transformers(values), rel=1e-4)


def test_mxfp4_experts_run_as_transformers_expands_them(compare, tmp_path, device):
    codes, values = twins(tmp_path, "gpt_oss")

    def draw(name, weight):
        generator = torch.Generator().manual_seed(sum(name.encode()))
        shape = (len(weight), weight.shape[2], weight.shape[1] // 32)
        random = partial(torch.randint, dtype=torch.uint8, generator=generator)
        return {f"{name}_blocks": random(0, 256, (*shape, 16)), f"{name}_scales": random(120, 123, shape)}

    def expand(name, weight):
        return {name: convert_moe_packed_tensors(*draw(name, weight).values(), dtype=torch.float32)}

    def of_experts(change):
        return lambda name, weight: change(name, weight) if weight.dim() == 3 else {name: weight}

    rewrite(codes, of_experts(draw), quantization_config={"quant_method": "mxfp4"})
    found = compare(codes, WINDOWS, ["q8_0"], *EXACT, "--device", device)
    expected = perplexity_in_transformers(rewrite(values, of_experts(expand)))
    assert found["fp32"]["perplexity"] == approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "gpt_oss"])
def test_a_lane_rounds_every_layer_matrix_and_nothing_else(compare, tmp_path, family, device):
    stored, rounded = twins(tmp_path, family)

    def to_four_bits(name, weight):
        inputs = 1 if family == "gpt_oss" else -1
        scales = weight.abs().amax(inputs, keepdim=True) / 7.5
        return {name: (weight / scales).round().clamp(-8, 7) * scales}

    lane = "fp32+weights=w4a16+weight_group=0"
    found = compare(stored, WINDOWS, ["q8_0", lane], *EXACT, "--device", device)
    assert found[lane]["perplexity"] == approx(perplexity_in_transformers(rewrite(rounded, to_four_bits)), rel=1e-4)
