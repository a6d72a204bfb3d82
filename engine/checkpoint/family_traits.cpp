#include "engine/checkpoint/family_traits.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <format>
#include <ranges>

#include "engine/checkpoint/layer_config.h"

namespace kvscope {
namespace {

// Every layer has experts, in place of its MLP and of that one's size.
void readExpertsOnly(const ConfigFields& config, ModelDescription& model) {
    const char* const countKey = config.has("num_experts") ? "num_experts" : "num_local_experts";
    model.experts.routing = readRouting(config, countKey, "num_experts_per_tok");
    model.experts.size = model.intermediateSize;
    for (LayerDescription& layer : model.layers) {
        layer.hasExperts = true;
        layer.mlpSize = 0;
    }
}

void readQwenExperts(const ConfigFields& config, ModelDescription& model, int sharedSize) {
    const char* const countKey = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
    if (config.equals(countKey, "0")) return;
    model.experts = {.routing = readRouting(config, countKey, "num_experts_per_tok"),
                     .size = config.whole("moe_intermediate_size", 1, largestIntermediateSize),
                     .shared = sharedSize > 0 ? SharedExpert::Gated : SharedExpert::Added};
    model.experts.routing.normalizes = config.flag("norm_topk_prob", true);
    const int step = config.whole("decoder_sparse_step", 1, mostLayers, 1);
    const std::vector<int> dense = config.wholes("mlp_only_layers");
    for (const auto [index, layer] : std::views::enumerate(model.layers)) {
        layer.hasExperts = (index + 1) % step == 0 && !std::ranges::contains(dense, index);
        if (layer.hasExperts) layer.mlpSize = sharedSize;
    }
}

void readHybridWithExperts(const ConfigFields& config, ModelDescription& model) {
    readQwenHybrid(config, model);
    readQwenExperts(config, model, config.whole("shared_expert_intermediate_size", 1, largestIntermediateSize));
}

void readDiffusion(const ConfigFields& config, ModelDescription& model, const char* blockKey) {
    model.diffusionBlock = config.whole(blockKey, 4, 128);
    if (!std::has_single_bit(static_cast<unsigned>(model.diffusionBlock)))
        config.refuseValue(blockKey, "a power of two");
    model.maskToken = config.whole("mask_token_id", 0, model.vocabularySize - 1);
}

void readGemma(const ConfigFields& config, ModelDescription& model, float scoreScale) {
    model.outputNorms = true;
    model.embeddingScale = std::sqrt(static_cast<float>(model.hiddenSize));
    if (const char* const key = "final_logit_softcapping"; config.has(key))
        model.logitCap = static_cast<float>(config.number(key, 1e-3, 1e4));
    for (LayerDescription& layer : model.layers) layer.scale = scoreScale;
}

// Transformers saves the global layers' heads by layer number. The published configs name them once.
void readGlobalHeads(const ConfigFields& config, std::vector<LayerDescription>& layers) {
    const bool keysAreValues = config.flag("attention_k_eq_v", false);
    for (LayerDescription& layer : layers) {
        if (layer.window > 0) continue;
        layer.keysAreValues = keysAreValues;
        if (config.has("per_layer_config")) continue;
        layer.headDim = readHeadDim(config, "global_head_dim", 512);
        if (keysAreValues)
            layer.kvHeads = readKvHeads(config, "num_global_key_value_heads", layer.queryHeads, layer.kvHeads);
    }
    const ConfigFields byLayer = config.object("per_layer_config");
    for (const std::string& number : byLayer.keys()) {
        size_t index = layers.size();
        const char* end = std::from_chars(number.data(), number.data() + number.size(), index).ptr;
        if (end != number.data() + number.size() || index >= layers.size())
            config.refuseValue("per_layer_config", std::format("an object of layer numbers below {}", layers.size()));
        const ConfigFields own = byLayer.object(number);
        for (const std::string& key : own.keys()) {
            if (key != "head_dim" && key != "num_key_value_heads")
                own.refuseOption(key, "Use a model whose layers differ only in head_dim and num_key_value_heads.");
        }
        LayerDescription& layer = layers[index];
        layer.headDim = readHeadDim(own, "head_dim", layer.headDim);
        layer.kvHeads = readKvHeads(own, "num_key_value_heads", layer.queryHeads, layer.kvHeads);
    }
}

// Each of the last layers reads the cache of the last layer of its kind before them.
void readSharedCaches(const ConfigFields& config, std::vector<LayerDescription>& layers) {
    const char* const key = "num_kv_shared_layers";
    const auto count = static_cast<int>(layers.size());
    const int first = count - config.whole(key, 0, count - 1, 0);
    const int widening = config.flag("use_double_wide_mlp", false) ? 2 : 1;
    for (LayerDescription& layer : std::span(layers).subspan(first)) {
        const auto found =
            std::ranges::find_last(std::span(layers).first(first), layer.window, &LayerDescription::window);
        if (found.empty() || found.front().headDim != layer.headDim || found.front().kvHeads != layer.kvHeads)
            config.refuseValue(key, "so few that each has an earlier layer of its kind and heads to read");
        layer.kvSource = static_cast<int>(&found.front() - layers.data());
        layer.mlpSize *= widening;
    }
}

}  // namespace

void readMixtral(const ConfigFields& config, ModelDescription& model) {
    readExpertsOnly(config, model);
    model.layout = TensorLayout::Mixtral;
}

void readGptOss(const ConfigFields& config, ModelDescription& model) {
    readExpertsOnly(config, model);
    model.layout = TensorLayout::GptOss;
    model.experts.biases = true;
    model.gating = {.activation = Activation::ClampedSilu,
                    .steepness = static_cast<float>(config.number("swiglu_alpha", 0, 1e4, 1.702)),
                    .limit = static_cast<float>(config.number("swiglu_limit", 0, 1e30, 7))};
    for (LayerDescription& layer : model.layers) layer.hasSinks = true;
}

void readQwen3Moe(const ConfigFields& config, ModelDescription& model) {
    readQwenExperts(config, model, 0);
}

void readSdar(const ConfigFields& config, ModelDescription& model) {
    readDiffusion(config, model, "block_size");
    model.predictsOwnToken = true;
}

void readSdarMoe(const ConfigFields& config, ModelDescription& model) {
    readQwen3Moe(config, model);
    readSdar(config, model);
}

void readFastDllm(const ConfigFields& config, ModelDescription& model) {
    readDiffusion(config, model, "bd_size");
}

void readQwenHybrid(const ConfigFields& config, ModelDescription& model) {
    model.gatedAttention = true;
    model.normsFromOne = true;
    if (model.gating.activation != Activation::Silu) config.refuseOption("hidden_act", "Use a model with \"silu\".");
    if (const char* const key = "attn_output_gate"; !config.flag(key, true))
        config.refuseOption(key, "Use a model whose attention is gated.");
    if (const char* const key = "output_gate_type"; config.text(key, "silu") != "silu" && config.text(key) != "swish")
        config.refuseOption(key, "Use a model with \"silu\".");
}

void readQwen3Next(const ConfigFields& config, ModelDescription& model) {
    readHybridWithExperts(config, model);
    model.layout = TensorLayout::Qwen3Next;
}

void readQwen35Moe(const ConfigFields& config, ModelDescription& model) {
    readHybridWithExperts(config, model);
    // Transformers would pass over this, and other engines would not.
    if (!model.experts.routing.normalizes) config.refuseOption("norm_topk_prob", "Use a model without this option.");
}

void readGemma3(const ConfigFields& config, ModelDescription& model) {
    readGemma(config, model, static_cast<float>(1 / std::sqrt(config.number("query_pre_attn_scalar", 1e-3, 1e6))));
    model.normsFromOne = true;
}

void readGemma4(const ConfigFields& config, ModelDescription& model) {
    if (const char* const key = "use_bidirectional_attention"; config.has(key) && !config.equals(key, "\"vision\""))
        config.refuseOption(key, "Use a model whose text is causal.");
    readGemma(config, model, 1);
    model.valueNorms = true;
    model.layerScales = true;
    readGlobalHeads(config, model.layers);
    readSharedCaches(config, model.layers);

    model.layerInputSize = config.whole("hidden_size_per_layer_input", 0, largestLayerInput, 0);
    if (model.layerInputSize > 0) {
        model.layerInputVocabulary =
            config.whole("vocab_size_per_layer_input", model.vocabularySize, largestVocabulary, 262144);
    }
    if (!config.flag("enable_moe_block", false)) return;
    model.experts = {.routing = readRouting(config, "num_experts", "top_k_experts"),
                     .size = config.whole("moe_intermediate_size", 1, largestIntermediateSize),
                     .shared = SharedExpert::NormedApart};
    for (LayerDescription& layer : model.layers) layer.hasExperts = true;
}

}  // namespace kvscope
