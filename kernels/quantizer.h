#pragma once

#include <type_traits>

#include "kernels/rows.h"

// How one side (K or V) of a cache turns values into codes and back. Both back ends compile these functions without
// contraction of a * b + c, and so store the same bytes.
namespace kvscope {

enum class Element : uint8_t { F32, F16, Bf16, E4m3, E5m2, Int8, Int5, Int4 };

enum class ScaleRule : uint8_t {
    None,           // a plain cast
    AbsMax,         // the largest magnitude maps to the largest positive code
    SignedExtreme,  // the first value of largest magnitude maps to the lowest code, so the scale may be negative
    MinMax,         // the range maps to all codes, and the minimum is stored as an offset
};

// For integer elements. The variants differ only at and beside ties, where engines differ too.
enum class Rounding : uint8_t {
    HalfAway,        // exactly, as roundf does
    AddHalfAway,     // add 0.5 with the value's sign, then truncate
    AddHalfUp,       // add the zero code and 0.5, then truncate
    FusedAddHalfUp,  // the same in one fmaf with the product
};

struct Quantizer {
    Element element = Element::Bf16;
    ScaleRule rule = ScaleRule::None;
    Rounding rounding = Rounding::HalfAway;
    Scalar scaleType = Scalar::F32;
    int groupSize = 0;  // channels of one token that share a scale; 0 stands for the whole head
    float scaleFloor = 0;

    bool operator==(const Quantizer&) const = default;
};

KV_PORTABLE constexpr int bitsOf(Element element) {
    switch (element) {
    case Element::F32:
        return 32;
    case Element::F16:
    case Element::Bf16:
        return 16;
    case Element::Int5:
        return 5;
    case Element::Int4:
        return 4;
    default:
        return 8;
    }
}

// The offset included.
KV_PORTABLE constexpr int scaleBytesPerGroup(const Quantizer& quantizer) {
    if (quantizer.rule == ScaleRule::None) return 0;
    return bytesOf(quantizer.scaleType) * (quantizer.rule == ScaleRule::MinMax ? 2 : 1);
}

KV_PORTABLE constexpr bool isInteger(Element element) {
    return element >= Element::Int8;
}

template <Element E>
using FloatOf =
    std::conditional_t<E == Element::F16, Half,
                       std::conditional_t<E == Element::Bf16, BrainFloat,
                                          std::conditional_t<E == Element::E4m3, E4m3,
                                                             std::conditional_t<E == Element::E5m2, E5m2, Single>>>>;

template <Element E>
struct ElementTag {
    static constexpr Element value = E;
};

// Calls visit(ElementTag<element>{}), which turns the run-time element into a template argument.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <typename Visitor>
KV_PORTABLE void withElement(Element element, const Visitor& visit) {
    switch (element) {
    case Element::F32:
        return visit(ElementTag<Element::F32>{});
    case Element::F16:
        return visit(ElementTag<Element::F16>{});
    case Element::Bf16:
        return visit(ElementTag<Element::Bf16>{});
    case Element::E4m3:
        return visit(ElementTag<Element::E4m3>{});
    case Element::E5m2:
        return visit(ElementTag<Element::E5m2>{});
    case Element::Int8:
        return visit(ElementTag<Element::Int8>{});
    case Element::Int5:
        return visit(ElementTag<Element::Int5>{});
    case Element::Int4:
        return visit(ElementTag<Element::Int4>{});
    }
}

// Integer codes are stored unsigned: value = (code - zeroCode) * scale + offset.
KV_PORTABLE constexpr int zeroCode(Element element, ScaleRule rule) {
    return isInteger(element) && rule != ScaleRule::MinMax ? 1 << (bitsOf(element) - 1) : 0;
}

// The largest value of the element at scale 1, without an offset.
template <Element E>
KV_PORTABLE float largestLevel(ScaleRule rule) {
    if constexpr (isInteger(E)) {
        return static_cast<float>((1 << bitsOf(E)) - 1 - zeroCode(E, rule));
    } else {
        return FloatOf<E>::largest();
    }
}

// What a scale rule needs to know of a group. NaNs are passed over.
struct GroupRange {
    float lowest = INFINITY;
    float highest = -INFINITY;
    float extreme = 0;  // the first value of largest magnitude

    KV_PORTABLE void add(float x) { append({x, x, x}); }

    KV_PORTABLE void append(const GroupRange& later) {
        lowest = lesser(lowest, later.lowest);
        highest = greater(highest, later.highest);
        extreme = fabsf(later.extreme) > fabsf(extreme) ? later.extreme : extreme;
    }
};

// Codes are made with the f32 values from chooseScale and read with these values as scaleType holds them.
struct GroupScale {
    float scale = 1;
    float offset = -0.0F;  // adding it changes nothing, not even the sign of a zero

    KV_PORTABLE float reciprocal() const { return scale == 0 ? 0 : 1 / scale; }
};

template <Element E>
KV_PORTABLE GroupScale chooseScale(const Quantizer& quantizer, const GroupRange& range) {
    const float largest = largestLevel<E>(quantizer.rule);
    switch (quantizer.rule) {
    case ScaleRule::AbsMax:
        return {greater(quantizer.scaleFloor, fabsf(range.extreme) / largest)};
    case ScaleRule::SignedExtreme:
        return {range.extreme / -(largest + 1)};
    case ScaleRule::MinMax: {
        // Adding zero drops the sign of a zero, which would depend on the order of the reduction.
        const float lowest = range.lowest + 0.0F;
        return {greater(quantizer.scaleFloor, (range.highest - lowest) / largest), lowest};
    }
    default:
        return {};
    }
}

template <Element E>
KV_PORTABLE uint32_t encode(const Quantizer& quantizer, float x, float offset, float reciprocal) {
    if constexpr (isInteger(E)) {
        const auto zero = static_cast<float>(zeroCode(E, quantizer.rule));
        const float shifted = x - offset;
        const float scaled = shifted * reciprocal;
        float code = 0;
        if (quantizer.rounding == Rounding::FusedAddHalfUp) {
            code = fmaf(shifted, reciprocal, zero + 0.5F);
        } else if (quantizer.rounding == Rounding::AddHalfUp) {
            code = scaled + (zero + 0.5F);
        } else {
            // The float below 0.5 cannot carry a sum over a tie, which makes the rounding exact.
            const float half = quantizer.rounding == Rounding::HalfAway ? 0.49999997F : 0.5F;
            code = truncf(scaled + copysignf(half, scaled)) + zero;
        }
        code = std::isnan(code) ? zero : code;
        return static_cast<int32_t>(lesser(greater(0.0F, code), static_cast<float>((1 << bitsOf(E)) - 1)));
    } else {
        return FloatOf<E>::encode(x * reciprocal);
    }
}

// The code's value at scale 1.
template <Element E>
KV_PORTABLE float levelOf(ScaleRule rule, uint32_t code) {
    if constexpr (isInteger(E)) {
        return static_cast<float>(static_cast<int32_t>(code) - zeroCode(E, rule));
    } else {
        return FloatOf<E>::decode(code);
    }
}

template <Element E>
KV_PORTABLE float decode(ScaleRule rule, uint32_t code, const GroupScale& stored) {
    return levelOf<E>(rule, code) * stored.scale + stored.offset;
}

}  // namespace kvscope
