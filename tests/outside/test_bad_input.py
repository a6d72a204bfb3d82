"""Bad input gets one message that names the cause, exit status 2, and leaves earlier outputs as they were."""

import json
import resource
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from small_models import REMOVED, VOCABULARY, edit_json, save_byte_tokenizer, save_model

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 269060552\n"
INDEX = "model.safetensors.index.json"
SOUND = ["compare", "--model=model", "--tokens=tokens.json", "--ctx=32", "--format=q8_0", "--device=cpu"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    save_byte_tokenizer(save_model(folder / "model", "llama"))
    save_model(folder / "sharded", "llama", shard_size="200KB")
    (folder / "tokens.json").write_text(json.dumps(list(range(64))))
    (folder / "text.txt").write_text("Enough letters for two windows of thirty-two tokens, at one token a letter.")
    return folder


@pytest.fixture
def work(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "work")


def assert_one_message(done, words):
    assert done.stdout == ""
    assert len(done.stderr.splitlines()) == 1, done.stderr
    for word in words:
        assert word in done.stderr


@pytest.fixture
def refused(cli, work):
    """Runs a `compare` that is sound but for `changes` and for what the test did to its folder."""

    def run(*words, **changes):
        outputs = [work / "earlier.kvs", work / "earlier.json"]
        for output in outputs:
            output.write_text("earlier")
        options = {"model": "./model", "tokens": "tokens.json", "ctx": 32, "format": "q8_0", "device": "cpu"}
        options |= {"out": outputs[0], "json": outputs[1], **changes}
        files = set(work.iterdir())
        arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
        assert_one_message(cli("compare", *arguments, status=2, cwd=work, env={"HF_HUB_OFFLINE": 1}), words)
        assert [output.read_text() for output in outputs] == ["earlier", "earlier"]
        assert set(work.iterdir()) == files

    return run


@pytest.mark.parametrize("model", ["model", "sharded"])
def test_the_unspoiled_inputs_run(cli, work, model):
    cli("compare", "--model", model, "--tokens=tokens.json", "--ctx=32", "--format=q8_0", "--device=cpu", cwd=work)


def test_files_saved_on_windows_give_the_same_figures(cli, work):
    def figures():
        cli("compare", "--model=sharded", "--tokens=tokens.json", "--ctx=32", "--json=out.json", cwd=work)
        return [entry["quality"] for entry in json.loads((work / "out.json").read_text())["formats"]]

    clean = figures()
    for path in [work / "tokens.json", *work.glob("sharded/*.json")]:
        path.write_text("\n" + json.dumps(json.loads(path.read_text()), indent=1) + "\n\n", "utf-8-sig", newline="\r\n")
    assert figures() == clean


def zero_fill(path, share):
    """As a download that set the file's size first and broke off."""
    contents = path.read_bytes()
    path.write_bytes(contents[: int(len(contents) * (1 - share))].ljust(len(contents), b"\0"))


SPOILERS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "cut early": lambda path: path.write_bytes(path.read_bytes()[:20]),
    "zero-filled": lambda path: zero_fill(path, 0.5),
    "utf-16": lambda path: path.write_bytes('{"a": [1, 2]}'.encode("utf-16-le")),
    "web page": lambda path: path.write_text("<!doctype html><title>Not found</title>"),
    "lfs": lambda path: path.write_text(LFS_POINTER),
}


