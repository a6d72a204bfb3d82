"""Checkpoints with packed weights, and lanes that round theirs, against transformers and compressed-tensors."""

import copy
import json
from functools import partial

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

import packed_models as packed
from report_schema import checked_report
from small_models import edit_json, load_model, random_windows, save_byte_tokenizer, save_model
from transformers_peer import measure, scored_log_probabilities

EXACT = ("--compute=f32", "--reference=fp32")
WINDOWS = random_windows(3, 100)

INT8 = {"num_bits": 8, "type": "int"}
FP8 = {"num_bits": 8, "type": "float"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
FP4 = {"num_bits": 4, "type": "float"}
CHANNEL = {"strategy": "channel"}
TOKEN = {"strategy": "token", "dynamic": True}
TENSOR = {"strategy": "tensor"}

LANE_SCHEMES = {
    "w8a16": {"weights": INT8 | CHANNEL},
    "w4a16": {"weights": INT4},
    "w8a8": {"weights": INT8 | CHANNEL, "input_activations": INT8 | TOKEN},
    "w4a8": {"weights": INT4, "input_activations": INT8 | TOKEN},
    "fp8": {"weights": FP8 | CHANNEL, "input_activations": FP8 | TOKEN},
}
LIBRARY_CHECKPOINTS = {name: {"": scheme} for name, scheme in LANE_SCHEMES.items()} | {
    "int4-zero-points": {"": {"weights": INT4 | {"symmetric": False}}},
    "int8-static": {"": {"weights": INT8 | TENSOR, "input_activations": INT8 | TENSOR}},
    "fp8-static": {"": {"weights": FP8 | TENSOR, "input_activations": FP8 | TENSOR}},
    "fp8-block": {
        "": {
            "weights": FP8 | {"strategy": "block", "block_structure": [64, 32]},
            "input_activations": FP8 | {"strategy": "group", "group_size": 32, "dynamic": True},
        }
    },
    "nvfp4": {
        "": {"weights": FP4 | {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}}
    },
    "mxfp4": {"": {"weights": FP4 | {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}}},
    "mixed": {"self_attn": LANE_SCHEMES["fp8"], "mlp": {"weights": INT4 | {"num_bits": 3}}},
}

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
OTHER_CHECKPOINTS = {
    "gptq-act-order": (partial(packed.gptq, act_order=True, bias=torch.zeros), GPTQ | {"desc_act": True}),
    "gptq-v2": (partial(packed.gptq, group=64, first_format=False), GPTQ | {"group_size": 64, "format": "gptq_v2"}),
    "gptq-8-bit-rows": (partial(packed.gptq, bits=8, group=None), GPTQ | {"bits": 8, "group_size": -1}),
    "gptq-3-bit": (partial(packed.gptq, bits=3), GPTQ | {"bits": 3}),
    "gptq-2-bit": (partial(packed.gptq, bits=2), GPTQ | {"bits": 2}),
    "awq": (packed.awq, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}),
    "fp8-blocks-cut-short": (
        partial(packed.fp8, block=(128, 128), ending="weight_scale_inv"),
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
    ),
    "fp8-tensor": (
        partial(packed.fp8, reshape=torch.squeeze, input_scale=0.02),
        {"quant_method": "fp8", "activation_scheme": "static"},
    ),
    "modelopt-without-config": (partial(packed.fp8, reshape=torch.squeeze, input_scale=0.02), None),
    "modelopt-channel": (
        partial(packed.fp8, block=(1, 0), reshape=torch.flatten),
        {"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"},
    ),
    "modelopt-fp4": (packed.modelopt_fp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "modelopt-block": (
        partial(packed.fp8, block=(128, 128), reshape=lambda scales: scales[:, None, :, None]),
        {"quant_method": "modelopt", "quant_algo": "fp8_pb_wo"},
    ),
}


@pytest.fixture(scope="module")
def plain_folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("plain"), "llama", dtype=torch.float32, intermediate_size=160)


@pytest.fixture(scope="module")
def plain(plain_folder):
    return load_model(plain_folder).requires_grad_(False)


@pytest.fixture
def model(plain):
    return copy.deepcopy(plain)


@pytest.fixture
def run(cli, tmp_path):
    """Runs `compare` on the windows, and gives its report, or with another status than 0 what it printed."""

    def call(folder, *options, status=0, ctx=WINDOWS.shape[1]):
        tokens, report = tmp_path / "tokens.json", tmp_path / "report.json"
        tokens.write_text(json.dumps(WINDOWS.flatten().tolist()))
        inputs = ["--model", folder, "--tokens", tokens, "--ctx", ctx, "--json", report]
        done = cli("compare", *inputs, *options, status=status)
        return checked_report(report.read_text()) if status == 0 else done

    return call


