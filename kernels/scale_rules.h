#pragma once

#include "kernels/codes.h"

// The scale rules that need only a group's range. Each sees the group's values divided by the head's scale.
namespace kvscope {

struct GroupRange {
    float lowest = INFINITY;  // these three pass over NaNs
    float highest = -INFINITY;
    float extreme = 0;    // the first value of largest magnitude
    uint32_t hasNan = 0;  // it counts only if the quantizer spreadsNan

    KV_PORTABLE void add(float x) { append({x, x, x, std::isnan(x) ? 1U : 0U}); }

    KV_PORTABLE void append(const GroupRange& later) {
        lowest = lesser(lowest, later.lowest);
        highest = greater(highest, later.highest);
        extreme = fabsf(later.extreme) > fabsf(extreme) ? later.extreme : extreme;
        hasNan |= later.hasNan;
    }
};

KV_PORTABLE GroupRange rangeOfValues(const float* values, int count) {
    GroupRange range;
    KV_UNROLL_ON_GPU
    for (int index = 0; index < count; ++index) range.add(values[index]);
    return range;
}

KV_PORTABLE GroupRange rangeAsSeen(const Quantizer& quantizer, const GroupRange& range, float inverseHeadScale) {
    if (quantizer.spreadsNan && range.hasNan != 0) return {NAN, NAN, NAN, 1};
    const Scalar type = encodingArithmetic(quantizer);
    const float highest = quantizer.highestFromZero ? greater(range.highest, 0.0F) : range.highest;
    // Adding zero drops the sign of a zero, which would depend on the order of the reduction.
    return {roundTo(type, range.lowest * inverseHeadScale) + 0.0F, roundTo(type, highest * inverseHeadScale) + 0.0F,
            roundTo(type, range.extreme * inverseHeadScale), 0};
}

KV_PORTABLE float factorOf(const Quantizer& quantizer, float scale) {
    if (quantizer.divides) return scale;
    return scale == 0 ? 0 : 1 / scale;
}

KV_PORTABLE ChosenScale chosenScale(const Quantizer& quantizer, float scale, float offset, float inverseHeadScale) {
    const ScaleType type = quantizer.scaleType;
    const StoredScale stored{encodeScale(type, scale), storesOffset(quantizer.rule) ? encodeScale(type, offset) : 0};
    // Not the head's scale itself, which can differ from this in the last bit.
    const float headScale = inverseHeadScale == 1 ? 1 : 1 / inverseHeadScale;
    if (bytesOf(type) == 1) {
        const float step = decodeScale(type, stored.scale) * headScale;
        return {stored, decodeScale(type, stored.offset) * headScale, factorOf(quantizer, step), 0};
    }
    return {stored, offset * headScale, factorOf(quantizer, scale * headScale), 0};
}

KV_PORTABLE ChosenScale chooseIntegerZero(const Quantizer& quantizer, float scale, float lowest, float top,
                                          float inverseHeadScale) {
    ChosenScale chosen = chosenScale(quantizer, scale, 0, inverseHeadScale);
    const float zero = roundToWhole(quantizer.rounding, -lowest / scale);
    chosen.zero = lesser(greater(0.0F, zero), lesser(top, static_cast<float>(integerZeroMask)));
    chosen.stored.scale = (chosen.stored.scale & ~integerZeroMask) | static_cast<uint32_t>(chosen.zero);
    return chosen;
}

KV_PORTABLE ChosenScale chooseSnappedEdge(const Quantizer& quantizer, float scale, const GroupRange& range,
                                          float inverseHeadScale) {
    const bool fromLowest = fabsf(range.lowest) > fabsf(range.highest);
    const float edge = fromLowest ? range.lowest : range.highest;
    const float step = fromLowest ? scale : -scale;
    const float steps = edge == 0 ? 0 : roundToWhole(quantizer.rounding, edge / step);
    return chosenScale(quantizer, steps == 0 ? step : edge / steps, steps == 0 ? 0 : edge, inverseHeadScale);
}

// Not for a quantizer that needsAllValues. A plain cast ignores the range.
template <Element E>
KV_PORTABLE ChosenScale chooseScale(const Quantizer& quantizer, const GroupRange& groupRange, float headScale) {
    if (quantizer.rule == ScaleRule::None) return {{}, 0, factorOf(quantizer, headScale), 0};
    const float inverse = headScale == 1 ? 1 : 1 / headScale;
    const GroupRange range = rangeAsSeen(quantizer, groupRange, inverse);
    const Scalar type = encodingArithmetic(quantizer);
    if (quantizer.rule == ScaleRule::SignedExtreme) {
        return chosenScale(quantizer, roundTo(type, range.extreme / lowestLevel<E>(quantizer)), 0, inverse);
    }

    const float top = largestLevel<E>(quantizer);
    const float span = hasOffset(quantizer) ? roundTo(type, range.highest - range.lowest) : fabsf(range.extreme);
    float scale = greater(roundTo(type, span / top), quantizer.scaleFloor);
    if constexpr (isInteger(E)) {
        if (quantizer.rule == ScaleRule::MinMax) return chosenScale(quantizer, scale, range.lowest, inverse);
        if (quantizer.rule == ScaleRule::SnappedEdge) return chooseSnappedEdge(quantizer, scale, range, inverse);
        if (quantizer.rule == ScaleRule::IntegerZero) {
            return chooseIntegerZero(quantizer, scale, range.lowest, top, inverse);
        }
    }
    if (quantizer.rule == ScaleRule::PowerOfTwo) scale = E8m0::decode(E8m0::encode(scale));
    return chosenScale(quantizer, scale, 0, inverse);
}

}  // namespace kvscope
