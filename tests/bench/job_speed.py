"""Times whole commands of kvscope-cli: the start, generation, and on a GPU streamed weights and a long context.

job_speed.py start generate
job_speed.py start streaming --device cuda --shape llama-3.1-8b --ctx 4096 --windows 4
job_speed.py long --device cuda --shape llama-3.1-8b --ctx 131072
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from workload import DEFAULT_FORMATS, TOKENS_FILE, add_workload_options, compare_command, json_from, prepare_workload

REPEATS = 3
GENERATED_TOKENS = 64
# The CUDA context and libraries of a process, which no cap on weights can shrink.
PROCESS_BYTES = 1 << 30


def time_start(options: argparse.Namespace, folder: Path) -> None:
    """A run's file appears with its first record, which follows the loading of the weights."""
    seconds = []
    for repeat in range(REPEATS):
        run = folder / f"start{repeat}.kvs"
        start = time.perf_counter()
        command = [*compare_command(options, DEFAULT_FORMATS, folder), f"--out={run}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while not run.exists():
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, command)
                time.sleep(0.002)
            seconds.append(time.perf_counter() - start)
            process.kill()
    print(f"First record after {min(seconds):.2f} to {max(seconds):.2f} s")


def time_generation(options: argparse.Namespace, folder: Path) -> None:
    tokens = json.loads((folder / TOKENS_FILE).read_text())[: options.ctx]
    prompt = AutoTokenizer.from_pretrained(options.model).decode(tokens)
    command = [options.cli, "generate", f"--prompt={prompt}", f"--max-tokens={GENERATED_TOKENS}"]
    command += [f"--{name}={getattr(options, name)}" for name in ("model", "device", "compute")]
    for formats in (DEFAULT_FORMATS[:1], DEFAULT_FORMATS):
        report = json_from(command + [f"--format={name}" for name in formats], folder)
        steps = max(len(entry["tokens"]) for entry in report["formats"]) - 1
        print(f"generate with {1 + len(formats)} lanes: {1000 * report['decode_seconds'] / steps:.1f} ms a step")


def timed_comparison(label: str, options: argparse.Namespace, folder: Path) -> Any:
    report = json_from(compare_command(options, DEFAULT_FORMATS, folder), folder)
    seconds = report["end"]["seconds"]
    rate = len(report["formats"]) * options.windows * options.ctx / seconds
    print(f"{label}: {seconds:.2f} s after loading, {rate:,.0f} tokens/s in all lanes")
    return report


def cache_bytes(report: Any) -> int:
    return sum(entry["memory"]["allocated_bytes"] for entry in report["formats"])


def time_streaming(options: argparse.Namespace, folder: Path) -> None:
    """Another program holds all of the GPU but a quarter of the weights' size, and what a run needs besides them."""
    whole = timed_comparison("All weights on the GPU", options, folder)
    weights = sum(path.stat().st_size for path in Path(options.model).glob("*.safetensors"))
    left = weights // 4 + cache_bytes(whole) + options.working_bytes + PROCESS_BYTES
    held = torch.empty(torch.cuda.mem_get_info()[0] - left, dtype=torch.uint8, device="cuda")
    streamed = timed_comparison(f"With {left / 1e9:.1f} GB free", options, folder)
    del held
    torch.cuda.empty_cache()
    print(*streamed["conditions"]["notes"], sep="\n")
    same = all(
        one["quality"] == other["quality"] for one, other in zip(whole["formats"], streamed["formats"], strict=True)
    )
    print(f"Speed: {whole['end']['seconds'] / streamed['end']['seconds']:.0%}; the same figures: {same}")


def time_long_context(options: argparse.Namespace, folder: Path) -> None:
    print(f"The caches take {cache_bytes(timed_comparison('One comparison', options, folder)) / 1e9:.1f} GB")


def main() -> None:
    jobs = {"start": time_start, "generate": time_generation, "streaming": time_streaming, "long": time_long_context}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--working-bytes", type=int, default=5 << 30, help="streaming: for activations and statistics")
    add_workload_options(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare_workload(options, Path(folder))
        for name in options.jobs:
            jobs[name](options, Path(folder))


if __name__ == "__main__":
    main()
