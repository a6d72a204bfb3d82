"""The round trips of engines' own quantizers in torch, from their source. The last dimension is a head's channels."""

import math
from functools import cache

import torch
from torch import Tensor

from round_trips import cast, head_scale, reciprocal, saturating_cast

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
IQ4_NL_LEVELS = torch.tensor([-127.0, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
E2M1_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def grouped(x: Tensor, size: int) -> Tensor:
    return x.unflatten(-1, (-1, size))


def add_half_away(x: Tensor) -> Tensor:
    return (x + 0.5 * x.sign()).trunc()


def middles(levels: Tensor) -> Tensor:
    return (levels[1:] + levels[:-1]) / 2


def hadamard(x: Tensor, size: int) -> Tensor:
    """Sylvester's matrix, not normalized, on each run of `size` channels."""
    width = 1
    while width < size:
        first, second = x.unflatten(-1, (-1, 2, width)).unbind(-2)
        x = torch.stack([first + second, first - second], -2).flatten(-3)
        width *= 2
    return x


def orthonormal(x: Tensor, size: int) -> Tensor:
    return hadamard(x.float(), size) * (1 / torch.tensor(size).sqrt())


def truncating_int8(x: Tensor) -> Tensor:
    scale = head_scale(x.float(), 127)
    return (x * (1 / scale)).clamp(-128, 127).to(torch.int8) * scale


def vllm_int4(x: Tensor) -> Tensor:
    dim = x.shape[-1]
    signs = 2 * torch.bernoulli(torch.full((dim,), 0.5), generator=torch.Generator().manual_seed(0x9E3779B9)) - 1
    turned = cast(hadamard(x * signs, dim), x.dtype)
    lowest, highest = turned.aminmax(dim=-1, keepdim=True)
    scale = ((highest - lowest) / 15).clamp(min=1e-6)
    zero = add_half_away(-lowest / scale).clamp(0, 15)
    codes = add_half_away(turned * (1 / scale) + zero).clamp(0, 15)
    levels = codes.int() - zero.int()
    return hadamard(levels * (scale.view(torch.int32) & -16).view(torch.float32), dim) / dim * signs


def nvfp4(x: Tensor, second: Tensor) -> Tensor:
    """`second` is the layer's scale. The GPU's approximate reciprocal of 6 is taken as an exact division."""
    blocks = grouped(x.float(), 16)
    scale = saturating_cast((1 / second) * (blocks.abs().amax(-1, keepdim=True) / 6), E4M3)
    steps = blocks * reciprocal(scale * (1 / (1 / second)))
    down, up = (torch.bucketize(steps.abs(), middles(E2M1_MAGNITUDES), right=right) for right in (False, True))
    return (E2M1_MAGNITUDES[up.where(up % 2 == 0, down)].copysign(steps) * scale * second).flatten(-2)


@cache
def lloyd_max_levels(bits: int, dim: int) -> Tensor:
    """For N(0, 1/dim), as vLLM has them: 200 rounds from even spacing, with 200 trapezoids in each cell."""
    count = 2**bits
    levels = (torch.arange(count, dtype=torch.float64) + 0.5) * 7 / count - 3.5
    for _ in range(200):
        edges = torch.cat([torch.tensor([-10.5]), middles(levels), torch.tensor([10.5])])
        points = edges[:-1, None].lerp(edges[1:, None], torch.linspace(0, 1, 201, dtype=torch.float64))
        density = (-points * points / 2).exp()
        levels = torch.trapezoid(points * density) / torch.trapezoid(density)
    return (levels / math.sqrt(dim)).float()


def turboquant_keys(x: Tensor, bits: int) -> Tensor:
    dim = x.shape[-1]
    norm = x.float().norm(dim=-1, keepdim=True)
    table = lloyd_max_levels(bits, dim)
    levels = table[torch.bucketize(orthonormal(x / (norm + 1e-8), dim), middles(table), right=True)]
    return orthonormal(levels / levels.norm(dim=-1, keepdim=True) * cast(norm, torch.float16), dim)


def turboquant_values(x: Tensor, bits: int) -> Tensor:
    lowest, highest = x.float().aminmax(dim=-1, keepdim=True)
    scale = ((highest - lowest) / (2**bits - 1)).clamp(min=1e-8)
    codes = ((x - lowest) / scale + 0.5).trunc().clamp(0, 2**bits - 1)
    return codes * cast(scale, torch.float16) + cast(lowest, torch.float16)


def iq4_nl_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """Codes [..., blocks, 32] and f16 scales [..., blocks, 1]."""
    blocks = grouped(x.float(), 32)
    extreme = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True))
    empty = extreme.abs() < 1e-15
    codes = torch.bucketize(blocks * (1 / (extreme / -127)).masked_fill(empty, 0), middles(IQ4_NL_LEVELS), right=True)
    weighted = blocks * blocks * IQ4_NL_LEVELS[codes]
    # In order, as ggml adds them.
    above, below = (sum((weighted * factor).split(1, -1), torch.zeros(1)) for factor in (blocks, IQ4_NL_LEVELS[codes]))
    return codes, torch.where((below > 0) & ~empty, above / below, 0).half()


def iq4_nl(x: Tensor) -> Tensor:
    codes, scales = iq4_nl_parts(x)
    return (IQ4_NL_LEVELS[codes] * scales).flatten(-2)


def ggml_queries(x: Tensor) -> Tensor:
    """The q8_1 of CUDA's vector attention kernel, whose scale stays in f32."""
    blocks = grouped(x.float(), 32)
    scale = blocks.abs().amax(-1, keepdim=True) / 127
    return (add_half_away((blocks / scale).double()).nan_to_num(0).float() * scale).flatten(-2)


def mlx_affine(x: Tensor, bits: int, metal: bool, size: int = 64) -> Tensor:
    def whole(value: Tensor) -> Tensor:
        return add_half_away(value.double()).float() if metal else value.round()

    groups = grouped(x.float(), size)
    lowest, highest = groups.aminmax(dim=-1, keepdim=True)
    highest = highest.clamp(min=0) if metal else highest
    scale = ((highest - lowest) / (2**bits - 1)).clamp(min=1e-7)
    from_lowest = lowest.abs() > highest.abs()
    scale, edge = scale.where(from_lowest, -scale), lowest.where(from_lowest, highest)
    steps = whole(edge / scale)
    scale, bias = scale.where(steps == 0, edge / steps), edge.masked_fill(steps == 0, 0)
    codes = whole((groups - bias) / scale).clamp(0, 2**bits - 1).to(torch.uint8)
    return (codes * scale.to(x.dtype) + bias.to(x.dtype)).flatten(-2).float()


def kivi(x: Tensor, bits: int) -> Tensor:
    groups = grouped(x.half(), 32)
    lowest, highest = groups.aminmax(dim=-1, keepdim=True)
    scale = (highest - lowest) / (2**bits - 1)
    # A GPU turns NaN into the integer 0.
    codes = ((groups - lowest) / scale).clamp(0, 2**bits - 1).round().nan_to_num(0).to(torch.uint8)
    return (codes * scale + lowest).flatten(-2).float()