@torch.inference_mode()
def log_probabilities(model, cache="fp32"):
    return torch.cat([scored_log_probabilities(model, window, cache) for window in WINDOWS])


def mean_kl(expected, found):
    return (expected.exp() * (expected - found)).sum(-1).mean().item()


def assert_runs_as(model, report):
    expected = measure(model, WINDOWS, "fp32", ["q4_0"])
    reference, quantized = (entry["quality"] for entry in report["formats"][:2])
    assert reference["perplexity"] == approx(expected["fp32"]["perplexity"], rel=1e-4)
    assert quantized["kl_mean"] == approx(expected["q4_0"]["kl_mean"], rel=0.05)


@pytest.mark.parametrize("name", LIBRARY_CHECKPOINTS)
def test_a_checkpoint_of_compressed_tensors_runs_as_that_library_does(run, model, tmp_path, name, device):
    schemes = LIBRARY_CHECKPOINTS[name]
    packed.quantize_with_library(model, schemes)
    packed.save_with_library(model, tmp_path / "packed")
    rounds_inputs = any("input_activations" in scheme for scheme in schemes.values())
    formats = ["--format=q4_0", *(["--format=fp32+weights=checkpoint"] if rounds_inputs else [])]
    report = run(tmp_path / "packed", *formats, *EXACT, "--device", device)
    with packed.inputs_unquantized(model):
        assert_runs_as(model, report)
        unrounded = log_probabilities(model)
    assert ("also quantizes activations" in json.dumps(report["conditions"])) == rounds_inputs
    if rounds_inputs:
        expected = mean_kl(unrounded, log_probabilities(model))
        assert report["formats"][2]["quality"]["kl_mean"] == approx(expected, rel=0.05)


@pytest.mark.parametrize("name", OTHER_CHECKPOINTS)
def test_a_packed_checkpoint_runs_as_its_values_do(run, model, tmp_path, name, device):
    packed.save_packed(model, tmp_path / "packed", *OTHER_CHECKPOINTS[name])
    assert_runs_as(model, run(tmp_path / "packed", "--format=q4_0", *EXACT, "--device", device))


def test_memory_counts_packed_bytes(run, cli, model, tmp_path):
    folder = tmp_path / "packed"
    packed.save_packed(model, folder, *OTHER_CHECKPOINTS["awq"])
    stored = sum(tensor.nbytes for tensor in load_file(folder / "model.safetensors").values())
    assert run(folder, "--format=q8_0")["conditions"]["weight_bytes"] == approx(stored, rel=0.01)
    cli("capacity", "--model", folder, "--memory=1GiB", "--ctx=64", "--json", tmp_path / "capacity.json")
    assert json.loads((tmp_path / "capacity.json").read_text())["weight_bytes"] == approx(stored, rel=0.02)


def test_lanes_round_weights_as_compressed_tensors_does(run, plain, plain_folder, device):
    lanes = {f"fp32+weights={name}": {"": scheme} for name, scheme in LANE_SCHEMES.items()} | {
        "fp32+attention_weights=w4a16": {"self_attn": LANE_SCHEMES["w4a16"]},
        "q4_0+attention_weights=fp8+mlp_weights=w4a8": {"self_attn": LANE_SCHEMES["fp8"], "mlp": LANE_SCHEMES["w4a8"]},
    }
    formats = [f"--format={name}{'+weight_group=32' * ('=w4' in name)}" for name in lanes]
    # A lane with the reference's weights lies between the others, and must not be touched by them.
    report = run(plain_folder, *formats[:2], "--format=q4_0", *formats[2:], *EXACT, "--device", device)
    found = [entry["quality"]["kl_mean"] for entry in report["formats"][1:]]
    exact = log_probabilities(plain)
    assert found.pop(2) == approx(mean_kl(exact, log_probabilities(plain, "q4_0")), rel=0.05)
    for kl, (name, schemes) in zip(found, lanes.items(), strict=True):
        model = copy.deepcopy(plain)
        packed.quantize_with_library(model, schemes)
        assert kl == approx(mean_kl(exact, log_probabilities(model, name.split("+")[0])), rel=0.05), name


def test_a_comparison_tells_the_cost_of_the_weights_from_that_of_the_cache(run, cli, plain_folder, tmp_path):
    saved = tmp_path / "run.kvs"
    report = run(plain_folder, "--format=q8_0", "--weights=mlp=w8a16", "--out", saved, *EXACT)
    kl = {entry["name"]: entry["quality"]["kl_mean"] for entry in report["formats"]}
    assert list(kl) == ["fp32", "q8_0", "fp32+mlp_weights=w8a16", "q8_0+mlp_weights=w8a16"]
    _, cache, weights, both = kl.values()
    costs = {"format": "q8_0+mlp_weights=w8a16", "kl_weights": weights, "kl_cache": cache, "kl_both": both}
    assert report["weight_costs"][1] == costs
    assert both == approx(weights + cache, rel=0.3)
    for ending in ("md", "html", "csv"):
        cli("report", saved, "--to", tmp_path / f"report.{ending}")
        assert "w8a16 in MLP" in (tmp_path / f"report.{ending}").read_text()


