"""Fixtures for the tests that run kvscope-cli beside other implementations."""

import ctypes
import json
import os
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

PROJECT = Path(__file__).resolve().parents[2]
EXECUTABLE = Path(os.environ.get("KVSCOPE_CLI", PROJECT / "build/bin/kvscope-cli")).resolve()


def pytest_configure(config):
    config.addinivalue_line("markers", "hub: downloads from the Hugging Face hub")


@pytest.fixture(scope="session")
def executable():
    return EXECUTABLE


@pytest.fixture(scope="module")
def one_thread():
    """On a busy machine, threads that wait for each other make tiny steps many times slower."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def cli():
    """Runs kvscope-cli and checks its exit status. `env` adds to the environment; None as a value removes."""

    def run(*args, status=0, env=None, cwd=None):
        variables = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        command = [str(word) for word in (EXECUTABLE, *args)]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", env=variables, cwd=cwd, timeout=600, check=False
        )
        assert done.returncode == status, f"{' '.join(command)}\nexit status {done.returncode}\n{done.stderr}"
        return done

    return run


@pytest.fixture
def lanes(cli, tmp_path):
    """Runs `compare` on token ids [windows, ctx], and gives each format's report by name, the reference's too."""

    def run(model, windows, formats, *options):
        tokens, report = tmp_path / "tokens.json", tmp_path / "report.json"
        tokens.write_text(json.dumps(windows.flatten().tolist()))
        options = [*options, *(f"--format={name}" for name in formats)]
        cli("compare", "--model", model, "--tokens", tokens, "--ctx", windows.shape[1], "--json", report, *options)
        return {entry["name"]: entry for entry in json.loads(report.read_text())["formats"]}

    return run


@pytest.fixture
def compare(lanes):
    """The same, with only each format's quality."""
    return lambda *arguments: {name: entry["quality"] for name, entry in lanes(*arguments).items()}


@pytest.fixture
def roundtrip(cli, tmp_path, device):
    """Runs `roundtrip` on K and V, each [tokens, heads, dim]."""

    def run(name, keys, values, *options, device=device):
        source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
        save_file({"k": keys, "v": values}, source)
        cli("roundtrip", "--format", name, "--device", device, source, target, *options)
        tensors = load_file(target)
        return tensors["k"].clone(), tensors["v"].clone()

    return run


@pytest.fixture(scope="session")
def presets(cli, tmp_path_factory):
    """The names that `formats` lists."""
    listing = tmp_path_factory.mktemp("formats") / "formats.json"
    cli("formats", "--json", listing)
    return [entry["name"] for entry in json.loads(listing.read_text())["formats"]]


@pytest.fixture
def require_backend(monkeypatch):
    """Skips the test unless that back end of transformers' QuantizedCache is installed."""

    def require(backend):
        if backend != "quanto":
            pytest.importorskip(backend)
            return
        # On a CPU quanto would spend minutes compiling a faster twin of its own portable unpacking.
        extension = pytest.importorskip("optimum.quanto.library.extensions.cpp").ext
        portable = torch.DispatchKeySet(torch.DispatchKey.XLA)
        unpack = partial(torch.ops.quanto.unpack.default.redispatch, portable)
        monkeypatch.setattr(extension, "_lib", SimpleNamespace(unpack=unpack))

    return require


@pytest.fixture(scope="session")
def why_no_cuda():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver"
    if driver.cuInit(0) != 0:
        return "no GPU"
    if not any(EXECUTABLE.parent.parent.glob("lib/*kvscope*cuda*")):
        return "KVScope was built without CUDA"
    return None


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and (reason := request.getfixturevalue("why_no_cuda")):
        pytest.skip(reason)
    return request.param
