"""What the command line adds to a saved run, and the recording made of two."""

import pytest

from small_models import save_byte_tokenizer, save_model


@pytest.fixture(scope="module")
def save_run(cli, tmp_path_factory):
    model = save_model(tmp_path_factory.mktemp("model"), "llama")
    save_byte_tokenizer(model)

    def run(path, *options, status=0):
        shape = ["--format=q4_0", "--ctx=32", "--windows=2", "--threads=1"]
        return cli("compare", "--model", model, *shape, "--out", path, *options, status=status)

    return run


def test_a_prompt_that_cannot_be_continued_does_not_lose_the_run(save_run, cli, tmp_path):
    run = tmp_path / "run.kvs"
    done = save_run(run, "--prompt", "\udcff", status=2)
    assert "UTF-8" in done.stderr and "finished" in done.stdout
    cli("splice", run, run, tmp_path / "copy.kvs")


@pytest.mark.parametrize("option", ["--sweep", "--prompt=Once"])
def test_what_only_a_saved_run_holds_needs_one(cli, option):
    assert "--out" in cli("compare", option, status=2).stderr


def test_splice_takes_only_runs_of_one_shape(save_run, cli, tmp_path, device):
    quality, kernels, other, recording = (tmp_path / f"{name}.kvs" for name in ("quality", "kernels", "other", "out"))
    save_run(quality, "--device=cpu", "--prompt=Once upon a time")
    save_run(kernels, "--device", device)
    save_run(other, "--format=q8_0")
    assert "differ" in cli("splice", quality, other, recording, status=2).stderr
    assert "named twice" in cli("splice", quality, kernels, quality, status=2).stderr
    assert not recording.exists()
    cli("splice", quality, kernels, recording)
    assert recording.read_bytes().startswith(b"\x89KVS")
