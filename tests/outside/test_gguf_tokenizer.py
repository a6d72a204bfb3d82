"""The tokenizer and chat template inside a GGUF file, against the `tokenizers` library and llama.cpp."""

import json

import pytest
from gguf import TokenType
from tokenizers import Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

from gguf_files import run_llama_cpp, write_gguf
from test_bad_input import assert_one_message
from test_tokenizer import LLAMA3_WORDS, QWEN_WORDS, bytes_only, gpt2_words, isolate, mixed_text, trained_model

TEXT = mixed_text(5, 3000).replace("\r\n", "\n").replace("\0", "").replace("'ſ", "").removeprefix("\ufeff")
SPECIAL = ["<unk>", "<s>", "</s>"]
SPLITTINGS = "llama-bpe dbrx qwen2 qwen35 gpt-2 smollm tekken gpt-4o deepseek-coder deepseek-v3 falcon default".split()


def save_vocabulary(path, kind, **settings):
    vocab, merges = trained_model(kind == "gpt2")
    tokens = [token.replace("\0", "\ue000") for token in sorted(vocab, key=vocab.get)]  # NUL ends a C string
    fields = {
        "model": kind,
        "tokens": tokens,
        "token_type": [int(TokenType.CONTROL if token in SPECIAL else TokenType.NORMAL) for token in tokens],
        "merges": [" ".join(pair) for pair in merges],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    metadata = {"general.architecture": "llama", "tokenizer.chat_template": settings.pop("template", None)}
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in (fields | settings).items()}
    return write_gguf(path, {key: value for key, value in metadata.items() if value is not None}, {})


def library_tokenizer(*cuts, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(*trained_model(True), ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre.Sequence(list(cuts))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


@pytest.fixture
def tokenize(cli, tmp_path):
    def run(model, text, name="text.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return json.loads(cli("tokenize", "--model", model, "--text", tmp_path / name).stdout)

    return run


@pytest.mark.parametrize(
    ("name", "start", "cuts"),
    [
        ("llama-bpe", [1], [isolate(LLAMA3_WORDS), bytes_only()]),
        ("qwen2", [], [isolate(QWEN_WORDS), bytes_only()]),
        ("smollm", [], [pre.Digits(individual_digits=True), gpt2_words()]),
    ],
)
def test_byte_level_tokens_are_the_librarys(tokenize, tmp_path, name, start, cuts):
    expected = library_tokenizer(*cuts, ignore_merges=name == "llama-bpe").encode(TEXT).ids
    assert tokenize(save_vocabulary(tmp_path / "v.gguf", "gpt2", pre=name), TEXT) == start + expected


def test_gemma_4_tokens_are_the_librarys(tokenize, tmp_path):
    tokenizer = Tokenizer(models.BPE(*trained_model(False), byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(SPECIAL)
    text = TEXT.replace("\n", "") + "\U0010ffff"
    assert tokenize(save_vocabulary(tmp_path / "v.gguf", "gemma4"), text) == [1, *tokenizer.encode(text).ids]


def test_scores_choose_the_merges_and_ties_go_left(tokenize, tmp_path):
    tokens = [*SPECIAL, "<0x21>", "▁", "a", "b", "c", "bc", "ab", "ca", "▁a"]
    scores = [0.0] * 8 + [-2.0, -2.0, -1.0, -3.0]
    kinds = [int(TokenType.CONTROL)] * 3 + [int(TokenType.NORMAL)] * 9
    model = save_vocabulary(tmp_path / "v.gguf", "llama", tokens=tokens, scores=scores, token_type=kinds)
    pieces = ["<s>", "▁", "ab", "c", "▁", "b", "ca", "<0x21>", "</s>", "▁a"]
    assert [tokens[index] for index in tokenize(model, "abc bca!</s>a")] == pieces


@pytest.mark.parametrize("name", [*SPLITTINGS, "gemma4", "llama"])
def test_tokens_are_those_of_llama_cpp(tokenize, tmp_path, name):
    run_llama_cpp("llama-tokenize", "--help")
    if name in SPLITTINGS:
        model = save_vocabulary(tmp_path / "v.gguf", "gpt2", pre=name)
    else:
        scores = [-float(index // 3) for index in range(len(trained_model(False)[0]))]
        model = save_vocabulary(tmp_path / "v.gguf", name, scores=scores)
    # llama.cpp knows the characters of Unicode 15.1.
    text = TEXT.translate(dict.fromkeys([0x10D40, 0x1C89, 0xA7CB, 0x897]))
    found = tokenize(model, text)
    done = run_llama_cpp("llama-tokenize", "-m", model, "-f", tmp_path / "text.txt", "--ids", "--no-escape")
    assert found == json.loads(done.stdout)


def test_chats_pass_through_the_files_template(tokenize, tmp_path):
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}\n{% endfor %}"
    messages = [{"role": "user", "content": "Which cache?"}, {"role": "assistant", "content": "q8_0, naïvely"}]
    library = PreTrainedTokenizerFast(
        tokenizer_object=library_tokenizer(isolate(QWEN_WORDS), bytes_only()), bos_token="<s>", eos_token="</s>"
    )
    expected = library.apply_chat_template(messages, chat_template=template, return_dict=False)
    model = save_vocabulary(tmp_path / "v.gguf", "gpt2", pre="qwen2", template=template)
    assert tokenize(model, json.dumps({"messages": messages}), "chat.jsonl") == expected


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        ('the tokenizer "bert"', {"model": "bert"}),
        ('the pre-tokenizer "viking"', {"pre": "viking"}),
        ("lacks tokenizer.ggml.merges", {"merges": None}),
        ('"a" twice', {"tokens": ["a", "b", "a"]}),
        ("as long as the list of tokens", {"token_type": [1]}),
        ("bos_token_id must be the id of a token", {"add_bos_token": True, "bos_token_id": 1 << 20}),
    ],
)
def test_other_tokenizers_are_refused_by_name(cli, tmp_path, message, settings):
    model = save_vocabulary(tmp_path / "v.gguf", "gpt2", **settings)
    assert_one_message(cli("tokenize", "--model", model, "--text", __file__, status=2), [message])
