#include "engine/checkpoint/families.h"

#include <array>
#include <format>

#include "engine/checkpoint/quantization_config.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr Trait always{.always = true};
constexpr Trait attentionBias{.key = "attention_bias"};

constexpr std::array families{
    Family{.name = "llama",
           .qkvBias = attentionBias,
           .outputBias = attentionBias,
           .mlpBias = {.key = "mlp_bias"},
           .defaultPositions = 2048,
           .defaultEndToken = 2},
    Family{.name = "mistral",
           .sliding = Sliding::AllLayers,
           .defaultKvHeads = 8,
           .defaultPositions = 131072,
           .defaultEndToken = 2},
    Family{.name = "ministral",
           .sliding = Sliding::AllLayers,
           .defaultKvHeads = 8,
           .defaultPositions = 131072,
           .defaultEndToken = 2},
    Family{.name = "qwen2",
           .qkvBias = always,
           .sliding = Sliding::UpperLayers,
           .defaultKvHeads = 32,
           .defaultPositions = 32768},
    Family{.name = "qwen3",
           .qkvBias = attentionBias,
           .outputBias = attentionBias,
           .headNorms = true,
           .sliding = Sliding::UpperLayers,
           .defaultKvHeads = 32,
           .defaultHeadDim = 128,
           .defaultPositions = 32768},
};

struct Unimplemented {
    const char* key;
    std::string_view neutral = "null";  // the JSON value at which it changes nothing; null always counts as such
};

// Besides transformers' own options, these are the ones that relatives of Llama add while keeping its model_type.
constexpr auto unimplemented = std::to_array<Unimplemented>({
    {"per_layer_config", "{}"},
    {"is_causal", "true"},
    {"use_bidirectional_attention", "false"},
    {"partial_rotary_factor", "1"},
    {"rotary_pct", "1"},
    {"rope_interleaved", "false"},
    {"rope_traditional", "false"},
    {"use_mrope", "false"},
    {"no_rope_layers"},
    {"alibi", "false"},
    {"attention_chunk_size"},
    {"dual_chunk_attention_config"},
    {"num_kv_shared_layers", "0"},
    {"attn_logit_softcapping"},
    {"final_logit_softcapping"},
    {"query_pre_attn_scalar"},
    {"llama_4_scaling"},
    {"clip_qkv"},
    {"use_qk_norm", "false"},
    {"attention_multiplier"},
    {"embedding_multiplier", "1"},
    {"residual_multiplier", "1"},
    {"logits_scaling", "1"},
    {"logit_scale", "1"},
    {"scale_emb", "1"},
    {"scale_depth"},
    {"num_experts", "0"},
    {"num_local_experts", "0"},
});

}  // namespace

const Family& familyOf(const ConfigFields& config) {
    const std::string type = config.text("model_type");
    std::vector<std::string> names;
    for (const Family& family : families) {
        if (family.name == lowerCase(type)) return family;
        names.emplace_back(family.name);
    }
    const std::string shown = std::format("{:.80}", type);
    throw InputError(
        "In {}, model_type '{}' is not a family that KVScope runs. The nearest is '{}'; use a model of {}.",
        config.source(), shown, nearestName(shown, names), joined(names, ", "));
}

void refuseUnimplementedOptions(const ConfigFields& config) {
    refuseQuantizedWeights(config);
    for (const auto& [key, neutral] : unimplemented) {
        if (config.has(key) && !config.equals(key, neutral))
            config.refuseOption(key, "Use a model without this option.");
    }
    for (const char* key : {"hidden_act", "hidden_activation"}) {
        const std::string activation = lowerCase(config.text(key, "silu"));
        if (activation != "silu" && activation != "swish") config.refuseOption(key, "Use a model with \"silu\".");
    }
}

}  // namespace kvscope
