"""GGUF files of small checkpoints, written by the `gguf` package in the layout of llama.cpp's converter."""

import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch

from small_models import load_model

ARCHITECTURES = {
    "llama": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "qwen3_next": "qwen3next",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "gpt_oss": "gpt-oss",
}

# The metadata's keys, and the fields of transformers' configs that they come from.
SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "final_logit_softcapping": "final_logit_softcapping",
    "expert_count": "num_experts num_local_experts",
    "expert_used_count": "num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}

# What the package's own table of names lacks, being older than these families.
NEWER_NAMES = {
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_ba": "ssm_ba",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "self_attn.sinks": "attn_sinks.weight",
    "mlp.router": "ffn_gate_inp",
    "mlp.gate": "ffn_gate_inp",
    "router.proj": "ffn_gate_inp",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
    "per_layer_input_gate": "inp_gate",
    "per_layer_projection": "proj",
    "post_per_layer_input_norm": "post_norm",
    "layer_scalar": "layer_output_scale.weight",
    "model.embed_tokens_per_layer": "per_layer_token_embd",
    "model.per_layer_model_projection": "per_layer_model_proj",
    "model.per_layer_projection_norm": "per_layer_proj_norm",
}
NO_TOKENIZER = {"tokenizer.ggml.model": "none"}


def run_llama_cpp(tool, *arguments):
    """Skips the test if llama.cpp is not installed."""
    if not shutil.which(tool):
        pytest.skip(f"llama.cpp's {tool} is not on the PATH")
    command = [tool, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=600, check=True)


