#include "kernels/cpu/tally_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tally_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/stored_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int codeCount = 256;

HWY_INLINE int binOf(PositionBinning binning, int token) {
    return (binning.firstPosition + token) / binning.positionsPerBin;
}

// The three counts of a row, each at most latentHeadDim, share a word so that one vector sum finds them all.
constexpr int fateBits = 10;
constexpr uint32_t fateMask = (1U << fateBits) - 1;

template <Element E, Scalar Arithmetic>
HWY_INLINE uint32_t countFatesIn(const Quantizer& quantizer, const float* values, const uint32_t* codes,
                                 Decoding decoding) {
    // Knowing this, the compiler leaves no branch in the loop.
    if (quantizer.arithmetic != Arithmetic) __builtin_unreachable();
    uint32_t counts = 0;
    for (int index = 0; index < quantizer.groupSize; ++index) {
        // Not const: GCC 12 would keep a const struct in memory and not vectorize the loop.
        auto [saturated, flushed, nonFinite] = fateOf<E>(quantizer, values[index], codes[index], decoding);
        counts += (saturated ? 1U : 0U) | (flushed ? 1U << fateBits : 0U) | (nonFinite ? 1U << 2 * fateBits : 0U);
    }
    return counts;
}

template <Element E>
HWY_INLINE uint32_t countFates(const Quantizer& quantizer, const float* values, const uint32_t* codes,
                               Decoding decoding) {
    if (quantizer.arithmetic == Scalar::F32) return countFatesIn<E, Scalar::F32>(quantizer, values, codes, decoding);
    if (quantizer.arithmetic == Scalar::F16) return countFatesIn<E, Scalar::F16>(quantizer, values, codes, decoding);
    return countFatesIn<E, Scalar::Bf16>(quantizer, values, codes, decoding);
}

template <Element E>
HWY_NOINLINE void tallyStored(const CacheView& cache, Side which, int head, const TokenRows& originals,
                              PositionBinning binning, CodeTally& tally) {
    const SideLayout side = cache.layout.sides[which];
    const int headDim = cache.layout.headDim;
    const Rows rows = originals.sides[which].columns(head * headDim, headDim);
    const int talliedScales = greater(side.groups, cache.headScales == nullptr ? 0 : 1);
    HWY_ALIGN float values[latentHeadDim];
    HWY_ALIGN uint32_t codes[latentHeadDim];
    [[maybe_unused]] bool used[codeCount] = {};
    for (int token = 0; token < rows.count; ++token) {
        if (token + fullTileTokens < rows.count)
            prefetchShare(side, cache.row(originals.slots[token + fullTileTokens], head));
        const StoredRow row = cache.row(originals.slots[token], head);
        prefetchAhead(rows, token);
        widen(rows.type, rows.row(token), headDim, values);
        unpackCodes<E>(side, row, headDim, codes);
        uint32_t fates = 0;
        for (int group = 0, first = 0; first < headDim; ++group, first += side.quantizer.groupSize) {
            const Decoding decoding = row.decoding(side, group, cache.headScale(which, head));
            fates += countFates<E>(side.quantizer, values + first, codes + first, decoding);
            const float scale = fabsf(decoding.scale * decoding.headScale);
            if (group >= talliedScales || !isFinite(scale)) continue;
            ++tally.scaleHistogram[magnitudeBin(scale)];
            tally.scales[binOf(binning, token)].add(scale);
        }
        tally.saturated += fates & fateMask;
        tally.flushed += fates >> fateBits & fateMask;
        tally.nonFinite += fates >> 2 * fateBits;
        if constexpr (bitsOf(E) <= 8) {
#pragma GCC unroll 8
            for (int channel = 0; channel < headDim; ++channel) used[codes[channel]] = true;
        }
    }
    tally.values += static_cast<uint64_t>(rows.count) * headDim;
    if constexpr (bitsOf(E) <= 8) {
        for (int code = 0; code < 1 << bitsOf(E); ++code)
            tally.codesUsed[code / 32] |= uint32_t{used[code]} << code % 32;
    }
}

}  // namespace

void tallyHeadValues(Rows rows, PositionBinning binning, ValueTally& tally) {
    HWY_ALIGN float values[latentHeadDim];
    HWY_ALIGN int bins[latentHeadDim];
    for (int token = 0; token < rows.count; ++token) {
        prefetchAhead(rows, token);
        widen(rows.type, rows.row(token), rows.width, values);
        int32_t peakBits = -1;  // magnitudes are ordered as their bits are, and a maximum of integers vectorizes
        for (int channel = 0; channel < rows.width; ++channel) {
            const bool finite = isFinite(values[channel]);
            const float magnitude = finite ? fabsf(values[channel]) : 0;
            bins[channel] = finite ? magnitudeBin(magnitude) : -1;
            tally.channelPeaks[channel] = greater(tally.channelPeaks[channel], magnitude);
            peakBits = greater(peakBits, finite ? bitCast<int32_t>(magnitude) : -1);
        }
        for (int channel = 0; channel < rows.width; ++channel) {
            if (bins[channel] >= 0) ++tally.histogram[bins[channel]];
        }
        if (peakBits >= 0) tally.tokenPeaks[binOf(binning, token)].add(bitCast<float>(peakBits));
    }
}

void tallyHeadCodes(const CacheView& cache, Side side, int head, const TokenRows& originals, PositionBinning binning,
                    CodeTally& tally) {
    withElement(cache.layout.sides[side].quantizer.element, [&](auto element) HWY_ATTR {
        tallyStored<element.value>(cache, side, head, originals, binning, tally);
    });
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {
namespace {

size_t valuesIn(const TokenRows& tokens) {
    return static_cast<size_t>(tokens.count()) * (tokens.sides[Keys].width + tokens.sides[Values].width);
}

}  // namespace

HWY_EXPORT(tallyHeadValues);
HWY_EXPORT(tallyHeadCodes);

void tallyValues(Workers& workers, const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(tallyHeadValues);
    workers.run(heads * sideCount, valuesIn(tokens), [&](int task, Worker&) {
        const Rows& rows = tokens.sides[task % sideCount];
        const int headDim = rows.width / heads;
        if (rows.count > 0) kernel(rows.columns(task / sideCount * headDim, headDim), binning, tallies[task]);
    });
}

void tallyCodes(Workers& workers, const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                CodeTally* tallies) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(tallyHeadCodes);
    workers.run(cache.layout.heads * sideCount, valuesIn(originals), [&](int task, Worker&) {
        const auto side = static_cast<Side>(task % sideCount);
        if (originals.sides[side].count > 0) kernel(cache, side, task / sideCount, originals, binning, tallies[task]);
    });
}

}  // namespace kvscope::cpu
#endif
