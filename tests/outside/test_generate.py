"""`generate` against transformers' greedy search."""

import json

import pytest
import torch

from small_models import edit_json, load_model, save_byte_tokenizer, save_model
from transformers_peer import RoundTripCache

PROMPT = "Zwölf Boxkämpfer: 12 × 3 ="
FORMATS = ["fp8_e5m2", "q4_0"]
MOST_TOKENS = 24


def generate(cli, folder, device):
    report = folder / "generated.json"
    options = ["--compute=f32", "--reference=fp32", *(f"--format={name}" for name in FORMATS), "--device", device]
    cli("generate", "--model", folder, "--prompt", PROMPT, "--max-tokens", MOST_TOKENS, "--json", report, *options)
    return json.loads(report.read_text(encoding="utf-8"))["formats"]


def greedy_tokens(folder, tokenizer, name):
    prompt = torch.tensor([tokenizer.encode(PROMPT).ids])
    tokens = load_model(folder).generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=MOST_TOKENS,
        past_key_values=RoundTripCache(name),
    )
    return tokens[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize(("family", "options"), [("llama", {}), ("mistral", {"sliding_window": 20}), ("qwen3", {})])
def test_each_format_continues_as_transformers_does(cli, tmp_path, family, options, device):
    tokenizer = save_byte_tokenizer(save_model(tmp_path, family, eos_token_id=None, **options))
    lanes = generate(cli, tmp_path, device)
    assert [lane["name"] for lane in lanes] == ["fp32", *FORMATS]
    assert lanes[-1]["tokens"] != lanes[0]["tokens"], "the model is too tame to tell the formats apart"
    for lane in lanes:
        assert lane["tokens"] == greedy_tokens(tmp_path, tokenizer, lane["name"])
        assert lane["text"] == tokenizer.decode(lane["tokens"])


def test_a_lane_ends_at_an_end_token_of_generation_config(cli, tmp_path, device):
    tokenizer = save_byte_tokenizer(save_model(tmp_path, "qwen2"))
    edit_json(tmp_path / "generation_config.json", eos_token_id=[0, greedy_tokens(tmp_path, tokenizer, "fp32")[9]])
    lanes = generate(cli, tmp_path, device)
    assert len(lanes[0]["tokens"]) <= 10
    for lane in lanes:
        assert lane["tokens"] == greedy_tokens(tmp_path, tokenizer, lane["name"])
