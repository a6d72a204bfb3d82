"""The hub client against a mock server, and its cache against huggingface_hub."""

import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download, scan_cache_dir

from mock_hub import COMMIT, MODEL, MockHub, etag_of
from small_models import save_byte_tokenizer, save_model

WEIGHTS = "model.safetensors"
TOKEN = "hf_madeUpForThisTest"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def files_of(shard_size):
        folder = save_model(tmp_path_factory.mktemp("model"), "llama", shard_size=shard_size)
        save_byte_tokenizer(folder)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return {"single": files_of("1GB"), "sharded": files_of("200KB")}


@pytest.fixture
def files(models):
    return dict(models["single"])


@pytest.fixture
def server(files):
    hub = MockHub(files)
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hf home/hub"


@pytest.fixture
def stored(cache):
    return cache / "models--owner--small"


@pytest.fixture
def variables(server, cache, tmp_path):
    """Keeps the user's own token, cache and proxy out of the test."""
    unset = {name: None for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE"))}
    return {**unset, "HOME": tmp_path, "HF_HOME": cache.parent, "HF_ENDPOINT": server.url() + "/", "no_proxy": "*"}


def arguments(model=MODEL):
    return ["generate", "--model", model, "--prompt=a", "--max-tokens=4", "--format=q8_0", "--device=cpu"]


@pytest.fixture
def run(cli, variables, tmp_path):
    return lambda status=0, model=MODEL, **env: cli(*arguments(model), status=status, env=variables | env, cwd=tmp_path)


def snapshot_of(stored):
    return {path.name: path.read_bytes() for path in (stored / "snapshots" / COMMIT).iterdir()}


def partial_of(stored, files):
    return stored / "blobs" / f"{etag_of(WEIGHTS, files[WEIGHTS])}.incomplete"


@pytest.mark.parametrize("redirects", [True, False], ids=["hub", "mirror"])
@pytest.mark.parametrize("kind", ["single", "sharded"])
def test_fills_a_cache_that_huggingface_hub_reads(run, server, models, cache, stored, kind, redirects):
    files = server.commits[COMMIT] = models[kind]
    server.redirects = redirects
    first = run()
    assert snapshot_of(stored) == files
    assert {path.name for path in (stored / "blobs").iterdir()} == {etag_of(*file) for file in files.items()}
    for name in files:
        assert hf_hub_download(MODEL, name, cache_dir=cache, local_files_only=True).endswith(f"{COMMIT}/{name}")
    scan = scan_cache_dir(cache)
    assert (scan.warnings, scan.size_on_disk) == ([], sum(map(len, files.values())))

    server.requests.clear()
    assert run().stdout == first.stdout
    assert server.requests == []


def test_uses_a_cache_that_huggingface_hub_filled(run, server, files, cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for name in files.keys() - {"generation_config.json"}:
        hf_hub_download(MODEL, name, cache_dir=cache, endpoint=server.url(), token=False)
    server.requests.clear()
    run(HF_HUB_OFFLINE=1)
    assert server.requests == []
    server.failure = 503, {}
    run()
    assert [request.path for request in server.requests] == [f"/{MODEL}/resolve/main/generation_config.json"]


@pytest.mark.parametrize(
    ("env", "place"),
    [
        ({"HF_HUB_CACHE": "~/mine"}, "mine"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "caches"}, "caches/huggingface/hub"),
        ({"HF_HOME": None}, ".cache/huggingface/hub"),
    ],
)
def test_the_environment_places_the_cache(run, tmp_path, files, env, place):
    run(**env)
    assert snapshot_of(tmp_path / place / "models--owner--small") == files


def test_missing_files_come_from_the_commit_in_the_cache(run, server, files, stored):
    run()
    (stored / "snapshots" / COMMIT / WEIGHTS).resolve().unlink()
    server.main = "d1" * 20
    server.commits[server.main] = {**files, WEIGHTS: b"newer weights"}
    run()
    assert snapshot_of(stored) == files

    (stored / "snapshots" / COMMIT / WEIGHTS).unlink()
    del server.commits[COMMIT]
    assert f"Delete {stored}" in run(status=2).stderr


def test_a_bad_config_is_refused_before_the_weights_download(run, server, files):
    files["config.json"] = files["config.json"].replace(b'"llama"', b'"mamba"')
    assert "mamba" in run(status=2).stderr
    assert not any(WEIGHTS in request.path for request in server.requests)


def test_a_connection_that_keeps_breaking_is_taken_up_again(run, server, files, stored):
    server.deliver = lambda request, body: body[:100_000]
    run()
    assert snapshot_of(stored) == files
    starts = range(100_000, len(files[WEIGHTS]), 100_000)
    assert [request.range for request in server.downloads(WEIGHTS)] == [None, *(f"bytes={n}-" for n in starts)]


@pytest.mark.parametrize("case", ["intact", "damaged", "no ranges"])
def test_a_later_run_resumes(run, server, files, stored, case):
    server.deliver = lambda request, body: b"" if request.range else body[:100_000]
    assert "run again" in run(status=1).stderr
    assert WEIGHTS not in snapshot_of(stored)
    assert partial_of(stored, files).read_bytes() == files[WEIGHTS][:100_000]

    if case == "damaged":
        partial_of(stored, files).write_bytes(bytes(100_000))
    server.serves_ranges = case != "no ranges"
    server.deliver = lambda request, body: body
    server.requests.clear()
    run()
    assert snapshot_of(stored) == files
    assert not partial_of(stored, files).exists()
    expected = ["bytes=100000-", None] if case == "damaged" else ["bytes=100000-"]
    assert [request.range for request in server.downloads(WEIGHTS)] == expected


def test_an_interrupt_ends_a_stalled_download(executable, server, variables, tmp_path):
    stalled, released = threading.Event(), threading.Event()

    def stall(request, body):
        if request.server != "storage":
            return body
        stalled.set()
        released.wait()
        return b""

    server.deliver = stall
    env = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
    with subprocess.Popen([executable, *arguments()], env=env, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            assert stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"Stopped" in process.communicate(timeout=20)[1]
        finally:
            released.set()
    assert len(server.downloads(WEIGHTS)) == 1


@pytest.mark.parametrize("name", ["tokenizer.json", WEIGHTS])
def test_a_file_with_the_wrong_hash_is_discarded(run, server, files, stored, name):
    server.deliver = lambda request, body: body[::-1] if request.path.endswith(name) else body
    message = run(status=1).stderr
    assert name in message and "hash" in message
    assert name not in snapshot_of(stored)
    assert list(stored.glob(f"blobs/{etag_of(name, files[name])}*")) == []


def test_a_damaged_blob_is_not_linked_again(run, files, stored):
    run()
    link = stored / "snapshots" / COMMIT / WEIGHTS
    link.write_bytes(files[WEIGHTS][::-1])
    link.unlink()
    run()
    assert snapshot_of(stored) == files


def test_waits_for_the_lock_of_another_download(run, server, files, cache, stored):
    etag = etag_of(WEIGHTS, files[WEIGHTS])
    with ThreadPoolExecutor() as pool:
        with FileLock(cache / ".locks" / stored.name / f"{etag}.lock"):
            waiting = pool.submit(run)
            with pytest.raises(TimeoutError):
                waiting.result(0.5)
            (stored / "blobs").mkdir(parents=True, exist_ok=True)
            (stored / "blobs" / etag).write_bytes(files[WEIGHTS])
        waiting.result()
    assert server.downloads(WEIGHTS) == []


@pytest.mark.parametrize("place", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(run, server, cache, place):
    server.token = TOKEN
    if place == "file":
        cache.parent.mkdir()
        (cache.parent / "token").write_text(TOKEN + "\r\n")
    run(HF_TOKEN=TOKEN if place == "variable" else None)
    assert {(r.server, r.authorization) for r in server.requests} == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), 2, ["gated", "terms", "HF_TOKEN"]),
        ((401, {}), 2, ["Check the name", "HF_TOKEN"]),
        ((404, {}), 2, ["not a folder", "Check the name"]),
        ((503, {}), 1, ["503", "run again"]),
        ((200, {}), 1, ["not a hub", "HF_ENDPOINT"]),
    ],
)
def test_a_refusal_is_explained_without_the_token(run, server, cache, failure, status, words):
    server.failure = failure
    done = run(status=status, HF_TOKEN=TOKEN)
    assert all(word in done.stderr for word in [MODEL, *words]), done.stderr
    assert TOKEN not in done.stdout + done.stderr
    assert not cache.exists()


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("headers", [{"RateLimit": '"resolvers";r=0;t=0'}, {"Retry-After": 0}], ids=["hub", "mirror"])
def test_a_rate_limit_is_waited_out(run, server, files, stored, method, headers):
    refusals = [(429, headers)] * 3
    server.override = lambda r: refusals.pop() if refusals and r.method == method and WEIGHTS in r.path else None
    run()
    assert refusals == [] and snapshot_of(stored) == files


