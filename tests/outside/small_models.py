"""Seeded small checkpoints, made and saved by transformers."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 256
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 168,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
REMOVED = object()


def edit_json(path, **changes):
    fields = {**json.loads(path.read_text()), **changes}
    path.write_text(json.dumps({key: value for key, value in fields.items() if value is not REMOVED}))


def save_byte_tokenizer(folder):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def save_model(folder, family, dtype=torch.bfloat16, shard_size="1GB", edits=None, **options):
    """`options` go to the config class; `edits` change config.json afterwards, into older spellings."""
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **{**SHAPE, **options}))
    # Large enough that attention is uneven, and that every bias and norm moves the result.
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.6, 1.6)
        elif name.endswith("bias"):
            weight.data.normal_(0, 0.4)
        else:
            weight.data.normal_(0, weight.shape[1] ** -0.5)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    edit_json(folder / "config.json", **(edits or {}))
    return folder


def load_model(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def random_windows(count, ctx):
    return torch.randint(VOCABULARY, (count, ctx), generator=torch.Generator().manual_seed(2))
