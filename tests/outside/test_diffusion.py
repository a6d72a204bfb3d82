"""Block-diffusion models against transformers' Qwen models under the block mask."""

import json
import math

import pytest
import torch
from transformers import DynamicCache

from round_trips import round_trip
from small_models import EXPERTS, edit_json, load_model, random_windows, save_byte_tokenizer, save_model

MASK = 255
STAGES = 4
EXACT = ("--compute=f32", "--reference=fp32", "--threads=1")
# The family that transformers runs, its options, the block, and what makes it a diffusion model's config.
MODELS = {
    "sdar": ("qwen3", {"head_dim": 32}, 4, {"model_type": "sdar"}),
    "sdar_moe": ("qwen3_moe", EXPERTS, 8, {"model_type": "sdar_moe", "block_size": 8}),
    "fast_dllm": ("qwen2", {}, 16, {"model_type": "Fast_dLLM_Qwen", "bd_size": 16}),
}


class DraftCache(DynamicCache):
    """All but the last tokens are read as a format returns them."""

    def __init__(self, name, raw):
        super().__init__()
        self.name, self.raw = name, raw

    def update(self, keys, values, *args, **kwargs):
        stored = keys.shape[2] - self.raw
        if self.name != "fp32" and stored > 0:
            read = round_trip(self.name, keys[:, :, :stored], values[:, :, :stored])
            keys, values = torch.cat([read[0], keys[:, :, stored:]], 2), torch.cat([read[1], values[:, :, stored:]], 2)
        return super().update(keys, values, *args, **kwargs)


class Denoiser:
    def __init__(self, folder, name):
        family, options, self.block, edits = MODELS[name]
        self.folder = save_model(folder, family, eos_token_id=None, **options)
        self.model = load_model(folder)
        self.model.lm_head.weight.data *= 8  # so that some tokens are sure
        self.model.save_pretrained(folder)
        self.tokenizer = save_byte_tokenizer(folder)
        self.shifts = name == "fast_dllm"
        edit_json(folder / "config.json", mask_token_id=MASK, **edits)

    @torch.inference_mode()
    def predict(self, name, tokens):
        """Log probabilities for each token of the last block, in which None is masked."""
        blocks = torch.arange(len(tokens)) // self.block
        logits = self.model(
            torch.tensor([[MASK if token is None else token for token in tokens]]),
            attention_mask=(blocks[None] <= blocks[:, None])[None, None],
            past_key_values=DraftCache(name, self.block),
        ).logits[0]
        return logits.roll(int(self.shifts), 0)[-self.block :].double().log_softmax(-1)

    def scored(self, name, window):
        rows = []
        for first in range(len(window) // 2, len(window), self.block):
            for start in range(0, self.block, part := self.block // STAGES):
                known = max(start, self.shifts)
                rows.append(self.predict(name, window[: first + known] + [None] * (self.block - known))[start:][:part])
        return torch.cat(rows)[1:]

    def generate(self, name, prompt, most):
        """Gives the reply, and the most tokens that one draft has settled."""
        tokens, sure, span, widest = list(prompt), *((0.9, 8) if self.shifts else (0.85, self.block)), 0
        while len(tokens) < len(prompt) + most:
            tokens += [None] * (self.block - len(tokens) % self.block)
            while None in (block := tokens[-self.block :]):
                first = block.index(None)
                end = 1 if self.shifts and first == 0 else (first // span + 1) * span
                best = self.predict(name, tokens).exp().max(-1)
                chances = {place: best.values[place] for place in range(first, end) if block[place] is None}
                kept = {max(chances, key=chances.get)} | {place for place in chances if chances[place] > sure}
                widest = max(widest, len(kept))
                for place in kept:
                    tokens[place - self.block] = best.indices[place].item()
        return tokens[len(prompt) :][:most], widest


@pytest.fixture(scope="module", params=MODELS)
def denoiser(request, tmp_path_factory, one_thread):
    return Denoiser(tmp_path_factory.mktemp(request.param), request.param)


def test_masked_tokens_score_as_in_transformers(compare, denoiser, device):
    window = random_windows(1, 64)
    found = compare(denoiser.folder, window, ["fp8_e5m2", "q4_0"], *EXACT, f"--device={device}")
    expected = denoiser.scored("fp32", window[0].tolist())
    loss = -expected.gather(-1, window[0, 33:, None]).mean().item()
    assert found["fp32"]["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)
    for name in ("fp8_e5m2", "q4_0"):
        kl = (expected.exp() * (expected - denoiser.scored(name, window[0].tolist()))).sum(-1).mean().item()
        assert found[name]["kl_mean"] == pytest.approx(kl, rel=0.05)


def test_many_blocks_a_step_score_as_one_does(compare, denoiser, device):
    formats = ["kivi:4bit+residual=32", "transformers:quanto4+group=32+residual=20", "diffulex:fp8_e4m3+limit=3"]
    formats += ["q4_0+rotate+centre+sinks=2"]
    whole, stepped = (
        compare(denoiser.folder, random_windows(1, 128), formats, *EXACT, f"--device={device}", *chunk)
        for chunk in ([], ["--chunk=1"])
    )
    for name in formats:
        assert whole[name]["kl_mean"] > 0
        assert stepped[name]["kl_mean"] == pytest.approx(whole[name]["kl_mean"], rel=0.02)


def test_blocks_are_generated_as_with_transformers(cli, denoiser, device):
    prompts = ["Hi", "A prompt of thirty-two letters. ", "A prompt of thirty-two letters. And more"]
    options = [*EXACT, f"--device={device}", "--format=q4_0", "--max-tokens=18", "--json=-"]
    report = cli("generate", "--model", denoiser.folder, *options, *(f"--prompt={prompt}" for prompt in prompts))
    widths = []
    for lane in json.loads(report.stdout)["formats"]:
        assert [reply["reused_tokens"] for reply in lane["replies"]] == [0, 0, 32]
        for prompt, reply in zip(prompts, lane["replies"], strict=True):
            tokens, widest = denoiser.generate(lane["name"], denoiser.tokenizer.encode(prompt).ids, 18)
            assert reply["tokens"] == tokens
            widths.append(widest)
    assert max(widths) > 1


def test_what_blocks_do_not_allow_is_refused(cli, denoiser):
    assert "multiple of" in cli("compare", "--model", denoiser.folder, "--ctx=100", status=2).stderr
    assert "--beams" in cli("generate", "--model", denoiser.folder, "--prompt=Hi", "--beams=2", status=2).stderr
