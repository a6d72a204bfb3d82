#include "engine/checkpoint/given_scales.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <span>

#include "engine/checkpoint/scale_names.h"

namespace kvscope {
namespace {

struct NamedScale {
    std::string name;  // without the prefix
    std::vector<float> values;

    bool isUsable() const {
        return !values.empty() && std::ranges::all_of(values, [](float x) { return x > 0 && std::isfinite(x); });
    }
    // vLLM's parameters start at -1, and some exports save them so.
    bool isUnset() const { return values.empty() || (values.size() == 1 && values[0] < 0); }
};

NamedScale firstOf(const ScaleLookup& lookUp, const std::string& prefix, std::span<const char* const> names) {
    NamedScale first;
    for (const char* name : names) {
        auto values = lookUp(prefix + name);
        if (values && first.name.empty()) first = {name, std::move(*values)};
    }
    return first;
}

// Empty if there is none.
std::string faultOf(const NamedScale& scale, const std::string& prefix, int heads) {
    if (scale.isUnset()) return {};
    constexpr std::string_view advice = "Calibrate the checkpoint again, or use a format that reads no scales from it.";
    if (!scale.isUsable()) {
        return std::format("The checkpoint's {}{} is not a positive, finite number. {}", prefix, scale.name, advice);
    }
    if (scale.values.size() == 1 || std::ssize(scale.values) == heads) return {};
    return std::format("The checkpoint's {}{} has {} values, and not one or one for each of the {} heads. {}", prefix,
                       scale.name, scale.values.size(), heads, advice);
}

std::vector<float> largestOfEachKvHead(const std::vector<float>& ofQueryHeads, int kvHeads) {
    std::vector<float> largest(kvHeads);
    const size_t sharing = ofQueryHeads.size() / kvHeads;
    for (size_t head = 0; head < ofQueryHeads.size(); ++head) {
        largest[head / sharing] = std::max(largest[head / sharing], ofQueryHeads[head]);
    }
    return largest;
}

}  // namespace

GivenScales readGivenScales(const ScaleLookup& lookUp, const std::string& prefix, const LayerDescription& layer) {
    const NamedScale keys = firstOf(lookUp, prefix, keyScaleNames);
    const NamedScale values = firstOf(lookUp, prefix, valueScaleNames);
    const NamedScale queries = firstOf(lookUp, prefix, queryScaleNames);
    firstOf(lookUp, prefix, unreadScaleNames);

    GivenScales given;
    // vLLM passes over a Q scale that is not positive. Without one Q's is 1, although its log says that K's is taken.
    const std::string queryFault = queries.isUsable() ? faultOf(queries, prefix, layer.queryHeads) : "";
    for (const auto& fault :
         {queryFault, faultOf(values, prefix, layer.kvHeads), faultOf(keys, prefix, layer.kvHeads)}) {
        if (!fault.empty()) given.fault = fault;
    }
    if (!given.fault.empty()) return given;

    if (keys.isUsable() || values.isUsable()) {
        given.sides = {(keys.isUsable() ? keys : values).values, (values.isUsable() ? values : keys).values};
    }
    if (queries.isUsable()) {
        given.queries =
            queries.values.size() == 1 ? queries.values : largestOfEachKvHead(queries.values, layer.kvHeads);
    }
    const bool isPair = keys.name == "k_scale" && values.name == "v_scale" && values.isUsable();
    const bool isShared = keys.name == "kv_scale" && !values.isUsable();
    given.readByTgi = (isPair || isShared) && keys.isUsable() && keys.values.size() == 1 && values.values.size() <= 1;
    return given;
}

}  // namespace kvscope
