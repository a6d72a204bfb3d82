#include "kernels/cpu/cache_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cache_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/stored_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

GroupRange rangeInOrder(const float* values, int count) {
    GroupRange range;
    for (int index = 0; index < count; ++index) range.add(values[index]);
    return range;
}

HWY_INLINE GroupRange rangeOf(const float* values, int count) {
    constexpr hn::CappedTag<float, headDimMultiple> few;
    auto lowest = hn::Set(few, INFINITY);
    auto highest = hn::Set(few, -INFINITY);
    for (int index = 0; index < count; index += hn::MaxLanes(few)) {
        const auto some = hn::LoadU(few, values + index);
        lowest = hn::IfThenElse(some < lowest, some, lowest);
        highest = hn::IfThenElse(some > highest, some, highest);
    }
    const float low = hn::GetLane(hn::MinOfLanes(few, lowest));
    const float high = hn::GetLane(hn::MaxOfLanes(few, highest));
    // Only between ends of equal magnitude does the order of the values decide.
    if (fabsf(low) == fabsf(high)) return rangeInOrder(values, count);
    return {low, high, copysignf(greater(fabsf(low), fabsf(high)), low + high)};
}

// The rounding is a constant so that the loop has no branch.
template <Element E, Rounding R>
HWY_INLINE void encodeRounded(Quantizer quantizer, const float* values, GroupScale scale, uint32_t* codes) {
    quantizer.rounding = R;
    const float reciprocal = scale.reciprocal();
    for (int index = 0; index < quantizer.groupSize; ++index) {
        codes[index] = encode<E>(quantizer, values[index], scale.offset, reciprocal);
    }
}

template <Element E>
HWY_INLINE void encodeGroup(const Quantizer& quantizer, const float* values, GroupScale scale, uint32_t* codes) {
    switch (isInteger(E) ? quantizer.rounding : Rounding::HalfAway) {
    case Rounding::HalfAway:
        return encodeRounded<E, Rounding::HalfAway>(quantizer, values, scale, codes);
    case Rounding::AddHalfAway:
        return encodeRounded<E, Rounding::AddHalfAway>(quantizer, values, scale, codes);
    case Rounding::AddHalfUp:
        return encodeRounded<E, Rounding::AddHalfUp>(quantizer, values, scale, codes);
    case Rounding::FusedAddHalfUp:
        return encodeRounded<E, Rounding::FusedAddHalfUp>(quantizer, values, scale, codes);
    }
}

template <Element E>
HWY_NOINLINE void storeSide(const CacheView& cache, Side which, Rows rows, const int32_t* slots, Scratch& scratch) {
    const SideLayout side = cache.layout.sides[which];
    const int headDim = cache.layout.headDim;
    const int groupSize = side.quantizer.groupSize;
    const int groups = headDim / groupSize;
    auto* values = scratch.take<float>(rows.width);
    auto* scales = scratch.take<GroupScale>(rows.width / groupSize);
    HWY_ALIGN uint32_t codes[largestHeadDim] = {};  // zero past the head, which pads the last chunk
    for (int token = 0; token < rows.count; ++token) {
        prefetchAhead(rows, token);
        widen(rows.type, rows.row(token), rows.width, values);
        // All scales first: each is a long chain of steps, and so the chains overlap.
        for (int first = 0, group = 0; first < rows.width; first += groupSize, ++group) {
            scales[group] =
                side.groups == 0 ? GroupScale{} : chooseScale<E>(side.quantizer, rangeOf(values + first, groupSize));
        }
        for (int head = 0; head < cache.layout.heads; ++head) {
            if (token + fullTileTokens < rows.count)
                prefetchShare(side, cache.row(slots[token + fullTileTokens], head));
            const StoredRow row = cache.row(slots[token], head);
            for (int group = 0, first = 0; group < groups; ++group, first += groupSize) {
                const GroupScale& scale = scales[head * groups + group];
                row.setScale(side, group, scale);
                encodeGroup<E>(side.quantizer, &values[head * headDim + first], scale, codes + first);
            }
            packCodes<E>(codes, side, row);
        }
    }
}

template <Element E>
HWY_NOINLINE void gatherSide(const CacheView& cache, Side which, Rows rows, const int32_t* slots) {
    const SideLayout side = cache.layout.sides[which];
    const int groupSize = side.quantizer.groupSize;
    HWY_ALIGN uint32_t codes[largestHeadDim];
    for (int token = 0; token < rows.count; ++token) {
        auto* values = reinterpret_cast<float*>(rows.row(token));
        for (int head = 0; head < cache.layout.heads; ++head, values += cache.layout.headDim) {
            if (token + fullTileTokens < rows.count)
                prefetchShare(side, cache.row(slots[token + fullTileTokens], head));
            const StoredRow row = cache.row(slots[token], head);
            unpackCodes<E>(side, row, codes);
            for (int group = 0, first = 0; first < cache.layout.headDim; ++group, first += groupSize) {
                const GroupScale scale = row.scale(side, group);
                for (int channel = first; channel < first + groupSize; ++channel) {
                    values[channel] = decode<E>(side.quantizer.rule, codes[channel], scale);
                }
            }
        }
    }
}

}  // namespace

void storeTokens(const CacheView& cache, const TokenRows& tokens, int first, int end, Scratch& scratch) {
    for (const Side side : {Keys, Values}) {
        const Rows rows = tokens.sides[side].slice(first, end - first);
        withElement(cache.layout.sides[side].quantizer.element, [&](auto element) HWY_ATTR {
            storeSide<element.value>(cache, side, rows, tokens.slots + first, scratch);
        });
    }
}

void gatherTokens(const CacheView& cache, const TokenRows& tokens, int first, int end) {
    for (const Side side : {Keys, Values}) {
        const Rows rows = tokens.sides[side].slice(first, end - first);
        withElement(cache.layout.sides[side].quantizer.element,
                    [&](auto element) HWY_ATTR { gatherSide<element.value>(cache, side, rows, tokens.slots + first); });
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(storeTokens);
HWY_EXPORT(gatherTokens);

void store(Workers& workers, const CacheView& cache, const TokenRows& tokens) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(storeTokens);
    const Rows& keys = tokens.sides[Keys];
    workers.runRows(keys.count, size_t{sideCount} * keys.width,
                    [&](int first, int end, Scratch& scratch) { kernel(cache, tokens, first, end, scratch); });
}

void gather(Workers& workers, const CacheView& cache, const TokenRows& tokens) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(gatherTokens);
    const Rows& keys = tokens.sides[Keys];
    workers.runRows(keys.count, size_t{sideCount} * keys.width,
                    [&](int first, int end, Scratch&) { kernel(cache, tokens, first, end); });
}

}  // namespace kvscope::cpu
#endif
