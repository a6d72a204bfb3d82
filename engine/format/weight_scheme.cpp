#include "engine/format/weight_scheme.h"

#include <algorithm>
#include <format>
#include <utility>

#include "engine/format/format_parser.h"
#include "engine/format/typed_values.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

std::string_view weightTypeName(WeightType type) {
    return split(weightTypeNames, '|')[std::to_underlying(type)];
}

std::string weightTermsOf(std::string_view scheme) {
    const std::string text = plainSpelling(scheme);
    std::string terms;
    for (const std::string_view part : split(text, ',')) {
        const size_t equals = part.find('=');
        const std::string_view key = part.substr(0, equals);
        if (equals == std::string_view::npos) {
            terms += std::format("+weights={}", part);
        } else if (key == "attention" || key == "mlp") {
            terms += std::format("+{}_weights{}", key, part.substr(equals));
        } else if (key == "group") {
            terms += std::format("+weight_{}", part);
        } else {
            throw InputError(
                "Cannot read the weights '{:.80}'. Write them as in w4a16, or attention=w8a8,mlp=w4a8,group=64.",
                scheme);
        }
    }
    return terms;
}

}  // namespace

LinearPrecision WeightScheme::precisionOf(WeightType type) const {
    using enum RoundedType;
    switch (type) {
    case WeightType::W8A16:
        return {{Int8}};
    case WeightType::W4A16:
        return {{Int4, group}};
    case WeightType::W8A8:
        return {{Int8}, {Int8}};
    case WeightType::W4A8:
        return {{Int4, group}, {Int8}};
    case WeightType::Fp8:
        return {{Fp8}, {Fp8}};
    default:
        return {.declaredInputs = type == WeightType::Checkpoint};
    }
}

std::string WeightScheme::text() const {
    std::vector<std::string> parts;
    if (attention == mlp && rounds()) parts.emplace_back(weightTypeName(mlp));
    for (const auto& [type, place] : {std::pair(attention, "attention"), {mlp, "MLP"}}) {
        if (attention != mlp && type != WeightType::AsStored)
            parts.push_back(std::format("{} in {}", weightTypeName(type), place));
    }
    if (hasGroups() && group != usualGroup) parts.push_back(std::format("groups of {}", group));
    return joined(parts, ", ");
}

std::string cacheNameOf(std::string_view format) {
    std::string name = plainSpelling(format);
    if (isPlanFile(name)) return std::string(format);
    for (size_t start = name.find('+'); start != std::string::npos; start = name.find('+', start)) {
        const size_t end = std::min(name.find_first_of("+,", start + 1), name.size());
        if (std::string_view(name).substr(start, end - start).contains("weight")) {
            name.erase(start, end - start);
        } else {
            start = end;
        }
    }
    return name;
}

std::vector<std::string> crossedWithWeights(std::vector<std::string> formats, std::string_view reference,
                                            const std::vector<std::string>& schemes) {
    std::vector<std::string> caches{cacheNameOf(reference)};
    std::ranges::transform(formats, std::back_inserter(caches), cacheNameOf);
    for (const std::string& scheme : schemes) {
        for (const std::string& cache : caches) {
            if (isPlanFile(cache)) {
                throw InputError("{} is a plan, which sets its own weights. Add +weights= to its \"format\".", cache);
            }
            const std::string name = cache + weightTermsOf(scheme);
            if (!std::ranges::contains(formats, name)) formats.push_back(name);
        }
    }
    return formats;
}

}  // namespace kvscope
