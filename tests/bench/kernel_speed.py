"""Times KVScope's GPU kernels against their targets and against cuDNN, and prints Markdown tables.

KVScope's times and the read ceiling come from `kvscope-cli bench`. cuDNN runs through torch on a dense bf16 cache,
and is timed in the same way: by CUPTI, with K and V evicted from L2. A time in bold misses its target.

    kernel_speed.py
    kernel_speed.py --table decode --format q4_0 --format vllm:fp8
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile

from workload import add_cli_option, json_from

Row = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    batch: int
    ctx: int
    heads: tuple[int, int, int] = (32, 8, 128)
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([f"{self.batch}x{self.ctx}", "/".join(map(str, self.heads)), *self.options])


TUNED = [
    Shape(1, 4096),
    Shape(1, 32768),
    Shape(1, 131072),
    Shape(16, 8192),
    Shape(64, 4096),
    Shape(8, 16384, (28, 4, 128)),
    Shape(32, 4096, (9, 3, 64)),
]
UNTUNED = [
    Shape(5, 20000, (32, 32, 64)),
    Shape(12, 12000, (64, 4, 128)),
    Shape(6, 16000, (16, 8, 256)),
    Shape(8, 12000, (16, 2, 512)),
    Shape(48, 6000, options=("--ragged",)),
    Shape(24, 7000, options=("--page-size=128",)),
    Shape(24, 7000, options=("--page-size=8",)),
    Shape(40, 9000, options=("--window=4096",)),
]
DEFAULT_FORMATS = [
    *("bf16", "fp8_e4m3", "int8_per_token_head", "q8_0", "vllm:fp8", "q5_1", "q4_0", "q4_1"),
    *("vllm:int4_per_token_head", "vllm:nvfp4", "k=q8_0,v=q4_0", "int2+group=32+rule=minmax"),
]
SAMPLES = 15
EVICTED_BYTES = 256 << 20


def cudnn_microseconds(shape: Shape, queries: int) -> float:
    query_heads, kv_heads, head_size = shape.heads
    query, keys, values = (
        torch.randn(shape.batch, heads, tokens, head_size, dtype=torch.bfloat16, device="cuda")
        for heads, tokens in [(query_heads, queries), (kv_heads, shape.ctx), (kv_heads, shape.ctx)]
    )
    other = torch.zeros(EVICTED_BYTES // 4, device="cuda")

    def attend() -> None:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            torch.nn.functional.scaled_dot_product_attention(
                query, keys, values, is_causal=queries == shape.ctx, enable_gqa=True
            )

    attend()
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        for _ in range(SAMPLES):
            other.sum()
            attend()
        torch.cuda.synchronize()
    times: dict[str, list[float]] = {}
    for event in profiled.events():
        if "cudnn" in event.name:
            times.setdefault(event.name, []).append(event.device_time)
    return sum(statistics.median(each) * len(each) / SAMPLES for each in times.values())


def cudnn_cell(shape: Shape, queries: int) -> str:
    """cuDNN's dense cache has no pages, lengths or window, and its Hopper kernels no heads above 256."""
    return "" if shape.options or shape.heads[2] > 256 else f"{cudnn_microseconds(shape, queries):.1f}"


def bench(options: argparse.Namespace, kernel: str, shape: Shape) -> dict[str, Row]:
    command = [options.cli, "bench", "--device=cuda", f"--kernel={kernel}", f"--batch={shape.batch}"]
    command += [f"--ctx={shape.ctx}", f"--heads={','.join(map(str, shape.heads))}", *shape.options]
    command += [f"--format={name}" for name in options.formats]
    with tempfile.TemporaryDirectory() as folder:
        return {row["format"]: row for row in json_from(command, Path(folder))["rows"]}


def decode_target(row: Row, rows: dict[str, Row]) -> float:
    bits = 16 * row["bytes"] / rows["bf16"]["bytes"]
    if bits < 4 or "," in row["format"]:
        return decode_target(rows["fp8_e4m3"], rows)
    return float(row["ceiling_microseconds"] / (0.95 if bits >= 16 else 0.9 if bits >= 8 else 0.8) + 4)


def marked(text: str, misses: bool) -> str:
    return f"**{text}**" if misses else text


def print_table(title: str, columns: dict[str, dict[str, str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in dict.fromkeys(name for column in columns.values() for name in column):
        print(f"| {name} | {' | '.join(column.get(name, '') for column in columns.values())} |", flush=True)


def print_decode(options: argparse.Namespace, shapes: list[Shape], slack: float) -> None:
    columns = {}
    for shape in shapes:
        rows = bench(options, "decode", shape)
        columns[str(shape)] = {"cuDNN, bf16": cudnn_cell(shape, 1)} | {
            f"`{name}`": marked(f"{row['microseconds']:.1f}", row["microseconds"] > slack * decode_target(row, rows))
            + f" ({row['ceiling_microseconds']:.1f})"
            for name, row in rows.items()
        }
    print_table("µs (ceiling)", columns)


def print_others(options: argparse.Namespace) -> None:
    def column(kernel: str, shape: Shape, cell: Callable[[Row, Row], str]) -> dict[str, str]:
        rows = bench(options, kernel, shape)
        return {f"`{name}`": cell(row, rows["bf16"]) for name, row in rows.items()}

    def block(row: Row, bf16: Row) -> str:
        is_8_bit = 0.5 <= row["bytes"] / bf16["bytes"] < 0.6
        return marked(f"{row['microseconds']:.1f}", is_8_bit and row["microseconds"] > bf16["microseconds"])

    def prefill(row: Row, _: Row) -> str:
        return f"{row['microseconds']:.0f} (" + marked(f"{row['teraflops']:.0f}", row["teraflops"] < 400) + ")"

    def copy(row: Row, _: Row) -> str:
        return marked(f"{row['gigabytes_per_second'] / 1000:.2f}", row["gigabytes_per_second"] < 2500)

    def one_token(row: Row, _: Row) -> str:
        return marked(f"{row['microseconds']:.1f}", row["microseconds"] > 2)

    blocks, prompt = Shape(16, 8192), Shape(1, 4096)
    columns = {
        "Block of 32, 16x8192, µs": {"cuDNN, bf16": cudnn_cell(blocks, 32)} | column("block", blocks, block),
        "Prefill, µs (TFLOP/s)": {"cuDNN, bf16": cudnn_cell(prompt, prompt.ctx)} | column("prefill", prompt, prefill),
    }
    for kernel in ("store", "gather"):
        columns[f"{kernel.title()} 8,192, TB/s"] = column(kernel, Shape(1, 8192), copy)
        columns[f"{kernel.title()} one, µs"] = column(kernel, Shape(1, 1), one_token)
    print_table("32/8/128", columns)


def main() -> None:
    tables: dict[str, Callable[[argparse.Namespace], None]] = {
        "decode": lambda options: print_decode(options, TUNED, 1),
        "untuned": lambda options: print_decode(options, UNTUNED, 1.1),
        "others": print_others,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_cli_option(parser)
    parser.add_argument("--table", action="append", dest="tables", choices=tables, help="default: all")
    parser.add_argument("--format", action="append", dest="formats", help="beside bf16 and fp8_e4m3, which set targets")
    options = parser.parse_args()
    options.formats = list(dict.fromkeys(["bf16", "fp8_e4m3", *(options.formats or DEFAULT_FORMATS)]))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name in options.tables or tables:
        tables[name](options)


if __name__ == "__main__":
    main()
