#include "kernels/cpu/cache_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cache_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/stored_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

HWY_NOINLINE GroupRange rangeInOrder(const float* values, int count) {
    return rangeOfValues(values, count);
}

HWY_INLINE GroupRange rangeOf(const float* values, int count) {
    constexpr hn::CappedTag<float, headDimMultiple> few;
    auto lowest = hn::Set(few, INFINITY);
    auto highest = hn::Set(few, -INFINITY);
    auto nans = hn::FirstN(few, 0);
    for (int index = 0; index < count; index += hn::MaxLanes(few)) {
        const auto some = hn::LoadU(few, values + index);
        nans = hn::Or(nans, hn::IsNaN(some));
        lowest = hn::IfThenElse(some < lowest, some, lowest);
        highest = hn::IfThenElse(some > highest, some, highest);
    }
    const float low = hn::GetLane(hn::MinOfLanes(few, lowest));
    const float high = hn::GetLane(hn::MaxOfLanes(few, highest));
    // Only between ends of equal magnitude does the order of the values decide.
    if (fabsf(low) == fabsf(high) || !hn::AllFalse(few, nans)) return rangeInOrder(values, count);
    return {low, high, copysignf(greater(fabsf(low), fabsf(high)), low + high)};
}

template <Element E>
HWY_NOINLINE ChosenScale fitScale(const Quantizer& quantizer, const float* values, float headScale) {
    return chooseScaleOfValues<E>(quantizer, values, headScale);
}

template <Element E>
HWY_INLINE ChosenScale scaleOfGroup(const Quantizer& quantizer, const float* values, float headScale) {
    if constexpr (!isFloat(E)) {
        if (needsAllValues(quantizer)) return fitScale<E>(quantizer, values, headScale);
    }
    const GroupRange range = quantizer.rule == ScaleRule::None ? GroupRange{} : rangeOf(values, quantizer.groupSize);
    return chooseScale<E>(quantizer, range, headScale);
}

template <Element E>
HWY_NOINLINE void storeSide(const CacheView& cache, Side which, Rows rows, const int32_t* slots, Scratch& scratch) {
    const SideLayout side = cache.layout.sides[which];
    const int headDim = cache.layout.headDim;
    const int groupSize = side.quantizer.groupSize;
    const int groups = headDim / groupSize;
    auto* values = scratch.take<float>(rows.width);
    auto* scales = scratch.take<ChosenScale>(rows.width / groupSize);
    HWY_ALIGN uint32_t codes[latentHeadDim] = {};  // zero past the head, which pads the last block
    for (int token = 0; token < rows.count; ++token) {
        prefetchAhead(rows, token);
        widen(rows.type, rows.row(token), rows.width, values);
        // All scales first: each is a long chain of steps, and so the chains overlap.
        for (int head = 0, group = 0; head < cache.layout.heads; ++head) {
            for (; group < (head + 1) * groups; ++group) {
                scales[group] = scaleOfGroup<E>(side.quantizer, values + ptrdiff_t{group} * groupSize,
                                                cache.headScale(which, head));
            }
        }
        for (int head = 0; head < cache.layout.heads; ++head) {
            if (token + fullTileTokens < rows.count)
                prefetchShare(side, cache.row(slots[token + fullTileTokens], head));
            const StoredRow row = cache.row(slots[token], head);
            for (int group = 0, first = 0; group < groups; ++group, first += groupSize) {
                const ChosenScale& scale = scales[head * groups + group];
                row.setScale(side, group, scale.stored);
                encodeRun<E>(side.quantizer, &values[head * headDim + first], groupSize, scale, codes + first);
            }
            packCodes<E>(codes, headDim, side, row);
        }
    }
}

