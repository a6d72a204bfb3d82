#pragma once

#include "kernels/cuda/octets.cuh"

// A row's attention over some of its tokens, and how such parts come together.
namespace kvscope::cuda {

// Softmax is taken in base 2.
constexpr float log2OfE = 1.44269504F;
// Finite, so that the difference of two is never NaN.
constexpr float noExponent = -1e30F;

__device__ inline float twoToThe(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

// Four channels of a row over some of its tokens. Weights are relative to 2^exponent.
struct PartialRow {
    Run<float, 4> sums{};
    float exponent = noExponent;
    float weight = 0;

    // In memory, a row's sums are followed by its exponent and weight.
    static constexpr int extraFloats = 4;

    __device__ static PartialRow load(const float* row, int headDim, int channel) {
        const float2 totals = *reinterpret_cast<const float2*>(row + headDim);
        return {*reinterpret_cast<const Run<float, 4>*>(row + channel), totals.x, totals.y};
    }

    __device__ void save(float* row, int headDim, int channel) const {
        *reinterpret_cast<Run<float, 4>*>(row + channel) = sums;
        if (channel == 0) *reinterpret_cast<float2*>(row + headDim) = {exponent, weight};
    }

    __device__ void merge(const PartialRow& other) {
        const float highest = fmaxf(exponent, other.exponent);
        const float own = twoToThe(exponent - highest);
        const float others = twoToThe(other.exponent - highest);
#pragma unroll
        for (int index = 0; index < 4; ++index) sums[index] = fmaf(sums[index], own, other.sums[index] * others);
        weight = fmaf(weight, own, other.weight * others);
        exponent = highest;
    }

    __device__ void finish(const AttentionCall& call, int query, int queryHead, int channel) const {
        const float factor = weight == 0 ? 0 : 1 / weight;
        const Run<float, 4> output{sums[0] * factor, sums[1] * factor, sums[2] * factor, sums[3] * factor};
        storeRun(call.output, query, queryHead * call.cache.layout.headDim + channel, output);
        if (channel > 0 || call.logWeights == nullptr) return;
        call.logWeights[static_cast<size_t>(query) * call.queryHeads + queryHead] = exponent + log2f(weight);
    }
};

// A warp merges one block of a row's channels: eight lanes side by side, in four turns.
constexpr int mergedLanes = blockChannels / 4;
constexpr int mergedAtOnce = warpLanes / mergedLanes;

KV_INLINED int mergedChannel() {
    return laneIndex() % mergedLanes * 4;
}

KV_INLINED bool leadsMerge() {
    return laneIndex() < mergedLanes;
}

// Four loads are under way at a time.
template <typename Loader>
KV_INLINED PartialRow mergeInWarp(int parts, const Loader& load) {
    PartialRow merged;
#pragma unroll 1
    for (int first = laneIndex() / mergedLanes; first < parts; first += 4 * mergedAtOnce) {
        PartialRow loaded[4];
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            if (first + index * mergedAtOnce < parts) loaded[index] = load(first + index * mergedAtOnce);
        }
#pragma unroll
        for (const PartialRow& part : loaded) merged.merge(part);
    }
    return acrossLanes<mergedLanes>(merged, [](PartialRow own, const PartialRow& other) {
        own.merge(other);
        return own;
    });
}

}  // namespace kvscope::cuda