def write_gguf(path, metadata, tensors, **options):
    """A tensor is an array of floats, or (bytes, type, shape). `options` go to GGUFWriter."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"], **options)
    for key, value in metadata.items():
        if isinstance(value, list):
            writer.add_array(key, value)
        elif key != "general.architecture":
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[0].view(np.int8), raw_dtype=tensor[1], raw_shape=tensor[2])
        else:
            writer.add_tensor(name, np.ascontiguousarray(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rope_settings(config, head_dim):
    by_type = config["rope_parameters"]
    rope = by_type.get("full_attention", by_type)
    share = 1 if rope["rope_type"] == "proportional" else rope.get("partial_rotary_factor", 1)
    settings = {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": int(head_dim * share)}
    if "sliding_attention" in by_type:
        settings["rope.freq_base_swa"] = float(by_type["sliding_attention"]["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        settings |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": float(rope["factor"])}
    if rope["rope_type"] == "yarn":
        settings["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    return settings


def settings_of(model, architecture):
    config = model.config.to_dict()
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    settings = {
        key: config[field]
        for key, fields in SETTINGS.items()
        for field in fields.split()
        if config.get(field) is not None
    }
    if "ssm.group_count" in settings:
        settings["ssm.inner_size"] = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        settings["full_attention_interval"] = config["full_attention_interval"]
        settings["rope.dimension_sections"] = [2, 1, 1, 0]
    if architecture == "gpt-oss":
        settings["expert_feed_forward_length"] = config["intermediate_size"]
    if architecture == "gemma4":
        layers = model.model.layers
        for key in ("attention.key_length", "attention.value_length"):
            settings |= {key: layers[-1].self_attn.head_dim, key + "_swa": config["head_dim"]}
        settings["rope.dimension_count_swa"] = config["head_dim"]
        settings["attention.sliding_window_pattern"] = [kind != "full_attention" for kind in config["layer_types"]]
        settings["feed_forward_length"] = [layer.mlp.up_proj.out_features for layer in layers]
        settings["attention.head_count_kv"] = [
            config["num_attention_heads"] // layer.self_attn.num_key_value_groups for layer in layers
        ]
    settings |= rope_settings(config, settings["attention.key_length"]) | {"vocab_size": config["vocab_size"]}
    return {f"{architecture}.{key}": value for key, value in settings.items()}


def frequency_divisors(model):
    rope = model.config.rope_parameters.get("full_attention", model.config.rope_parameters)
    if rope["rope_type"] not in ("llama3", "proportional"):
        return {}
    tables = model.model.rotary_emb
    scaled = tables.inv_freq if rope["rope_type"] == "llama3" else tables.full_attention_inv_freq
    plain = rope["rope_theta"] ** -(torch.arange(len(scaled)) / len(scaled))
    return {"rope_freqs.weight": (plain / scaled).clamp(max=1e30)}


def swap_runs(tensor, outer, inner, start=0):
    """From row `start` on, the rows are runs [outer, inner], which become [inner, outer]."""
    rest = tensor[start:]
    return torch.cat([tensor[:start], rest.reshape(outer, inner, -1).transpose(0, 1).reshape(rest.shape)])


def delta_tensors(name, tensor, config):
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    if "qkvz" in name:
        widths = [config.linear_key_head_dim] * 2 + [config.linear_value_head_dim * values // keys] * 2
        *qkv, z = (part.flatten(0, 1) for part in tensor.view(keys, sum(widths), -1).split(widths, 1))
        return {name.replace("qkvz", "qkv"): torch.cat(qkv), name.replace("qkvz", "z"): z}
    tensor = -tensor.exp() if "A_log" in name else tensor.squeeze()
    if config.model_type == "qwen3_next" or "norm" in name:
        return {name: tensor}
    if "out_proj" in name:
        return {name: swap_runs(tensor.T, keys, values // keys).T}
    start = 2 * keys * config.linear_key_head_dim if "qkv" in name or "conv1d" in name else 0
    return {name: swap_runs(tensor, keys, values // keys, start)}


def expert_tensors(name, tensor, is_gpt_oss):
    stem = name.removesuffix("_bias")
    ending = ".weight" if stem == name else ".bias"
    tensor = tensor.transpose(1, 2) if is_gpt_oss and stem == name else tensor
    if "down" in name:
        return {stem + ending: tensor}
    gate, up = (tensor[:, ::2], tensor[:, 1::2]) if is_gpt_oss else tensor.chunk(2, 1)
    return {stem.replace("gate_up", "gate") + ending: gate, stem.replace("gate_up", "up") + ending: up}


def converted(name, tensor, config, architecture):
    if "linear_attn" in name:
        return delta_tensors(name, tensor, config)
    if "mlp.experts" in name:
        return expert_tensors(name, tensor, architecture == "gpt-oss")
    if architecture == "llama" and re.search(r"\.[qk]_proj", name):
        heads = tensor.chunk(config.num_attention_heads if "q_proj" in name else config.num_key_value_heads)
        return {name: torch.cat([swap_runs(head, 2, len(head) // 2) for head in heads])}
    adds_one = name.endswith("norm.weight") and architecture.startswith(("gemma3", "qwen35", "qwen3next"))
    return {name: tensor + 1 if adds_one else tensor.squeeze(0) if "shared_expert_gate" in name else tensor}


def stored_name(name, architecture, layers):
    layer, stem, ending = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.*?)(\.weight|\.bias|)", name).groups()
    if stem in NEWER_NAMES:
        return (f"blk.{layer}." if layer else "") + NEWER_NAMES[stem] + ending
    if stem == "post_attention_layernorm" and architecture not in ("llama", "qwen2", "qwen3", "qwen3moe"):
        return f"blk.{layer}.post_attention_norm.weight"
    tables = (gguf.TensorNameMap(each, layers) for each in (gguf.MODEL_ARCH.QWEN2MOE, gguf.MODEL_ARCH.GEMMA3))
    return next(filter(None, (table.get_name(name, [ending]) for table in tables)))


def contents_of(folder):
    """The metadata and the f32 tensors of a checkpoint's GGUF file, which has no tokenizer."""
    model = load_model(folder)
    architecture = ARCHITECTURES[model.config.model_type]
    tensors = frequency_divisors(model)
    for name, tensor in model.state_dict().items():
        if name != "lm_head.weight" or not model.config.tie_word_embeddings:
            for part, values in converted(name, tensor, model.config, architecture).items():
                tensors[stored_name(part, architecture, model.config.num_hidden_layers)] = values
    metadata = {"general.architecture": architecture, **settings_of(model, architecture), **NO_TOKENIZER}
    return metadata, {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
