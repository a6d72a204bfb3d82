#include "engine/checkpoint/families.h"

#include <algorithm>
#include <array>
#include <format>

#include "engine/checkpoint/family_traits.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr Trait always{.always = true};
constexpr Trait attentionBias{.key = "attention_bias"};

constexpr Family mistral(std::string_view name) {
    return {.name = name,
            .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096,
                "eos_token_id": 2})",
            .pattern = LayerPattern::AllSlide};
}

using TraitReader = decltype(Family::readTraits);

// Each query and key head is normed.
constexpr Family normedHeads(std::string_view name, LayerPattern pattern, TraitReader traits,
                             std::string_view defaults) {
    return {.name = name,
            .defaults = defaults,
            .qkvBias = attentionBias,
            .outputBias = attentionBias,
            .headNorms = true,
            .pattern = pattern,
            .partialRope = pattern == LayerPattern::MostRecur,
            .readTraits = traits};
}

constexpr Family gemma3(std::string_view name, TraitReader traits, std::string_view defaults) {
    Family family = normedHeads(name, LayerPattern::MostSlide, traits, defaults);
    family.periodKey = "sliding_window_pattern";
    family.activationKey = "hidden_activation";
    family.ropeByLayerType = true;
    return family;
}

constexpr Family gemma4(std::string_view name, std::string_view defaults) {
    Family family = gemma3(name, readGemma4, defaults);
    family.endsInFullLayer = true;
    return family;
}

constexpr std::array families{
    Family{.name = "llama",
           .defaults = R"({"max_position_embeddings": 2048, "eos_token_id": 2})",
           .qkvBias = attentionBias,
           .outputBias = attentionBias,
           .mlpBias = {.key = "mlp_bias"}},
    mistral("mistral"),
    mistral("ministral"),
    Family{.name = "mixtral",
           .defaults = R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
               "rope_theta": 1e6, "eos_token_id": 2, "num_local_experts": 8, "num_experts": null,
               "num_experts_per_tok": 2})",
           .pattern = LayerPattern::AllSlide,
           .readTraits = readMixtral},
    Family{.name = "qwen2",
           .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096})",
           .qkvBias = always,
           .pattern = LayerPattern::UpperSlideIfAsked},
    normedHeads("qwen3", LayerPattern::UpperSlideIfAsked, nullptr,
                R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
                    "sliding_window": 4096})"),
    normedHeads("qwen3_moe", LayerPattern::AllSlideIfAsked, readQwen3Moe,
                R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
                    "intermediate_size": 6144, "num_experts": 128, "num_local_experts": null, "num_experts_per_tok": 8,
                    "moe_intermediate_size": 768, "norm_topk_prob": false})"),
    // The authors' code takes the block and the mask token as arguments, so published configs may lack them.
    normedHeads("sdar", LayerPattern::None, readSdar,
                R"({"num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768, "block_size": 4,
                    "mask_token_id": 151669})"),
    normedHeads("sdar_moe", LayerPattern::None, readSdarMoe,
                R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "intermediate_size": 6144,
                    "num_experts": 128, "num_local_experts": null, "num_experts_per_tok": 8,
                    "moe_intermediate_size": 768, "norm_topk_prob": false, "block_size": 4, "mask_token_id": 151669})"),
    Family{.name = "fast_dllm_qwen",
           .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "bd_size": 32,
               "mask_token_id": 151665})",
           .qkvBias = always,
           .readTraits = readFastDllm},
    normedHeads("qwen3_next", LayerPattern::MostRecur, readQwen3Next,
                R"({"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
                    "partial_rotary_factor": 0.25, "full_attention_interval": 4, "intermediate_size": 5632,
                    "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
                    "shared_expert_intermediate_size": 512, "norm_topk_prob": true})"),
    normedHeads("qwen3_5_text", LayerPattern::MostRecur, readQwenHybrid,
                R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
                    "partial_rotary_factor": 0.25, "full_attention_interval": 4})"),
    normedHeads("qwen3_5_moe_text", LayerPattern::MostRecur, readQwen35Moe,
                R"({"num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
                    "partial_rotary_factor": 0.25, "full_attention_interval": 4, "intermediate_size": 512,
                    "num_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 512,
                    "shared_expert_intermediate_size": 512})"),
    // The published configs of its multimodal models give only what differs from these. Transformers reads
    // attn_logit_softcapping, but does not apply it.
    gemma3("gemma3_text", readGemma3,
           R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
               "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
               "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "eos_token_id": 1,
               "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6,
               "final_logit_softcapping": null, "attn_logit_softcapping": null})"),
    gemma4("gemma4_text",
           R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072, "sliding_window": 512,
               "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "eos_token_id": 1,
               "sliding_window_pattern": 6, "final_logit_softcapping": null, "use_bidirectional_attention": null,
               "per_layer_config": null, "num_kv_shared_layers": 0, "num_experts": null,
               "hidden_size_per_layer_input": 256, "rope_parameters": {"full_attention":
               {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"),
    gemma4("gemma4_unified_text",
           R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 262144, "sliding_window": 1024,
               "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "eos_token_id": 1,
               "sliding_window_pattern": 6, "final_logit_softcapping": null, "use_bidirectional_attention": null,
               "per_layer_config": null, "num_kv_shared_layers": 0, "rope_parameters": {"full_attention":
               {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"),
    Family{.name = "gpt_oss",
           .defaults = R"({"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
               "rms_norm_eps": 1e-5, "attention_bias": true, "sliding_window": 128, "full_attention_interval": 2,
               "num_local_experts": 128, "num_experts": null, "num_experts_per_tok": 4, "rope_theta": 150000,
               "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
               "original_max_position_embeddings": 4096}})",
           .qkvBias = attentionBias,
           .outputBias = attentionBias,
           .pattern = LayerPattern::MostSlide,
           .readTraits = readGptOss},
    // Their readers replace the heads.
    Family{.name = "deepseek_v2",
           .defaults = R"({"head_dim": 64, "max_position_embeddings": 2048, "eos_token_id": 2, "q_lora_rank": 1536,
               "n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407, "scoring_func": "softmax",
               "first_k_dense_replace": 0, "routed_scaling_factor": 1, "topk_method": "greedy",
               "norm_topk_prob": false})",
           .readTraits = readDeepseekV2},
    Family{.name = "deepseek_v3",
           .defaults = R"({"head_dim": 64, "max_position_embeddings": 4096, "eos_token_id": 1, "q_lora_rank": 1536,
               "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048, "scoring_func": "sigmoid",
               "first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "topk_method": "noaux_tc",
               "norm_topk_prob": true, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4})",
           .readTraits = readDeepseekV3},
};

