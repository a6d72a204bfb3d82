"""An interrupted comparison opens as partial, and resumes to the figures of one that was left alone."""

import ctypes
import json
import random
import resource
import shutil
import signal
import struct
import subprocess

import pytest

from slurm_cluster import wait_until
from small_models import edit_json, save_byte_tokenizer, save_model
from test_shards import assert_same_figures

CTX, WINDOWS = 48, 14
FORMATS = ["q4_0", "kivi:2bit", "fp8_e4m3+scale=calibrated", "mon plan.json"]
JOB = {"model": "model", "text": "text.txt", "ctx": CTX, "windows": WINDOWS, "device": "cpu", "threads": 1}
HEADER_BYTES = 12
KERNEL_TIME = 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reprise é")
    save_byte_tokenizer(save_model(folder / "model", "llama"))
    (folder / "text.txt").write_text("".join(random.Random(1).choices("abcdefgh ijklmnop", k=2000 * CTX)))
    (folder / "mon plan.json").write_text(json.dumps({"format": "q5_1", "layers": {"0": "q8_0"}}))
    return folder


def words(**changes):
    return ["compare", *(f"--{k}={v}" for k, v in (JOB | changes).items()), *(f"--format={name}" for name in FORMATS)]


def frames_of(stream):
    """The header comes first."""
    frames, start = [stream[:HEADER_BYTES]], HEADER_BYTES
    while start < len(stream):
        frames.append(stream[start : start + 8 + struct.unpack_from("<I", stream, start)[0]])
        start += len(frames[-1])
    return frames


def kind_of(frame):
    record = ctypes.create_string_buffer(1 << 20)
    sizes = [ctypes.c_size_t(size) for size in (len(record), len(frame) - 8)]
    ctypes.CDLL("libzstd.so.1").ZSTD_decompress(record, sizes[0], frame[8:], sizes[1])
    return ord(record[0])


@pytest.fixture(scope="module")
def whole(cli, folder):
    cli(*words(), "--out=whole.kvs", "--json=whole.json", cwd=folder)
    return json.loads((folder / "whole.json").read_text())


@pytest.fixture(scope="module")
def record(executable, folder):
    """Gives the frames of a run in the order in which they are written, as a kill would leave them."""

    def run(**changes):
        command = [executable, *words(**changes), "--out=-"]
        stream = subprocess.run(command, capture_output=True, cwd=folder, check=True).stdout
        return frames_of(stream)

    return run


@pytest.fixture(scope="module")
def frames(record):
    return record()


