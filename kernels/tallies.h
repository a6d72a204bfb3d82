#pragma once

#include "kernels/page_layout.h"

// The statistics that kernels add to, and the per-value arithmetic behind them.
namespace kvscope {

// Histograms of magnitudes share one log scale, so that they add up. The end bins also take what lies beyond them.
constexpr int magnitudeBins = 256;
constexpr int binsPerOctave = 4;
constexpr int lowestBinExponent = -40;

KV_PORTABLE int magnitudeBin(float x) {
    const auto bits = static_cast<int32_t>(bitCast<uint32_t>(x) & f32Magnitude);
    const int32_t mantissa = bits & 0x7fffff;
    // The mantissas of 2^(1/4), 2^(1/2) and 2^(3/4).
    const int quarter = int{mantissa >= 0x1837f0} + int{mantissa >= 0x3504f3} + int{mantissa >= 0x5744fd};
    const int bin = ((bits >> 23) - 127 - lowestBinExponent) * binsPerOctave + quarter;
    return lesser(greater(bin, 0), magnitudeBins - 1);
}

// A series over token positions folds into at most this many bins.
constexpr int positionBins = 256;

// Finite, non-negative values only.
struct Fold {
    float lowest = INFINITY;
    float highest = 0;
    float sum = 0;
    uint32_t count = 0;

    KV_PORTABLE void add(float x) { merge({x, x, x, 1}); }

    KV_PORTABLE void merge(const Fold& other) {
        lowest = lesser(lowest, other.lowest);
        highest = greater(highest, other.highest);
        sum += other.sum;
        count += other.count;
    }
};

// One head's K or V as the model computed them. Values that are not finite are left out.
struct ValueTally {
    uint64_t histogram[magnitudeBins] = {};
    float channelPeaks[latentHeadDim] = {};
    Fold tokenPeaks[positionBins];
};

// One head's K or V as a cache stored them. Scales that are not finite are left out.
struct CodeTally {
    uint64_t values = 0;
    uint64_t saturated = 0;
    uint64_t flushed = 0;
    uint64_t nonFinite = 0;
    uint32_t codesUsed[8] = {};  // a bit for each code, for elements of at most 8 bits
    uint64_t scaleHistogram[magnitudeBins] = {};
    Fold scales[positionBins];  // of their magnitudes
};

struct ErrorSums {
    double signal = 0;  // sum of squares of the reference
    double noise = 0;   // sum of squares of the difference
};

// What became of one value in the cache.
struct Fate {
    bool saturated;  // it lay beyond the group's range by more than rounding explains
    bool flushed;    // it was not zero and reads as zero
    bool nonFinite;  // it was, or reads as, NaN or infinity
};

template <Element E>
KV_PORTABLE Fate fateOf(const Quantizer& quantizer, float original, uint32_t code, const Decoding& decoding) {
    const float decoded = decode<E>(quantizer, code, decoding);
    const float step = fabsf(decoding.scale * decoding.headScale);
    // Rounding the stored offset and scale to 16 bits moves the ends a little, which is not clipping.
    const bool coarse = (quantizer.scaleType == ScaleType::Bf16) | (quantizer.arithmetic == Scalar::Bf16);
    const float slack = (coarse ? 0x1p-6F : 0x1p-10F) * (fabsf(original) + fabsf(decoding.offset * decoding.headScale));
    bool saturated = false;
    if constexpr (isInteger(E)) {
        const bool atAnEnd = (code == 0) | (code == topCode<E>);
        saturated = atAnEnd & (fabsf(original - decoded) > 0.5F * step + slack);
    } else if constexpr (isTable(E)) {
        const float level = levelOf<E>(quantizer, code);
        const float* levels = quantizer.levels;
        const uint32_t top = largestTableCode<E>(quantizer);
        const bool atAnEnd = (level == levels[top]) | (level == lowestLevel<E>(quantizer));
        const float lastGap = greater(levels[top] - levels[top - 1], levels[1] - levels[0]);
        saturated = atAnEnd & (fabsf(original) - fabsf(decoded) > 0.5F * lastGap * step + slack);
    } else {
        saturated = fabsf(original) * (1 - 0x1p-20F) > FloatOf<E>::largest() * step;
    }
    return {saturated, ((original != 0) & (decoded == 0)) != 0, !isFinite(original - decoded)};
}

constexpr int candidateCount = 5;

// One lane's prediction at one position. If its logits are not all finite, kl and targetLogProbability are NaN.
struct TokenScore {
    float kl = 0;  // KL(first lane || this lane) in nats
    float targetLogProbability = 0;
    int32_t candidates[candidateCount] = {};  // likeliest first; of equals, the lower id first
    float candidateLogProbabilities[candidateCount] = {};
};

// One vocabulary entry's share of KL(p || q), with logRatio = log q - log p. The shares sum to the KL because p and q
// both sum to 1. Unlike -p * logRatio they are never negative, so a KL of 1e-8 survives f32.
KV_PORTABLE float klShare(float p, float q, float logRatio) {
    const float series = 0.5F + logRatio * (1.0F / 6 + logRatio * (1.0F / 24 + logRatio * (1.0F / 120)));
    return fabsf(logRatio) < 0.25F ? p * logRatio * logRatio * series : q - p - p * logRatio;
}

}  // namespace kvscope
