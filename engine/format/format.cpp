#include "engine/format/format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>

#include "engine/format/format_parser.h"
#include "engine/format/plan_file.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

bool divides(int part, int headDim) {
    return part == 0 || headDim % part == 0;
}

[[noreturn]] void refuseGroup(std::string_view formatName, int groupSize, int headDim) {
    std::vector<std::string> fitting;
    for (const int group : {16, 32, 64}) {
        if (divides(group, headDim)) fitting.push_back(std::format("+group={}", group));
    }
    fitting.emplace_back("+group=head");
    std::vector<std::string> others;
    for (const Preset& preset : presets()) {
        if (preset.engine != plainEngine) continue;
        if (divides(parseFormat(preset.name).usual.sides[Keys].quantizer.groupSize, headDim)) {
            others.push_back(preset.name);
        }
    }
    throw InputError("{} scales groups of {} values, which do not divide the head size of {}. These fit: {}; or {}.",
                     formatName, groupSize, headDim, joined(fitting, ", "), joined(others, ", "));
}

int rotationSize(const Hadamard& hadamard, std::string_view formatName, int headDim) {
    if (headDim % hadamard.headMultiple != 0) return 1;
    const int largest = 1 << std::countr_zero(static_cast<unsigned>(headDim));
    if (hadamard.size == Hadamard::largestThatDivides) return largest;
    const int size = hadamard.size == Hadamard::wholeHead ? headDim : hadamard.size;
    if (size <= largest) return size;
    throw InputError(
        "{} rotates {} channels at a time, but that must be a power of two that divides the head size of {}. Add "
        "+rotate={} or +rotate=off.",
        formatName, size, headDim, largest);
}

void fit(SideFormat& side, std::string_view formatName, int headDim, Scalar modelType) {
    Quantizer& quantizer = side.quantizer;
    if (!divides(quantizer.groupSize, headDim)) refuseGroup(formatName, quantizer.groupSize, headDim);
    side.hadamard.size = rotationSize(side.hadamard, formatName, headDim);
    if (side.elementOfModel && modelType != Scalar::Bf16) {
        quantizer.element = modelType == Scalar::F32 ? Element::F32 : Element::F16;
    }
    if (side.scaleTypeOfModel) quantizer.scaleType = scaleTypeOf(modelType);
    if (side.arithmeticOfModel) quantizer.arithmetic = modelType;
    if (side.normalLevels) {
        const double deviation = 1 / std::sqrt(quantizer.groupSize == 0 ? headDim : quantizer.groupSize);
        std::ranges::transform(*side.normalLevels, quantizer.levels,
                               [&](double level) { return static_cast<float>(level * deviation); });
    }
}

}  // namespace

std::vector<LayerFormat> Format::layers(int count) const {
    if (layerCount != 0 && layerCount != count) {
        throw InputError("{} lists {} layers, but the model has {}. Use a plan for this model.", name, layerCount,
                         count);
    }
    std::vector<LayerFormat> formats(count, usual);
    for (const int layer : skipped.among(count, name)) formats[layer] = unquantizedLayer();
    for (int layer = 0; layer < std::min(skippedEnds, count / 2); ++layer) {
        formats[layer] = formats[count - 1 - layer] = unquantizedLayer();
    }
    std::vector<const PlannedLayers*> setBy(count);
    for (const PlannedLayers& line : planned) {
        for (const int layer : line.layers.among(count, name)) {
            if (setBy[layer] != nullptr && setBy[layer]->format != line.format) {
                throw InputError("{} gives layer {} both {} and {}. Name each layer once.", name, layer,
                                 setBy[layer]->name, line.name);
            }
            setBy[layer] = &line;
            formats[layer] = line.format;
        }
    }
    return formats;
}

LayerFormat unquantizedLayer() {
    LayerFormat layer;
    for (SideFormat& side : layer.sides) side.elementOfModel = true;
    return layer;
}

bool isPlanFile(std::string_view typed) {
    return lowerCase(typed).ends_with(".json");
}

Format parseFormat(std::string_view typed) {
    return isPlanFile(typed) ? readPlan(std::string(typed)) : formatOf(typed, readSettings(typed));
}

void requireCacheOnly(const Format& format, std::string_view command) {
    if (!format.weights.rounds()) return;
    throw InputError(
        "{} also sets the weights, but {} deals only with the cache. Leave the weights out, or use compare.",
        format.name, command);
}

const Preset* presetOf(std::string_view typed) {
    const std::string name = plainSpelling(typed);
    const bool isKnown = std::ranges::count(presets(), name.substr(0, name.find('@')), &Preset::name) > 0;
    return isKnown && !isPlanFile(typed) && name.find('+') == std::string::npos ? &findPreset(name) : nullptr;
}

LayerFormat fitted(const LayerFormat& layer, std::string_view formatName, int headDim, Scalar modelType) {
    if (headDim <= 0 || headDim % headDimMultiple != 0 || (headDim > largestHeadDim && headDim != latentHeadDim)) {
        throw InputError("The head size is {}. KVScope's kernels take multiples of {} up to {}; use such a model.",
                         headDim, headDimMultiple, largestHeadDim);
    }
    LayerFormat result = layer;
    for (SideFormat& side : result.sides) fit(side, formatName, headDim, modelType);
    if (result.queries) fit(*result.queries, formatName, headDim, modelType);
    return result;
}

double bitsPerValue(const Quantizer& quantizer, int headDim) {
    const int groupSize = quantizer.groupSize == 0 ? headDim : quantizer.groupSize;
    return bitsOf(quantizer.element) + 8.0 * scaleBytesPerGroup(quantizer) / groupSize;
}

double bitsPerValue(const LayerFormat& layer, int headDim) {
    return (bitsPerValue(layer.sides[Keys].quantizer, headDim) + bitsPerValue(layer.sides[Values].quantizer, headDim)) /
           2;
}

}  // namespace kvscope
