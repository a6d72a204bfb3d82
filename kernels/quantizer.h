#pragma once

#include <type_traits>

#include "kernels/rows.h"

// How one side (K or V) of a cache turns values into codes and back. The arithmetic is in stored_scale.h, codes.h,
// scale_rules.h and fitted_scales.h. Both back ends compile it without contraction of a * b + c and with no library
// function that is not exactly rounded, and so store the same bytes.
namespace kvscope {

// A table's code indexes Quantizer::levels.
enum class Element : uint8_t { F32, F16, Bf16, E4m3, E5m2, Int8, Int5, Int4, Int3, Int2, Table4, Table3 };

enum class ScaleRule : uint8_t {
    None,           // a plain cast
    AbsMax,         // the largest magnitude maps to the largest positive level
    SignedExtreme,  // the first value of largest magnitude maps to the lowest level, so the scale may be negative
    PowerOfTwo,     // AbsMax, rounded up to a power of two

    // For integers only.
    MinMax,        // the range maps to all codes, and the minimum is stored as an offset
    IntegerZero,   // MinMax's scale; the code of zero (at most 15) replaces the stored scale's four lowest bits
    SnappedEdge,   // MinMax from the end of larger magnitude, with the scale stretched to put zero on the grid
    RefittedZero,  // MinMax, with a fractional code of zero that is refitted refitRounds times

    // For tables only.
    RefittedScale,  // codes as by SignedExtreme; the stored scale is their least-squares fit, weighted by x^2
    Norm,           // the scale is the L2 norm, so the levels are those of a unit vector's channels
    CorrectedNorm,  // codes as by Norm; the stored scale gives the decoded group the norm of the original
};

// For integers. All but the last differ only at and beside ties, where engines differ too. A table takes the nearest
// level, and at a tie the even code if this is HalfEven, or else the higher one. Floats always round HalfEven.
enum class Rounding : uint8_t {
    HalfAway,        // exactly, as roundf does
    AddHalfAway,     // add 0.5 with the value's sign, then truncate
    AddHalfUp,       // add the zero code and 0.5, then truncate
    FusedAddHalfUp,  // the same in one fmaf with the product
    HalfEven,
    Truncate,
};

// Codes are made with the scale as chosen in f32, but with an 8-bit scale as it is stored. E8m0 is an exponent alone.
enum class ScaleType : uint8_t { F32, F16, Bf16, E4m3, E8m0 };

constexpr int mostLevels = 16;
constexpr int mostRefitRounds = 20;

struct Quantizer {
    Element element = Element::Bf16;
    ScaleRule rule = ScaleRule::None;
    Rounding rounding = Rounding::HalfAway;
    ScaleType scaleType = ScaleType::F32;
    int groupSize = 0;  // channels of one token that share a scale: 16, a multiple of 32, or 0 for the whole head
    float scaleFloor = 0;
    // Every step's result is rounded to this type. SnappedEdge and RefittedZero only decode in it, and encode in f32.
    Scalar arithmetic = Scalar::F32;
    bool divides = false;          // by the scale, where others multiply by its reciprocal
    bool overflows = false;        // an 8-bit float becomes infinite or NaN, where others saturate
    bool spreadsNan = false;       // a NaN makes its group's scale NaN, as in PyTorch, where others pass it over
    bool highestFromZero = false;  // a group's maximum counts as at least zero
    int refitRounds = mostRefitRounds;
    // Rising. Or the first half rises from zero and the second is its negative, which makes a code's top bit its sign.
    float levels[mostLevels] = {};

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
    case Element::Table4:
        return 4;
    case Element::Int3:
    case Element::Table3:
        return 3;
    case Element::Int2:
        return 2;
    default:
        return 8;
    }
}

KV_PORTABLE constexpr bool isFloat(Element element) {
    return element < Element::Int8;
}

KV_PORTABLE constexpr bool isTable(Element element) {
    return element >= Element::Table4;
}

KV_PORTABLE constexpr bool isInteger(Element element) {
    return !isFloat(element) && !isTable(element);
}

KV_PORTABLE constexpr int bytesOf(ScaleType type) {
    if (type == ScaleType::F32) return 4;
    return type == ScaleType::F16 || type == ScaleType::Bf16 ? 2 : 1;
}

KV_PORTABLE constexpr ScaleType scaleTypeOf(Scalar type) {
    if (type == Scalar::F32) return ScaleType::F32;
    return type == Scalar::F16 ? ScaleType::F16 : ScaleType::Bf16;
}

// Whether a second number is stored beside each scale.
KV_PORTABLE constexpr bool storesOffset(ScaleRule rule) {
    return rule == ScaleRule::MinMax || rule == ScaleRule::SnappedEdge || rule == ScaleRule::RefittedZero;
}

// Whether GroupScale::offset can be other than zero.
KV_PORTABLE constexpr bool hasOffset(ScaleRule rule) {
    return storesOffset(rule) || rule == ScaleRule::IntegerZero;
}

KV_PORTABLE constexpr bool hasOffset(const Quantizer& quantizer) {
    return hasOffset(quantizer.rule);
}

// Whether a group's range is too little to choose its scale from.
KV_PORTABLE constexpr bool needsAllValues(const Quantizer& quantizer) {
    return quantizer.rule >= ScaleRule::RefittedZero;
}

// The offset included.
KV_PORTABLE constexpr int scaleBytesPerGroup(const Quantizer& quantizer) {
    if (quantizer.rule == ScaleRule::None) return 0;
    return bytesOf(quantizer.scaleType) * (storesOffset(quantizer.rule) ? 2 : 1);
}

// Integer codes are stored unsigned: their level is code - zeroCode.
KV_PORTABLE constexpr int zeroCode(Element element, ScaleRule rule) {
    return isInteger(element) && !hasOffset(rule) ? 1 << (bitsOf(element) - 1) : 0;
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
    case Element::Int3:
        return visit(ElementTag<Element::Int3>{});
    case Element::Int2:
        return visit(ElementTag<Element::Int2>{});
    case Element::Table4:
        return visit(ElementTag<Element::Table4>{});
    case Element::Table3:
        return visit(ElementTag<Element::Table3>{});
    }
}

}  // namespace kvscope