// As decodeRun does. The compiler vectorizes that in every arithmetic but f16, which x86 has instructions for.
template <Element E>
HWY_INLINE void decodeGroup(const Quantizer& quantizer, const uint32_t* codes, const Decoding& decoding,
                            float* values) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    if (quantizer.arithmetic == Scalar::F16) {
        constexpr hn::CappedTag<float, headDimMultiple> few;
        constexpr hn::Rebind<hwy::float16_t, decltype(few)> halves;
        const auto rounded = [&](auto x) KV_INLINE_LAMBDA { return hn::PromoteTo(few, hn::DemoteTo(halves, x)); };
        decodeRunIn<E, Scalar::F32>(quantizer, codes, quantizer.groupSize, {}, values);
        for (float* at = values; at < values + quantizer.groupSize; at += headDimMultiple) {
            auto some = rounded(hn::LoadU(few, at) - hn::Set(few, decoding.zero));
            some = rounded(some * hn::Set(few, decoding.scale));
            some = rounded(some + hn::Set(few, decoding.offset));
            some = rounded(some * hn::Set(few, decoding.headScale));
            hn::StoreU(hn::IfThenElse(hn::IsNaN(some), hn::Set(few, bitCast<float>(f32Magnitude)), some), few, at);
        }
        return;
    }
#endif
    decodeRun<E>(quantizer, codes, quantizer.groupSize, decoding, values);
}

template <Element E>
HWY_NOINLINE void gatherSide(const CacheView& cache, Side which, Rows rows, const int32_t* slots) {
    const SideLayout side = cache.layout.sides[which];
    const int groupSize = side.quantizer.groupSize;
    HWY_ALIGN uint32_t codes[latentHeadDim];
    HWY_ALIGN float wide[latentHeadDim];
    const int headDim = cache.layout.headDim;
    for (int token = 0; token < rows.count; ++token) {
        for (int head = 0; head < cache.layout.heads; ++head) {
            std::byte* target = rows.columns(head * headDim, headDim).row(token);
            float* values = rows.type == Scalar::F32 ? reinterpret_cast<float*>(target) : wide;
            if (token + fullTileTokens < rows.count)
                prefetchShare(side, cache.row(slots[token + fullTileTokens], head));
            const StoredRow row = cache.row(slots[token], head);
            unpackCodes<E>(side, row, cache.layout.headDim, codes);
            for (int group = 0, first = 0; first < cache.layout.headDim; ++group, first += groupSize) {
                const Decoding decoding = row.decoding(side, group, cache.headScale(which, head));
                decodeGroup<E>(side.quantizer, codes + first, decoding, values + first);
            }
            if (rows.type != Scalar::F32) narrow(wide, headDim, rows.type, target);
        }
    }
}

}  // namespace

void storeTokens(const CacheView& cache, const TokenRows& tokens, int first, int end, Scratch& scratch) {
    for (const Side side : {Keys, Values}) {
        if (first >= tokens.sides[side].count) continue;
        const Rows rows = tokens.sides[side].slice(first, std::min(end, tokens.sides[side].count) - first);
        withElement(cache.layout.sides[side].quantizer.element, [&](auto element) HWY_ATTR {
            storeSide<element.value>(cache, side, rows, tokens.slots + first, scratch);
        });
    }
}

void gatherTokens(const CacheView& cache, const TokenRows& tokens, int first, int end) {
    for (const Side side : {Keys, Values}) {
        if (first >= tokens.sides[side].count) continue;
        const Rows rows = tokens.sides[side].slice(first, std::min(end, tokens.sides[side].count) - first);
        withElement(cache.layout.sides[side].quantizer.element,
                    [&](auto element) HWY_ATTR { gatherSide<element.value>(cache, side, rows, tokens.slots + first); });
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {
namespace {

size_t valuesPerToken(const TokenRows& tokens) {
    return tokens.sides[Keys].width + tokens.sides[Values].width;
}

}  // namespace

HWY_EXPORT(storeTokens);
HWY_EXPORT(gatherTokens);

void store(Workers& workers, const CacheView& cache, const TokenRows& tokens) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(storeTokens);
    workers.runRows(tokens.count(), valuesPerToken(tokens),
                    [&](int first, int end, Scratch& scratch) { kernel(cache, tokens, first, end, scratch); });
}

void gather(Workers& workers, const CacheView& cache, const TokenRows& tokens) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(gatherTokens);
    workers.runRows(tokens.count(), valuesPerToken(tokens),
                    [&](int first, int end, Scratch&) { kernel(cache, tokens, first, end); });
}

}  // namespace kvscope::cpu
#endif
