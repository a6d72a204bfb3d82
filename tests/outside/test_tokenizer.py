"""`kvscope-cli tokenize` against the `tokenizers` library, token for token."""

import functools
import json
import os
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

DEFAULT_TEXT = Path(__file__).parents[2] / "resources" / "default_text.txt"

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace(r"\p{N}{1,3}", r"\p{N}")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

ADDED_TOKENS = [
    AddedToken("<s>x", special=True),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("Cafe\u0301", normalized=True),
    AddedToken("\t\t\t", normalized=False),
]

FRAGMENTS = [
    *"the of and cache key value scale token layer The KEY McCoy camelCase words naïve Straße İi ΟΔΟΣ ǅ".split(),
    *"'s 'S 'ſ 't 're 'VE 'm 'll 'D ’s 0 7 42 2048 3.14159 ²³ ½ ٤٢ Ⅷ . , ... -- / // ( ) _ $ + 。 ¿ ▁ ▁▁".split(),
    *"память 缓存 キャッシュ ｶﾞ 한글 स्मृति ذاكرة หน่วย 🙂 👩‍🔬 🇳🇴 ﬁ ㎏ ﷺ Ⓐ <s> </s> <unk> <0x41> <lef Café".split(),
    *" " * 30,
    *"\n\n\n\t\r\v\f\0\x1c\x1f\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u2029\u202f\u3000\ufeff\ufffd",
    # Marks in either order, singletons, composition exclusions, Hangul in parts, and marks newer than Unicode 9.
    *"e\u0301 \u0323\u0307 \u0307\u0323 \u0344 \u212b \u0958 \u2adc \u1112\u1161\u11ab \uac00\u11a7".split(),
    *"a\u1df6\u0323 \U00011935\U00011930 \u32ff \U0001fbf1".split(),
    # Letters, digits and marks of Unicode 15 and 16.
    *"\U00031350 \U0002ebf0 \U00011f50 \U00010d40 \u1c89 \ua7cb \u0897".split(),
    *("   ", "\n\n", " \n ", "aaaaaaa"),
    *(token.content for token in ADDED_TOKENS),
]

# What a tokenizer does at the very start and end of a text takes a text of its own.
SHORT_TEXTS = ["", " ", "key", "  key  ", "\nkey", "▁key", "<s>key<s> key", "7 key<both>key", "\u0301 \U0010ffff"]


def mixed_text(seed, fragments, random_share=0.0):
    generator = random.Random(seed)

    def fragment():
        if generator.random() >= random_share:
            return generator.choice(FRAGMENTS)
        code = generator.randrange(generator.choice([0x250, 0x3400, 0x20000, 0x110000]))
        return "?" if 0xD800 <= code < 0xE000 else chr(code)

    return "".join(fragment() for _ in range(fragments))