@pytest.mark.parametrize("fault", SPOILERS)
@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("model/config.json", {}),
        ("model/model.safetensors", {}),
        ("model/tokenizer.json", {"tokens": None, "text": "text.txt"}),
        (f"sharded/{INDEX}", {"model": "./sharded"}),
        ("sharded/model-00002-*", {"model": "./sharded"}),
        ("tokens.json", {}),
    ],
    ids=["config", "weights", "tokenizer", "index", "shard", "tokens"],
)
def test_spoiled_file(refused, work, pattern, options, fault):
    (path,) = work.glob(pattern)
    SPOILERS[fault](path)
    refused(path.name, *(["git lfs pull"] if fault == "lfs" else []), **options)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "lama"}, ["'lama'", "nearest is 'llama'"]),
        ({"model_type": "qwen2_moe"}, ["nearest is 'qwen3_moe'"]),
        ({"model_type": REMOVED}, ["model_type is missing"]),
        ({"num_hidden_layers": 0}, ["num_hidden_layers is 0"]),
        ({"num_hidden_layers": 10**12}, ["num_hidden_layers", "1 to 1024"]),
        ({"num_attention_heads": -4}, ["num_attention_heads is -4"]),
        ({"num_key_value_heads": 3}, ["num_key_value_heads is 3", "divisor"]),
        ({"hidden_size": "128"}, ["hidden_size", "whole number"]),
        ({"head_dim": 20}, ["head_dim is 20", "multiple of 8"]),
        ({"vocab_size": 4}, ["vocab_size is 4"]),
        ({"rms_norm_eps": -1e-5}, ["rms_norm_eps"]),
        ({"rope_parameters": {"rope_theta": 0}}, ["rope_parameters.rope_theta is 0"]),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, ["dynamic", "does not implement"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "unquantized"]),
        ({"hidden_act": "gelu"}, ["hidden_act", "gelu"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"num_hidden_layers": 3}, ["lack the tensor model.layers.2."]),
        ({"num_hidden_layers": 1}, ["model.layers.1.", "would change the result"]),
        ({"intermediate_size": 160}, ["gate_proj", "[168, 128]", "[160, 128]"]),
        ({"head_dim": 48}, ["q8_0", "groups of 32", "48", "fp8_e4m3"]),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_config_value(refused, work, changes, words):
    edit_json(work / "model/config.json", **changes)
    refused(*words)


@pytest.mark.parametrize(
    ("name", "tensor", "word"),
    [
        ("model.layers.0.self_attn.k_proj.bias", torch.ones(64), "would change the result"),
        ("model.layers.0.mlp.up_proj.weight", torch.ones(168, 128, dtype=torch.int8), "I8"),
    ],
    ids=["extra", "integer"],
)
def test_tensor(refused, work, name, tensor, word):
    save_file({**load_file(work / "model/model.safetensors"), name: tensor}, work / "changed")
    (work / "changed").replace(work / "model/model.safetensors")
    refused(name, word)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": "q4_O"}, ["'q4_o'", "Did you mean 'q4_0'"]),
        ({"format": "k=q8_0"}, ["k=q8_0,v=q4_0"]),
        ({"reference": "bf61"}, ["Did you mean 'bf16'"]),
        ({"model": "./modle"}, ["./modle", "No such file", "Did you mean ./model?"]),
        ({"model": "modle"}, ["no folder", "Did you mean model?"]),
        ({"model": "model/config.json"}, ["is a file", "folder"]),
        ({"ctx": 128}, ["too short", "64 tokens", "--ctx 64"]),
        ({"tokens": None, "text": "text.txt", "ctx": 128}, ["too short", "text.txt"]),
        ({"tokens": None, "text": "absent.txt"}, ["absent.txt", "No such file"]),
        ({"ctx": 10**9}, ["memory", "--ctx"]),
        ({"json": "absent/out.json"}, ["absent/out.json"]),
        ({"out": "absent/out.kvs"}, ["absent/out.kvs"]),
        ({"out": "/proc/out.kvs"}, ["/proc/out.kvs"]),
        ({"json": "/dev/fd/99"}, ["/dev/fd/99"]),
        ({"json": "-", "out": "/dev/stdout"}, ["twice"]),
    ],
    ids=lambda value: ",".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_option(refused, changes, words):
    refused(*words, **changes)


def test_a_gap_of_zeros_gets_a_warning(cli, work):
    assert "zeros" not in cli(*SOUND, cwd=work).stdout
    tensors = load_file(work / "model/model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"] = torch.zeros(168, 128)
    save_file(tensors, work / "changed")
    (work / "changed").replace(work / "model/model.safetensors")
    assert "zeros, first in model.layers.1.mlp.up_proj.weight" in " ".join(cli(*SOUND, cwd=work).stdout.split())


