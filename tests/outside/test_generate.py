"""`generate` against transformers' searches, and its prefix cache and pool against worked counts."""

import json
import os
import pty
import random
import signal
import string
import subprocess
from functools import partial

import pytest
import torch
from tokenizers import Tokenizer, processors
from transformers import DynamicCache

from engine_formulas import mlx_affine
from small_models import edit_json, load_model, save_byte_tokenizer, save_model
from transformers_peer import RoundTripCache

PROMPT = "Zwölf Boxkämpfer: 12 × 3 ="
FORMATS = ["fp8_e5m2", "q4_0"]
MOST_TOKENS = 24
# Of the `folder` model in fp32: 16 tokens, 2 layers, K and V, 2 heads, 64 channels.
PAGE_BYTES = 16 * 2 * 2 * 2 * 64 * 4


def letters(count, seed):
    """Each letter is one token."""
    return "".join(random.Random(seed).choices(string.ascii_letters, k=count))


def repeated(option, values):
    return [f"--{option}={value}" for value in values]


def encode(folder, text, **options):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, **options).ids


def continuation(folder, prompt, cache, most=MOST_TOKENS, **options):
    """`cache` is a plain format's name, or a cache that may hold the prompt's start."""
    ids = torch.tensor([encode(folder, prompt) if isinstance(prompt, str) else prompt])
    tokens = load_model(folder).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=most,
        past_key_values=RoundTripCache(cache) if isinstance(cache, str) else cache,
        **options,
    )
    return tokens[0, ids.shape[1] :].tolist()


def each(lane, field):
    return [reply[field] for reply in lane["replies"]]


pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = save_model(tmp_path_factory.mktemp("model"), "llama", eos_token_id=None, head_dim=64)
    save_byte_tokenizer(path)
    return path


@pytest.fixture
def arguments(tmp_path, device):
    def make(folder, prompts, *options, formats=FORMATS, most=MOST_TOKENS):
        fixed = ["--compute=f32", "--reference=fp32", f"--device={device}", f"--json={tmp_path / 'out.json'}"]
        varied = [*repeated("prompt", prompts), *repeated("format", formats), f"--max-tokens={most}", *options]
        return ["generate", f"--model={folder}", "--threads=1", *fixed, *varied]

    return make


@pytest.fixture
def report(tmp_path):
    return lambda: json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))


@pytest.fixture
def generate(cli, arguments, report):
    def run(*args, status=0, **options):
        cli(*arguments(*args, **options), status=status)
        return report()["formats"]

    return run


@pytest.mark.parametrize(("family", "options"), [("llama", {}), ("mistral", {"sliding_window": 20}), ("qwen3", {})])
def test_each_format_continues_as_transformers_does(generate, tmp_path, family, options):
    tokenizer = save_byte_tokenizer(save_model(tmp_path / "model", family, eos_token_id=None, **options))
    lanes = generate(tmp_path / "model", [PROMPT])
    assert [lane["name"] for lane in lanes] == ["fp32", *FORMATS]
    assert lanes[-1]["tokens"] != lanes[0]["tokens"], "the model is too tame to tell the formats apart"
    for lane in lanes:
        assert lane["tokens"] == continuation(tmp_path / "model", PROMPT, lane["name"])
        assert lane["text"] == tokenizer.decode(lane["tokens"])


def test_a_lane_ends_at_an_end_token_of_generation_config(generate, tmp_path):
    folder = save_model(tmp_path / "model", "qwen2")
    save_byte_tokenizer(folder)
    edit_json(folder / "generation_config.json", eos_token_id=[0, continuation(folder, PROMPT, "fp32")[9]])
    lanes = generate(folder, [PROMPT])
    assert len(lanes[0]["tokens"]) <= 10
    assert lanes[0]["ending"] == "end_token"
    for lane in lanes:
        assert lane["tokens"] == continuation(folder, PROMPT, lane["name"])


@pytest.mark.parametrize(("beams", "end_tokens"), [(3, 0), (7, 0), (2, 3), (4, 24)])
def test_beams_find_what_transformers_finds(generate, tmp_path, beams, end_tokens):
    folder = save_model(tmp_path / "model", "llama", eos_token_id=None)
    save_byte_tokenizer(folder)
    prompts = [PROMPT, letters(5, 1), letters(47, 2)]
    greedy = [continuation(folder, prompt, "fp32") for prompt in prompts]
    if end_tokens:
        ends = [tokens[5] for tokens in greedy] + list(range(end_tokens - len(greedy)))
        edit_json(folder / "generation_config.json", eos_token_id=ends)
    lanes = generate(folder, prompts, f"--beams={beams}", formats=["q4_0", "fp32+unpaged"])
    assert each(lanes[0], "tokens") != greedy
    assert ("end_token" in each(lanes[0], "ending")) == bool(end_tokens)
    for lane in lanes:
        name = lane["name"].removesuffix("+unpaged")
        assert each(lane, "tokens") == [continuation(folder, prompt, name, num_beams=beams) for prompt in prompts]