@functools.cache
def trained_model(byte_level):
    """Trained on uncut lines, so that merges cross the borders of words and any wrong cut changes the tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = bytes_only() if byte_level else pre.Metaspace(split=False)
    trainer = trainers.BpeTrainer(
        vocab_size=4000,
        special_tokens=["<unk>", "<s>", "</s>"] + ([] if byte_level else [f"<0x{byte:02X}>" for byte in range(256)]),
        initial_alphabet=pre.ByteLevel.alphabet() if byte_level else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator((mixed_text(seed, 12) for seed in range(4000)), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def bytes_only():
    return pre.ByteLevel(add_prefix_space=False, use_regex=False)


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<s>", 1), ("</s>", 2)])


def assemble(model, normalizer, pre_tokenizer, post_processor):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = post_processor
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens(ADDED_TOKENS)
    return tokenizer


def byte_level(*cuts, last=None, normalizer=None, post=None, ignore_merges=False):
    vocab, merges = trained_model(True)
    # With half the merges, many whole words are in the vocabulary and out of the merges' reach.
    model = models.BPE(vocab, merges[::2] if ignore_merges else merges, ignore_merges=ignore_merges)
    return assemble(model, normalizer, pre.Sequence([*cuts, last or bytes_only()]), post)


def sentencepiece(pre_tokenizer=None, normalizer=None, without=(), **options):
    vocab, merges = trained_model(False)
    vocab = {token: index for index, token in enumerate(token for token in vocab if token not in without)}
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    model = models.BPE(vocab, merges, **{key: value for key, value in options.items() if value is not None})
    return assemble(model, normalizer, pre_tokenizer, template("<s> $A"))


def isolate(pattern):
    return pre.Split(Regex(pattern), "isolated")


def gpt2_words(add_prefix_space=False):
    return pre.ByteLevel(add_prefix_space=add_prefix_space)


MODEL_STYLES = {
    "gpt2": lambda: byte_level(last=gpt2_words(), post=processors.ByteLevel()),
    "smollm2": lambda: byte_level(pre.Digits(individual_digits=True), last=gpt2_words()),
    "llama3": lambda: byte_level(
        isolate(LLAMA3_WORDS),
        post=processors.Sequence([processors.ByteLevel(), template("<s> $A")]),
        ignore_merges=True,
    ),
    "qwen": lambda: byte_level(isolate(QWEN_WORDS), normalizer=normalizers.NFC()),
    "tekken": lambda: byte_level(isolate(TEKKEN_WORDS), post=template("<s> $A"), ignore_merges=True),
    "llama2": lambda: sentencepiece(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    "mistral": lambda: sentencepiece(pre.Metaspace(prepend_scheme="first", split=False)),
}

OPENING_STYLES = {
    "prefix space": lambda: byte_level(pre.Digits(), last=gpt2_words(True), post=template("<s> <s> $A </s>")),
    "always": lambda: sentencepiece(pre.Metaspace(prepend_scheme="always")),
    "never": lambda: sentencepiece(pre.Metaspace(prepend_scheme="never")),
    "first, split": lambda: sentencepiece(pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")])),
    "first, after a removal": lambda: sentencepiece(
        pre.Metaspace(prepend_scheme="first"), normalizers.Replace(Regex(r"\A[\n ]"), "")
    ),
}

PARTS = {
    "unknown, fused": lambda: sentencepiece(pre.Metaspace(), byte_fallback=False),
    "unknown, apart": lambda: sentencepiece(pre.Metaspace(), byte_fallback=False, fuse_unk=False),
    "unknown, dropped": lambda: sentencepiece(pre.Metaspace(), byte_fallback=False, unk_token=None),
    "some byte tokens missing": lambda: sentencepiece(pre.Metaspace(), without=["<0xF0>", "<0xE2>"]),
    "Replace": lambda: byte_level(normalizer=normalizers.Replace(Regex(r" {2,}|(?<=7)|e*\."), "_")),
    "Punctuation": lambda: byte_level(pre.Punctuation("contiguous")),
    "Whitespace": lambda: byte_level(pre.Whitespace()),
    "WhitespaceSplit": lambda: byte_level(pre.WhitespaceSplit()),
    "CharDelimiterSplit": lambda: byte_level(pre.CharDelimiterSplit("e")),
    "literal Split": lambda: byte_level(pre.Split(".", "merged_with_previous")),
}

PATTERNS = [
    r"\w+|\d",
    r"[\w']+|\W\W",
    r"\b",
    r"\B.",
    r"^.|\s+$",
    r" ?[^(\s|[.,。]-)]+",
    r"[\p{Han}\p{Katakana}]+|[\u0430-\u044f\x{1F642}\x41\v]",
    r"(?i)key|\P{L}{2,}?",
]


@pytest.fixture
def agree(cli, tmp_path):
    """Checks texts with a Tokenizer, or with the JSON of one."""

    def check(tokenizer, *texts):
        saved = tokenizer.to_str() if isinstance(tokenizer, Tokenizer) else json.dumps(tokenizer)
        (tmp_path / "tokenizer.json").write_text(saved, encoding="utf-8")
        library = Tokenizer.from_str(saved)
        for text in texts:
            (tmp_path / "text.txt").write_bytes(text.encode())
            ids = json.loads(cli("tokenize", "--model", tmp_path, "--text", tmp_path / "text.txt").stdout)
            expected = library.encode(text.removeprefix("\ufeff").replace("\r\n", "\n")).ids
            if ids != expected:
                at = len(os.path.commonprefix([ids, expected]))
                around = slice(max(at - 3, 0), at + 5)
                got, wanted = ([library.id_to_token(i) for i in side[around]] for side in (ids, expected))
                pytest.fail(f"token {at} of {text[:20]!r}: {got} should be {wanted}")

    return check


@pytest.fixture(scope="module")
def awkward_text():
    return mixed_text("fragments", 6000) + mixed_text("any character", 6000, random_share=0.5)


@pytest.mark.parametrize("style", MODEL_STYLES | OPENING_STYLES)
def test_style(agree, awkward_text, style):
    agree((MODEL_STYLES | OPENING_STYLES)[style](), awkward_text, *SHORT_TEXTS)


@pytest.mark.parametrize("part", PARTS)
def test_part(agree, awkward_text, part):
    agree(PARTS[part](), awkward_text)


@pytest.mark.parametrize("name", ["NFD", "NFKC", "NFKD", "Lowercase"])
def test_normalizer(agree, awkward_text, name):
    agree(byte_level(normalizer=getattr(normalizers, name)()), awkward_text)


@pytest.mark.parametrize("left, right", [(True, False), (False, True)])
def test_strip(agree, awkward_text, left, right):
    tokenizer = sentencepiece(pre.Metaspace(prepend_scheme="first"), normalizers.Strip(left, right))
    agree(tokenizer, awkward_text, "  key  ", " ")


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behavior(agree, awkward_text, behavior, invert):
    agree(byte_level(pre.Split(Regex(r"\s|\p{N}+|(?=k)"), behavior, invert)), awkward_text)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_oniguruma_syntax(agree, awkward_text, pattern):
    agree(byte_level(isolate(pattern)), awkward_text)


@pytest.mark.parametrize(
    "cuts, normalizer",
    [
        ([pre.Split(Regex(r"[\p{L}\p{M}\p{N}\s]+"), "removed")], None),
        ([], normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase()])),
    ],
    ids=["classes", "normal forms"],
)
def test_every_character_of_the_first_two_planes(agree, cuts, normalizer):
    text = "".join(chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000)
    agree(byte_level(*cuts, normalizer=normalizer), text)


def test_older_spellings(agree, awkward_text):
    saved = json.loads(sentencepiece().to_str())
    saved["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    saved["model"]["merges"] = ["#version: 0.2"] + [" ".join(merge) for merge in saved["model"]["merges"]]
    del saved["model"]["type"], saved["model"]["ignore_merges"]
    agree(saved, awkward_text)


def test_added_tokens_whose_ids_leave_a_gap(agree, awkward_text):
    saved = json.loads(MODEL_STYLES["gpt2"]().to_str())
    saved["added_tokens"][-1]["id"] += 10
    agree(saved, awkward_text)


@pytest.mark.parametrize("style", ["qwen", "tekken", "llama2"])
def test_long_runs(agree, style):
    runs = ["a", "KEY", " ", "7", "\n", "缓存", "\u0307\u0323"]
    agree(MODEL_STYLES[style](), "".join(run * 20_000 for run in runs))


def test_other_models_are_refused_by_name(cli, tmp_path):
    Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0)).save(str(tmp_path / "tokenizer.json"))
    result = cli("tokenize", "--model", tmp_path, "--text", DEFAULT_TEXT, status=2)
    assert "Unigram" in result.stderr
    assert result.stdout == ""


@pytest.mark.hub
def test_smollm2(agree, awkward_text):
    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    default_text = DEFAULT_TEXT.read_text(encoding="utf-8")
    agree(tokenizer, default_text, awkward_text, "<|im_start|>user\nHello<|im_end|>\n")
    assert len(tokenizer.encode(default_text).ids) >= 8500
