"""`roundtrip`, bit for bit, against torch's casts, vLLM's formulas and the gguf package."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from round_trips import GGML, GGML_BLOCK, ROUND_TRIPS, round_trip

HEADS = 3


def awkward_tensor(dim, seed):
    """[tokens, HEADS, dim], with a few tokens of each kind that quantizers get wrong."""
    random = torch.Generator().manual_seed(seed)
    shape = (7, HEADS, dim)

    def noise():
        return torch.randn(shape, generator=random)

    def ties(lowest, highest):
        """Whole and half steps, and each block's range set so that a step is exactly 1."""
        values = torch.randint(2 * lowest, 2 * highest + 1, shape, generator=random) / 2
        values[..., 1::GGML_BLOCK], values[..., 2::GGML_BLOCK] = lowest, highest
        return values

    outliers = noise()
    outliers[..., 3] *= 300
    exact_ties = [ties(*ends) for ends in [(-127, 127), (-8, 7), (-8, 8), (-15, 16), (0, 15), (-31, 0), (-448, 448)]]
    return torch.cat(
        [
            *(noise() * 10.0**power for power in (-30, -9, -7, -5, -3, 0, 2, 4)),
            outliers,
            noise() + 50,
            noise().bfloat16().float(),
            # No block of zeros starts with -0: gguf would give its scale the other sign than ggml's C code does.
            noise().where(noise() > 1, 0),
            noise().sign() * 3.3,
            torch.zeros(shape),
            torch.full(shape, -0.7),
            *exact_ties,
            *(values.nextafter(noise() * 1e9) for values in exact_ties),
            *(values * 0.37 for values in exact_ties),
        ]
    )


@pytest.fixture
def roundtrip(cli, tmp_path, device):
    def run(name, keys, values, *options):
        source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file({"k": keys, "v": values}, source)
        cli("roundtrip", "--format", name, "--device", device, source, target, *options)
        tensors = load_file(target)
        return tensors["k"].clone(), tensors["v"].clone()

    return run


def assert_same_bits(found, expected):
    for found_side, expected_side in zip(found, expected, strict=True):
        assert found_side.dtype == torch.float32
        torch.testing.assert_close(found_side.view(torch.int32), expected_side.view(torch.int32), rtol=0, atol=0)


def test_every_format_has_a_reference(cli):
    rows = cli("formats").stdout.split("\n\n")[0].splitlines()[1:]
    assert {row.split()[0] for row in rows} == set(ROUND_TRIPS)


@pytest.mark.parametrize(
    ("name", "dim"),
    [
        (name, dim)
        for name in [*ROUND_TRIPS, "k=q5_1,v=fp8_e4m3", "k=int8_per_token_head,v=q4_0"]
        for dim in ((32, 96, 256) if "q" in name else (8, 72, 128, 256))
    ],
)
def test_matches_the_formula_in_torch(roundtrip, name, dim):
    keys, values = awkward_tensor(dim, 1), awkward_tensor(dim, 2)
    assert_same_bits(roundtrip(name, keys, values), round_trip(name, keys, values))


@pytest.mark.parametrize("name", GGML)
def test_matches_gguf(roundtrip, name):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    tensors = awkward_tensor(128, 3), awkward_tensor(128, 4)
    expected = [torch.from_numpy(gguf.dequantize(gguf.quantize(side.numpy(), kind), kind)) for side in tensors]
    assert_same_bits(roundtrip(name, *tensors), expected)
    assert_same_bits(round_trip(name, *tensors), expected)


@pytest.mark.parametrize("name", ["fp16", "bf16", "fp8_e4m3", "fp8_e5m2"])
def test_casts_match_torch_on_every_16_bit_value(roundtrip, name):
    codes = torch.arange(-(2**15), 2**15, dtype=torch.int16).reshape(-1, 2, 64)
    keys, values = (codes.view(dtype) for dtype in (torch.float16, torch.bfloat16))
    keys, values = (side.masked_fill(side.isnan(), 0) for side in (keys, values))
    assert_same_bits(roundtrip(name, keys, values), round_trip(name, keys, values))


@pytest.mark.parametrize("page_size", [1, 5, 256])
def test_page_size_changes_nothing(roundtrip, page_size):
    name, keys, values = "k=q5_1,v=fp8_per_token_head", awkward_tensor(64, 5), awkward_tensor(64, 6)
    assert_same_bits(roundtrip(name, keys, values, "--page-size", page_size), round_trip(name, keys, values))
