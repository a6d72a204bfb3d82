"""`bench` and `--trace`. Nothing here depends on how long anything takes."""

import json
from collections import Counter

import pytest

from small_models import SHAPE, random_windows, save_model

KERNELS = ["decode", "block", "prefill", "store", "gather"]
LIMIT = 0.005
OVERFLOWING = "e5m2+overflow+scale=0.000001"
LAYERS = set(range(SHAPE["num_hidden_layers"]))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), "llama")


@pytest.fixture
def bench(cli, tmp_path, device):
    """Gives the JSON report, with the table under `text`."""

    def run(formats, *options, status=0):
        report = tmp_path / "bench.json"
        options = [*options, *(f"--format={name}" for name in formats)]
        done = cli("bench", "--device", device, "--json", report, *options, status=status)
        return {**json.loads(report.read_text()), "text": done.stdout}

    return run


def read_tracks(path):
    trace = json.loads(path.read_text())
    assert trace["otherData"] == {"omitted_events": 0, "dropped_records": 0}
    names = {event["tid"]: event["args"]["name"] for event in trace["traceEvents"] if event["ph"] == "M"}
    tracks = {name: [] for name in names.values()}
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            assert event["ts"] > 0
            assert event["dur"] >= 0
            tracks[names[event["tid"]]].append(event)
    return tracks


def phases_of(events):
    return {event["args"]["phase"] for event in events}


@pytest.mark.parametrize("name", ["q4_1", "vllm:fp8", "int2+rule=minmax+group=32+k.grouping=tokens", "vllm-mlx:4bit"])
def test_every_kernel_is_checked(bench, device, name):
    report = bench([name], "--heads=4,2,64", "--batch=3", "--ctx=400", "--ragged", "--kernel", ",".join(KERNELS))
    assert [row["kernel"] for row in report["rows"]] == KERNELS
    for row in report["rows"]:
        assert row["passed"]
        assert row["relative_error"] < LIMIT
        assert row["relative_error"] > 0 or row["kernel"] in ("store", "gather")
        assert bool(row["parts"]) == (device == "cuda")
    assert not report["partial"]
    assert set(report["conditions"]) == {"sm_clock_mhz", "memory_clock_mhz", "throttled_by", "dropped_records"}


def test_quantized_and_rotated_queries_meet_their_definition(bench):
    formats = [f"q8_0+rotate+q.element=int4+q.group=32{more}" for more in ("", "+raw_q=prompts", "+k.centre")]
    rows = bench(formats, "--heads=4,2,64", "--ctx=100", "--kernel=decode,prefill")["rows"]
    assert [row["passed"] for row in rows] == [True] * 6


def test_a_failed_check_fails_the_command(bench):
    report = bench(["q8_0", OVERFLOWING], "--heads=2,1,64", "--ctx=64", status=1)
    assert [(row["passed"], row["relative_error"] is None) for row in report["rows"]] == [(True, False), (False, True)]
    assert report["text"].count("FAILED") == 1


def test_bytes_follow_windows_and_lengths(bench):
    def tokens_read(*options):
        (row,) = bench(["q8_0"], "--heads=2,1,64", "--batch=4", "--ctx=800", *options)["rows"]
        return row["bytes"] / (2 * 2 * 34)

    assert tokens_read() == 4 * 800
    assert tokens_read("--window=50") == 4 * 50
    assert 4 * 100 < tokens_read("--ragged") < 4 * 800


def test_sweeps_paths_layouts_and_graphs(bench, device):
    report = bench(["q8_0"], "--heads=2,1,64", "--ctx=256", "--also=expand,token_major,page=64", "--graphs")
    names = ["q8_0", "q8_0+expand", "q8_0+token_major", "q8_0+page=64"]
    modes = [False, True] if device == "cuda" else [False]
    assert [(row["format"], row["graph"]) for row in report["rows"]] == [(n, mode) for n in names for mode in modes]
    assert any("no graphs" in note for note in report["notes"]) == (device == "cpu")
    for row in report["rows"]:
        assert row["wall_microseconds"] > 0
        assert row["scratch_bytes"] >= 256 * 2 * 64 * 2 if "expand" in row["format"] else row["scratch_bytes"] == 0