// Models that run a text through their text_config's model unchanged, and that one's type unless it names another.
constexpr auto multimodalTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
    {"gemma3", "gemma3_text"},
    {"gemma4", "gemma4_text"},
    {"gemma4_unified", "gemma4_unified_text"},
    {"mistral3", "mistral"},
});

struct Unimplemented {
    const char* key;
    std::string_view neutral = "null";  // the JSON value at which it changes nothing; null always counts as such
};

// Besides transformers' own options, these are the ones that relatives of Llama add while keeping its model_type.
constexpr auto unimplemented = std::to_array<Unimplemented>({
    {"per_layer_config", "{}"},
    {"hidden_activation", R"("silu")"},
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

const Family& familyNamed(const std::string& type, const ConfigFields& config) {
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

}  // namespace

TextModel textModelOf(const ConfigFields& file) {
    std::string type = file.text("model_type");
    const auto* wrapper = std::ranges::find(multimodalTypes, lowerCase(type), [](auto& types) { return types.first; });
    const bool isMultimodal = wrapper != multimodalTypes.end();
    const bool isNested = isMultimodal && file.has("text_config");
    const ConfigFields config = isNested ? file.object("text_config") : file;
    if (isMultimodal) type = wrapper->second;
    if (isNested) type = config.text("model_type", type);
    const Family& family = familyNamed(type, config);

    const nlohmann::json implemented = parseJson(family.defaults, family.name);
    for (const auto& [key, neutral] : unimplemented) {
        if (config.has(key) && !config.equals(key, neutral) && !implemented.contains(key))
            config.refuseOption(key, "Use a model without this option.");
    }
    return {family, config.withDefaults(family.defaults)};
}

}  // namespace kvscope
