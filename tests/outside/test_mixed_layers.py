"""The commands on models whose layers are recurrent, share a cache, slide, have sinks, or hold a latent."""

import json

import pytest
import torch

from small_models import NEWER, load_model, random_windows, save_byte_tokenizer, save_model

EXACT = ("--compute=f32", "--reference=fp32", "--threads=1")
DEEPSEEK_LAYERS = NEWER["deepseek_v3"].get("num_hidden_layers", 2)
CACHED = {"qwen3_5": [1, 3], "gemma4": [0, 1, 2], "gpt_oss": [0, 1], "deepseek_v3": list(range(DEEPSEEK_LAYERS))}


@pytest.fixture(scope="module")
def folders(tmp_path_factory, one_thread):
    made = {}
    for name in CACHED:
        made[name] = save_model(tmp_path_factory.mktemp(name), eos_token_id=None, **NEWER[name])
        save_byte_tokenizer(made[name])
    return made


@pytest.fixture
def answer(cli):
    return lambda *arguments: json.loads(cli(*arguments, "--json=-").stdout)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps(random_windows(2, 64).flatten().tolist()))
    return ["--tokens", tmp_path / "ids.json", "--ctx=64", "--threads=1"]


@pytest.mark.parametrize("name", CACHED)
def test_formats_that_change_over_time_do_not_depend_on_the_step(lanes, folders, device, name):
    formats = ["kivi:4bit+residual=32", "transformers:quanto4+group=32+residual=20", "diffulex:fp8_e4m3+limit=3"]
    whole, stepped = (
        lanes(folders[name], random_windows(1, 96), [*formats, "fp32+centre"], *EXACT, f"--device={device}", *chunk)
        for chunk in ([], ["--chunk=1"])
    )
    for each in formats:
        assert stepped[each]["quality"]["kl_mean"] == pytest.approx(whole[each]["quality"]["kl_mean"], rel=0.02)
        assert [layer["layer"] for layer in whole[each]["layers"]] == CACHED[name]
    # Centred keys shift all scores but a sink's.
    assert whole["fp32+centre"]["quality"]["kl_mean"] < 1e-6
    assert max(layer["attention_error"] for layer in whole["fp32+centre"]["layers"]) < 1e-5


@pytest.mark.parametrize("name", CACHED)
def test_beams_and_turns_continue_as_in_transformers(answer, folders, device, name):
    tokenizer, model = save_byte_tokenizer(folders[name]), load_model(folders[name])
    prompt, turn = "Twelve boxers chase Victor", " And?"
    options = [f"--prompt={prompt}", f"--turn={turn}", "--beams=3", "--max-tokens=8", "--format=q4_0", *EXACT]
    replies = answer("generate", "--model", folders[name], f"--device={device}", *options)["formats"][0]["replies"]
    ids = []
    for said, reply in zip((prompt, turn), replies, strict=True):
        assert reply["reused_tokens"] == max(0, len(ids) - 1)
        given = torch.tensor([ids + tokenizer.encode(said).ids])
        found = model.generate(given, attention_mask=torch.ones_like(given), num_beams=3, max_new_tokens=8)
        ids = found[0].tolist()
        assert reply["tokens"] == ids[given.shape[1] :]


def test_a_sequence_holds_its_states(answer, lanes, folders):
    held = load_model(folders["qwen3_5"])(random_windows(1, 64)).past_key_values.layers
    # Transformers keeps one input of the convolution more than the next token needs.
    states = sum(held[i].recurrent_states[0].nbytes + held[i].conv_states[0][..., 1:].nbytes for i in (0, 2))
    tokens = sum(held[i].keys.nbytes + held[i].values.nbytes for i in (1, 3))
    options = ["--memory=10MB", "--utilization=1", "--weights=1MB", "--ctx=64", "--format=fp32"]
    (fit,) = answer("capacity", "--model", folders["qwen3_5"], *options)["formats"]
    assert fit["sequence_bytes"] == states + tokens
    assert fit["sequences"] == (9 << 20) // (states + tokens)
    assert fit["state_bytes"] == fit["sequences"] * states
    memory = lanes(folders["qwen3_5"], random_windows(1, 64), ["q4_0"], *EXACT)["fp32"]["memory"]
    assert (memory["state_bytes"], memory["allocated_bytes"]) == (states, states + tokens)
    halves = answer("capacity", "--model", folders["qwen3_5"], *options, "--tp=2")["formats"][0]
    assert halves["sequence_bytes"] == (states + tokens) // 2


