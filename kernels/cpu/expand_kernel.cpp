#include "kernels/cpu/expand_kernel.h"

#include <algorithm>
#include <bit>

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

// The float, in units of levelUnit, or the unsigned integer that lies at a place in each word.
template <Element E>
HWY_INLINE Floats levelsAt(Words packed, int place, Words fifthBits, int channel) {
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
        Words codes = only(movedBy(packed, -bits * place), (1U << bits) - 1);
        if constexpr (E == Element::Int5) codes |= only(movedBy(fifthBits, bits - channel), 1U << bits);
        return hn::ConvertTo(floats, hn::BitCast(integers, codes));
    }
}

template <Element E>
HWY_NOINLINE void expandAs(std::span<const BlockTile> tiles, const SideLayout side, int firstChannel,
                           float* HWY_RESTRICT out) {
    constexpr int codesPerWord = channelsPerChunk(E) / wordsPerChunk;
    const Quantizer& quantizer = side.quantizer;
    const int firstChunk = firstChannel / channelsPerChunk(E);
    const int chunks = std::min(stripChannels / channelsPerChunk(E), side.chunks - firstChunk);
    const int firstScale = firstChannel / quantizer.groupSize * fullTileTokens;
    const Floats belowZero = splat(static_cast<float>(-zeroCode(E, quantizer.rule)));
    for (const auto [tile, upcoming] : tiles) {
        if (firstChannel == 0) prefetch(upcoming + side.fifthBitsAt, side.endAt - side.fifthBitsAt);
        for (int token = 0; token < fullTileTokens; token += lanes, out += lanes) {
            Floats scale = splat(levelUnit<E>);
            if (side.groups > 0) scale *= loadAs(quantizer.scaleType, tile + side.scalesAt, firstScale + token);
            const Floats offset = quantizer.rule == ScaleRule::MinMax
                                      ? loadAs(quantizer.scaleType, tile + side.offsetsAt, firstScale + token)
                                      : scale * belowZero;
            const StoredRow row{const_cast<std::byte*>(tile), token, std::countr_zero(unsigned{fullTileTokens})};
            const Words fifthBits =
                E == Element::Int5 ? hn::LoadU(words, row.fifthBits(side, firstChunk)) : hn::Zero(words);
            for (int chunk = 0; chunk < chunks; ++chunk) {
                Words packed[wordsPerChunk];
                const std::byte* codes = row.chunk(side, firstChunk + chunk);
                prefetch(upcoming + (codes - tile), size_t{lanes} * chunkBytes);
                loadChunks(reinterpret_cast<const uint32_t*>(codes), packed);
                float* to = out + ptrdiff_t{chunk} * channelsPerChunk(E) * blockStride;
#pragma GCC unroll 32
                for (int channel = 0; channel < wordsPerChunk * codesPerWord; ++channel, to += blockStride) {
                    const Floats levels =
                        levelsAt<E>(packed[channel / codesPerWord], channel % codesPerWord, fifthBits, channel);
                    store(hn::MulAdd(levels, scale, offset), to);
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
