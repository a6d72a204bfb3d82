// Dequantizes a strip in registers.
#if defined(KV_STRIP_VALUES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KV_STRIP_VALUES_INL
#undef KV_STRIP_VALUES_INL
#else
#define KV_STRIP_VALUES_INL
#endif

#include "kernels/cpu/strip.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

// Of the low 16 bits of each lane.
HWY_INLINE Floats widenHalves(Words halves) {
    constexpr hn::Rebind<uint16_t, decltype(words)> shorts;
    uint16_t packed[lanes];
    hn::StoreU(hn::TruncateTo(shorts, halves), shorts, packed);
    return loadAs<Scalar::F16>(reinterpret_cast<const std::byte*>(packed), 0);
}

template <int Entries>
HWY_INLINE Floats lookUp(const float* table, Words indices) {
    const auto from = [&](const float* part) KV_INLINE_LAMBDA {
        return hn::TableLookupLanes(load(part), hn::IndicesFromVec(floats, indices & hn::Set(words, lanes - 1)));
    };
    if constexpr (Entries <= lanes) {
        return from(table);
    } else if constexpr (Entries == 2 * lanes) {
        return hn::IfThenElse(hn::RebindMask(floats, hn::TestBit(indices, hn::Set(words, lanes))), from(table + lanes),
                              from(table));
    } else {
        return hn::GatherIndex(floats, table, hn::BitCast(integers, indices));
    }
}

// The float in units of levelUnitOf, the table's level or the unsigned integer that lies at a place in each word.
template <Element E>
HWY_INLINE Floats levelsAt(const Quantizer& quantizer, Words packed, int place, Words topBits) {
    constexpr int bits = packedBitsOf(E);
    const auto movedBy = [](Words value, int left) KV_INLINE_LAMBDA {
        return left >= 0 ? hn::ShiftLeftSame(value, left) : hn::ShiftRightSame(value, -left);
    };
    const auto only = [](Words value, uint32_t mask) KV_INLINE_LAMBDA { return value & hn::Set(words, mask); };
    if constexpr (E == Element::F32) {
        return hn::BitCast(floats, packed);
    } else if constexpr (E == Element::Bf16) {
        return hn::BitCast(floats, place == 0 ? hn::ShiftLeft<16>(packed) : only(packed, 0xffff0000));
    } else if constexpr (E == Element::F16) {
        return widenHalves(movedBy(packed, -bits * place));
    } else if constexpr (E == Element::E5m2) {
        return widenHalves(movedBy(only(movedBy(packed, place % 2 == 0 ? 8 : 0), 0xff00ff00), -16 * (place / 2)));
    } else if constexpr (E == Element::E4m3) {
        // Two codes at a time. Adding a code's sign bit to it moves that bit up by one.
        const Words low = only(movedBy(packed, place % 2 == 0 ? 7 : -1), 0x7f807f80);
        const Words halves = low + only(low, 0x40004000);
        // Only NaN, with all seven bits set, carries into the exponent's top bit.
        const Words withNans = halves | only(halves + hn::Set(words, 0x00800080), 0x40004000);
        return widenHalves(movedBy(withNans, -16 * (place / 2)));
    } else {
        Words codes = only(movedBy(packed, -32 / codesPerWordOf(E) * place), (1U << bits) - 1);
        if constexpr (hasTopBits(E)) codes |= only(movedBy(topBits, bits - place), 1U << bits);
        if constexpr (isTable(E)) return lookUp<1 << bitsOf(E)>(quantizer.levels, codes);
        return hn::ConvertTo(floats, hn::BitCast(integers, codes));
    }
}

// The codes of a vector of tokens, from a channel to the end of its word.
template <Element E>
struct LaneCodes {
    static constexpr int perWord = codesPerWordOf(E);

    Words packed;
    Words topBits;
    Floats scale;
    Floats offset;

    // The channel is at place `skipped` of its word.
    HWY_INLINE void read(const Strip& strip, int word, int token, int skipped = 0) {
        packed = hn::ShiftRightSame(hn::LoadU(words, &strip.codes[word][token]), 32 / perWord * skipped);
        topBits = hn::ShiftRightSame(hn::LoadU(words, &strip.topBits[token]), word * perWord + skipped);
        scale = load(&strip.scales[word * perWord / halfStrip][token]);
        offset = load(&strip.offsets[word * perWord / halfStrip][token]);
    }

    // So many channels further on.
    HWY_INLINE Floats valuesAt(const Quantizer& quantizer, int place) const {
        return hn::MulAdd(levelsAt<E>(quantizer, packed, place, topBits), scale, offset);
    }
};

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
