"""What each preset stands for, put together from engine_formulas and engine_caches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

import engine_formulas as formulas
from engine_caches import AfterStart, FirstCallScale, OnWrite, Residual, RoundTrip, RunningMax, Side, StoredPrefix
from engine_formulas import E4M3, E5M2
from round_trips import GGML, ROUND_TRIPS, cast, saturating_cast

# Makes one layer's side from the checkpoint's scale for it, which broadcasts over [heads, tokens, dim].
MakeSide = Callable[[Tensor], Side]


@dataclass(frozen=True)
class Engine:
    keys: MakeSide
    values: MakeSide
    queries: MakeSide = lambda _: Side()
    unquantized_ends: int = 0  # layers


def alike(side: MakeSide) -> Engine:
    return Engine(side, side)


def on_write(round_trip: RoundTrip, raw_calls: int = 0) -> MakeSide:
    return lambda _: OnWrite(lambda x: round_trip(x.float()), raw_calls)


def divided(element: torch.dtype, raw_calls: int = 0) -> MakeSide:
    return lambda scale: OnWrite(lambda x: saturating_cast(x.float() / scale, element) * scale, raw_calls)


def multiplied(scale: Tensor) -> Side:
    return OnWrite(lambda x: saturating_cast(x.float() * (1 / scale), E4M3) * scale)


def calculated(limit: float) -> MakeSide:
    return lambda _: OnWrite(FirstCallScale(limit))


def bare_e4m3(x: Tensor) -> Tensor:
    """As before PyTorch 2.12."""
    return cast(x, E4M3).masked_fill(x.abs() > 464, torch.nan)


def turboquant(key_bits: int, value_bits: int) -> Engine:
    keys = ROUND_TRIPS["fp8_e4m3"] if key_bits == 8 else partial(formulas.turboquant_keys, bits=key_bits)
    values = partial(formulas.turboquant_values, bits=value_bits)
    return Engine(on_write(keys, raw_calls=1), on_write(values, raw_calls=1), unquantized_ends=2)


def mlx(bits: int, metal: bool, start: int = 0) -> Engine:
    return alike(lambda _: AfterStart(partial(formulas.mlx_affine, bits=bits, metal=metal), start))


def kivi(bits: int, window: int = 32) -> Engine:
    round_trip = partial(formulas.kivi, bits=bits)
    return Engine(lambda _: Residual(round_trip, True, window), lambda _: Residual(round_trip, False, window))


def rotated(round_trip: RoundTrip, size: int | None) -> RoundTrip:
    """As llama.cpp rotates; without a size, by the largest power of two that divides the head."""

    def run(x: Tensor) -> Tensor:
        dim = x.shape[-1]
        width = (size or dim & -dim) if dim % 64 == 0 else 1
        return formulas.orthonormal(round_trip(formulas.orthonormal(x, width)), width)

    return run


def llama_cpp(round_trip: RoundTrip, rotates: bool) -> Engine:
    key_size, value_size = (None, 64) if rotates else (1, 1)
    return Engine(
        on_write(rotated(round_trip, key_size)),
        on_write(rotated(round_trip, value_size)),
        on_write(rotated(formulas.ggml_queries, key_size), raw_calls=1),
    )


VLLM_FP8 = Engine(divided(E4M3), divided(E4M3), multiplied)
DIFFULEX_E4M3, DIFFULEX_E5M2 = alike(lambda _: RunningMax(E4M3)), alike(lambda _: RunningMax(E5M2))
PLAIN = {name: alike(on_write(round_trip)) for name, round_trip in ROUND_TRIPS.items()}

ENGINES: dict[str, Engine] = {
    **PLAIN,
    **dict.fromkeys(["vllm:fp8", "vllm:fp8_e4m3"], VLLM_FP8),
    "vllm:fp8-unscaled": replace(PLAIN["fp8_e4m3"], queries=PLAIN["fp8_e4m3"].keys),
    "vllm:fp8-calculated": Engine(calculated(200), calculated(100), calculated(200)),
    "vllm:fp8_e5m2": alike(divided(E5M2)),
    "vllm:int8_per_token_head": PLAIN["int8_per_token_head"],
    "vllm:int8_per_token_head@2026-04": alike(on_write(formulas.truncating_int8)),
    "vllm:fp8_per_token_head": PLAIN["fp8_per_token_head"],
    "vllm:int4_per_token_head": alike(lambda _: OnWrite(formulas.vllm_int4)),
    "vllm:nvfp4": replace(alike(lambda scale: OnWrite(partial(formulas.nvfp4, second=scale))), queries=multiplied),
    "vllm:turboquant_k8v4": turboquant(8, 4),
    "vllm:turboquant_4bit_nc": turboquant(4, 4),
    "vllm:turboquant_k3v4_nc": turboquant(3, 4),
    "vllm:turboquant_3bit_nc": turboquant(3, 3),
    "tgi:fp8_e5m2": alike(on_write(partial(cast, dtype=E5M2))),
    "tgi:fp8_e4m3fn": alike(lambda scale: OnWrite(bare_e4m3) if (scale == 1).all() else multiplied(scale)),
    "tgi:fp8_e4m3fn-paged": alike(divided(E4M3, raw_calls=1)),
    **{f"diffulex:{kind}": PLAIN["bf16"] for kind in ("bf16", "fp16", "fp32", "bf16-distinct")},
    **{f"diffulex:fp8{kind}": DIFFULEX_E4M3 for kind in ("", "_e4m3", "_e4m3-varlen", "_e4m3-distinct")},
    **dict.fromkeys(["diffulex:fp8_e5m2", "diffulex:fp8_e5m2-distinct"], DIFFULEX_E5M2),
    **{f"mlx:{bits}bit": mlx(bits, metal=True) for bits in (4, 8)},
    **{f"mlx:{bits}bit-cpu": mlx(bits, metal=False) for bits in (4, 8)},
    "vllm-mlx:4bit": alike(lambda _: StoredPrefix(partial(formulas.mlx_affine, bits=4, metal=True))),
    "vllm-mlx:8bit": alike(lambda _: StoredPrefix(partial(formulas.mlx_affine, bits=8, metal=True))),
    "transformers:fp8": alike(lambda _: OnWrite(FirstCallScale(448, torch.finfo().tiny), raw_calls=1)),
    "llama.cpp:f16": PLAIN["fp16"],
    **{
        f"llama.cpp:{name}{date}": llama_cpp(round_trip, rotates=not date)
        for name, round_trip in {**GGML, "iq4_nl": formulas.iq4_nl}.items()
        for date in ("", "@2026-03")
    },
    "kivi:2bit": kivi(2),
    "kivi:4bit": kivi(4),
}

# These have no model here, since transformers itself runs them: each one's back end and bits.
QUANTIZED_CACHES = {
    f"transformers:{backend}{bits}": (backend, bits) for backend in ("quanto", "hqq") for bits in (4, 2)
}
