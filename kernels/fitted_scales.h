#pragma once

#include "kernels/zero_refit.h"

// The scale rules that need all values of a group. The quantizer's group size is never 0 here.
namespace kvscope {

template <Element E>
KV_PORTABLE ChosenScale chooseRefittedScale(const Quantizer& quantizer, const float* values, float inverseHeadScale) {
    const float extreme = rangeAsSeen(quantizer, rangeOfValues(values, quantizer.groupSize), inverseHeadScale).extreme;
    if (fabsf(extreme) < 1e-15F) return chosenScale(quantizer, 0, 0, inverseHeadScale);
    ChosenScale chosen = chosenScale(quantizer, extreme / lowestLevel<E>(quantizer), 0, inverseHeadScale);
    float withValues = 0;
    float withLevels = 0;
    for (int index = 0; index < quantizer.groupSize; ++index) {
        const float x = values[index] * inverseHeadScale;
        const float level = levelOf<E>(quantizer, encode<E>(quantizer, values[index], chosen));
        withValues += x * x * level * x;
        withLevels += x * x * level * level;
    }
    chosen.stored.scale = encodeScale(quantizer.scaleType, withLevels > 0 ? withValues / withLevels : 0);
    return chosen;
}

template <Element E>
KV_PORTABLE ChosenScale chooseNorm(const Quantizer& quantizer, const float* values, float inverseHeadScale) {
    double squares = 0;
    for (int index = 0; index < quantizer.groupSize; ++index) squares += double{values[index]} * values[index];
    const float norm = static_cast<float>(sqrt(squares)) * inverseHeadScale;
    ChosenScale chosen = chosenScale(quantizer, norm + 1e-8F, 0, inverseHeadScale);
    chosen.stored.scale = encodeScale(quantizer.scaleType, norm);
    if (quantizer.rule == ScaleRule::Norm) return chosen;

    double levelSquares = 1e-16;
    for (int index = 0; index < quantizer.groupSize; ++index) {
        const double level = levelOf<E>(quantizer, encode<E>(quantizer, values[index], chosen));
        levelSquares += level * level;
    }
    const double corrected = decodeScale(quantizer.scaleType, chosen.stored.scale) / sqrt(levelSquares);
    chosen.stored.scale = encodeScale(quantizer.scaleType, static_cast<float>(corrected));
    return chosen;
}

// For every rule. `encode` then makes the codes, as it does after chooseScale.
template <Element E>
KV_PORTABLE ChosenScale chooseScaleOfValues(const Quantizer& quantizer, const float* values, float headScale) {
    if constexpr (isInteger(E)) {
        if (quantizer.rule == ScaleRule::RefittedZero) return chooseRefittedZero(quantizer, values, 1 / headScale);
    } else if constexpr (isTable(E)) {
        if (quantizer.rule == ScaleRule::RefittedScale) return chooseRefittedScale<E>(quantizer, values, 1 / headScale);
        if (needsAllValues(quantizer)) return chooseNorm<E>(quantizer, values, 1 / headScale);
    }
    return chooseScale<E>(quantizer, rangeOfValues(values, quantizer.groupSize), headScale);
}

// For every rule, serially.
template <Element E, typename Code>
KV_PORTABLE StoredScale quantizeGroup(const Quantizer& quantizer, const float* values, float headScale, Code* codes) {
    const ChosenScale chosen = chooseScaleOfValues<E>(quantizer, values, headScale);
    for (int index = 0; index < quantizer.groupSize; ++index) {
        codes[index] = static_cast<Code>(encode<E>(quantizer, values[index], chosen));
    }
    return chosen.stored;
}

}  // namespace kvscope
