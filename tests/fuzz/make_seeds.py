"""Usage: make_seeds.py FOLDER. Writes small valid inputs to FOLDER/PARSER/, and words to FOLDER/PARSER.dict."""

import io
import json
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

PROJECT = Path(__file__).resolve().parents[2]
STORED = PROJECT / "tests/outside/stored/version1"
# Where the words come from.
SOURCES = {
    "chats": "chat/workload*",
    "config": "checkpoint/*",
    "format": "format/*",
    "gguf": "gguf/*",
    "npy": "dump/npy*",
    "plan": "format/*",
    "request": "records/request_codec*",
    "safetensors": "checkpoint/safetensors*",
    "template": "chat/jinja*",
    "tokenizer": "tokenizer/*",
}
EXTREMES = ["0", "-1", "2147483647", "2147483648", "9223372036854775807", "-9223372036854775808", "1e308", "null"]
TEMPLATES = [
    "{%- for m in messages if m.role != 'x' %}{{ m['role'] | upper + m.content.strip()[1:-1:2] }}"
    "{% if loop.last %}{% break %}{% elif loop.index0 % 2 == 1 %}{{ loop.index // 2 * 3 - 1 }}{% endif %}{% endfor -%}",
    "{% macro f(a, b=2) %}{{ a ~ b }}{% endmacro %}{% set n = namespace(i=1) %}{% set n.i = n.i + 1 %}{{ f(n.i) }}"
    "{{ tools | tojson(indent=2) }}{{ range(1, 9, 2) | list | join(',') }}{{ 'ab' * 2 if n is defined else [1][-1] }}",
    "{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | first | length }}{# a #}"
    "{{ 'a b'.split(' ', 1)[0].replace('a', 'é') | indent(2) }}{{ {'a': 1.5}.items() | list }}{{ '7' | int ** 2 }}",
]


def unpacked_records(run):
    records, start = [], 12
    while start < len(run):
        end = start + 8 + struct.unpack_from("<I", run, start)[0]
        record = subprocess.run(["zstd", "-dc"], input=run[start + 8 : end], capture_output=True, check=True).stdout
        records.append(struct.pack("<I", len(record)) + record)
        start = end
    # The start with each other kind alone too, since changes to a short input reach more of its fields.
    of_each_kind = {record[4]: record for record in records[1:]}
    scores = [record for record in records if record[4] == 4]
    return [b"".join(records[:-1])] + [records[0] + scores[0] + record for record in of_each_kind.values()]


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def tokenizers():
    vocabulary = {piece: index for index, piece in enumerate(["<unk>", "<s>", "▁", "v", "u", "vu", "Ġ", "<0x0A>"])}
    byte_level = Tokenizer(models.BPE(vocabulary, [("v", "u")]))
    byte_level.normalizer = normalizers.NFC()
    split = pre_tokenizers.Split(Regex(r"(?i:'s|'t)|\p{L}+|\p{N}{1,3}|\s+(?!\S)|[^\s\d]"), "isolated")
    byte_level.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.Digits(), pre_tokenizers.ByteLevel()])
    byte_level.decoder = decoders.ByteLevel()
    pieces = Tokenizer(models.BPE(vocabulary, [("v", "u")], unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    pieces.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    pieces.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)])
    for tokenizer in (byte_level, pieces):
        tokenizer.add_special_tokens(["<s>", "<|end|>"])
        yield tokenizer.to_str()


def gguf_file(kind):
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        for key, value in {"block_count": 1, "context_length": 64, "embedding_length": 32}.items():
            writer.add_uint32(f"llama.{key}", value)
        writer.add_feed_forward_length(32)
        writer.add_head_count(2)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_tokenizer_model(kind)
        writer.add_tokenizer_pre("smollm" if kind == "gpt2" else "default")
        writer.add_token_list(["<unk>", "<s>", "</s>", "v", "u", "vu"])
        writer.add_token_types([2, 3, 3, 1, 1, 1])
        writer.add_token_scores([0.0] * 6)
        writer.add_token_merges(["v u"])
        writer.add_bos_token_id(1)
        writer.add_tensor("token_embd.weight", np.ones((6, 18), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
        writer.add_tensor("output_norm.weight", np.ones(32, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return file.read()


def configs():
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"num_key_value_heads": 1, "head_dim": 32, "vocab_size": 9, "sliding_window": 8}
    ropes = [{}, {"rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 16}}]
    families = ["llama", "qwen3", "qwen3_moe", "qwen3_next", "gemma3_text", "gemma4_text", "gpt_oss", "deepseek_v3"]
    return [json.dumps({"model_type": family, **shape, **rope}) for family in families for rope in ropes]


def seeds():
    tensor = np.ones((2, 1, 4), np.float16)
    chat = {"messages": [{"role": "user", "content": [{"text": "a"}]}], "tools": "[{}]", "system": "b"}
    follow_up = {"ctx": 4, "windows": 1, "layers": [[2, 1, 8, 0]], "ids": [1, 2, 3, 4], "formats": ["q4_0"]}
    follow_up |= {"layer": 0, "head": 0, "window": 0, "position": 0, "key_peaks": [1], "files": [["a", [255]]]}
    return {
        "chats": [json.dumps(chat) + '\n{"text": "a"}\r\n{"prompt": "a", "completion": "b"}', json.dumps([chat])],
        "config": configs(),
        "format": ["k=q8_0,v=int4+group=32+rule=minmax+rotate", "vllm:fp8@2026-04+skip=0,-1", "kivi:2bit+sinks=4"],
        "gguf": [gguf_file("gpt2"), gguf_file("llama")],
        "npy": [npy(tensor, (1, 0)), npy(np.asfortranarray(tensor, np.float32), (2, 0))],
        "plan": [(STORED / "plan.json").read_text(), '{"format": "q4_0+page=32", "layers": ["q8_0", "bf16", "fp16"]}'],
        "records": unpacked_records((STORED / "run.kvs").read_bytes()),
        "request": [json.dumps({"kind": kind, **follow_up}) for kind in ("compare", "tensor", "inspect")],
        "run_file": [(STORED / "run.kvs").read_bytes()[:4096]],
        "safetensors": [safetensors.numpy.save({"k": tensor, "v": np.ones(3, np.float32)}, {"a": "b"})],
        "template": TEMPLATES,
        "tokenizer": list(tokenizers()),
    }


def words_of(parser):
    code = "".join(path.read_text() for path in PROJECT.glob(f"engine/{SOURCES.get(parser, 'none')}"))
    return sorted({*re.findall(r'"([\w.:<>=|+-]{2,40})"', code), *EXTREMES})


if __name__ == "__main__":
    for parser, inputs in seeds().items():
        folder = Path(sys.argv[1]) / parser
        folder.mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(inputs):
            (folder / f"seed-{index}").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        folder.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in words_of(parser)))
