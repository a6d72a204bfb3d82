"""Input past each limit of docs/limits.md is refused by name, with no more memory than a small run takes."""

import json
import os
import resource
import shutil
import struct
import subprocess

import pytest

from small_models import edit_json, save_byte_tokenizer, save_model

MIB = 1 << 20
COMPARE = ["compare", "--model=model", "--ctx=16", "--device=cpu", "--threads=1"]
CHAT = json.dumps({"messages": [{"role": "user", "content": "Enough letters for a window."}]})


def sparse(size, start=b""):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def text(contents):
    return lambda path: path.write_text(contents)


def config(**changes):
    return lambda path: edit_json(path, **changes)


def run_with_frame(length):
    return sparse(1 << 40, b"\x89KVS\r\n\x1a\n" + struct.pack("<III", 1, length, length ^ 0xFFFFFFFF))


TEMPLATE, CHATS = "model/chat_template.jinja", [*COMPARE, "--text=chat.jsonl"]
# The file, how it is made, the command, and a word of the refusal.
CASES = {
    "text": ("big.txt", sparse(1 << 40, b"a" * MIB), [*COMPARE, "--text=big.txt"], "256.0 MiB"),
    "json size": ("ids.json", sparse(256 * MIB + 1, b"["), [*COMPARE, "--tokens=ids.json"], "256.0 MiB"),
    "json nesting": ("ids.json", text("[" * MIB), [*COMPARE, "--tokens=ids.json"], "64 levels"),
    "jsonl nesting": ("chat.jsonl", text('{"a":' * MIB), CHATS, "64 levels"),
    "config nesting": ("model/config.json", text('{"a":' * MIB), COMPARE, "64 levels"),
    "tokenizer nesting": ("model/tokenizer.json", text("[" * MIB), COMPARE, "64 levels"),
    "layers": ("model/config.json", config(num_hidden_layers=1025), COMPARE, "1024"),
    "vocabulary": ("model/config.json", config(vocab_size=(1 << 22) + 1), COMPARE, "4194304"),
    "header": ("model/model.safetensors", sparse(1 << 40, struct.pack("<Q", 10**8 + 1) + b"{"), COMPARE, "header"),
    "template size": (TEMPLATE, text("a" * (MIB + 1)), CHATS, "1 MiB"),
    "template nesting": (TEMPLATE, text("{{" + "(" * 9999 + "1" + ")" * 9999 + "}}"), CHATS, "deep"),
    "template recursion": (TEMPLATE, text("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), CHATS, "deep"),
    "template loops": (TEMPLATE, text("{% for i in range(9999) %}" * 3 + "{% endfor %}" * 3), CHATS, "template"),
    "template memory": (TEMPLATE, text("{{ 'a' * 99999999999 }}"), CHATS, "template"),
    "plan size": ("plan.json", sparse(MIB + 1, b"{"), [*COMPARE, "--format=plan.json"], "1.0 MiB"),
    "plan lines": (
        "plan.json",
        text(json.dumps({"layers": ["q8_0"] * 4097})),
        [*COMPARE, "--format=plan.json"],
        "4096",
    ),
    "format name": (None, None, [*COMPARE, "--format=q8_0" + "+rotate" * 600], "4096"),
    "formats": (None, None, [*COMPARE, *["--format=q8_0"] * 129], "128"),
    "context": (None, None, ["compare", "--model=model", "--device=cpu", f"--ctx={(1 << 24) + 1}"], "--ctx"),
    "record": ("run.kvs", run_with_frame(1 << 30), ["report", "run.kvs"], "damaged"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp("model"), "llama")
    save_byte_tokenizer(folder)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_refused_under_a_cap_on_memory(executable, model, tmp_path, case):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * MIB, 400 * MIB))

    name, make, arguments, word = CASES[case]
    shutil.copytree(model, tmp_path / "model")
    (tmp_path / "chat.jsonl").write_text(CHAT)
    if make:
        make(tmp_path / name)
    done = subprocess.run(
        [executable, *arguments], capture_output=True, text=True, cwd=tmp_path, preexec_fn=cap, check=False
    )
    # Sparse files look huge to whatever reads the temporary folder next.
    if make:
        (tmp_path / name).unlink()
    assert done.returncode == 2 and word in done.stderr, done.stderr


@pytest.mark.parametrize(("byte", "status"), [(255, 0), (256, 2), (1e308, 2)])
def test_a_byte_of_a_requests_path_must_be_one(executable, byte, status):
    request = json.dumps({"kind": "devices", "model": [byte]}).encode()
    assert subprocess.run([executable, "worker"], input=request, capture_output=True, check=False).returncode == status
