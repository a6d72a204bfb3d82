"""How a benchmark calls kvscope-cli, and the model and the tokens that `compare` runs on."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

PROJECT = Path(__file__).resolve().parents[2]
DEFAULT_FORMATS = ["fp8_e4m3", "int8_per_token_head", "q8_0", "q5_0", "q4_0"]
TOKENS_FILE = "tokens.json"
REFERENCES = {"bf16": "bf16", "f32": "fp32"}
SHAPES: dict[str, dict[str, Any]] = {
    "llama-3.1-8b": {
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "smollm2-135m": {
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    },
    # What these leave out are transformers' defaults.
    "qwen3.5-9b": {"model_type": "qwen3_5_text"},
    "qwen3.5-35b-a3b": {"model_type": "qwen3_5_moe_text"},
    "qwen3-30b-a3b": {"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128, "norm_topk_prob": True},
    "gemma-3-1b": {
        "model_type": "gemma3_text",
        "vocab_size": 262144,
        "hidden_size": 1152,
        "intermediate_size": 6912,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
        "sliding_window": 512,
    },
    "gemma-4-e4b": {
        "model_type": "gemma4_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 42,
        "num_key_value_heads": 2,
        "num_kv_shared_layers": 18,
        "final_logit_softcapping": 30.0,
    },
    "deepseek-v2-lite": {
        "model_type": "deepseek_v2",
        "hidden_size": 2048,
        "intermediate_size": 10944,
        "moe_intermediate_size": 1408,
        "num_hidden_layers": 27,
        "num_attention_heads": 16,
        "num_experts_per_tok": 6,
        "first_k_dense_replace": 1,
        "q_lora_rank": None,
    },
    "mixtral-8x7b": {"model_type": "mixtral"},
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32},
}


def add_cli_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cli", default=os.environ.get("KVSCOPE_CLI", str(PROJECT / "build/bin/kvscope-cli")))


def json_from(command: list[str], folder: Path) -> Any:
    path = folder / "answer.json"
    done = subprocess.run([*command, f"--json={path}"], capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)}\n{done.stderr}")
    return json.loads(path.read_text())


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="run on the built-in text")
    model.add_argument("--shape", choices=SHAPES, help="random weights and tokens, in a temporary folder; no network")
    parser.add_argument("--change", type=json.loads, default={}, help="a JSON object of changes to the shape's config")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compute", choices=REFERENCES, default="bf16")
    parser.add_argument("--ctx", type=int, default=2048)
    parser.add_argument("--windows", type=int, default=1)
    add_cli_option(parser)


def save_random_model(options: argparse.Namespace, folder: Path) -> torch.Tensor:
    """Returns tokens for it."""
    torch.manual_seed(1)
    fields = {"model_type": "llama", "max_position_embeddings": 131072, **SHAPES[options.shape], **options.change}
    config = AutoConfig.for_model(**fields)
    with torch.device(options.device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="4GB")
    return torch.randint(config.vocab_size, (options.windows * options.ctx,))


def built_in_tokens(options: argparse.Namespace) -> torch.Tensor:
    text = (PROJECT / "resources/default_text.txt").read_text(encoding="utf-8")
    tokens = AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    wanted = options.windows * options.ctx
    return torch.tensor((tokens * (wanted // len(tokens) + 1))[:wanted])


def prepare_workload(options: argparse.Namespace, folder: Path) -> torch.Tensor:
    """Saves the tokens in `folder`, and a random model if one is asked for. Returns the tokens, [windows, ctx]."""
    if options.shape:
        options.model = str(folder)
    tokens = save_random_model(options, folder) if options.shape else built_in_tokens(options)
    torch.cuda.empty_cache()
    (folder / TOKENS_FILE).write_text(json.dumps(tokens.tolist()))
    return tokens.reshape(options.windows, options.ctx)


def compare_command(options: argparse.Namespace, formats: list[str], folder: Path) -> list[str]:
    command = [options.cli, "compare", f"--tokens={folder / TOKENS_FILE}", f"--reference={REFERENCES[options.compute]}"]
    command += [f"--{name}={getattr(options, name)}" for name in ("model", "ctx", "device", "compute")]
    return command + [f"--format={name}" for name in formats]
