#include "engine/checkpoint/packed_size.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "engine/checkpoint/parameter_count.h"

namespace kvscope {
namespace {

double bytesPerPackedWeight(const PackingRule& rule) {
    if (rule.blockColumns == 0) return static_cast<double>(rule.bits) / CHAR_BIT;
    const int scaleBits = rule.isFloat && rule.bits == 4 ? 8 : 16;
    const double sharing = static_cast<double>(rule.blockRows) * rule.blockColumns;
    return (rule.bits + (scaleBits + (rule.hasZeroPoints ? rule.bits : 0)) / sharing) / CHAR_BIT;
}

}  // namespace

double estimateBytesPerWeight(const ModelDescription& model, const WeightQuantization& quantization) {
    if (quantization.rules.empty()) return 0;
    // What stays in the model's type: gpt-oss packs only its experts, and nobody the tables and the head.
    ModelDescription plain = model;
    plain.experts.size = 0;
    const int64_t tables = std::ssize(model.layers) * model.layerInputSize * model.layerInputVocabulary;
    const int64_t unpacked = quantization.method == WeightQuantization::Method::Mxfp4
                                 ? parameterCount(plain, plain.layers)
                                 : parameterCount(model, {}) + tables;
    const double share = static_cast<double>(unpacked) / static_cast<double>(parameterCount(model, model.layers));
    return share * bytesOf(model.type) +
           (1 - share) * std::ranges::max(quantization.rules | std::views::transform(bytesPerPackedWeight));
}

}  // namespace kvscope
