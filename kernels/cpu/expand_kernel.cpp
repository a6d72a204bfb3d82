#include "kernels/cpu/expand_kernel.h"

#include <algorithm>
#include <bit>
#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/expand_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/strip_values-inl.h"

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

HWY_INLINE LaneScales scalesAt(const SideLayout& side, std::optional<Scalar> plainType, const std::byte* tile,
                               int first) {
    LaneScales scales{splat(1), hn::Zero(floats)};
    if (side.groups > 0 && !plainType) {
        scales = decodeScales(side, tile, first);
    } else if (side.groups > 0) {
        scales.scale = loadAs(*plainType, tile + side.scalesAt, first);
        if (storesOffset(side.quantizer.rule)) scales.offset = loadAs(*plainType, tile + side.offsetsAt, first);
    }
    if (const int zero = zeroCode(side.quantizer.element, side.quantizer.rule); zero != 0)
        scales.offset = scales.scale * splat(static_cast<float>(-zero));
    return {scales.scale * splat(levelUnitOf(side.quantizer.element)), scales.offset};
}

// A block outgrows the first cache level, so the next one waits in the second.
HWY_INLINE void prefetchUpcoming(const std::byte* data, size_t bytes) {
    prefetch<CacheLevel::Second>(data, bytes);
}

template <Element E>
HWY_NOINLINE void expandAs(const Quantizer& quantizer, const Strip& strip, int channels, int tokens,
                           float* HWY_RESTRICT out) {
    constexpr int perWord = codesPerWordOf(E);
    for (int word = 0; word < channels / perWord; ++word, out += ptrdiff_t{perWord} * blockStride) {
        for (int token = 0; token < tokens; token += lanes) {
            LaneCodes<E> codes;
            codes.read(strip, word, token);
#pragma GCC unroll 8
            for (int place = 0; place < perWord; ++place)
                store(codes.valuesAt(quantizer, place), &out[place * blockStride + token]);
        }
    }
}

}  // namespace

void readStrip(std::span<const BlockTile> tiles, const SideLayout& layout, int firstChannel, Strip& strip) {
    const SideLayout side = layout;  // which the stores cannot then be taken to change
    const Element element = side.quantizer.element;
    const int firstChunk = firstChannel / channelsPerChunk(element);
    const int chunks = std::min(stripChannels / (wordsPerChunk * codesPerWordOf(element)), side.chunks - firstChunk);
    const int shift = firstBitInChunk(element, firstChannel);
    const int group = firstChannel / side.quantizer.groupSize;
    const bool hasTwoGroups = side.quantizer.groupSize == halfStrip && group + 1 < side.groups;
    const std::optional<Scalar> plainType = plainScaleType(side.quantizer);
    int at = 0;
    for (const auto [tile, upcoming] : tiles) {
        if (firstChannel == 0) prefetchUpcoming(upcoming + side.topBitsAt, side.endAt - side.topBitsAt);
        for (int token = 0; token < fullTileTokens; token += lanes, at += lanes) {
            const StoredRow row{const_cast<std::byte*>(tile), token, std::countr_zero(unsigned{fullTileTokens})};
            LaneScales scales = scalesAt(side, plainType, tile, row.indexOf(group));
            for (int half = 0; half < 2; ++half) {
                if (half == 1 && hasTwoGroups) scales = scalesAt(side, plainType, tile, row.indexOf(group + 1));
                store(scales.scale, &strip.scales[half][at]);
                store(scales.offset, &strip.offsets[half][at]);
            }
            if (hasTopBits(element)) {
                const uint32_t* topBits = row.topBits(side, firstChannel / channelsPerTopBitWord);
                hn::StoreU(hn::LoadU(words, topBits), words, &strip.topBits[at]);
            }
            for (int chunk = 0; chunk < chunks; ++chunk) {
                Words packed[wordsPerChunk];
                const std::byte* codes = row.chunk(side, firstChunk + chunk);
                prefetchUpcoming(upcoming + (codes - tile), size_t{lanes} * chunkBytes);
                loadChunks(reinterpret_cast<const uint32_t*>(codes), packed);
                for (int word = 0; word < wordsPerChunk; ++word) {
                    hn::StoreU(hn::ShiftRightSame(packed[word], shift), words,
                               &strip.codes[chunk * wordsPerChunk + word][at]);
                }
            }
        }
    }
}

void expandStrip(const Quantizer& quantizer, const Strip& strip, int channels, int tokens, float* out) {
    withElement(quantizer.element,
                [&](auto element) HWY_ATTR { expandAs<element.value>(quantizer, strip, channels, tokens, out); });
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(readStrip);
HWY_EXPORT(expandStrip);

void readStrip(std::span<const BlockTile> tiles, const SideLayout& layout, int firstChannel, Strip& strip) {
    HWY_DYNAMIC_DISPATCH(readStrip)(tiles, layout, firstChannel, strip);
}

void expandStrip(const Quantizer& quantizer, const Strip& strip, int channels, int tokens, float* out) {
    HWY_DYNAMIC_DISPATCH(expandStrip)(quantizer, strip, channels, tokens, out);
}

}  // namespace kvscope::cpu
#endif