@pytest.mark.parametrize(("seconds", "requests"), [(0, 4), (3600, 1)], ids=["never lifts", "too long"])
def test_a_rate_limit_that_lasts_is_explained(run, server, seconds, requests):
    server.failure = 429, {"RateLimit": f'"resolvers"; r=0; t={seconds}'}
    message = run(status=1).stderr
    assert "rate limit" in message and "HF_TOKEN" in message
    assert len(server.requests) == requests


def test_a_redirect_that_never_ends(run, server):
    server.override = lambda request: (307, {"Location": request.path})
    assert "redirects" in run(status=1).stderr
    assert len(server.requests) == 11


def test_a_redirect_to_a_local_file_is_not_followed(run, server, files, stored, tmp_path):
    private = tmp_path / "private"
    private.write_bytes(files[WEIGHTS])
    server.override = lambda request: (302, {"Location": private.as_uri()}) if request.server == "storage" else None
    assert "file" in run(status=1).stderr
    assert WEIGHTS not in snapshot_of(stored)


def test_a_moved_model_keeps_the_token_on_the_hub(run, server):
    server.token, old = TOKEN, "owner/former"
    server.override = lambda r: (307, {"Location": r.path.replace(old, MODEL)}) if old in r.path else None
    run(model=old, HF_TOKEN=TOKEN)
    assert {(r.server, r.authorization) for r in server.requests} == {("hub", f"Bearer {TOKEN}"), ("storage", None)}


