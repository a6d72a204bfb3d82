#include "engine/checkpoint/layer_config.h"

#include <algorithm>
#include <format>

#include "engine/checkpoint/rope.h"
#include "kernels/layer_kernels.h"
#include "kernels/page_layout.h"

namespace kvscope {
namespace {

constexpr int defaultFullLayers = 28;
constexpr int mostTaps = 16;
constexpr int mostExperts = 4096;
constexpr int mostChosenExperts = 64;
constexpr const char* windowKey = "sliding_window";
constexpr const char* typesKey = "layer_types";

std::string headSizes() {
    return std::format("a multiple of {} up to {}", headDimMultiple, largestHeadDim);
}

LayerDescription readHeads(const ConfigFields& config, int hiddenSize) {
    const int queryHeads = config.whole("num_attention_heads", 1, mostHeads);
    const int kvHeads = readKvHeads(config, "num_key_value_heads", queryHeads, queryHeads);
    const int share = hiddenSize / queryHeads;
    if (!config.has("head_dim") && (hiddenSize % (queryHeads * headDimMultiple) != 0 || share > largestHeadDim)) {
        config.refuseValue("hidden_size", std::format("num_attention_heads ({}) times a head size that is {}",
                                                      queryHeads, headSizes()));
    }
    return {.queryHeads = queryHeads, .kvHeads = kvHeads, .headDim = readHeadDim(config, "head_dim", share)};
}

DeltaShape readDeltaShape(const ConfigFields& config) {
    const auto readDim = [&](const char* key) {
        const int size = config.whole(key, deltaDimMultiple, largestDeltaDim, 128);
        if (size % deltaDimMultiple != 0) config.refuseValue(key, std::format("a multiple of {}", deltaDimMultiple));
        return size;
    };
    const DeltaShape shape{.keyHeads = config.whole("linear_num_key_heads", 1, mostHeads, 16),
                           .valueHeads = config.whole("linear_num_value_heads", 1, mostHeads, 32),
                           .keyDim = readDim("linear_key_head_dim"),
                           .valueDim = readDim("linear_value_head_dim"),
                           .taps = config.whole("linear_conv_kernel_dim", 1, mostTaps, 4)};
    if (shape.valueHeads % shape.keyHeads != 0) {
        config.refuseValue("linear_num_value_heads",
                           std::format("a multiple of linear_num_key_heads ({})", shape.keyHeads));
    }
    return shape;
}

// The window of the layers that slide; 0 if none may.
int readWindow(const ConfigFields& config, LayerPattern pattern) {
    using enum LayerPattern;
    const bool asks = pattern == AllSlideIfAsked || pattern == UpperSlideIfAsked;
    if (pattern == None || pattern == MostRecur || (asks && !config.flag("use_sliding_window", false))) return 0;
    return config.whole(windowKey, 1, mostPositions, pattern == MostSlide ? std::nullopt : std::optional(0));
}

std::vector<bool> fullLayersByPattern(const ConfigFields& config, const Family& family, int count, int window) {
    using enum LayerPattern;
    std::vector<bool> areFull(count, window == 0);
    if (family.pattern == MostSlide || family.pattern == MostRecur) {
        const int period = config.whole(family.periodKey, 1, mostLayers);
        for (int index = 0; index < count; ++index) areFull[index] = (index + 1) % period == 0;
    } else if (family.pattern == UpperSlideIfAsked && window > 0) {
        const int first = config.whole("max_window_layers", 0, mostPositions, defaultFullLayers);
        std::fill_n(areFull.begin(), std::min(first, count), true);
    }
    return areFull;
}

std::vector<bool> fullLayersByType(const ConfigFields& config, bool recurs, int count, int window) {
    const std::vector<std::string> types = config.texts(typesKey);
    if (std::ssize(types) != count)
        config.refuseValue(typesKey, std::format("as long as num_hidden_layers ({})", count));
    const std::string other = recurs ? "linear" : "sliding";
    std::vector<bool> areFull;
    for (const std::string& type : types) {
        if (type != "full_attention" && type != other + "_attention") {
            config.refuseOption(typesKey,
                                std::format("Layer {} is '{:.80}'; use a model of full and {} attention only.",
                                            areFull.size(), type, other));
        }
        areFull.push_back(type == "full_attention");
        if (!areFull.back() && !recurs && window == 0)
            config.refuseValue(typesKey, "all \"full_attention\" while no sliding_window is in use");
    }
    return areFull;
}

}  // namespace

int readHeadDim(const ConfigFields& fields, const char* key, int fallback) {
    const int size = fields.whole(key, headDimMultiple, largestHeadDim, fallback);
    if (size % headDimMultiple != 0) fields.refuseValue(key, headSizes());
    return size;
}

int readKvHeads(const ConfigFields& fields, const char* key, int queryHeads, int fallback) {
    const int heads = fields.whole(key, 1, mostHeads, fallback);
    if (queryHeads % heads != 0)
        fields.refuseValue(key, std::format("a divisor of num_attention_heads ({})", queryHeads));
    return heads;
}

Routing readRouting(const ConfigFields& config, const char* countKey, const char* chosenKey) {
    const int experts = config.whole(countKey, 1, mostExperts);
    return {.experts = experts, .chosen = config.whole(chosenKey, 1, std::min(experts, mostChosenExperts))};
}

std::vector<LayerDescription> readLayers(const ConfigFields& config, const Family& family,
                                         const ModelDescription& model) {
    LayerDescription full = readHeads(config, model.hiddenSize);
    full.mlpSize = model.intermediateSize;
    const bool recurs = family.pattern == LayerPattern::MostRecur;
    LayerDescription other = recurs ? LayerDescription{.delta = readDeltaShape(config), .mlpSize = full.mlpSize} : full;
    other.window = readWindow(config, family.pattern);

    const int count = config.whole("num_hidden_layers", 1, mostLayers);
    std::vector<bool> areFull = config.has(typesKey) ? fullLayersByType(config, recurs, count, other.window)
                                                     : fullLayersByPattern(config, family, count, other.window);
    if (family.endsInFullLayer) areFull.back() = true;
    if (recurs && !std::ranges::contains(areFull, true)) {
        config.refuseValue(config.has(typesKey) ? typesKey : family.periodKey,
                           "such that a layer has full attention, or there is no KV cache to measure");
    }
    std::vector<LayerDescription> layers;
    for (const bool isFull : areFull) layers.push_back(isFull ? full : other);
    return layers;
}

// Transformers would drop old tokens from its cache but not from its mask, so no result is the right one.
void refuseStrayWindow(const ConfigFields& config, const Family& family, int positions) {
    if (family.pattern == LayerPattern::None && config.flag("use_sliding_window", true) &&
        config.whole(windowKey, 1, mostPositions, positions) < positions) {
        config.refuseOption(windowKey, "Set it to null, or set model_type to \"mistral\" if the model does slide.");
    }
}

}  // namespace kvscope
