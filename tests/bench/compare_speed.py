"""Times one comparison of cache formats in transformers and in kvscope-cli, on the same model and tokens.

transformers is timed with its model already loaded and warmed up, with each format's round trip in its cache and with
the KL against the reference. kvscope-cli is timed as a whole process: it also loads the model and gathers statistics.

    compare_speed.py --device cpu --ctx 2048
    compare_speed.py --device cuda --shape llama-3.1-8b --ctx 4096 --windows 8
"""

import argparse
import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from workload import DEFAULT_FORMATS, PROJECT, REFERENCES, add_workload_options, compare_command, prepare_workload

sys.path.append(str(PROJECT / "tests/outside"))
from transformers_peer import measure  # type: ignore[import-not-found]  # noqa: E402

Qualities = dict[str, dict[str, float]]

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workload_options(parser)
    parser.add_argument("--format", action="append", dest="formats", help=f"default: {' '.join(DEFAULT_FORMATS)}")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.formats = options.formats or DEFAULT_FORMATS
    return options


def timed(work: Callable[[], object], repeats: int) -> list[float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_transformers(options: argparse.Namespace, windows: torch.Tensor) -> tuple[list[float], Qualities]:
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[options.compute])
    model.to(options.device)
    reference = REFERENCES[options.compute]
    measure(model, windows[:1], reference, options.formats[:1])
    qualities: Qualities = {}
    seconds = timed(lambda: qualities.update(measure(model, windows, reference, options.formats)), options.repeats)
    return seconds, qualities


def time_kvscope(options: argparse.Namespace, folder: Path) -> tuple[list[float], Any]:
    """Also returns the last run's report."""
    report = folder / "report.json"
    command = [*compare_command(options, options.formats, folder), f"--json={report}"]
    seconds = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), options.repeats)
    return seconds, json.loads(report.read_text())


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as folder:
        windows = prepare_workload(options, Path(folder))
        peer_seconds, peer_qualities = time_transformers(options, windows)
        gc.collect()
        torch.cuda.empty_cache()
        own_seconds, report = time_kvscope(options, Path(folder))

    lanes = 1 + len(options.formats)
    print(
        f"{options.shape or options.model}, {options.windows} x {options.ctx} tokens, {lanes} lanes, {options.compute}"
    )
    print(f"{report['conditions']['device']}; median, least and most of {options.repeats}\n")
    for name, seconds in [("transformers, model loaded", peer_seconds), ("kvscope-cli, whole process", own_seconds)]:
        median = statistics.median(seconds)
        rate = lanes * windows.numel() / median
        print(f"{name}: {median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), {rate:,.0f} tokens/s in all lanes")
    print(f"kvscope-cli after loading, last run: {report['end']['seconds']:.2f} s")
    print(f"transformers / kvscope-cli: {statistics.median(peer_seconds) / statistics.median(own_seconds):.2f}\n")
    print(f"{'KL':<22}{'transformers':>14}{'kvscope-cli':>14}")
    for entry in report["formats"][1:]:
        print(
            f"{entry['name']:<22}{peer_qualities[entry['name']]['kl_mean']:>14.3e}{entry['quality']['kl_mean']:>14.3e}"
        )


if __name__ == "__main__":
    main()
