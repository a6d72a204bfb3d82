#include "kernels/cpu/expand_kernel.h"

#include <algorithm>
#include <bit>
#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/expand_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

// Each lane is a token, as in a tile: a vector of scales is then one load, and a channel is a shift and a mask.
HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int wordsPerChunk = chunkBytes / sizeof(uint32_t);

// Vector i gets word i of each token's chunk.
HWY_INLINE void loadChunks(const uint32_t* from, Words (&to)[wordsPerChunk]) {
#if HWY_TARGET == HWY_AVX3
    // With permutes across two whole vectors this takes half the steps of LoadInterleaved4.
    const auto part = [&](ptrdiff_t index) KV_INLINE_LAMBDA { return hn::LoadU(words, from + index * lanes); };
    const Words even[] = {hn::ConcatEven(words, part(1), part(0)), hn::ConcatEven(words, part(3), part(2))};
    const Words odd[] = {hn::ConcatOdd(words, part(1), part(0)), hn::ConcatOdd(words, part(3), part(2))};
    to[0] = hn::ConcatEven(words, even[1], even[0]);
    to[1] = hn::ConcatEven(words, odd[1], odd[0]);
    to[2] = hn::ConcatOdd(words, even[1], even[0]);
    to[3] = hn::ConcatOdd(words, odd[1], odd[0]);
#else
    hn::LoadInterleaved4(words, from, to[0], to[1], to[2], to[3]);
#endif
}

// Of the low 16 bits of each lane.
HWY_INLINE Floats widenHalves(Words halves) {
    constexpr hn::Rebind<uint16_t, decltype(words)> shorts;
    uint16_t packed[lanes];
    hn::StoreU(hn::TruncateTo(shorts, halves), shorts, packed);
    return loadAs<Scalar::F16>(reinterpret_cast<const std::byte*>(packed), 0);
}

// An e4m3 code moved into the fields of a half is this many times too small, for their exponents' biases differ.
template <Element E>
constexpr float levelUnit = E == Element::E4m3 ? 1 << (Half::bias - E4m3::bias) : 1;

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

// The bits from one code of a word to the next. Two blocks of 2-bit codes share their nibbles.
template <Element E>
constexpr int codePitch = greater(packedBitsOf(E), 4);

// The float in units of levelUnit, the table's level or the unsigned integer that lies at a place in each word.
template <Element E>
HWY_INLINE Floats levelsAt(const Quantizer& quantizer, Words packed, int place, Words topBits, int channel) {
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
        Words codes = only(movedBy(packed, -codePitch<E> * place), (1U << bits) - 1);
        if constexpr (hasTopBits(E)) codes |= only(movedBy(topBits, bits - channel), 1U << bits);
        if constexpr (isTable(E)) return lookUp<1 << bitsOf(E)>(quantizer.levels, codes);
        return hn::ConvertTo(floats, hn::BitCast(integers, codes));
    }
}

// A GroupScale for each lane.
struct LaneScales {
    Floats scale;
    Floats offset;
};

template <ScaleType Type>
HWY_INLINE LaneScales decodeScalesAs(const SideLayout& side, const std::byte* tile, int first) {
    const Quantizer quantizer{.rule = side.quantizer.rule, .scaleType = Type};
    const std::byte* scaleCodes = tile + side.scalesAt;
    const std::byte* offsetCodes = storesOffset(quantizer.rule) ? tile + side.offsetsAt : scaleCodes;
    float scales[lanes];
    float offsets[lanes];
#pragma GCC unroll 1
    for (int lane = 0; lane < lanes; ++lane) {
        auto [scale, offset] = groupScaleOf(
            quantizer, {loadScaleCode(Type, scaleCodes, first + lane), loadScaleCode(Type, offsetCodes, first + lane)});
        scales[lane] = scale;
        offsets[lane] = offset;
    }
    return {load(scales), load(offsets)};
}

HWY_NOINLINE LaneScales decodeScales(const SideLayout& side, const std::byte* tile, int first) {
    switch (side.quantizer.scaleType) {
    case ScaleType::F32:
        return decodeScalesAs<ScaleType::F32>(side, tile, first);
    case ScaleType::F16:
        return decodeScalesAs<ScaleType::F16>(side, tile, first);
    case ScaleType::Bf16:
        return decodeScalesAs<ScaleType::Bf16>(side, tile, first);
    case ScaleType::E4m3:
        return decodeScalesAs<ScaleType::E4m3>(side, tile, first);
    default:
        return decodeScalesAs<ScaleType::E8m0>(side, tile, first);
    }
}

