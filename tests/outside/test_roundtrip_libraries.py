"""`roundtrip`, bit for bit, against the libraries that engines quantize with."""

import numpy as np
import pytest
import torch
from transformers.cache_utils import Fp8QuantizedLayer, HQQQuantizedLayer, QuantoQuantizedLayer

from awkward_tensors import assert_same_bits, awkward_tensor, noise_with_outliers, not_finite_tensor
from engine_formulas import iq4_nl_parts
from round_trips import GGML, round_trip

SHAPES = pytest.mark.parametrize(
    ("dim", "dtype"), [(64, torch.bfloat16), (128, torch.float32), (192, torch.float16), (256, torch.bfloat16)], ids=str
)


def awkward_and_not_finite(dim, dtype):
    keys = awkward_tensor(dim, 1)
    return keys.to(dtype), torch.cat([not_finite_tensor(dim, 2), keys[256:]]).to(dtype)


def read_from(layer, keys, values):
    """What a layer of transformers' QuantizedCache gives for a prompt, one token later."""
    keys, values = (side.transpose(0, 1)[None] for side in (keys, values))
    layer.update(keys, values)
    return [side[0, :, :-1].transpose(0, 1).float() for side in layer.update(keys[:, :, :1], values[:, :, :1])]


@pytest.mark.parametrize("name", GGML)
def test_matches_gguf(roundtrip, name):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name.upper()]
    tensors = awkward_tensor(128, 3), awkward_tensor(128, 4)
    expected = [torch.from_numpy(gguf.dequantize(gguf.quantize(side.numpy(), kind), kind)) for side in tensors]
    assert_same_bits(roundtrip(name, *tensors), expected)
    assert_same_bits(roundtrip(f"llama.cpp:{name}@2026-03", *tensors), expected)
    assert_same_bits(round_trip(name, *tensors), expected)


def test_iq4_nl_reads_as_gguf_reads_it(roundtrip):
    """gguf has no quantizer for it, so the blocks come from the formula."""
    gguf = pytest.importorskip("gguf")

    def through_gguf(side):
        codes, scales = iq4_nl_parts(side)
        blocks = torch.cat([scales.view(torch.uint8), (codes[..., :16] | codes[..., 16:] << 4).byte()], -1)
        return torch.from_numpy(gguf.dequantize(blocks.flatten(-2).numpy(), gguf.GGMLQuantizationType.IQ4_NL))

    tensors = awkward_tensor(128, 3), awkward_tensor(128, 4)
    assert_same_bits(roundtrip("llama.cpp:iq4_nl@2026-03", *tensors), map(through_gguf, tensors))


@SHAPES
@pytest.mark.parametrize(("bits", "group"), [(4, 64), (8, 64), (4, 32), (3, 64), (2, 32)])
def test_matches_mlx(roundtrip, bits, group, dim, dtype):
    mx = pytest.importorskip("mlx.core")

    def through_mlx(side):
        array = mx.array(side.float().numpy()).astype(getattr(mx, str(dtype).removeprefix("torch.")))
        restored = mx.dequantize(*mx.quantize(array, group, bits), group, bits)
        return torch.from_numpy(np.array(restored.astype(mx.float32)))

    name = f"mlx:{bits}bit-cpu" if bits >= 4 else f"mlx:4bit-cpu+element=int{bits}"
    tensors = awkward_and_not_finite(dim, dtype)
    assert_same_bits(roundtrip(name if group == 64 else f"{name}+group={group}", *tensors), map(through_mlx, tensors))


@SHAPES
def test_matches_transformers_fp8(roundtrip, dim, dtype):
    tensors = awkward_tensor(dim, 1).clamp(-6e4, 6e4).to(dtype), noise_with_outliers(dim, 2).to(dtype)
    tensors = [side[: min(map(len, tensors))] for side in tensors]
    # The layer rounds what it reads to the model's type.
    found = [side.to(dtype).float() for side in roundtrip("transformers:fp8", *tensors)]
    assert_same_bits(found, read_from(Fp8QuantizedLayer(), *tensors))


@SHAPES
@pytest.mark.parametrize("bits", [4, 2])
def test_matches_quanto(roundtrip, require_backend, bits, dim, dtype):
    require_backend("quanto")
    tensors = awkward_and_not_finite(dim, dtype)
    assert_same_bits(roundtrip(f"transformers:quanto{bits}", *tensors), read_from(QuantoQuantizedLayer(bits), *tensors))


@SHAPES
@pytest.mark.parametrize("bits", [4, 2])
def test_matches_hqq(roundtrip, require_backend, bits, dim, dtype):
    require_backend("hqq")
    # In the first pair no error reaches 0.17, or none is finite. Only larger ones go through a power.
    small = (awkward_tensor(dim, 1)[:256] / 4).clamp(-0.4, 0.4).to(dtype), not_finite_tensor(dim, 2).to(dtype) / 512
    assert_same_bits(roundtrip(f"transformers:hqq{bits}", *small), read_from(HQQQuantizedLayer(bits), *small))

    large = noise_with_outliers(dim, 3).to(dtype), awkward_tensor(dim, 4)[-256:].to(dtype)
    found, expected = roundtrip(f"transformers:hqq{bits}", *large), read_from(HQQQuantizedLayer(bits), *large)
    for found_side, expected_side in zip(found, expected, strict=True):
        # PyTorch's power is one bit off for 1% of values, which now and then moves the last bit of a group's zero.
        assert (found_side == expected_side).float().mean() > 0.98
        assert (found_side - expected_side).norm() < 1e-4 * expected_side.norm()