def test_a_sequence_holds_its_windows_and_nothing_for_shared_layers(answer, folders):
    sliding, full = 2 * 2 * 32 * 2, 2 * 2 * 64 * 2

    def fit(ctx, *options):
        options = ["--memory=10MB", f"--ctx={ctx}", "--format=bf16", *options]
        return answer("capacity", "--model", folders["gemma4"], *options)["formats"][0]

    # As vLLM counts, a window of 21 takes two pages and one more.
    assert [fit(ctx)["sequence_bytes"] for ctx in (16, 48, 256)] == [
        16 * (2 * sliding + full),
        48 * (2 * sliding + full),
        48 * 2 * sliding + 256 * full,
    ]
    assert fit(256, "--full-windows")["sequence_bytes"] == 256 * (2 * sliding + full)
    assert fit(256)["window_bytes"] == fit(256)["sequences"] * 48 * 2 * sliding


def test_a_latent_is_counted_once(answer, folders):
    config = json.loads((folders["deepseek_v3"] / "config.json").read_text())
    options = ["--memory=10MB", "--ctx=64", "--format=k=bf16,v=q4_0", "--tp=2"]
    (fit,) = answer("capacity", "--model", folders["deepseek_v3"], *options)["formats"]
    assert fit["sequence_bytes"] == 64 * DEEPSEEK_LAYERS * 2 * (config["kv_lora_rank"] + config["qk_rope_head_dim"])


@pytest.mark.parametrize("name", CACHED)
def test_a_tuned_plan_takes_what_it_says(answer, folders, text, tmp_path, name):
    plan = tmp_path / "plan.json"
    tuning = answer("tune", "--model", folders[name], *text, "--bits=4.5", "--out", plan)
    assert [layer for layer, chosen in enumerate(tuning["layers"]) if chosen] == CACHED[name]
    assert 3 < tuning["choices"][0]["bits_per_value"] <= 4.5
    found = answer("compare", "--model", folders[name], *text, "--format", plan)["formats"][1]
    assert found["memory"]["held_bytes_per_token"] == pytest.approx(tuning["choices"][0]["held_bytes_per_token"])


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4"])
def test_calibrated_scales_pass_the_audit(cli, answer, folders, text, tmp_path, name):
    cli("calibrate", "--model", folders[name], *text, "--out", tmp_path / "scaled")
    audit = answer("audit", "--model", tmp_path / "scaled", *text)
    assert audit["findings"] == []
    assert [layer["layer"] for layer in audit["layers"] if layer["k"]["values"]] == CACHED[name]


@pytest.mark.parametrize("name", CACHED)
def test_bench_passes_its_checks(answer, folders, device, name):
    options = ["--batch=2", "--ctx=64", "--format=q4_0+centre", f"--device={device}", "--threads=1"]
    rows = answer("bench", "--model", folders[name], *options)["rows"]
    assert rows and all(row["microseconds"] > 0 for row in rows)


def test_shards_merge_and_take_more_formats(cli, answer, folders, text, tmp_path):
    run = ["compare", "--model", folders["gemma4"], *text, "--format=q4_0"]
    shards = [tmp_path / f"{index}.kvs" for index in (1, 2)]
    for index, shard in enumerate(shards, 1):
        cli(*run, f"--shard={index}/2", "--out", shard)
    cli("merge", *shards, "--out", tmp_path / "all.kvs")
    added, whole = answer("add", tmp_path / "all.kvs", "--format=q8_0"), answer(*run, "--format=q8_0")
    for found, expected in zip(added["formats"][1:], whole["formats"][1:], strict=True):
        assert found["quality"]["kl_mean"] == pytest.approx(expected["quality"]["kl_mean"], rel=0.05)
        assert [layer["layer"] for layer in found["layers"]] == CACHED["gemma4"]
