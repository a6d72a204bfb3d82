"""GGUF files in a repository of the mock hub."""

import json
import os

import pytest
from huggingface_hub import hf_hub_download

from gguf_files import contents_of, write_gguf
from mock_hub import MODEL, MockHub
from small_models import save_model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    metadata, tensors = contents_of(save_model(tmp_path_factory.mktemp("model"), "qwen2"))
    folder = tmp_path_factory.mktemp("repository")
    (folder / "BF16").mkdir()
    write_gguf(folder / "BF16/small-BF16.gguf", metadata, tensors, split_max_tensors=16)
    for name in ("small-F16.gguf", "mmproj-F16.gguf"):
        write_gguf(folder / name, metadata, tensors)
    write_gguf(folder / "other-Q8_0.gguf", {**metadata, "general.architecture": "mamba"}, tensors)
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.gguf")}


@pytest.fixture
def server(files):
    hub = MockHub(dict(files))
    yield hub
    hub.close()


@pytest.fixture
def run(cli, server, tmp_path):
    """Gives the command's JSON, or its message if it is to fail."""

    def run_command(command, model, status=0, **variables):
        unset = {name: None for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))}
        env = {**unset, "HF_HOME": tmp_path, "HF_ENDPOINT": server.url(), "no_proxy": "*", **variables}
        (tmp_path / "ids.json").write_text(json.dumps(list(range(16))))
        options = ["--memory=1GiB"] if command == "capacity" else ["--tokens=ids.json", "--ctx=16", "--device=cpu"]
        options += ["--model", model, "--format=q8_0", "--json=out.json"]
        done = cli(command, *options, status=status, env=env, cwd=tmp_path)
        return done.stderr if status else json.loads((tmp_path / "out.json").read_text())

    return run_command


def cached(tmp_path):
    return sorted(path.name for path in tmp_path.glob("hub/*/snapshots/**/*.gguf"))


def test_each_spelling_finds_the_file_and_then_needs_no_hub(run, server, tmp_path):
    expected = run("compare", f"{MODEL}:f16")["formats"][1]["quality"]
    assert cached(tmp_path) == ["small-F16.gguf"]
    server.requests.clear()
    for name in (f"{MODEL}:F16", f"{MODEL}:small-F16.gguf", f"{MODEL}/small-F16.gguf"):
        assert run("compare", name)["formats"][1]["quality"] == expected
    assert server.requests == []
    assert "HF_HUB_OFFLINE" in run("compare", f"{MODEL}:BF16", 2, HF_HUB_OFFLINE="1")


def test_all_parts_in_a_subfolder_reach_the_standard_cache(run, files, tmp_path):
    run("compare", f"{MODEL}:BF16")
    parts = [name for name in files if name.startswith("BF16/")]
    assert len(parts) == 2
    for name in parts:
        with open(hf_hub_download(MODEL, name, cache_dir=tmp_path / "hub", local_files_only=True), "rb") as file:
            assert file.read() == files[name]


def test_a_wrong_name_or_model_downloads_nothing(run, server, files, tmp_path):
    server.commits[server.main]["../../outside-Q4_0.gguf"] = files["small-F16.gguf"]
    message = run("compare", f"{MODEL}:Q4_0", 2)
    assert "BF16/small-BF16-00001-of-00002.gguf, other-Q8_0.gguf, small-F16.gguf." in message
    assert "has no small.gguf" in run("compare", f"{MODEL}/small.gguf", 2)
    assert 'architecture "mamba"' in run("compare", f"{MODEL}:Q8_0", 2)
    assert list(tmp_path.glob("hub/*/blobs/*")) == []


def test_capacity_needs_only_the_headers(run, tmp_path):
    from_headers = run("capacity", f"{MODEL}:BF16")
    assert cached(tmp_path) == []
    run("compare", f"{MODEL}:BF16")
    assert run("capacity", f"{MODEL}:BF16", HF_HUB_OFFLINE="1") == from_headers