@pytest.fixture
def cut(frames, tmp_path):
    (tmp_path / "cut.kvs").write_bytes(b"".join(frames[: len(frames) * 2 // 3]))
    return tmp_path / "cut.kvs"


@pytest.fixture
def assert_resumes(cli, whole, tmp_path):
    """From another folder than the run's, to which its relative paths led."""

    def check(run, *options, expected=whole):
        report = tmp_path / "report.json"
        cli("report", run, "--to", report)
        assert json.loads(report.read_text())["partial"]
        cli("resume", run, "--json", report, *options, cwd=tmp_path)
        assert_same_figures(report, expected)
        assert "ends before" not in cli("report", run).stdout

    return check


def test_resumes_from_any_moment(frames, assert_resumes, tmp_path):
    for count in [2, len(frames) - 1, *random.Random(2).sample(range(3, len(frames) - 1), 8)]:
        (tmp_path / "run.kvs").write_bytes(b"".join(frames[:count]) + frames[count][:9])
        assert_resumes(tmp_path / "run.kvs")


@pytest.mark.parametrize("share", [0.1, 0.6, 0.999])
def test_resumes_a_saved_run_that_was_cut_in_copying(folder, assert_resumes, tmp_path, share):
    saved = (folder / "whole.kvs").read_bytes()
    (tmp_path / "run.kvs").write_bytes(saved[: int(len(saved) * share)])
    assert_resumes(tmp_path / "run.kvs")


def test_only_the_rest_is_measured_and_may_go_elsewhere(cli, executable, frames, tmp_path):
    cut, before = tmp_path / "cut.kvs", b"".join(frames[:-3])
    cut.write_bytes(before)
    stream = subprocess.run([executable, "resume", cut, "--out=-"], capture_output=True, check=True).stdout
    assert cut.read_bytes() == before
    (tmp_path / "other.kvs").write_bytes(stream)
    assert "interrupted and resumed" in cli("report", tmp_path / "other.kvs").stdout
    # A window that was measured again would have other times.
    times = {frame for frame in frames[1:] if kind_of(frame) == KERNEL_TIME}
    assert len(times & set(frames_of(stream))) == len(times) * (WINDOWS - 1) // WINDOWS > 0


def test_a_run_that_is_stopped_and_then_killed_loses_nothing(cli, executable, folder, assert_resumes, tmp_path):
    run, options = tmp_path / "run.kvs", words(windows=150)
    cli(*options, "--json", tmp_path / "long.json", cwd=folder)

    def interrupt(arguments, how):
        size = run.stat().st_size if run.exists() else 0
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([executable, *arguments], cwd=folder, **pipes) as process:
            wait_until(lambda: run.exists() and run.stat().st_size > size + 150_000, "the run to grow", pause=0.002)
            process.send_signal(how)
            return process.communicate()[1]

    assert "kvscope-cli resume" in interrupt([*options, "--out", run], signal.SIGINT)
    interrupt(["resume", run], signal.SIGKILL)
    assert_resumes(run, expected=json.loads((tmp_path / "long.json").read_text()))


@pytest.mark.parametrize("earlier", [False, True], ids=["new file", "earlier file"])
def test_a_full_disk_keeps_what_fits(executable, folder, assert_resumes, whole, tmp_path, earlier):
    def compare_within(room):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        command = [executable, *words(), "--out", run]
        return subprocess.run(command, capture_output=True, text=True, cwd=folder, preexec_fn=limit, check=False)

    run, summed = tmp_path / "run.kvs", (folder / "whole.kvs").stat().st_size
    if earlier:
        run.write_text("earlier")
    done = compare_within(summed * 4 // 5)
    (kept,) = tmp_path.glob("run.partial-*.kvs") if earlier else [run]
    assert done.returncode == 1 and "q4_0" in done.stdout and f"is in {kept}" in done.stderr
    assert not earlier or run.read_text() == "earlier"
    assert_resumes(kept)


def test_a_shard_resumes_and_merges(cli, record, folder, whole, tmp_path):
    frames = record(shard="1/2")
    (tmp_path / "1.kvs").write_bytes(b"".join(frames[: len(frames) * 3 // 4]))
    cli(*words(shard="0/2"), "--out", tmp_path / "0.kvs", cwd=folder)
    assert "resume" in cli("merge", "0.kvs", "1.kvs", status=2, cwd=tmp_path).stderr
    cli("resume", "1.kvs", cwd=tmp_path)
    cli("merge", "0.kvs", "1.kvs", "--json=merged.json", cwd=tmp_path)
    assert_same_figures(tmp_path / "merged.json", whole)


def test_moved_inputs_are_taken_and_changed_ones_refused(cli, cut, folder, assert_resumes, tmp_path):
    before = cut.read_bytes()
    model = shutil.copytree(folder / "model", tmp_path / "moved")
    (tmp_path / "edited.txt").write_text("x" + (folder / "text.txt").read_text())
    assert "the text changed" in cli("resume", cut, "--text", tmp_path / "edited.txt", status=2).stderr
    edit_json(model / "config.json", rms_norm_eps=0.01)
    assert "the model changed" in cli("resume", cut, "--model", model, status=2).stderr
    assert cut.read_bytes() == before

    shutil.copy(folder / "model/config.json", model)
    assert_resumes(cut, "--model", model, "--text", shutil.copy(folder / "text.txt", tmp_path))
    assert "has finished" in cli("resume", cut, status=2).stderr
