"""Files that released builds wrote. stored/ has a folder for each format version, whose files never change.

Each holds a plan from `tune`, a run of small_models' Llama with that plan, and that build's JSON report of the run.
"""

import json
import struct
from pathlib import Path

import pytest

from small_models import save_model
from test_shards import figures

VERSIONS = sorted((Path(__file__).parent / "stored").iterdir())


def numbers_of(report):
    """Sentences may be reworded, and what was null may come to be known."""
    return {place: value for place, value in figures(report).items() if isinstance(value, int | float)}


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_run_gives_the_figures_that_it_gave(cli, folder, tmp_path):
    cli("report", folder / "run.kvs", "--to=now.json", "--to=now.md", "--with-text", cwd=tmp_path)
    then, now = (numbers_of(json.loads(path.read_text())) for path in (folder / "report.json", tmp_path / "now.json"))
    assert then["/formats/3/attribution/layers/1/kl_mean"] > 0
    assert {place: now.get(place, "missing") for place in then} == pytest.approx(then, rel=1e-9)
    assert "Once" in (tmp_path / "now.md").read_text()


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_plan_stores_what_it_stored(cli, folder, tmp_path):
    (tmp_path / "ids.json").write_text(json.dumps(list(range(16))))
    options = ["--model", save_model(tmp_path / "model", "llama"), "--tokens=ids.json", "--ctx=16", "--json=now.json"]
    cli("compare", *options, "--format", folder / "plan.json", cwd=tmp_path)
    then, now = (
        json.loads(path.read_text())["formats"][-1] for path in (folder / "report.json", tmp_path / "now.json")
    )
    assert now["memory"]["bytes_per_token"] == then["memory"]["bytes_per_token"]
    assert [layer["code_bits"] for layer in now["layers"]] == [layer["code_bits"] for layer in then["layers"]]


def test_the_present_version_is_stored_and_the_next_is_refused(cli, tmp_path):
    run = bytearray((VERSIONS[-1] / "run.kvs").read_bytes())
    struct.pack_into("<I", run, 8, struct.unpack_from("<I", run, 8)[0] + 1)
    (tmp_path / "newer.kvs").write_bytes(run)
    for command in (["report"], ["resume"], ["merge"], ["add", "--format=q8_0"], ["tune", "--bits=6"]):
        assert "newer KVScope" in cli(*command, "newer.kvs", status=2, cwd=tmp_path).stderr
    assert (tmp_path / "newer.kvs").read_bytes() == run