def test_a_file_longer_than_announced_is_discarded(run, server, stored):
    server.forced_headers = {"X-Linked-Size": 10}
    assert "larger than the hub announced" in run(status=1).stderr
    assert list(stored.glob("snapshots/*/*")) == []


def test_two_runs_at_once_download_each_file_once(run, server, files, stored):
    both_asked = threading.Barrier(2, timeout=60)

    def meet(request):
        if request.method == "HEAD" and request.path.endswith(f"main/{WEIGHTS}"):
            both_asked.wait()

    server.override = meet
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: run().stdout, range(2))
    assert first == second and snapshot_of(stored) == files
    assert [len(server.downloads(f"/{name}")) for name in files] == [1] * len(files)


def test_a_models_code_is_neither_fetched_nor_run(run, server, files, stored, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    config = json.loads(files["config.json"]) | {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}
    files |= {"config.json": json.dumps(config).encode(), "modeling.py": code, "pytorch_model.bin": code}
    run()
    assert not any(request.path.endswith((".py", ".bin")) for request in server.requests)
    (stored / "snapshots" / COMMIT / "modeling.py").write_bytes(code)
    run(model=stored / "snapshots" / COMMIT)
    assert not (tmp_path / "ran").exists()


def test_offline_asks_nothing(run, server):
    assert "HF_HUB_OFFLINE" in run(status=2, HF_HUB_OFFLINE="yes").stderr
    assert server.requests == []


@pytest.mark.parametrize(("name", "word"), [(WEIGHTS, "safetensors form"), ("tokenizer.json", "--tokens")])
def test_a_model_that_lacks_a_part(run, files, name, word):
    del files[name]
    assert word in run(status=2).stderr


def test_a_cache_that_cannot_be_made(run, cache):
    cache.parent.write_text("a file")
    assert "HF_HOME" in run(status=2).stderr


def test_a_mistyped_folder_is_reported_as_one(run, server, stored, tmp_path):
    run()
    shutil.copytree(stored / "snapshots" / COMMIT, tmp_path / "models/llama")
    server.requests.clear()
    assert "Did you mean ./models/llama?" in run(status=2, model="./models/lama").stderr
    assert server.requests == []
    assert "Did you mean models/llama?" in run(status=2, model="models/lama").stderr


@pytest.mark.parametrize("header", ["X-Linked-Etag", "X-Repo-Commit"])
def test_a_header_cannot_name_a_place_outside_the_cache(run, server, tmp_path, header):
    server.forced_headers = {header: "../../../../outside"}
    assert "not a hub" in run(status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_an_index_cannot_name_a_place_outside_the_cache(run, server, files):
    del files[WEIGHTS]
    files[f"{WEIGHTS}.index.json"] = json.dumps({"weight_map": {"a": "../../outside.safetensors"}}).encode()
    assert "beside it" in run(status=2).stderr
    assert not any("outside" in request.path for request in server.requests)
