"""Seeded small checkpoints, made and saved by transformers."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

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

LINEAR, SLIDING, FULL = "linear_attention", "sliding_attention", "full_attention"
HYBRID = {
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, FULL, LINEAR, FULL],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 16,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 40}
SHARED_EXPERT = {**EXPERTS, "shared_expert_intermediate_size": 56}
GEMMA = {"head_dim": 32, "sliding_window": 21, "layer_types": [SLIDING, FULL], "final_logit_softcapping": 4.0}
GEMMA4 = {**GEMMA, "global_head_dim": 64, "vocab_size_per_layer_input": VOCABULARY}
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 64,
    "qk_rope_head_dim": 32,
    "qk_nope_head_dim": 24,
    "v_head_dim": 40,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 40,
    "rms_norm_eps": 1e-3,
}
# Arguments of save_model, for the families with recurrent layers, shared caches, experts or sinks.
NEWER = {
    "qwen3_5": {"family": "qwen3_5_text", **HYBRID, "attention_bias": True},
    "qwen3_5_moe": {"family": "qwen3_5_moe_text", **HYBRID, **SHARED_EXPERT, "fused": True},
    "qwen3_next": {"family": "qwen3_next", **HYBRID, **SHARED_EXPERT, "mlp_only_layers": [1]},
    "gemma3": {"family": "gemma3_text", **GEMMA, "query_pre_attn_scalar": 20, "attention_bias": True},
    "gemma4": {
        **GEMMA4,
        "family": "gemma4_text",
        "num_hidden_layers": 5,
        "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 24,
    },
    "gemma4_moe": {
        **GEMMA4,
        "family": "gemma4_text",
        "hidden_size_per_layer_input": 0,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "enable_moe_block": True,
        "num_experts": 6,
        "top_k_experts": 3,
        "moe_intermediate_size": 40,
    },
    "qwen3_moe": {"family": "qwen3_moe", **EXPERTS, "decoder_sparse_step": 2},
    "mixtral": {"family": "mixtral", "num_local_experts": 4},
    "gpt_oss": {
        "family": "gpt_oss",
        "head_dim": 32,
        "intermediate_size": 64,
        "num_local_experts": 6,
        "num_experts_per_tok": 3,
        "sliding_window": 21,
        "swiglu_limit": 1.5,
    },
    "deepseek_v3": {"family": "deepseek_v3", **LATENT, "q_lora_rank": 48},
}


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


def seed_weights(model):
    """Large enough that attention is uneven, and that every bias, norm and learned factor moves the result."""
    family = model.config.get_text_config().model_type
    for name, weight in model.named_parameters():
        if "norm" in name or name.endswith(("scale", "A_log")):
            stored_less_one = "norm" in name and not weight.any()
            weight.data.uniform_(0.6, 1.6).sub_(float(stored_less_one))
            if family.startswith("gemma4") and name.endswith("q_norm.weight"):
                weight.data /= len(weight) ** 0.5  # its attention has no scale of its own
        elif name.endswith("dt_bias"):
            weight.data.uniform_(-6, -1)  # from heads that remember a whole window to those that forget at once
        elif name.endswith("sinks"):
            weight.data.normal_(2, 1)
        elif name.endswith("bias") or weight.dim() == 1:
            weight.data.normal_(0, 0.4)
        else:
            weight.data.normal_(0, weight.shape[1 if family == "gpt_oss" else -1] ** -0.5)
        if name.endswith("experts.down_proj"):
            weight.data /= 3  # or one token that a rounding sends to another expert would move a mean KL by 5%
    for name, factor in model.named_buffers():
        if name.endswith("layer_scalar"):
            factor.uniform_(0.7, 1.2)
        elif name.endswith("correction_bias"):
            factor.normal_(0, 0.2)


def save_model(folder, family, dtype=torch.bfloat16, shard_size="1GB", edits=None, within=None, fused=False, **options):
    """`options` go to the config class; `edits` change config.json afterwards, into older spellings.

    `within` is the config of a multimodal model around it. A `fused` checkpoint has the tensors as transformers holds
    them in memory, with all of a layer's experts in one.
    """
    torch.manual_seed(1)
    if within:
        config = AutoConfig.for_model(**within, text_config={"model_type": family, **SHAPE, **options})
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **{**SHAPE, **options}))
    seed_weights(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size, save_original_format=not fused)
    edit_json(folder / "config.json", **(edits or {}))
    return folder


def load_model(folder, dtype=torch.float32):
    is_multimodal = "text_config" in AutoConfig.from_pretrained(folder).sub_configs
    loader = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    return loader.from_pretrained(folder, dtype=dtype)


def random_windows(count, ctx):
    return torch.randint(VOCABULARY, (count, ctx), generator=torch.Generator().manual_seed(2))
