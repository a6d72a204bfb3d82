#include "engine/format/format_rules.h"

#include <algorithm>
#include <span>

#include "engine/support/input_error.h"

// Each faultOf function gives the reason and the way out, or nothing.
namespace kvscope {
namespace {

std::string_view faultOfTable(const Quantizer& quantizer) {
    const auto levels = std::span(quantizer.levels).first(size_t{1} << bitsOf(quantizer.element));
    const auto lower = levels.first(levels.size() / 2);
    const auto rises = [](auto part) { return std::ranges::adjacent_find(part, std::greater_equal()) == part.end(); };
    const bool hasSignBit =
        rises(lower) && lower.front() == 0 && std::ranges::equal(lower, levels.last(lower.size()), {}, std::negate());
    if (!hasSignBit && !(rises(levels) && levels.back() > 0)) {
        return "a table needs levels that rise to above zero, or a half that rises from zero and then its negative. "
               "Give them with +levels";
    }
    const bool mapsToLowest = quantizer.rule == ScaleRule::SignedExtreme || quantizer.rule == ScaleRule::RefittedScale;
    if (mapsToLowest && !hasSignBit && levels.front() >= 0) return "this rule needs a negative level. Use rule=absmax";
    return {};
}

std::string_view faultOfQuantizer(const Quantizer& quantizer) {
    const ScaleRule rule = quantizer.rule;
    if (hasOffset(rule) && !isInteger(quantizer.element)) {
        return "minmax, int_zero, snapped and refit_zero are rules for integers. Use another element or rule";
    }
    if (rule >= ScaleRule::RefittedScale && !isTable(quantizer.element)) {
        return "refit_scale and the norms are rules for tables. Use another element or rule";
    }
    if (rule == ScaleRule::IntegerZero && (bitsOf(quantizer.element) > 4 || bytesOf(quantizer.scaleType) == 1)) {
        return "int_zero keeps the code of zero in four bits of a 16- or 32-bit scale. Use rule=minmax";
    }
    if (quantizer.scaleType == ScaleType::E8m0 && rule != ScaleRule::PowerOfTwo && rule != ScaleRule::None) {
        return "an e8m0 scale holds only a power of two. Use rule=pow2 or another scale_type";
    }
    return isTable(quantizer.element) ? faultOfTable(quantizer) : "";
}

std::string_view faultOfSide(const SideFormat& side) {
    const auto [moment, tokens] = side.timing;
    const int groupSize = side.quantizer.groupSize;
    if ((moment == Moment::Blocks || moment == Moment::Redo) && tokens == 0 && side.grouping == Grouping::Channels) {
        return "when=blocks and when=redo need a window. Set a residual above 0";
    }
    if (side.grouping != Grouping::Channels && groupSize == 0) {
        return "only a group of channels can be the whole head. Set a size, as in +group=32";
    }
    if (side.grouping == Grouping::Tokens && (moment != Moment::Blocks || tokens == 0 || tokens % groupSize != 0)) {
        return "a group of tokens is quantized whole. Use when=blocks, with a residual that is a multiple of the group";
    }
    if (side.grouping == Grouping::Strided && (moment != Moment::Redo || tokens == 0)) {
        return "strided groups change with the length, so all tokens are quantized together. Use when=redo, with a "
               "residual above 0";
    }
    if (side.headScale.followsData() && side.timing != Timing{}) {
        return "a scale that follows the data needs every token quantized on write. Leave out residual, start and "
               "when, or use another scale";
    }
    return faultOfQuantizer(side.quantizer);
}

std::string_view faultOfQueries(const SideFormat& queries) {
    if (queries.headScale.source == ScaleSource::RunningMax) return "a running scale is for K and V. Use q.scale=first";
    return faultOfQuantizer(queries.quantizer);
}

}  // namespace

void requireSound(const LayerFormat& layer, std::string_view formatName) {
    const auto refuse = [&](char tensor, std::string_view fault) {
        if (!fault.empty()) throw InputError("The format '{}' cannot quantize {}: {}.", formatName, tensor, fault);
    };
    refuse('K', faultOfSide(layer.sides[Keys]));
    refuse('V', faultOfSide(layer.sides[Values]));
    if (layer.queries) refuse('Q', faultOfQueries(*layer.queries));
}

}  // namespace kvscope
