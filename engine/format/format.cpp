#include "engine/format/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "engine/support/resources.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

Quantizer readQuantizer(const nlohmann::json& row) {
    static const std::map<std::string, Element> elements{
        {"f32", Element::F32},   {"f16", Element::F16},   {"bf16", Element::Bf16}, {"e4m3", Element::E4m3},
        {"e5m2", Element::E5m2}, {"int8", Element::Int8}, {"int5", Element::Int5}, {"int4", Element::Int4}};
    static const std::map<std::string, ScaleRule> rules{{"none", ScaleRule::None},
                                                        {"absmax", ScaleRule::AbsMax},
                                                        {"signed_extreme", ScaleRule::SignedExtreme},
                                                        {"minmax", ScaleRule::MinMax}};
    static const std::map<std::string, Rounding> roundings{{"half_away", Rounding::HalfAway},
                                                           {"add_half_away", Rounding::AddHalfAway},
                                                           {"add_half_up", Rounding::AddHalfUp},
                                                           {"fused_add_half_up", Rounding::FusedAddHalfUp}};
    static const std::map<std::string, Scalar> scaleTypes{{"f32", Scalar::F32}, {"f16", Scalar::F16}};
    return {.element = elements.at(row.at("element")),
            .rule = rules.at(row.value("rule", "none")),
            .rounding = roundings.at(row.value("rounding", "half_away")),
            .scaleType = scaleTypes.at(row.value("scale", "f32")),
            .groupSize = row.value("group", 0),
            .scaleFloor = row.value("floor", 0.0F)};
}

bool fits(const Quantizer& quantizer, int headDim) {
    return quantizer.groupSize == 0 || headDim % quantizer.groupSize == 0;
}

template <typename Predicate>
std::vector<std::string> presetNames(Predicate wanted) {
    std::vector<std::string> names;
    for (const Preset& preset : presets()) {
        if (wanted(preset.quantizer)) names.push_back(preset.name);
    }
    return names;
}

Quantizer findPreset(std::string_view name) {
    const auto found = std::ranges::find(presets(), name, &Preset::name);
    if (found != presets().end()) return found->quantizer;
    throw InputError("There is no format '{}'. Did you mean '{}'? 'kvscope-cli formats' lists them all.", name,
                     nearestName(name, presetNames([](const Quantizer&) { return true; })));
}

}  // namespace

std::span<const Preset> presets() {
    static const std::vector<Preset> table = [] {
        std::vector<Preset> rows;
        for (const auto& row : parseJson(resources::presets(), "presets.json")) {
            rows.push_back({row.at("name"), row.at("about"), readQuantizer(row)});
        }
        return rows;
    }();
    return table;
}

Format parseFormat(std::string_view typed) {
    std::string name = lowerCase(typed);
    std::erase(name, ' ');
    if (name.find_first_of("=,") == std::string::npos) {
        const Quantizer both = findPreset(name);
        return {std::string(typed), {both, both}};
    }
    const size_t comma = name.find(',');
    std::string keys = name.substr(0, comma);
    std::string values = comma == std::string::npos ? "" : name.substr(comma + 1);
    if (keys.starts_with("v=")) keys.swap(values);
    if (!keys.starts_with("k=") || !values.starts_with("v=") || std::ranges::count(name, ',') != 1) {
        throw InputError(
            "Cannot read the format '{}'. Set K and V apart as in 'k=q8_0,v=q4_0', and give each format its own "
            "--format.",
            typed);
    }
    return {std::string(typed), {findPreset(keys.substr(2)), findPreset(values.substr(2))}};
}

PageLayout layoutOf(const Format& format, int heads, int headDim, int pageTokens) {
    if (headDim % headDimMultiple != 0 || headDim > largestHeadDim) {
        throw InputError("The head size is {}. KVScope's kernels take multiples of {} up to {}; use such a model.",
                         headDim, headDimMultiple, largestHeadDim);
    }
    for (const Quantizer& side : format.sides) {
        if (fits(side, headDim)) continue;
        const auto fitting = presetNames([&](const Quantizer& other) { return fits(other, headDim); });
        throw InputError("{} scales groups of {} channels, which do not divide the head size of {}. These fit: {}.",
                         format.name, side.groupSize, headDim, fmt::join(fitting, ", "));
    }
    return makePageLayout(format.sides[Keys], format.sides[Values], heads, headDim, pageTokens);
}

double bitsPerValue(const Quantizer& quantizer, int headDim) {
    const int groupSize = quantizer.groupSize == 0 ? headDim : quantizer.groupSize;
    return bitsOf(quantizer.element) + 8.0 * scaleBytesPerGroup(quantizer) / groupSize;
}

}  // namespace kvscope