def test_beams_share_their_prompt_unless_the_cache_is_unpaged(generate, folder):
    paged, unpaged = generate(folder, [letters(100, 1)], "--beams=4", formats=["fp32+unpaged"], most=8)
    assert paged["peak_bytes"] == (6 + 4) * PAGE_BYTES
    assert unpaged["peak_bytes"] == 4 * 7 * PAGE_BYTES


@pytest.mark.parametrize("batch", [1, 3, 16])
def test_prompts_of_any_length_reuse_prefixes_and_continue_as_they_do_alone(generate, folder, batch):
    shared = letters(37, 1)
    prompts = [shared + "1" + letters(30, 2), "7", shared + "2", shared[:20], shared + "2", "8" + letters(90, 3)]
    for lane in generate(folder, prompts, f"--batch={batch}"):
        assert each(lane, "tokens") == [continuation(folder, prompt, lane["name"]) for prompt in prompts]
        assert each(lane, "reused_tokens") == [0, 0, 37, 19, 37, 0]
        counts = lane["prefix_cache"]
        assert (counts["lookups"], counts["hits"], counts["reused_tokens"], counts["evictions"]) == (6, 3, 93, 0)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_turn_follows_each_lanes_own_reply(generate, tmp_path, beams):
    folder = save_model(tmp_path / "model", "llama", eos_token_id=None)
    tokenizer = save_byte_tokenizer(folder)
    tokenizer.post_processor = processors.TemplateProcessing(single="! $A", special_tokens=[("!", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    prompts, turns = [PROMPT, "Why"], [" And then?", " No."]
    for lane in generate(folder, prompts, *repeated("turn", turns), f"--beams={beams}"):
        replies = iter(lane["replies"])
        for prompt in prompts:
            history, held = encode(folder, prompt), 0
            for turn in [*turns, ""]:
                reply = next(replies)
                assert reply["tokens"] == continuation(folder, history, lane["name"], num_beams=beams)
                assert reply["reused_tokens"] == held
                held = len(history) + MOST_TOKENS - 1
                history += reply["tokens"] + encode(folder, turn, add_special_tokens=False)


def test_vllm_mlx_quantizes_only_what_it_fetches_from_a_long_prefix(generate, folder):
    stored = letters(289, 1)
    prompts = [stored, stored[:200] + "1" + letters(9, 2), stored[:127] + "2"]
    exact, lane = generate(folder, prompts, formats=["vllm-mlx:4bit"])
    assert each(exact, "reused_tokens") == [0, 200, 127]
    assert each(lane, "reused_tokens") == each(lane, "coded_tokens") == [0, 200, 0]
    assert [place is not None for place in each(lane, "first_difference")] == [False, True, False]

    through_codes = partial(mlx_affine, bits=4, metal=True)
    fetched = DynamicCache()
    with torch.no_grad():
        layers = load_model(folder)(torch.tensor([encode(folder, stored[:200])])).past_key_values.layers
    for index, layer in enumerate(layers):
        fetched.update(through_codes(layer.keys), through_codes(layer.values), index)
    assert lane["replies"][1]["tokens"] == continuation(folder, prompts[1], fetched)


def test_vllm_mlx_keeps_a_prefix_by_its_length(generate, folder):
    prompts = ["1" + letters(126, 1), "2" + letters(127, 2), "3" + letters(255, 3)]
    _, lane = generate(folder, prompts, formats=["vllm-mlx:4bit"], most=1)
    codes = 16 * PAGE_BYTES * (64 * 4 + 2 * 32) // (64 * 32)
    assert (lane["prefix_cache"]["entries"], lane["prefix_cache"]["bytes"]) == (2, 8 * PAGE_BYTES + codes)


def test_the_least_recently_used_prefix_leaves_a_full_budget(generate, folder):
    a, b, c = (mark + letters(31, 1) for mark in "123")
    options = [folder, [a, b, a, c, a, b], "--batch=1"]
    exact, small = generate(*options, f"--prefix-cache={5 * PAGE_BYTES}bytes", formats=["q4_0"], most=1)
    assert each(exact, "reused_tokens") == [0, 0, 31, 0, 31, 0]
    assert (exact["prefix_cache"]["evictions"], exact["prefix_cache"]["bytes"]) == (2, 4 * PAGE_BYTES)
    assert each(small, "reused_tokens") == [0, 0, 31, 0, 31, 31]
    for lane in generate(*options, "--prefix-cache=0", most=1):
        assert (lane["prefix_cache"]["hits"], lane["prefix_cache"]["bytes"]) == (0, 0)


def test_a_reset_forgets_prefixes_and_scales(generate, folder):
    prompts = ["ab", "ab" + letters(60, 1)]
    formats = ["transformers:fp8", "q4_0+centre"]
    alone = generate(folder, prompts[1:], formats=formats)
    kept = generate(folder, prompts, "--batch=1", "--prefix-cache=0", formats=formats)
    reset = generate(folder, prompts, "--reset", formats=formats)
    for index in (1, 2):
        assert kept[index]["replies"][1]["tokens"] != alone[index]["tokens"]
        assert reset[index]["replies"][1]["tokens"] == alone[index]["tokens"]
        assert reset[index]["prefix_cache"]["hits"] == 0


def test_a_full_pool_refuses_the_newest_and_leaves_the_others_intact(cli, arguments, report, folder):
    # Of 7 pages, the first two prompts take 2 each and the third needs 4. Both replies then want 2 more.
    prompts = ["1" + letters(31, 1), "2" + letters(31, 2), "3" + letters(63, 3)]
    done = cli(*arguments(folder, prompts, f"--pool={7 * PAGE_BYTES}bytes", formats=["q4_0"]), status=1)
    exact, small = report()["formats"]
    whole = [continuation(folder, prompt, "fp32") for prompt in prompts]
    assert each(exact, "tokens") == [whole[0], whole[1][:17], []]
    assert each(exact, "ending") == ["max_tokens", "pool_full", "pool_full"]
    assert (exact["pool_bytes"], exact["peak_bytes"]) == (7 * PAGE_BYTES, 6 * PAGE_BYTES)
    assert each(small, "tokens") == [continuation(folder, prompt, "q4_0") for prompt in prompts]
    assert "fp32, prompt 2: The cache is full" in done.stderr
    assert "--pool" in done.stderr
    assert report()["partial"]
    assert "refused at token 18: the pool is full)\n  " in done.stdout


def test_prefixes_give_way_to_running_sequences(generate, folder):
    prompts = [mark + letters(31, 1) for mark in "123"]
    exact, _ = generate(folder, prompts, "--batch=1", f"--pool={4 * PAGE_BYTES}bytes", formats=["q4_0"])
    assert each(exact, "tokens") == [continuation(folder, prompt, "fp32") for prompt in prompts]
    assert exact["prefix_cache"]["evictions"] == 2


def test_every_preset_fits_its_own_pool_and_ends_cleanly_in_a_small_one(generate, presets, tmp_path):
    folder = save_model(tmp_path / "model", "llama", eos_token_id=None, head_dim=64, num_hidden_layers=5)
    save_byte_tokenizer(folder)
    shared = letters(270, 1)
    options = [folder, [shared + "1", "x", shared[:150] + "2"], "--turn=more", "--beams=2", "--batch=2"]
    for lane in generate(*options, formats=presets, most=5):
        assert each(lane, "ending") == ["max_tokens"] * 6, lane["name"]
        assert lane["prefix_cache"]["evictions"] == 0, lane["name"]
    for lane in generate(*options, "--pool=1MB", formats=presets, most=5, status=1):
        assert lane["peak_bytes"] <= lane["pool_bytes"] <= 1 << 20, lane["name"]


def test_ctrl_c_keeps_the_text_so_far(executable, arguments, report, folder):
    progress, terminal = pty.openpty()
    command = [executable, *arguments(folder, [PROMPT], "--turn=more", formats=["q4_0"], most=20_000)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, encoding="utf-8") as process:
        os.close(terminal)
        shown = b""
        while b"Generating" not in shown:
            shown += os.read(progress, 4096)
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
    os.close(progress)
    assert process.returncode == 1
    assert report()["partial"]
    for lane in report()["formats"]:
        assert each(lane, "ending") == ["stopped", "not_run"]
        tokens = lane["replies"][0]["tokens"]
        assert tokens[:MOST_TOKENS] == continuation(folder, PROMPT, lane["name"])[: max(1, len(tokens))]
        assert f"stopped at token {len(tokens) + 1})\n  " in printed


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--beams=0"], "from 1 to 64"),
        (["--pool=1KB"], "no room for one page of bf16"),
        (["--pool=12"], "with its unit"),
        (["--reset", "--batch=2"], "excludes"),
        (["--beams=64", "--max-tokens=16777216"], "Use a smaller --max-tokens"),
    ],
)
def test_bad_options_are_refused_with_the_reason(cli, folder, options, reason):
    assert reason in cli("generate", "--model", folder, "--prompt=a", *options, status=2).stderr
