"""Quantizes a model in place, so that it runs on the values that the codes stand for, and saves the codes."""

import copy
from contextlib import contextmanager

import torch
from compressed_tensors.compressors import ModelCompressor, NVFP4PackedCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    fake_quantize,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file

from small_models import edit_json


def linear_layers(model):
    return {name: layer for name, layer in model.model.named_modules(prefix="model") if name.endswith("_proj")}


def block_ranges(weight, rows, columns):
    """The least and greatest weight of each block. The last blocks may be cut short."""
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % columns, 0, -weight.shape[0] % rows))
    blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    return blocks.amin((1, 3)), blocks.amax((1, 3))


def spread(per_block, shape, rows, columns):
    return per_block.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: shape[0], : shape[1]]


def save_tensors(model, folder, tensors, quantization):
    model.config.save_pretrained(folder)
    edit_json(folder / "config.json", quantization_config=quantization)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")


def save_packed(model, folder, pack, quantization):
    """`pack` gives a weight's tensors by their endings, and the values that those stand for."""
    tensors = dict(model.state_dict())
    for name, layer in linear_layers(model).items():
        packed, layer.weight.data = pack(tensors.pop(f"{name}.weight"))
        tensors |= {f"{name}.{ending}": tensor for ending, tensor in packed.items()}
    save_tensors(model, folder, tensors, quantization)


def fp8(weight, block=None, ending="weight_scale", reshape=torch.clone, **more):
    rows, columns = (side or size for side, size in zip(block or (0, 0), weight.shape, strict=True))
    low, high = block_ranges(weight, rows, columns)
    scales = torch.maximum(-low, high) / 448
    steps = spread(scales, weight.shape, rows, columns)
    codes = (weight / steps).clamp(-448, 448).to(torch.float8_e4m3fn)
    more = {name: torch.tensor(value) for name, value in more.items()}
    return {"weight": codes, ending: reshape(scales), **more}, codes.float() * steps


def modelopt_fp4(weight):
    """The codes and scales are compressed-tensors'. Its global scale divides, and ModelOpt's multiplies."""
    scheme = preset_name_to_scheme("NVFP4A16", ["Linear"])
    low, high = block_ranges(weight, 1, 16)
    overall = generate_gparam(low.min(), high.max())
    scales, _ = calculate_qparams(low, high, scheme.weights, overall)
    tensors = NVFP4PackedCompressor.compress(
        {"weight": weight, "weight_scale": scales, "weight_global_scale": overall}, scheme
    )
    values = fake_quantize(weight, scales, None, scheme.weights, overall)
    return {
        "weight": tensors["weight_packed"],
        "weight_scale": tensors["weight_scale"],
        "weight_scale_2": 1 / overall,
    }, values


def in_words(codes, bits, axis):
    return pack_to_int32((codes - 2 ** (bits - 1)).to(torch.int8), bits, packed_dim=axis)


def with_zero_points(weight, bits, group, order):
    """Codes [inputs, outputs], scales and zero points [groups, outputs], each input's group, and the values."""
    groups = order.argsort() // group
    low, high = block_ranges(weight[:, order], 1, group)
    low, high = low.T.clamp(max=0), high.T.clamp(min=0)
    scales = ((high - low) / (2**bits - 1)).half()
    zeros = (-low / scales).round().int()
    codes = ((weight.T / scales[groups]).round().int() + zeros[groups]).clamp(0, 2**bits - 1)
    return codes, scales, zeros, groups.int(), ((codes - zeros[groups]) * scales[groups].float()).T.contiguous()


def gptq(weight, bits=4, group=32, act_order=False, first_format=True, **more):
    inputs = weight.shape[1]
    order = torch.randperm(inputs, generator=torch.Generator().manual_seed(3)) if act_order else torch.arange(inputs)
    codes, scales, zeros, groups, values = with_zero_points(weight, bits, group or inputs, order)
    stored_zeros = in_words((zeros - int(first_format)) % 2**bits, bits, 1)
    tensors = {"qweight": in_words(codes, bits, 0), "qzeros": stored_zeros, "scales": scales, "g_idx": groups}
    return tensors | {name: make(len(weight)) for name, make in more.items()}, values


def awq(weight, group=32):
    codes, scales, zeros, _, values = with_zero_points(weight, 4, group, torch.arange(weight.shape[1]))

    def interleaved(table):
        return in_words(table.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1), 4, 1)

    return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales}, values


@torch.no_grad()
def quantize_with_library(model, schemes, input_scale=0.02):
    """`schemes` has compressed-tensors' scheme for the layers that each pattern finds."""
    groups = {
        f"group_{index}": QuantizationScheme(targets=[f"re:.*{pattern}.*_proj$"], **scheme)
        for index, (pattern, scheme) in enumerate(schemes.items())
    }
    apply_quantization_config(model, QuantizationConfig(config_groups=groups))
    for layer in linear_layers(model).values():
        if not hasattr(layer, "weight_scale"):
            continue
        weights = layer.quantization_scheme.weights
        rows = len(layer.weight) if weights.strategy == "tensor" else 1
        low, high = block_ranges(
            layer.weight, *(weights.block_structure or (rows, weights.group_size or layer.in_features))
        )
        if hasattr(layer, "weight_global_scale"):
            layer.weight_global_scale.copy_(generate_gparam(low.min(), high.max()))
        scales, zeros = calculate_qparams(low, high, weights, getattr(layer, "weight_global_scale", None))
        layer.weight_scale.copy_(scales.view_as(layer.weight_scale))
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.copy_(zeros.view_as(layer.weight_zero_point))
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(input_scale)


def save_with_library(model, folder):
    packed = copy.deepcopy(model)
    compressor = ModelCompressor.from_pretrained_model(packed)
    compressor.compress_model(packed)
    save_tensors(model, folder, packed.state_dict(), None)
    compressor.update_config(folder)


@contextmanager
def inputs_unquantized(model):
    schemes = {id(layer.quantization_scheme): layer.quantization_scheme for layer in linear_layers(model).values()}
    kept = [(scheme, scheme.input_activations) for scheme in schemes.values()]
    for scheme, _ in kept:
        scheme.input_activations = None
    yield
    for scheme, inputs in kept:
        scheme.input_activations = inputs
