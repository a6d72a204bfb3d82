#pragma once

#include "kernels/scale_rules.h"

// ScaleRule::RefittedZero: half-quadratic fitting of the code of zero under an L0.7 loss, as HQQ does it on a CPU.
namespace kvscope {

// x^exponent for a normal x above zero and a result that is normal too. It is good to about 1e-13, so that it nearly
// always gives the nearest float, and unlike powf it is the same on all devices.
KV_PORTABLE float portablePower(float x, float exponent) {
    constexpr double ln2 = 0.6931471805599453;
    constexpr int32_t rootHalfBits = 0x3f3504f3;
    const int32_t octave = (bitCast<int32_t>(x) - rootHalfBits) >> 23;
    const double mantissa = bitCast<float>(bitCast<int32_t>(x) - octave * (1 << 23));
    const double ratio = (mantissa - 1) / (mantissa + 1);
    double atanhSeries = 0;
    KV_UNROLL
    for (int odd = 15; odd > 0; odd -= 2) atanhSeries = atanhSeries * (ratio * ratio) + 1.0 / odd;
    const double logarithm = exponent * (octave * ln2 + 2 * ratio * atanhSeries);

    const double resultOctave = rint(logarithm * (1 / ln2));
    const double rest = logarithm - resultOctave * ln2;
    double expSeries = 1;
    KV_UNROLL
    for (int order = 11; order > 0; --order) expSeries = 1 + expSeries * (rest * (1.0 / order));
    return static_cast<float>(expSeries) * bitCast<float>((static_cast<int32_t>(resultOctave) + 127) << 23);
}

// Smaller errors shrink to nothing: 0.17^1.3 is below 0.1.
constexpr float leastOutlyingError = 0.17F;

// The part of an error that the fit writes off as an outlier.
KV_PORTABLE float outlyingPart(float error) {
    const float size = greater(fabsf(error), leastOutlyingError);
    return copysignf(greater(size - 0.1F * portablePower(size, -0.3F), 0.0F), error);
}

// code = x * factor + zero
struct ZeroFit {
    float factor;
    float zero;
};

KV_PORTABLE ZeroFit firstZeroFit(const GroupRange& range, float top) {
    const float span = range.highest - range.lowest;
    const float factor = fabsf(span) <= 1e-4F ? 1 : lesser(1 / span * top, 2e4F);
    return {factor, -range.lowest * factor};
}

// One round, over a multiple of 8 values. It moves the zero, and returns the sum of the absolute errors before that.
KV_PORTABLE double refitZero(const float* values, int count, float inverseHeadScale, float top, ZeroFit& fit) {
    constexpr int batch = 8;
    constexpr int summedRun = 16;  // PyTorch adds up runs of this many first
    float sum = 0;
    float runSum = 0;
    double errorSums[batch] = {};
    for (int first = 0; first < count; first += batch) {
        float codes[batch];
        float errors[batch];
        float kept[batch];
        int outliers = 0;
        for (int index = 0; index < batch; ++index) {
            kept[index] = values[first + index] * inverseHeadScale;
            codes[index] = lesser(greater(rintf(kept[index] * fit.factor + fit.zero), 0.0F), top);
            errors[index] = kept[index] - (codes[index] - fit.zero) / fit.factor;
            errorSums[index] += fabsf(errors[index]);
            outliers += fabsf(errors[index]) > leastOutlyingError ? 1 : 0;
        }
        if (outliers > 0) {
            for (int index = 0; index < batch; ++index) kept[index] -= outlyingPart(errors[index]);
        }
        for (int index = 0; index < batch; ++index) runSum += codes[index] - kept[index] * fit.factor;
        if ((first + batch) % summedRun == 0) {
            sum += runSum;
            runSum = 0;
        }
    }
    fit.zero = (runSum + sum) / static_cast<float>(count);
    double errorSum = 0;
    for (const double part : errorSums) errorSum += part;
    return errorSum;
}

KV_PORTABLE float topLevelOfFit(const Quantizer& quantizer) {
    return static_cast<float>((1 << bitsOf(quantizer.element)) - 1);
}

KV_PORTABLE ChosenScale chooseRefittedZero(const Quantizer& quantizer, const float* values, float inverseHeadScale) {
    const int count = quantizer.groupSize;
    const float top = topLevelOfFit(quantizer);
    ZeroFit fit = firstZeroFit(rangeAsSeen(quantizer, rangeOfValues(values, count), inverseHeadScale), top);
    for (int round = 0; round < quantizer.refitRounds; ++round) {
        const float before = fit.zero;
        refitZero(values, count, inverseHeadScale, top, fit);
        if (fit.zero == before) break;
    }
    const float factor = fit.factor * inverseHeadScale;
    return {{encodeScale(quantizer.scaleType, 1 / fit.factor), encodeScale(quantizer.scaleType, fit.zero)},
            0,
            quantizer.divides ? 1 / factor : factor,
            fit.zero};
}

// Adds one group's share of Backend::measureRefit to each of the mostRefitRounds errors. The group size is not 0.
KV_PORTABLE void addRefitErrors(const Quantizer& quantizer, const float* values, double* errors) {
    const int count = quantizer.groupSize;
    const float top = topLevelOfFit(quantizer);
    ZeroFit fit = firstZeroFit(rangeAsSeen(quantizer, rangeOfValues(values, count), 1), top);
    double error = 0;
    bool settled = false;
    for (int round = 0; round < mostRefitRounds; ++round) {
        if (!settled) {
            const float before = fit.zero;
            error = refitZero(values, count, 1, top, fit);
            settled = fit.zero == before;
        }
        errors[round] += error;
    }
}

// The fit ends with the first round whose error, as a float, is not below the one before.
inline int refitRoundsFor(const double* hostErrors) {
    float least = INFINITY;
    for (int round = 0; round < mostRefitRounds; ++round) {
        const auto error = static_cast<float>(hostErrors[round]);
        if (!(error < least)) return round + 1;
        least = error;
    }
    return mostRefitRounds;
}

}  // namespace kvscope
