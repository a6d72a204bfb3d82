#include "engine/gguf/tensor_places.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/gguf/model_config.h"

namespace kvscope {
namespace {

using enum TensorPlace::Change;

// A name matches with or without ".weight" or ".bias" after it. Of several rows, the first that the file has counts.
struct Spelling {
    std::string_view theirs;
    std::string_view stored;
    TensorPlace::Change change = None;
};

constexpr auto modelSpellings = std::to_array<Spelling>({
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"model.embed_tokens_per_layer", "per_layer_token_embd"},
    {"model.per_layer_model_projection", "per_layer_model_proj"},
    {"model.per_layer_projection_norm", "per_layer_proj_norm"},
});

constexpr auto layerSpellings = std::to_array<Spelling>({
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},

    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_ba", FirstOfGroups},
    {"linear_attn.in_proj_a", "ssm_ba", SecondOfGroups},
    {"linear_attn.in_proj_qkvz", "ssm_in"},
    {"linear_attn.in_proj_ba", "ssm_ba"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a", NegatedPower},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},

    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},

    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
});

constexpr auto expertSpellings = std::to_array<Spelling>({
    {"gate_proj", "ffn_gate_exps"},
    {"up_proj", "ffn_up_exps"},
    {"down_proj", "ffn_down_exps"},
    {"gate_proj", "ffn_gate_up_exps", FirstOfGroups},
    {"up_proj", "ffn_gate_up_exps", SecondOfGroups},
});

// Takes "PREFIX12." off the name's start and gives 12; -1 if it does not start so.
int takeNumbered(std::string_view& name, std::string_view prefix) {
    if (!name.starts_with(prefix)) return -1;
    int number = -1;
    const char* end = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number).ptr;
    if (number >= 0) name.remove_prefix(std::min<size_t>(end + 1 - name.data(), name.size()));
    return number;
}

std::optional<TensorPlace> firstStored(const GgufHeader& header, std::span<const Spelling> spellings,
                                       std::string_view prefix, std::string_view name) {
    for (const Spelling& spelling : spellings) {
        if (!name.starts_with(spelling.theirs)) continue;
        const std::string_view ending = name.substr(spelling.theirs.size());
        if (!ending.empty() && ending != ".weight" && ending != ".bias") continue;
        std::string stored = std::format("{}{}{}", prefix, spelling.stored, ending);
        if (header.tensors.contains(stored)) return TensorPlace{std::move(stored), spelling.change};
    }
    return {};
}

}  // namespace

std::optional<TensorPlace> placeOf(const GgufHeader& header, std::string_view name) {
    const int layer = takeNumbered(name, "model.layers.");
    if (layer < 0) return firstStored(header, modelSpellings, {}, name);
    const std::string prefix = std::format("blk.{}.", layer);
    const int expert = takeNumbered(name, name.starts_with("mlp.") ? "mlp.experts." : "experts.");
    std::optional<TensorPlace> place = expert < 0 ? firstStored(header, layerSpellings, prefix, name)
                                                  : firstStored(header, expertSpellings, prefix, name);
    if (!place) return {};
    place->expert = expert;

    if (name.starts_with("linear_attn."))
        place->groups = header.metadata.whole(std::format("{}.ssm.group_count", architectureOf(header.metadata)));
    return place;
}

}  // namespace kvscope
