"""`roundtrip`, bit for bit, against each engine's formula written in torch."""

from functools import cache

import pytest
import torch
from safetensors.torch import save_file

from awkward_tensors import assert_same_bits, awkward_tensor, noise_with_outliers, not_finite_tensor
from engine_formulas import hadamard, lloyd_max_levels
from engine_presets import ENGINES, QUANTIZED_CACHES
from round_trips import ROUND_TRIPS, round_trip

awkward = cache(awkward_tensor)
CORRECTED_NORMS = [name for name in ENGINES if name.endswith("_nc")]
CASTS = ["fp16", "bf16", "fp8_e4m3", "fp8_e5m2", "vllm:fp8", "vllm:fp8_e5m2", "tgi:fp8_e5m2", "tgi:fp8_e4m3fn"]


def as_engine_holds(name, keys, values):
    held = []
    for make_side, tokens in ((ENGINES[name].keys, keys), (ENGINES[name].values, values)):
        side = make_side(torch.ones(1))
        side.feed(tokens.transpose(0, 1))
        held.append(side.held.transpose(0, 1))
    return held


def test_every_preset_has_a_reference(presets):
    assert set(presets) == {*ENGINES, *QUANTIZED_CACHES}


@pytest.mark.parametrize(
    ("name", "dim"),
    [
        (name, dim)
        for name in [*ROUND_TRIPS, "k=q5_1,v=fp8_e4m3", "k=int8_per_token_head,v=q4_0"]
        for dim in ((32, 96, 256) if "q" in name else (8, 72, 256))
    ],
)
def test_plain_format_matches_its_formula(roundtrip, name, dim):
    keys, values = awkward(dim, 1), awkward(dim, 2)
    assert_same_bits(roundtrip(name, keys, values), round_trip(name, keys, values))


@pytest.mark.parametrize(("dim", "dtype"), [(64, torch.bfloat16), (128, torch.float32), (256, torch.float16)], ids=str)
@pytest.mark.parametrize("name", [name for name in ENGINES if ":" in name and name not in CORRECTED_NORMS])
def test_preset_matches_its_engines_formula(roundtrip, name, dim, dtype):
    # Not a multiple of any window, and small enough to stay finite in f16 through a rotation.
    keys, values = (awkward(dim, seed)[:-3].clamp(-200 if dtype == torch.float16 else -3e4, 3e4) for seed in (1, 2))
    keys, values = keys.to(dtype), values.to(dtype)
    assert_same_bits(roundtrip(name, keys, values), as_engine_holds(name, keys, values))


@pytest.mark.parametrize("dim", [96, 192])
def test_llama_cpp_rotates_only_what_64_divides(roundtrip, dim):
    name, keys, values = "llama.cpp:q4_0", awkward(dim, 1), awkward(dim, 2)
    assert_same_bits(roundtrip(name, keys, values), as_engine_holds(name, keys, values))


@pytest.mark.parametrize(("dim", "dtype"), [(64, torch.float32), (128, torch.bfloat16), (256, torch.float32)], ids=str)
@pytest.mark.parametrize("name", CORRECTED_NORMS)
def test_turboquant_matches_to_the_rounding_of_its_norm(roundtrip, name, dim, dtype):
    keys, values = noise_with_outliers(dim, 1).to(dtype), awkward(dim, 2)[-256:].to(dtype)
    keys[0] = 0
    found, expected = roundtrip(name, keys, values), as_engine_holds(name, keys, values)
    assert_same_bits(found[1:], expected[1:])
    # The corrected norm is stored in f16, and another order of summation can move a value across a boundary.
    close = (found[0] - expected[0]).norm(dim=-1) <= 2**-11 * 1.01 * expected[0].norm(dim=-1)
    assert close[0].all()
    assert close.float().mean() > 0.995


def test_the_references_own_rotation_and_levels_are_the_textbooks():
    matrix = torch.ones(1, 1)
    for _ in range(6):
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]), matrix)
    assert hadamard(torch.eye(64), 64).equal(matrix)
    assert lloyd_max_levels(3, 1)[4:].tolist() == pytest.approx([0.2451, 0.7560, 1.344, 2.152], abs=2e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASTS)
def test_casts_match_torch_on_every_16_bit_value(roundtrip, name, dtype):
    keys = torch.arange(-(2**15), 2**15, dtype=torch.int16).reshape(-1, 2, 64).view(dtype)
    values = keys.flip(0)
    assert_same_bits(roundtrip(name, keys, values), as_engine_holds(name, keys, values))


@pytest.mark.parametrize("name", ["transformers:fp8", "vllm:fp8-calculated", "diffulex:fp8_e4m3"])
def test_a_shared_scale_takes_nan_and_zeros_as_its_engine_does(roundtrip, name):
    keys = not_finite_tensor(64, 1)
    values = torch.zeros_like(keys)
    assert_same_bits(roundtrip(name, keys, values), as_engine_holds(name, keys, values))


@pytest.mark.parametrize(
    "name", ["q8_0", "q4_1", "vllm:int4_per_token_head", "vllm:nvfp4", "vllm:turboquant_3bit_nc", "llama.cpp:iq4_nl"]
)
def test_what_is_not_finite_stays_in_its_token_and_head(roundtrip, name):
    spoilt = not_finite_tensor(64, 1)
    clean = spoilt.isfinite().all(-1)
    tidy = spoilt.nan_to_num(0, 0, 0)
    found, expected = roundtrip(name, spoilt, spoilt.clone()), roundtrip(name, tidy, tidy.clone())
    assert_same_bits([side[clean] for side in found], [side[clean] for side in expected])


@pytest.mark.parametrize("page_size", [1, 5, 256])
def test_page_size_changes_nothing(roundtrip, page_size):
    name, keys, values = "k=q5_1,v=fp8_per_token_head", awkward(64, 1), awkward(64, 2)
    assert_same_bits(roundtrip(name, keys, values, "--page-size", page_size), round_trip(name, keys, values))


def test_says_when_nothing_is_quantized(cli, tmp_path):
    files = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({side: awkward(64, 1)[:40].bfloat16() for side in "kv"}, files[0])
    assert "changed none" in cli("roundtrip", "--format=vllm-mlx:4bit", *files).stderr
    assert "changed none" not in cli("roundtrip", "--format=mlx:4bit", *files).stderr
    (plan := tmp_path / "plan.json").write_text('{"format": "q4_0", "layers": {"0,-1": "bf16"}}')
    assert "has only one" in cli("roundtrip", "--format", plan, *files, status=2).stderr


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", [*ENGINES, *QUANTIZED_CACHES])
def test_cuda_equals_the_cpu(roundtrip, name):
    keys, values = awkward(128, 1)[-256:].bfloat16(), not_finite_tensor(128, 2).bfloat16()
    assert_same_bits(roundtrip(name, keys, values), roundtrip(name, keys, values, device="cpu"))
