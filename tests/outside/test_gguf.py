"""Models in GGUF files, against transformers, the `gguf` package and llama.cpp."""

import json
import re
import struct

import gguf
import numpy as np
import pytest
from huggingface_hub import snapshot_download
from pytest import approx
from tokenizers import Tokenizer
from transformers.integrations.mxfp4 import FP4_VALUES

from gguf_files import contents_of, run_llama_cpp, write_gguf
from small_models import VOCABULARY, load_model, random_windows, save_model
from test_bad_input import LFS_POINTER, assert_one_message
from test_families import EXACT, LLAMA3, YARN
from test_tokenizer import DEFAULT_TEXT
from transformers_peer import measure

Type = gguf.GGMLQuantizationType
WINDOWS = random_windows(2, 48)
MXFP4 = 39  # newer than the package
BLOCK_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
HYBRID = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "edits": {"full_attention_interval": 2},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
GEMMA = {"head_dim": 32, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = {**GEMMA, "global_head_dim": 64, "vocab_size_per_layer_input": VOCABULARY, "final_logit_softcapping": 5.0}
FAMILIES = {
    "llama": {"family": "llama", "rope_parameters": {**LLAMA3, "rope_theta": 5e5}, "attention_bias": True},
    "mixtral": {"family": "mixtral", "num_local_experts": 4, "head_dim": 32},
    "qwen2": {"family": "qwen2", "tie_word_embeddings": True},
    "qwen3": {"family": "qwen3", "head_dim": 64, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, **YARN}},
    "qwen3moe": {"family": "qwen3_moe", "norm_topk_prob": True, **EXPERTS},
    "qwen35": {"family": "qwen3_5_text", **HYBRID},
    "qwen35moe": {"family": "qwen3_5_moe_text", **HYBRID, **EXPERTS, "shared_expert_intermediate_size": 32},
    "qwen3next": {"family": "qwen3_next", **HYBRID, **EXPERTS, "shared_expert_intermediate_size": 32},
    "gemma3": {
        "family": "gemma3_text",
        "query_pre_attn_scalar": 32,
        **GEMMA,
        "layer_types": None,
        "num_hidden_layers": 6,
    },
    "gemma4": {
        "family": "gemma4_text",
        **GEMMA4,
        "num_hidden_layers": 4,
        "layer_types": GEMMA["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
    },
    "gemma4-moe": {
        "family": "gemma4_text",
        **GEMMA4,
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "gpt-oss": {
        "family": "gpt_oss",
        **GEMMA,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1.5e5, **YARN},
    },
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its rows are whole blocks of every type."""
    folder = save_model(tmp_path_factory.mktemp("llama"), "llama", hidden_size=256, intermediate_size=512)
    return contents_of(folder)


@pytest.fixture
def figures(compare, device):
    return lambda path: compare(path, WINDOWS, ["q8_0"], *EXACT, f"--device={device}")


@pytest.mark.parametrize("name", FAMILIES)
def test_a_converted_checkpoint_agrees_with_transformers(figures, tmp_path, name):
    folder = save_model(tmp_path / "model", **FAMILIES[name])
    expected = measure(load_model(folder), WINDOWS, "fp32", [])["fp32"]
    found = figures(write_gguf(tmp_path / "model.gguf", *contents_of(folder)))["fp32"]
    assert found["perplexity"] == approx(expected["perplexity"], rel=1e-4)


def decoded(blocks, name):
    if name != "MXFP4":
        return gguf.dequantize(blocks, Type[name])
    codes = np.concatenate([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], axis=1)
    return np.ldexp(np.float32(FP4_VALUES)[codes] + 0, blocks[:, :1].astype(np.int32) - 127)


def random_blocks(name, shape, generator):
    """Random bytes, but for blocks whose scales are absurd. Gives them as write_gguf takes them, and their values."""
    values, size = (32, 17) if name == "MXFP4" else gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = generator.integers(256, size=(4096, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(decoded(blocks, name)).max(1)
    blocks = generator.choice(blocks[(peaks > 1e-2) & (peaks < 0.3)], np.prod(shape) // values)
    return (blocks, MXFP4 if name == "MXFP4" else Type[name], shape), decoded(blocks, name).reshape(shape)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_blocks_decode_as_in_the_gguf_package(figures, llama, tmp_path, name):
    metadata, tensors = llama
    generator = np.random.default_rng(3)
    pairs = {key: random_blocks(name, each.shape, generator) for key, each in tensors.items() if each.ndim == 2}
    packed, plain = ({**tensors, **{key: pair[side] for key, pair in pairs.items()}} for side in (0, 1))
    expected = figures(write_gguf(tmp_path / "plain.gguf", metadata, plain))
    # Embeddings are looked up and not multiplied, so no sum changes its order, and one wrong bit would show.
    embeddings = {**plain, "token_embd.weight": packed["token_embd.weight"]}
    assert figures(write_gguf(tmp_path / "embeddings.gguf", metadata, embeddings)) == expected
    found = figures(write_gguf(tmp_path / "packed.gguf", metadata, packed))
    assert found["fp32"]["perplexity"] == approx(expected["fp32"]["perplexity"], rel=1e-5)


def test_sixteen_bit_floats_and_split_files(figures, llama, tmp_path):
    metadata, tensors = llama  # made in bf16
    narrow = {
        name: each.astype(np.float16) if "norm" in name else (gguf.quantize(each, Type.BF16), Type.BF16, each.shape)
        for name, each in tensors.items()
    }
    (folder := tmp_path / "split modèl").mkdir()
    write_gguf(folder / "small.GGUF", metadata, narrow, split_max_tensors=8)
    parts = sorted(folder.iterdir())
    assert len(parts) == 3
    expected = figures(write_gguf(tmp_path / "sha256-0123", metadata, tensors))["fp32"]["perplexity"]  # as in Ollama
    for path in (parts[0], parts[2], folder):
        assert figures(path)["fp32"]["perplexity"] == approx(expected, rel=1e-5)


def test_the_other_commands_take_the_file(cli, llama, tmp_path):
    metadata, tensors = llama
    packed = {
        name: (gguf.quantize(each, Type.Q4_0), Type.Q4_0, each.shape) if each.ndim == 2 else each
        for name, each in tensors.items()
    }
    model = write_gguf(tmp_path / "small-Q4_0.gguf", metadata, packed)
    (tmp_path / "ids.json").write_text(json.dumps(WINDOWS.flatten().tolist()))
    text = [f"--model={model.name}", "--tokens=ids.json", "--ctx=48"]
    cli("compare", *text, "--format=vllm:fp8", "--out=run.kvs", cwd=tmp_path)
    cli("add", tmp_path / "run.kvs", "--format=q4_0")
    cli("report", "run.kvs", "--to=run.json", cwd=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["conditions"]["model"] == model.name
    cli("audit", *text, cwd=tmp_path)
    cli("capacity", "--model", model, "--memory=1GiB", "--format=q8_0", "--json=room.json", cwd=tmp_path)
    weight_bytes = json.loads((tmp_path / "room.json").read_text())["weight_bytes"]
    assert weight_bytes == approx(model.stat().st_size, rel=0.01)
    assert "no place for KV scales" in cli("calibrate", *text, "--out=scaled", status=2, cwd=tmp_path).stderr
    cli("compare", *text, "--format=q8_0", "--json", model, status=2, cwd=tmp_path)


def patched(contents, after, skip, layout, value):
    """Overwrites the number that lies `skip` bytes past a text."""
    at = contents.index(after) + len(after) + skip
    return contents[:at] + struct.pack(layout, value) + contents[at + struct.calcsize(layout) :]


NORM = b"output_norm.weight"  # followed by the number of dimensions, its one size, its type and its offset
DAMAGE = {
    "is cut short: 4 bytes": lambda whole: b"",
    "is cut short: 1 bytes": lambda whole: whole[:-1],
    "is cut short": lambda whole: whole[:700],
    "does not start with": lambda whole: b"<html>" + whole,
    "Git LFS": lambda whole: LFS_POINTER.encode(),
    "version 4": lambda whole: patched(whole, b"GGUF", 0, "<I", 4),
    "big-endian": lambda whole: patched(whole, b"GGUF", 0, ">I", 3),
    "tensors, and the limit": lambda whole: patched(whole, b"GGUF", 4, "<q", -1),
    "keys, and the limit": lambda whole: patched(whole, b"GGUF", 12, "<Q", 1 << 40),
    "bytes for a name": lambda whole: patched(whole, b"GGUF", 20, "<q", -8),
    "unknown type 13": lambda whole: patched(whole, b"general.architecture", 0, "<I", 13),
    "passes the limit": lambda whole: patched(whole, b"general.architecture", 4, "<q", -1),
    "not ASCII": lambda whole: whole.replace(NORM, b"\x1b" + NORM[1:]),
    "two tensors named": lambda whole: whole.replace(b"blk.1.attn_q", b"blk.0.attn_q"),
    "more than 4 dimensions": lambda whole: patched(whole, NORM, 0, "<I", 5),
    "a dimension of 0": lambda whole: patched(whole, NORM, 4, "<Q", 0),
    "not whole blocks": lambda whole: patched(patched(whole, NORM, 4, "<Q", 255), NORM, 12, "<I", Type.Q8_0),
    "the type IQ2_XXS": lambda whole: patched(whole, NORM, 12, "<I", Type.IQ2_XXS),
    "the type number 258": lambda whole: patched(whole, NORM, 12, "<I", 258),
    "not aligned": lambda whole: patched(whole, NORM, 16, "<Q", 2),
    "overlap": lambda whole: patched(whole, NORM, 16, "<Q", 32),
    "starts past": lambda whole: patched(whole, NORM, 16, "<q", -32),
    "all zeros": lambda whole: whole[: len(whole) // 2].ljust(len(whole), b"\0"),
}
ONES = np.ones(256, np.float32)
MISFITS = {
    'architecture "mamba"': ({"general.architecture": "mamba"}, {}),
    'type "adapter"': ({"general.type": "adapter"}, {}),
    "lacks llama.block_count": ({"llama.block_count": None}, {}),
    "llama.block_count must be from 1 to 1024": ({"llama.block_count": 1 << 30}, {}),
    "llama.embedding_length must be a number": ({"llama.embedding_length": "wide"}, {}),
    "head_count_kv must be one number": ({"llama.attention.head_count_kv": [2, 4]}, {}),
    "attention.causal is 0": ({"llama.attention.causal": False}, {}),
    'not "longrope"': ({"llama.rope.scaling.type": "longrope"}, {}),
    "must end in -00002-of-00003.gguf": ({"split.no": 1, "split.count": 3}, {}),
    "calls for [256, 256]": ({"llama.feed_forward_length": 256}, {}),
    "lacks the tensor": ({}, {"blk.1.ffn_up.weight": None}),
    "blk.2.attn_norm.weight in": ({}, {"blk.2.attn_norm.weight": ONES}),
    "must be 32 numbers above 0": ({}, {"rope_freqs.weight": ONES}),
}


@pytest.fixture
def refusal(cli, tmp_path):
    def run(model, *words):
        (tmp_path / "ids.json").write_text(json.dumps(WINDOWS.flatten().tolist()))
        options = ["--tokens=ids.json", "--ctx=48", "--format=q8_0", "--device=cpu"]
        assert_one_message(cli("compare", "--model", model, *options, status=2, cwd=tmp_path), words)

    return run


def test_damaged_files_are_refused(refusal, llama, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", *llama)
    whole = path.read_bytes()
    for message, damage in DAMAGE.items():
        path.write_bytes(damage(whole))
        refusal(path, "model.gguf", message)


def test_what_does_not_run_is_refused_by_name(refusal, llama, tmp_path):
    for message, changes in MISFITS.items():
        changed = ({**whole, **change} for whole, change in zip(llama, changes, strict=True))
        parts = ({key: value for key, value in part.items() if value is not None} for part in changed)
        refusal(write_gguf(tmp_path / "model.gguf", *parts), "model.gguf", message)


def test_missing_and_ambiguous_files_are_named(refusal, llama, tmp_path):
    write_gguf(tmp_path / "split.gguf", *llama, split_max_tensors=16)
    write_gguf(tmp_path / "whole.gguf", *llama)
    refusal(".", "several GGUF models", "split-00001-of-00002.gguf, whole.gguf")
    refusal("whoel.gguf", "Did you mean whole.gguf?")
    (tmp_path / "split-00002-of-00002.gguf").unlink()
    refusal("split-00001-of-00002.gguf", "split-00002-of-00002.gguf is missing")


@pytest.mark.hub
def test_perplexity_agrees_with_llama_cpp(cli, tmp_path, device):
    run_llama_cpp("llama-perplexity", "--version")
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    metadata, tensors = contents_of(folder)
    bpe = json.loads(Tokenizer.from_file(f"{folder}/tokenizer.json").to_str())["model"]
    tokenizer = {"model": "gpt2", "pre": "smollm", "merges": [" ".join(pair) for pair in bpe["merges"]]}
    tokenizer["tokens"] = sorted(bpe["vocab"], key=bpe["vocab"].get)
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    halves = {name: each.astype(np.float16) if each.ndim == 2 else each for name, each in tensors.items()}
    model = write_gguf(tmp_path / "f16.gguf", metadata, halves)

    text = ["--model", model, "--text", DEFAULT_TEXT, "--ctx=256", "--windows=4", f"--device={device}"]
    formats = ["--compute=f32", "--reference=fp16", "--format=llama.cpp:q8_0", "--format=llama.cpp:q4_0"]
    cli("compare", *text, *formats, "--json", tmp_path / "report.json")
    f16, q8_0, q4_0 = (lane["quality"] for lane in json.loads((tmp_path / "report.json").read_text())["formats"])

    def figures_of(cache, *labels):
        options = ["-c", 256, "-b", 256, "--chunks", 4, "-fa", "on", "-ctk", cache, "-ctv", cache, "--no-escape"]
        options += ["--kl-divergence-base", tmp_path / "logits", *([] if cache == "f16" else ["--kl-divergence"])]
        done = run_llama_cpp("llama-perplexity", "-m", model, "-f", DEFAULT_TEXT, *options)
        return [float(re.search(label + r"[ :=]+([\d.]+)", done.stdout + done.stderr)[1]) for label in labels]

    assert [f16["perplexity"]] == approx(figures_of("f16", "Final estimate: PPL"), rel=0.01)
    assert [q8_0["perplexity"]] == approx(figures_of("q8_0", r"Mean PPL\(Q\)"), rel=0.01)
    # Two runs' 4-bit codes soon differ, which over 508 positions moves perplexity by about 2%.
    perplexity, kl = figures_of("q4_0", r"Mean PPL\(Q\)", "Mean +KLD")
    assert (q4_0["perplexity"], q4_0["kl_mean"]) == (approx(perplexity, rel=0.05), approx(kl, rel=0.2))
