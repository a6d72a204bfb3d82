"""Times `kvscope-cli tokenize` against the `tokenizers` library on one core, and checks that they agree.

KVScope's time is that of the whole process, with its start and its JSON output. The library's is that of loading the
file and of encode_batch_fast, its call without offsets. Each is the best of the repeats.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

ROOT = Path(__file__).parents[2]
Result = TypeVar("Result")


def best_of(repeats: int, work: Callable[[], Result]) -> tuple[float, Result]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def repeated(text: str, size_bytes: int) -> str:
    data = text.encode()
    return (data * (size_bytes // len(data) + 1))[:size_bytes].decode(errors="ignore")


def train_llama2_style(text: str, folder: Path) -> Path:
    """With no pre-tokenizer, so that the model takes a whole text as one word."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator([text], trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False))
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def library_ids(folder: Path, text_file: Path) -> list[int]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids: list[int] = tokenizer.encode_batch_fast([text_file.read_text(encoding="utf-8")])[0].ids
    return ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="with tokenizer.json; default: SmolLM2, Llama 2 style")
    parser.add_argument("--cli", type=Path, default=ROOT / "build" / "bin" / "kvscope-cli")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    prose = (ROOT / "resources" / "default_text.txt").read_text(encoding="utf-8")
    texts = {
        "one word": "cache",
        "10 MB, default text": repeated(prose, 10_000_000),
        "1 MB, letters only": repeated("".join(filter(str.isalpha, prose)), 1_000_000),
        "1 MB, one letter": "e" * 1_000_000,
    }
    with tempfile.TemporaryDirectory() as scratch:
        folders = {folder.name: folder for folder in options.folders} or {
            "SmolLM2": Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).parent,
            "Llama 2 style": train_llama2_style(prose, Path(scratch)),
        }
        text_file = Path(scratch) / "text.txt"
        print(f"{'tokenizer':16}{'text':22}{'KVScope s':>10}{'tokenizers s':>14}{'speed-up':>10}")
        for name, folder in folders.items():
            for label, text in texts.items():
                text_file.write_text(text, encoding="utf-8")
                command = [options.cli, "tokenize", "--model", folder, "--text", text_file]
                ours, output = best_of(options.repeats, partial(subprocess.check_output, command))
                theirs, expected = best_of(options.repeats, partial(library_ids, folder, text_file))
                if json.loads(output) != expected:
                    raise SystemExit(f"The tokens differ for {name} on {label}.")
                print(f"{name:16}{label:22}{ours:10.3f}{theirs:14.3f}{theirs / ours:9.1f}x", flush=True)


if __name__ == "__main__":
    main()