def test_a_lane_with_other_weights_is_graded_but_never_recommended(run, plain_folder):
    smaller = "q4_0+weights=w8a16"
    report = run(plain_folder, "--format=q8_0", f"--format={smaller}", "--max-kl=5", ctx=20)
    assert [entry["grade"] for entry in report["formats"][1:]] == ["passes", "passes"]
    assert report["recommendation"]["format"] == "q8_0"
    # Against a reference with the same weights, it is a cache like any other.
    report = run(plain_folder, "--reference=bf16+weights=w8a16", f"--format={smaller}", "--max-kl=5", ctx=20)
    assert report["recommendation"]["format"] == smaller


def test_generation_goes_on_in_rounded_weights_as_in_packed_ones(cli, model, plain_folder, tmp_path):
    packed.quantize_with_library(model, LIBRARY_CHECKPOINTS["w4a16"])
    packed.save_with_library(model, tmp_path / "packed")

    def replies(folder, name):
        save_byte_tokenizer(folder)
        options = ["--prompt=Once upon a time", "--max-tokens=12", f"--format={name}", *EXACT]
        cli("generate", "--model", folder, *options, "--json", tmp_path / "replies.json")
        return [entry["tokens"] for entry in json.loads((tmp_path / "replies.json").read_text())["formats"]]

    exact, rounded = replies(plain_folder, "fp32+weights=w4a16+weight_group=32")
    assert exact != rounded == replies(tmp_path / "packed", "fp16")[0]


def test_calibrated_scales_keep_the_weights_packed(run, cli, model, tmp_path):
    packed.quantize_with_library(model, LIBRARY_CHECKPOINTS["w4a16"])
    packed.save_with_library(model, tmp_path / "packed")
    before = run(tmp_path / "packed", "--format=vllm:fp8")["formats"]
    calibrate = ["calibrate", "--tokens", tmp_path / "tokens.json", "--ctx=100", "--model"]
    cli(*calibrate, tmp_path / "packed", "--out", tmp_path / "scaled")
    after = run(tmp_path / "scaled", "--format=vllm:fp8")["formats"]
    assert after[0]["quality"] == before[0]["quality"]
    assert after[1]["quality"] != before[1]["quality"]

    edit_json(tmp_path / "packed/config.json", quantization_config=GPTQ)
    assert "beside this model's GPTQ" in cli(*calibrate, tmp_path / "packed", "--out", tmp_path / "no", status=2).stderr


LAYER = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({"g_idx": torch.full([128], 4, dtype=torch.int32)}, {}, ["g_idx", "no scale"]),
        ({"scales": torch.ones(3, 160)}, {}, ["up_proj.scales", "[3, 160]"]),
        ({"qzeros": torch.ones(4, 19, dtype=torch.int32)}, {}, ["qzeros", "[4, 20]"]),
        ({"qweight": torch.ones(16, 160, dtype=torch.int16)}, {}, ["qweight", "I16"]),
        ({"bias": torch.ones(160)}, {}, ["up_proj.bias", "would change the result"]),
        ({}, {"bits": 8}, ["qweight", "shape"]),
        ({}, {"checkpoint_format": "marlin"}, ["marlin", "does not implement"]),
        ({}, {"quant_method": "bitsandbytes"}, ["bitsandbytes", "does not implement"]),
        ({}, {"quant_method": "awq", "version": "gemv"}, ["gemv", "does not implement"]),
        ({}, {"quant_method": "fp8"}, ["qweight", "GPTQ or AWQ"]),
    ],
    ids=lambda value: "-".join(value),
)
def test_a_checkpoint_that_does_not_add_up_is_refused(run, model, tmp_path, tensors, config, words):
    folder = tmp_path / "packed"
    packed.save_packed(model, folder, packed.gptq, GPTQ)
    stored = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(stored | {f"{LAYER}.{name}": tensor for name, tensor in tensors.items()}, folder / "model.safetensors")
    edit_json(folder / "config.json", quantization_config=GPTQ | config)
    message = run(folder, "--format=q8_0", status=2).stderr
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--format=w4a16", "bf16+weights=w4a16"),
        ("--weights=w4a15", "nearest is w4a16"),
        ("--weights=experts=fp8", "attention=w8a8"),
        ("--format=q8_0+weights=w8a8+weight_group=64", "no effect"),
        ("--weights=checkpoint", "has none"),
    ],
)
def test_weights_that_make_no_sense_are_refused(run, plain_folder, option, words):
    assert words in run(plain_folder, option, status=2).stderr
