"""`capacity` against the tensors that transformers makes, and against a run's real pool."""

import json

import pytest
import torch
from safetensors.torch import load_file

from small_models import load_model, random_windows, save_model

MIB = 1 << 20
SHAPE = ("--layers=28", "--heads=28,4,128")


@pytest.fixture
def capacity(cli, tmp_path):
    def run(*options):
        cli("capacity", "--json", tmp_path / "capacity.json", *options)
        return json.loads((tmp_path / "capacity.json").read_text())

    return run


@pytest.mark.parametrize(
    ("family", "dtype", "options"),
    [
        ("llama", torch.bfloat16, {"attention_bias": True, "mlp_bias": True}),
        ("qwen2", torch.float32, {"tie_word_embeddings": True}),
        ("qwen3", torch.float16, {"head_dim": 64}),
    ],
)
def test_the_config_alone_gives_the_sizes_of_weights_and_cache(capacity, tmp_path, family, dtype, options):
    folder = save_model(tmp_path / "model", family, dtype, **options)
    weights = sum(tensor.nbytes for tensor in load_file(folder / "model.safetensors").values())
    layers = load_model(folder, dtype)(random_windows(1, 16)).past_key_values.layers
    (folder / "model.safetensors").unlink()

    report = capacity("--model", folder, "--memory=100MB", "--utilization=50%", "--format=model")
    assert report["weight_bytes"] == weights
    assert report["budget_bytes"] == 50 * MIB - weights
    assert report["formats"][0]["page_bytes"] == sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)


def test_each_rank_holds_its_share_and_a_copy_of_shared_kv_heads(capacity, tmp_path):
    folder = save_model(tmp_path / "model", "llama")
    parts = {"norm": 1, "k_proj": 2, "v_proj": 2}
    expected = sum(
        tensor.nbytes // next((count for part, count in parts.items() if part in name), 4)
        for name, tensor in load_file(folder / "model.safetensors").items()
    )
    assert capacity("--model", folder, "--memory=1GB", "--tp=4")["weight_bytes"] == expected


@pytest.mark.parametrize("compute", ["bf16", "f32"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_token_costs_what_it_does_in_a_run(lanes, capacity, tmp_path, dtype, compute):
    folder = save_model(tmp_path / "model", "llama", dtype)
    formats = ["q5_1", "int8_per_token_head+token_major", "q4_0+skip=0", "mlx:4bit+group=32"]
    measured = lanes(folder, random_windows(1, 64), formats, "--compute", compute)
    for entry in capacity("--model", folder, "--memory=1GB", *(f"--format={name}" for name in formats))["formats"]:
        assert entry["total_bytes"] / entry["tokens"] == measured[entry["name"]]["memory"]["bytes_per_token"]


@pytest.mark.parametrize("memory", ["2996MB", "2,996 MiB", "2996m", "2.92578125GB", "3141533696 bytes"])
def test_known_points(capacity, memory):
    report = capacity(*SHAPE, "--memory", memory, "--utilization=1", "--page-size=256")
    pages = {entry["name"]: (entry["pages"], entry["page_bytes"]) for entry in report["formats"]}
    assert (pages["bf16"], pages["fp8_e4m3"]) == ((214, 14 * MIB), (428, 7 * MIB))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--memory=80"], "with its unit"),
        (["--memory=1,5GB"], "with its unit"),
        (["--memory=-1GB"], "with its unit"),
        (["--memory=80GB", "--weights=8B"], "--weights is '8B'"),
        (["--memory=80GB", "--utilization=90"], "90%"),
        (["--memory=24GB", "--weights=140GB"], "Raise --tp"),
        (["--memory=80GB", "--tp=8"], "28 query heads"),
        (["--memory=1000TB"], "limit"),
    ],
)
def test_bad_input_is_refused_with_the_reason(cli, options, reason):
    assert reason in cli("capacity", *SHAPE, *options, status=2).stderr
