"""The default model on the built-in text, against transformers."""

import json
from pathlib import Path

import pytest
import torch
from pytest import approx
from transformers import AutoTokenizer

from small_models import load_model
from transformers_peer import measure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).resolve().parents[2] / "resources/default_text.txt"
CTX = 256

pytestmark = pytest.mark.hub


def test_perplexity_and_kl_match_transformers(cli, tmp_path, device):
    # KVScope goes first, so that on a fresh machine transformers reads what KVScope downloaded.
    report = tmp_path / "report.json"
    options = ["--compute=f32", "--reference=fp32", "--format=q4_0", "--windows=1", "--ctx", CTX]
    cli("compare", *options, "--device", device, "--json", report)
    reference, quantized = (entry["quality"] for entry in json.loads(report.read_text())["formats"])

    tokens = AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.encode(TEXT.read_text(encoding="utf-8")).ids
    expected = measure(load_model(MODEL), torch.tensor([tokens[:CTX]]), "fp32", ["q4_0"])
    assert reference["perplexity"] == approx(expected["fp32"]["perplexity"], rel=1e-3)
    # Through 30 layers, one code that rounds the other way changes many after it; the two runs are different samples.
    assert quantized["kl_mean"] == approx(expected["q4_0"]["kl_mean"], rel=0.3)