def test_decodes_a_whole_model(bench, model, device, tmp_path):
    blocks, running = "int4+group=32+when=blocks+residual=16", "e4m3+scale=running"
    options = ["--model", model, "--kernel=model", "--batch=3", "--ctx=40,200", "--trace", tmp_path / "trace.json"]
    report = bench(["q8_0", blocks, running], *options)
    formats = ["bf16", "q8_0", blocks, running]
    assert [(row["ctx"], row["format"]) for row in report["rows"]] == [(c, f) for c in (40, 200) for f in formats]
    references = {row["ctx"]: row for row in report["rows"] if row["format"] == "bf16"}
    for row in report["rows"]:
        reference = references[row["ctx"]]
        assert row["passed"]
        assert row["graph"] == (device == "cuda" and row["format"] in ("bf16", "q8_0"))
        assert row["tokens_per_second"] == pytest.approx(3e6 / row["wall_microseconds"])
        assert row["model_gain"] == pytest.approx(row["tokens_per_second"] / reference["tokens_per_second"])
        assert row["kernel_gain"] == pytest.approx(reference["attention_microseconds"] / row["attention_microseconds"])
        assert 0 < row["attention_share"] < 1
    # Layers, sequences, K and V, and 16-bit channels, over a context that has grown by a few steps.
    assert 200 < references[200]["bytes"] / (len(LAYERS) * 3 * 2 * 64 * 2) < 232
    assert [even["format"] for even in report["break_even"]] == formats[1:]
    assert any(blocks in note for note in report["notes"])

    events = read_tracks(tmp_path / "trace.json")["q8_0"]
    assert phases_of(events) == {"model", "store", "decode"}
    assert {event["args"]["layer"] for event in events if event["args"]["phase"] == "decode"} == LAYERS


def test_traces_a_bench(bench, tmp_path):
    rows = bench(["bf16", "q4_0"], "--heads=2,1,64", "--ctx=64", "--trace", tmp_path / "trace.json")["rows"]
    tracks = read_tracks(tmp_path / "trace.json")
    for row in rows:
        assert phases_of(tracks[row["format"]]) == {"decode"}
        assert min(Counter(event["name"] for event in tracks[row["format"]]).values()) == row["samples"]
    assert "ceiling" in phases_of(tracks["Statistics and other"])


@pytest.mark.parametrize("chunk", [[], ["--chunk=1"]])
def test_traces_a_comparison(lanes, model, device, tmp_path, chunk):
    arguments = [model, random_windows(2, 32), ["q4_0"], "--device", device, *chunk]
    traced, plain = lanes(*arguments, "--trace", tmp_path / "trace.json"), lanes(*arguments)
    assert traced["q4_0"]["quality"] == plain["q4_0"]["quality"]
    calls = [{each["kernel"]: each["calls"] for each in run["q4_0"]["kernels"]} for run in (traced, plain)]
    assert calls[0] == calls[1]
    assert set(calls[0]) == {"store", "prefill", "decode"}

    tracks = read_tracks(tmp_path / "trace.json")
    assert list(tracks) == ["bf16", "q4_0", "Model, all lanes", "Statistics and other"]
    for lane in ("bf16", "q4_0"):
        assert phases_of(tracks[lane]) == {"store", "prefill", "decode"}
        assert {event["args"]["layer"] for event in tracks[lane] if event["args"]["phase"] == "store"} == LAYERS
    assert phases_of(tracks["Model, all lanes"]) == {"model"}
    assert {"statistics", "ceiling"} <= phases_of(tracks["Statistics and other"])
    if device == "cuda":
        tallying = [name for name, events in tracks.items() if any("tally" in event["name"] for event in events)]
        assert tallying == ["Statistics and other"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--kernel=model --heads=2,1,64", "--heads"),
        ("--kernel=model,decode", "another run"),
        ("--heads=2,1,64 --also=expnad", "expand"),
        ("--heads=2,1,64 --json=same.json --trace=same.json", "same.json"),
        ("--heads=2,1,64 --trace=missing/trace.json", "missing"),
    ],
)
def test_refuses(cli, tmp_path, options, cause):
    assert cause in cli("bench", *options.split(), status=2, cwd=tmp_path, env={"HF_HUB_OFFLINE": 1}).stderr
