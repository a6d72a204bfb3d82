"""Each format's round trip in torch, from its published formula. The last dimension is a head's channels.

test_roundtrip.py holds the ggml formats to the gguf package, so they can stand in where that is not installed.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

GGML_BLOCK = 32


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).float()


def saturating_cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    limit = torch.finfo(dtype).max
    return cast(x.clamp(-limit, limit), dtype)


def head_scale(x: Tensor, limit: float) -> Tensor:
    return (x.abs().amax(-1, keepdim=True) / limit).clamp(min=1e-6)


def int8_per_token_head(x: Tensor) -> Tensor:
    scale = head_scale(x, 127)
    steps = x * (1 / scale)
    return (steps + 0.5 * steps.sign()).clamp(-128, 127).to(torch.int8) * scale


def fp8_per_token_head(x: Tensor) -> Tensor:
    scale = head_scale(x, 448)
    return saturating_cast(x * (1 / scale), torch.float8_e4m3fn) * scale


def reciprocal(scale: Tensor) -> Tensor:
    return torch.where(scale == 0, 0, 1 / scale)


def ggml_8(x: Tensor) -> Tensor:
    scale = x.abs().amax(-1, keepdim=True) / 127
    steps = (x * reciprocal(scale)).double()  # in which adding a half is exact
    return (steps + 0.5 * steps.sign()).to(torch.int8) * cast(scale, torch.float16)


def ggml_symmetric(x: Tensor, bits: int) -> Tensor:
    zero = 2 ** (bits - 1)
    scale = (x.gather(-1, x.abs().argmax(-1, keepdim=True)) + 0) / -zero  # ggml's search starts from +0
    fused = (x.double() * reciprocal(scale) + (zero + 0.5)).float()
    return (fused.trunc().clamp(max=2 * zero - 1) - zero) * cast(scale, torch.float16)


def ggml_offset(x: Tensor, bits: int) -> Tensor:
    top = 2**bits - 1
    lowest, highest = x.aminmax(dim=-1, keepdim=True)
    scale = (highest - lowest) / top
    codes = ((x - lowest) * reciprocal(scale) + 0.5).trunc().clamp(max=top)
    return codes * cast(scale, torch.float16) + cast(lowest, torch.float16)


def in_blocks(round_trip: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: round_trip(x.unflatten(-1, (-1, GGML_BLOCK))).flatten(-2)


GGML: dict[str, Callable[[Tensor], Tensor]] = {
    "q8_0": in_blocks(ggml_8),
    "q5_0": in_blocks(partial(ggml_symmetric, bits=5)),
    "q5_1": in_blocks(partial(ggml_offset, bits=5)),
    "q4_0": in_blocks(partial(ggml_symmetric, bits=4)),
    "q4_1": in_blocks(partial(ggml_offset, bits=4)),
}

ROUND_TRIPS: dict[str, Callable[[Tensor], Tensor]] = {
    "fp32": partial(cast, dtype=torch.float32),
    "fp16": partial(cast, dtype=torch.float16),
    "bf16": partial(cast, dtype=torch.bfloat16),
    "fp8_e4m3": partial(saturating_cast, dtype=torch.float8_e4m3fn),
    "fp8_e5m2": partial(saturating_cast, dtype=torch.float8_e5m2),
    "int8_per_token_head": int8_per_token_head,
    "fp8_per_token_head": fp8_per_token_head,
    **GGML,
}


def round_trip(name: str, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """`name` is one format, or "k=A,v=B". The results are f32."""
    key_format, value_format = (side[2:] for side in name.split(",")) if "," in name else (name, name)
    return ROUND_TRIPS[key_format](keys.float()), ROUND_TRIPS[value_format](values.float())
