#include "engine/checkpoint/model_description.h"

#include <format>

#include "engine/checkpoint/families.h"
#include "engine/checkpoint/rope.h"
#include "engine/support/wording.h"
#include "kernels/page_layout.h"

namespace kvscope {
namespace {

constexpr int largestHiddenSize = 1 << 17;
constexpr int largestIntermediateSize = 1 << 20;
constexpr int smallestVocabulary = 5;  // the five likeliest tokens are kept for each position
constexpr int largestVocabulary = 1 << 22;

constexpr int defaultWindow = 4096;
constexpr int defaultFullLayers = 28;
constexpr double defaultNormEpsilon = 1e-6;

LayerDescription readHeads(const ConfigFields& config, const Family& family, int hiddenSize) {
    const int queryHeads = config.whole("num_attention_heads", 1, mostHeads);
    // Null asks for as many as there are query heads; only a field that is left out gets the family's default.
    const char* const kvKey = "num_key_value_heads";
    const int kvHeads = config.whole(kvKey, 1, mostHeads,
                                     config.mentions(kvKey) ? queryHeads : family.defaultKvHeads.value_or(queryHeads));
    if (queryHeads % kvHeads != 0) {
        config.refuseValue(kvKey, std::format("a divisor of num_attention_heads ({})", queryHeads));
    }

    const std::string headSizes = std::format("a multiple of {} up to {}", headDimMultiple, largestHeadDim);
    const int headDim = config.whole("head_dim", headDimMultiple, largestHeadDim,
                                     family.defaultHeadDim.value_or(hiddenSize / queryHeads));
    const bool isDerived = !config.has("head_dim") && !family.defaultHeadDim;
    if (isDerived && (hiddenSize % (queryHeads * headDimMultiple) != 0 || headDim > largestHeadDim)) {
        config.refuseValue("hidden_size",
                           std::format("num_attention_heads ({}) times a head size that is {}", queryHeads, headSizes));
    }
    if (headDim % headDimMultiple != 0) config.refuseValue("head_dim", headSizes);
    return {.queryHeads = queryHeads, .kvHeads = kvHeads, .headDim = headDim};
}

// The window of the layers that slide; 0 if none may.
int readWindow(const ConfigFields& config, const Family& family, int positions) {
    const char* const key = "sliding_window";
    if (family.sliding != Sliding::AllLayers && !config.flag("use_sliding_window", family.sliding == Sliding::Never)) {
        return 0;
    }
    if (family.sliding != Sliding::Never) {
        return config.whole(key, 1, mostPositions, config.mentions(key) ? 0 : defaultWindow);
    }
    // Here transformers would drop old tokens from its cache but not from its mask, so no result is the right one.
    if (config.whole(key, 1, mostPositions, positions) < positions) {
        config.refuseOption(key, "Set it to null, or set model_type to \"mistral\" if the model does slide.");
    }
    return 0;
}

void assignWindows(std::vector<LayerDescription>& layers, const ConfigFields& config, const Family& family,
                   int window) {
    const char* const key = "layer_types";
    if (!config.has(key)) {
        const bool upperOnly = family.sliding == Sliding::UpperLayers && window > 0;
        const int first = upperOnly ? config.whole("max_window_layers", 0, mostPositions, defaultFullLayers) : 0;
        for (size_t index = first; index < layers.size(); ++index) layers[index].window = window;
        return;
    }
    const std::vector<std::string> types = config.texts(key);
    if (types.size() != layers.size()) {
        config.refuseValue(key, std::format("as long as num_hidden_layers ({})", layers.size()));
    }
    for (size_t index = 0; index < layers.size(); ++index) {
        if (types[index] == "full_attention") continue;
        if (types[index] != "sliding_attention") {
            config.refuseOption(
                key, std::format("Layer {} is '{:.80}'; use a model of full and sliding attention only.", index,
                                 types[index]));
        }
        if (window == 0) config.refuseValue(key, "all \"full_attention\" while no sliding_window is in use");
        layers[index].window = window;
    }
}

std::vector<int32_t> readEndTokens(const std::filesystem::path& folder, const ConfigFields& config,
                                   const Family& family) {
    const char* const key = "eos_token_id";
    if (const auto path = folder / "generation_config.json"; std::filesystem::exists(path)) {
        const ConfigFields generation(path);
        if (generation.has(key)) return generation.wholes(key);
    }
    if (!config.mentions(key) && family.defaultEndToken) return {*family.defaultEndToken};
    return config.wholes(key);
}

Scalar readType(const ConfigFields& config) {
    const std::string name = lowerCase(config.text("dtype", config.text("torch_dtype", "bfloat16")));
    if (name.ends_with("float32")) return Scalar::F32;
    return name == "float16" || name == "torch.float16" ? Scalar::F16 : Scalar::Bf16;
}

}  // namespace

ModelDescription readModelDescription(const std::filesystem::path& folder) {
    const ConfigFields config(folder / "config.json");
    const Family& family = familyOf(config);
    refuseUnimplementedOptions(config);

    ModelDescription model;
    model.family = family.name;
    model.hiddenSize = config.whole("hidden_size", 1, largestHiddenSize);
    model.intermediateSize = config.whole("intermediate_size", 1, largestIntermediateSize);
    model.vocabularySize = config.whole("vocab_size", smallestVocabulary, largestVocabulary);
    model.normEpsilon = static_cast<float>(config.number("rms_norm_eps", 0, 1, defaultNormEpsilon));
    model.tiedEmbeddings = config.flag("tie_word_embeddings", false);
    model.qkvBias = family.qkvBias.isOn(config);
    model.outputBias = family.outputBias.isOn(config);
    model.mlpBias = family.mlpBias.isOn(config);
    model.type = readType(config);
    model.headNorms = family.headNorms;
    model.endTokens = readEndTokens(folder, config, family);

    const LayerDescription heads = readHeads(config, family, model.hiddenSize);
    const int positions = config.whole("max_position_embeddings", 1, mostPositions, family.defaultPositions);
    ScaledRope scaled = readRope(config, heads.headDim, positions);
    model.trainedPositions = scaled.positions;
    model.ropes.push_back(std::move(scaled.rope));
    model.layers.assign(config.whole("num_hidden_layers", 1, mostLayers), heads);
    assignWindows(model.layers, config, family, readWindow(config, family, model.trainedPositions));
    return model;
}

}  // namespace kvscope
