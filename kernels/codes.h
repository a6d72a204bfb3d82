#pragma once

#include "kernels/stored_scale.h"

// From a value to its code and back, once its group's scale is known. `encode` and `decode` branch only on the
// quantizer. `encodeRun` and `decodeRun` take those branches outside their loops, which then vectorize.
namespace kvscope {

template <Element E>
constexpr uint32_t topCode = ~0U >> (32 - bitsOf(E));

// Of a table.
template <Element E>
KV_PORTABLE bool hasSignBit(const Quantizer& quantizer) {
    return quantizer.levels[topCode<E>] < 0;
}

template <Element E>
KV_PORTABLE uint32_t largestTableCode(const Quantizer& quantizer) {
    return hasSignBit<E>(quantizer) ? topCode<E> / 2 : topCode<E>;
}

// The code's value at scale 1.
template <Element E>
KV_PORTABLE float levelOf(const Quantizer& quantizer, uint32_t code) {
    if constexpr (isInteger(E)) {
        return static_cast<float>(static_cast<int32_t>(code) - zeroCode(E, quantizer.rule));
    } else if constexpr (isTable(E)) {
        return quantizer.levels[code];
    } else {
        return FloatOf<E>::decode(code);
    }
}

template <Element E>
KV_PORTABLE float largestLevel(const Quantizer& quantizer) {
    if constexpr (isFloat(E)) {
        return FloatOf<E>::largest();
    } else if constexpr (isTable(E)) {
        return quantizer.levels[largestTableCode<E>(quantizer)];
    } else {
        return levelOf<E>(quantizer, topCode<E>);
    }
}

template <Element E>
KV_PORTABLE float lowestLevel(const Quantizer& quantizer) {
    if constexpr (isFloat(E)) {
        return -FloatOf<E>::largest();
    } else if constexpr (isTable(E)) {
        return lesser(quantizer.levels[0], quantizer.levels[topCode<E>]);
    } else {
        return levelOf<E>(quantizer, 0);
    }
}

// What a scale rule decides for a group. A value's level is the one nearest to (x - offset) * factor + zero, with a
// division in place of the product if the quantizer divides.
struct ChosenScale {
    StoredScale stored;
    float offset = 0;
    float factor = 1;
    float zero = 0;
};

KV_PORTABLE constexpr Scalar encodingArithmetic(const Quantizer& quantizer) {
    const bool widens = quantizer.rule == ScaleRule::SnappedEdge || quantizer.rule == ScaleRule::RefittedZero;
    return widens ? Scalar::F32 : quantizer.arithmetic;
}

// Not for FusedAddHalfUp's single rounding, which needs the factors.
KV_PORTABLE float beforeTruncation(Rounding rounding, float x) {
    if (rounding == Rounding::HalfEven) return rintf(x);
    if (rounding == Rounding::Truncate) return x;
    // The float below 0.5 cannot carry a sum over a tie, which makes the rounding exact.
    return x + copysignf(rounding == Rounding::HalfAway ? 0.49999997F : 0.5F, x);
}

KV_PORTABLE float roundToWhole(Rounding rounding, float x) {
    return truncf(beforeTruncation(rounding, x));
}

// NaN takes the largest level.
template <Element E>
KV_PORTABLE uint32_t nearestTableCode(const Quantizer& quantizer, bool tiesToEven, float x) {
    const bool signBit = hasSignBit<E>(quantizer);
    const float sought = signBit ? fabsf(x) : x;
    uint32_t code = topCode<E>;
    KV_UNROLL
    for (uint32_t lower = 0; lower < topCode<E>; ++lower) {
        const float middle = 0.5F * (quantizer.levels[lower] + quantizer.levels[lower + 1]);
        const bool unused = signBit & (lower >= topCode<E> / 2);
        code -=
            static_cast<uint32_t>(unused | (sought < middle) | (tiesToEven & (lower % 2 == 0) & (sought == middle)));
    }
    const bool negative = signBit & (bitCast<uint32_t>(x) - (1U << 31) <= f32Infinity);
    return code | static_cast<uint32_t>(negative) << (bitsOf(E) - 1);
}

// The choices that are worth a loop of their own.
struct EncodingPath {
    Rounding rounding;
    bool divides;
    Scalar arithmetic;
};

// The code nearest to trunc(x) + added, or `ofNan`.
template <Element E>
KV_PORTABLE uint32_t clampToCode(float x, int added, int ofNan) {
#ifdef __CUDA_ARCH__
    // The conversion truncates, saturates and makes NaN zero.
    int16_t whole = 0;
    asm("cvt.rzi.s16.f32 %0, %1;" : "=h"(whole) : "f"(x));
    const uint32_t code = __viaddmin_s32_relu(whole, added, topCode<E>);
    return added != ofNan && std::isnan(x) ? ofNan : code;
#else
    const float code = std::isnan(x) ? static_cast<float>(ofNan) : truncf(x) + static_cast<float>(added);
    return static_cast<int32_t>(lesser(greater(0.0F, code), static_cast<float>(topCode<E>)));
#endif
}

template <Element E>
KV_PORTABLE uint32_t encodeBy(EncodingPath path, const Quantizer& quantizer, float x, const ChosenScale& chosen) {
    const float shifted = roundTo(path.arithmetic, roundTo(path.arithmetic, x) - chosen.offset);
    const float scaled = roundTo(path.arithmetic, path.divides ? shifted / chosen.factor : shifted * chosen.factor);
    if constexpr (isInteger(E)) {
        const int zero = zeroCode(E, quantizer.rule);
        const float halfUp = chosen.zero + static_cast<float>(zero) + 0.5F;
        if (path.rounding == Rounding::FusedAddHalfUp && !path.divides) {
            return clampToCode<E>(fmaf(shifted, chosen.factor, halfUp), 0, zero);
        }
        if (path.rounding == Rounding::AddHalfUp || path.rounding == Rounding::FusedAddHalfUp) {
            return clampToCode<E>(scaled + halfUp, 0, zero);
        }
        return clampToCode<E>(beforeTruncation(path.rounding, scaled + chosen.zero), zero, zero);
    } else if constexpr (isTable(E)) {
        return nearestTableCode<E>(quantizer, path.rounding == Rounding::HalfEven, scaled);
    } else if constexpr (bitsOf(E) == 8) {
        return FloatOf<E>::encode(scaled, !quantizer.overflows);
    } else {
        return FloatOf<E>::encode(scaled);
    }
}

template <Element E>
KV_PORTABLE uint32_t encode(const Quantizer& quantizer, float x, const ChosenScale& chosen) {
    return encodeBy<E>({quantizer.rounding, quantizer.divides, encodingArithmetic(quantizer)}, quantizer, x, chosen);
}

template <Element E>
KV_PORTABLE void encodeRunBy(EncodingPath path, const Quantizer& quantizer, const float* __restrict__ values, int count,
                             ChosenScale chosen, uint32_t* __restrict__ codes) {
    KV_UNROLL_ON_GPU
    for (int index = 0; index < count; ++index) codes[index] = encodeBy<E>(path, quantizer, values[index], chosen);
}

template <Element E, Rounding R>
KV_PORTABLE void encodeRunRounded(const Quantizer& quantizer, const float* values, int count, const ChosenScale& chosen,
                                  uint32_t* codes) {
    if (quantizer.divides) return encodeRunBy<E>({R, true, Scalar::F32}, quantizer, values, count, chosen, codes);
    encodeRunBy<E>({R, false, Scalar::F32}, quantizer, values, count, chosen, codes);
}

template <Element E>
KV_PORTABLE void encodeRun(const Quantizer& quantizer, const float* values, int count, const ChosenScale& chosen,
                           uint32_t* codes) {
    constexpr Rounding even = Rounding::HalfEven;
    const Rounding rounding = isFloat(E) ? even : quantizer.rounding;
    const Scalar arithmetic = encodingArithmetic(quantizer);
    if (arithmetic != Scalar::F32) {
        // Tensor libraries, which are what computes in 16 bits, all divide and round to even.
        if (rounding != even || !quantizer.divides) {
            return encodeRunBy<E>({rounding, quantizer.divides, arithmetic}, quantizer, values, count, chosen, codes);
        }
        if (arithmetic == Scalar::F16) {
            return encodeRunBy<E>({even, true, Scalar::F16}, quantizer, values, count, chosen, codes);
        }
        return encodeRunBy<E>({even, true, Scalar::Bf16}, quantizer, values, count, chosen, codes);
    }
    if (rounding == even) return encodeRunRounded<E, even>(quantizer, values, count, chosen, codes);
    switch (isTable(E) ? Rounding::HalfAway : rounding) {
    case Rounding::HalfAway:
        return encodeRunRounded<E, Rounding::HalfAway>(quantizer, values, count, chosen, codes);
    case Rounding::AddHalfAway:
        return encodeRunRounded<E, Rounding::AddHalfAway>(quantizer, values, count, chosen, codes);
    case Rounding::AddHalfUp:
        return encodeRunRounded<E, Rounding::AddHalfUp>(quantizer, values, count, chosen, codes);
    case Rounding::FusedAddHalfUp:
        return encodeRunRounded<E, Rounding::FusedAddHalfUp>(quantizer, values, count, chosen, codes);
    default:
        return encodeRunRounded<E, Rounding::Truncate>(quantizer, values, count, chosen, codes);
    }
}

template <Element E>
KV_PORTABLE float decodeIn(Scalar type, const Quantizer& quantizer, uint32_t code, const Decoding& decoding) {
    const float scaled = roundTo(type, roundTo(type, levelOf<E>(quantizer, code) - decoding.zero) * decoding.scale);
    const float value = roundTo(type, roundTo(type, scaled + decoding.offset) * decoding.headScale);
    return Single::decode(Single::encode(value));  // one NaN on all devices
}

template <Element E>
KV_PORTABLE float decode(const Quantizer& quantizer, uint32_t code, const Decoding& decoding) {
    return decodeIn<E>(quantizer.arithmetic, quantizer, code, decoding);
}

template <Element E, Scalar Type>
KV_PORTABLE void decodeRunIn(const Quantizer& quantizer, const uint32_t* __restrict__ codes, int count,
                             Decoding decoding, float* __restrict__ values) {
    for (int index = 0; index < count; ++index) values[index] = decodeIn<E>(Type, quantizer, codes[index], decoding);
}

template <Element E>
KV_PORTABLE void decodeRun(const Quantizer& quantizer, const uint32_t* codes, int count, const Decoding& decoding,
                           float* values) {
    switch (quantizer.arithmetic) {
    case Scalar::F32:
        return decodeRunIn<E, Scalar::F32>(quantizer, codes, count, decoding, values);
    case Scalar::F16:
        return decodeRunIn<E, Scalar::F16>(quantizer, codes, count, decoding, values);
    case Scalar::Bf16:
        return decodeRunIn<E, Scalar::Bf16>(quantizer, codes, count, decoding, values);
    }
}

}  // namespace kvscope