def test_a_cut_file_in_the_hub_cache_says_what_to_delete(refused, work):
    blob = work / "models--some--name/blobs/0123"
    blob.parent.mkdir(parents=True)
    blob.write_bytes((work / "model/model.safetensors").read_bytes()[:-9])
    (work / "model/model.safetensors").unlink()
    (work / "model/model.safetensors").symlink_to(blob)
    refused("cut short", f"Delete {blob.resolve()} ")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text(refused, work, encoding):
    (work / "text.txt").write_text((work / "text.txt").read_text(), encoding)
    refused("text.txt", "UTF-16", tokens=None, text="text.txt")


@pytest.mark.parametrize("option", ["out", "json"])
@pytest.mark.parametrize(
    "name",
    ["model/model.safetensors", "model/tokenizer.json", f"sharded/{INDEX}", "linked", "tokens.json", "plan.json"],
)
def test_an_output_may_not_be_an_input(refused, work, option, name):
    (work / "plan.json").write_text('{"format": "q8_0"}')
    (work / "model/config.json").rename(work / "linked")
    (work / "model/config.json").symlink_to("../linked")
    before = (work / name).read_bytes()
    refused(name, "another path", format="plan.json", **{option: name})
    assert (work / name).read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [f"compare --{name}" for name in ("text", "tokens", "out", "json", "model", "format", "reference")]
    + [f"{name} --json" for name in ("bench", "formats", "capacity")],
)
def test_empty_value(cli, command):
    assert "empty" in cli(*command.split(), "", status=2, env={"HF_HUB_OFFLINE": 1}).stderr


def test_a_failed_write_costs_no_other_result(cli, work):
    done = cli(*SOUND, "--out=/dev/full", "--json=out.json", status=1, cwd=work)
    assert "q8_0" in done.stdout
    assert "/dev/full" in done.stderr
    assert not json.loads((work / "out.json").read_text())["partial"]
    assert "q8_0" in cli(*SOUND, "--out=out.kvs", "--json=/dev/full", status=1, cwd=work).stdout
    assert (work / "out.kvs").stat().st_size > 0


def test_a_full_disk_leaves_the_earlier_run(executable, work):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (work / "out.kvs").write_text("earlier")
    files = set(work.iterdir())
    command = [executable, *SOUND, "--out=out.kvs"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=work, preexec_fn=limit_files, check=False)
    assert (done.returncode, "q8_0" in done.stdout, "out.kvs" in done.stderr) == (1, True, True)
    assert (work / "out.kvs").read_text() == "earlier"
    assert set(work.iterdir()) == files


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_json_on_standard_output_adds_to_a_log(executable, work, name):
    (work / "log").write_text("earlier\n")
    with (work / "log").open("a") as log:
        command = [executable, *SOUND, "--json", name]
        done = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True, cwd=work, check=True)
    first, rest = (work / "log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["reference"]) == ("earlier", "bf16")
    assert "Rank" in done.stderr


def test_a_failed_reference_is_a_failure(cli, work):
    done = cli(*SOUND, "--reference=fp8_e4m3+overflow+scale=0.0001", status=1, cwd=work)
    assert "make bf16 the reference" in done.stderr
    assert "--compute f32" not in done.stdout


@pytest.mark.parametrize("token", [VOCABULARY, -1, 2**32, 1.5, "7"])
def test_token_id(refused, work, token):
    (work / "tokens.json").write_text(json.dumps([1] * 40 + [token]))
    refused(str(token), "index 40")


@pytest.mark.parametrize(
    ("shapes", "word"),
    [
        ({"k": (4, 2, 32)}, "no tensor named 'v'"),
        ({"k": (4, 64), "v": (4, 64)}, "[tokens, heads, dim]"),
        ({"k": (0, 2, 32), "v": (0, 2, 32)}, "[tokens, heads, dim]"),
        ({"k": (4, 2, 40), "v": (4, 2, 40)}, "groups of 32"),
    ],
)
def test_roundtrip_input(cli, tmp_path, shapes, word):
    save_file({name: torch.ones(shape) for name, shape in shapes.items()}, tmp_path / "in")
    (tmp_path / "out").write_text("earlier")
    assert_one_message(cli("roundtrip", "--format=q4_0", "in", "out", status=2, cwd=tmp_path), [word])
    assert (tmp_path / "out").read_text() == "earlier"
