"""An installation, moved after it is made, and the commands of the manual's first pages run with it."""

import os
import re
import shutil
import subprocess

import pytest

from conftest import EXECUTABLE, PROJECT
from small_models import save_byte_tokenizer, save_model

BUILD = EXECUTABLE.parents[1]
pytestmark = pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="not in a build folder")


def output_of(*command, **settings):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **settings)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "mes logiciels é")


def test_it_brings_its_compilers_libraries_and_needs_nothing_of_the_checkout(prefix):
    for program in (prefix / "bin").glob("kvscope*"):
        if program.read_bytes()[:4] != b"\x7fELF":
            continue
        libraries = output_of("ldd", program, env={"PATH": os.environ["PATH"]})
        assert f"libstdc++.so.6 => {prefix}/" in libraries
        assert "not found" not in libraries and f"{PROJECT}/" not in libraries
    assert "Qt" not in output_of("ldd", prefix / "bin/kvscope-cli")


def test_no_library_is_taken_from_the_working_folder(prefix, tmp_path):
    (tmp_path / "libzstd.so.1").write_text("not a library")
    for program in (EXECUTABLE, prefix / "bin/kvscope-cli"):
        output_of(program, "--version", cwd=tmp_path)


def test_the_version_names_the_back_ends(prefix, why_no_cuda):
    version, cuda, cpu = output_of(prefix / "bin/kvscope-cli", "--version").splitlines()
    assert version.startswith("KVScope ") and cpu.startswith("cpu: ") and "not usable" not in cpu
    assert cuda.startswith("cuda: not usable: ") == (why_no_cuda is not None)


def test_the_man_page_has_every_command(prefix):
    listed = re.findall(r"^  ([a-z]+) ", output_of(prefix / "bin/kvscope-cli", "--help"), re.MULTILINE)
    described = re.findall(r"^\.TP\n\.B ([a-z]+)$", (prefix / "share/man/man1/kvscope-cli.1").read_text(), re.MULTILINE)
    assert "compare" in listed and sorted(described) == sorted(listed)


def test_the_installed_manual_has_no_broken_link(prefix):
    pages = list((prefix / "share/doc/kvscope").rglob("*.md"))
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_first_comparison_runs_as_the_manual_gives_it(prefix, tmp_path):
    """A folder goes before a hub name, so a small model stands in for the one that the page names."""
    page = (prefix / "share/doc/kvscope/docs/first-comparison.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines()
    model = tmp_path / re.search(r"--model (\S+)", page)[1]
    save_byte_tokenizer(save_model(model, "llama", num_hidden_layers=1, max_position_embeddings=8192))
    (tmp_path / "notes.txt").write_text((PROJECT / "resources/default_text.txt").read_text()[:2100])
    env = {"PATH": f"{prefix}/bin:{os.defpath}", "HOME": tmp_path, "HF_HUB_OFFLINE": "1"}
    for command in commands:
        if not command.startswith("kvscope "):
            output_of("sh", "-c", command, cwd=tmp_path, env=env)
        elif shutil.which("kvscope", path=prefix / "bin"):
            output_of("sh", "-c", command.partition("#")[0] + " --screenshot=pictures", cwd=tmp_path, env=env)
            assert (tmp_path / "pictures/summary.png").exists()
    assert "vllm:fp8" in (tmp_path / "report.html").read_text()
