"""`formats`, and the manual's account of it."""

import json
import re

import pytest

from conftest import PROJECT


@pytest.fixture
def formats(cli, tmp_path):
    def run(*options):
        text = cli("formats", "--json", tmp_path / "formats.json", *options).stdout
        return text, json.loads((tmp_path / "formats.json").read_text())["formats"]

    return run


def test_an_engines_list_gives_bits_flag_version_and_check(formats):
    text, entries = formats("--engine=Transformers")
    assert {entry["engine"] for entry in entries} == {"transformers"}
    assert {entry["name"]: entry["bits_per_value"] for entry in entries}["transformers:hqq2"] == 2.5
    words = " ".join(text.split())
    assert all(entry[field] in words for entry in entries for field in ("name", "flag", "version", "verified"))


def test_a_saved_format_reads_back_the_same(formats, tmp_path):
    plan = tmp_path / "my plan.json"
    _, [typed] = formats("k=kivi:4bit+centre,v=q4_0+sinks=4", "--save", plan)
    _, [saved] = formats(plan)
    assert saved["axes"] == typed["axes"]
    assert [typed["axes"][axis] for axis in ("k.grouping", "v.grouping", "sinks")] == ["tokens", "channels", "4"]


def test_a_changed_preset_claims_no_check(formats):
    assert "verified" in formats("llama.cpp:q4_0@2025-12")[1][0]
    assert "verified" not in formats("llama.cpp:q4_0@2025-12+sinks=4")[1][0]


def test_a_plan_is_not_overwritten_by_its_own_listing(cli, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text('{"format": "q4_0"}')
    cli("formats", plan, "--json", plan, status=2)
    cli("capacity", "--layers=1", "--heads=1,1,64", "--memory=1MB", "--format", plan, "--json", plan, status=2)
    assert plan.read_text() == '{"format": "q4_0"}'


def test_an_unknown_engine_gets_the_nearest(cli):
    assert "'llama.cpp'" in cli("formats", "--engine=llamacpp", status=2).stderr


def test_the_manual_names_every_axis(cli):
    axes = re.findall(r"^(\w+)=", cli("formats", "--axes").stdout, re.MULTILINE)
    manual = (PROJECT / "docs/formats.md").read_text()
    assert len(axes) > 30
    assert [axis for axis in axes if f"`{axis}`" not in manual] == []