// The type in which scales and offsets can be loaded as they are, if there is one.
std::optional<Scalar> plainScaleType(const Quantizer& quantizer) {
    if (quantizer.rule == ScaleRule::IntegerZero || quantizer.rule == ScaleRule::RefittedZero) return std::nullopt;
    for (const Scalar type : {Scalar::F32, Scalar::F16, Scalar::Bf16}) {
        if (scaleTypeOf(type) == quantizer.scaleType) return type;
    }
    return std::nullopt;
}

// What turns the results of levelsAt into values.
template <Element E>
HWY_INLINE LaneScales scalesAt(const SideLayout& side, std::optional<Scalar> plainType, const std::byte* tile,
                               int first) {
    LaneScales scales{splat(1), hn::Zero(floats)};
    if (side.groups > 0 && !plainType) {
        scales = decodeScales(side, tile, first);
    } else if (side.groups > 0) {
        scales.scale = loadAs(*plainType, tile + side.scalesAt, first);
        if (storesOffset(side.quantizer.rule)) scales.offset = loadAs(*plainType, tile + side.offsetsAt, first);
    }
    if (const int zero = zeroCode(E, side.quantizer.rule); zero != 0)
        scales.offset = scales.scale * splat(static_cast<float>(-zero));
    return {scales.scale * splat(levelUnit<E>), scales.offset};
}

template <Element E>
HWY_NOINLINE void expandAs(std::span<const BlockTile> tiles, const SideLayout& side, int firstChannel,
                           float* HWY_RESTRICT out) {
    constexpr int codesPerWord = 32 / codePitch<E>;
    constexpr int chunkChannels = wordsPerChunk * codesPerWord;  // in one strip
    constexpr int halfStrip = stripChannels / 2;
    const int firstChunk = firstChannel / channelsPerChunk(E);
    const int chunks = std::min(stripChannels / chunkChannels, side.chunks - firstChunk);
    const int group = firstChannel / side.quantizer.groupSize;
    const bool hasTwoGroups = side.quantizer.groupSize == halfStrip && group + 1 < side.groups;
    const std::optional<Scalar> plainType = plainScaleType(side.quantizer);
    for (const auto [tile, upcoming] : tiles) {
        if (firstChannel == 0) prefetch(upcoming + side.topBitsAt, side.endAt - side.topBitsAt);
        for (int token = 0; token < fullTileTokens; token += lanes, out += lanes) {
            const StoredRow row{const_cast<std::byte*>(tile), token, std::countr_zero(unsigned{fullTileTokens})};
            LaneScales scales = scalesAt<E>(side, plainType, tile, row.indexOf(group));
            const LaneScales later = hasTwoGroups ? scalesAt<E>(side, plainType, tile, row.indexOf(group + 1)) : scales;
            const Words topBits = hasTopBits(E)
                                      ? hn::LoadU(words, row.topBits(side, firstChannel / channelsPerTopBitWord))
                                      : hn::Zero(words);
            for (int chunk = 0; chunk < chunks; ++chunk) {
                Words packed[wordsPerChunk];
                const std::byte* codes = row.chunk(side, firstChunk + chunk);
                prefetch(upcoming + (codes - tile), size_t{lanes} * chunkBytes);
                loadChunks(reinterpret_cast<const uint32_t*>(codes), packed);
                if constexpr (packedBitsOf(E) == 2) {
                    for (Words& word : packed) word = hn::ShiftRightSame(word, firstBitInChunk(E, firstChannel));
                }
                if (chunk * chunkChannels == halfStrip) scales = later;
                float* to = out + ptrdiff_t{chunk} * chunkChannels * blockStride;
#pragma GCC unroll 32
                for (int channel = 0; channel < chunkChannels; ++channel, to += blockStride) {
                    const Floats levels = levelsAt<E>(side.quantizer, packed[channel / codesPerWord],
                                                      channel % codesPerWord, topBits, channel);
                    const LaneScales& own = channel < halfStrip ? scales : later;
                    store(hn::MulAdd(levels, own.scale, own.offset), to);
                }
            }
        }
    }
}

}  // namespace

void expandStrip(std::span<const BlockTile> tiles, const SideLayout& side, int firstChannel, float* out) {
    withElement(side.quantizer.element,
                [&](auto element) HWY_ATTR { expandAs<element.value>(tiles, side, firstChannel, out); });
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(expandStrip);

void expandStrip(std::span<const BlockTile> tiles, const SideLayout& side, int firstChannel, float* out) {
    HWY_DYNAMIC_DISPATCH(expandStrip)(tiles, side, firstChannel, out);
}

}  // namespace kvscope::cpu
#endif
