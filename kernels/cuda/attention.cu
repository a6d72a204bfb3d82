#include <algorithm>

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/launches.h"

namespace kvscope::cuda {
namespace {

// What starting and finishing a wave of blocks costs, and what the merging kernel does.
constexpr double waveNanoseconds = 3000;
constexpr double mergeNanoseconds = 2000;
constexpr int mostWaves = 4;
constexpr int mergeThreads = 256;

// One block a row. Its threads take four channels each, and as many splits at once as that leaves room for.
__global__ void __launch_bounds__(mergeThreads) mergeSplits(const __grid_constant__ AttentionPlan plan) {
    __shared__ alignas(PartialRow) std::byte room[mergeThreads * sizeof(PartialRow)];
    auto* ofThreads = reinterpret_cast<PartialRow*>(room);
    const int headDim = plan.call.cache.layout.headDim;
    const int rowThreads = headDim / 4;
    const int atOnce = min(plan.splits, mergeThreads / rowThreads);
    const int channel = threadIdx.x % rowThreads * 4;
    const int firstSplit = threadIdx.x / rowThreads;
    const int stride = headDim + PartialRow::extraFloats;
    const float* parts = plan.partials + static_cast<size_t>(blockIdx.x) * plan.splits * stride;

    PartialRow merged;
    if (firstSplit < atOnce) {
#pragma unroll 4
        for (int split = firstSplit; split < plan.splits; split += atOnce) {
            merged.merge(PartialRow::load(parts + split * stride, headDim, channel));
        }
    }
    ofThreads[threadIdx.x] = merged;
    __syncthreads();
    if (firstSplit > 0) return;
    for (int other = 1; other < atOnce; ++other) merged.merge(ofThreads[other * rowThreads + threadIdx.x]);
    const int queryHeads = plan.call.queryHeads;
    merged.finish(plan.call, blockIdx.x / queryHeads, blockIdx.x % queryHeads, channel);
}

}  // namespace

// The best number of splits fills some number of waves as far as it can.
SplitChoice chooseSplits(const AttentionPlan& plan, const KernelPace& pace) {
    const int steps = std::max(1, divideUp(plan.call.mostVisible, pace.tokensPerStep));
    SplitChoice best;
    for (int filledWaves = 0; filledWaves <= mostWaves; ++filledWaves) {
        const int mostSplits = std::clamp(filledWaves * pace.residentBlocks / plan.blocksPerSplit(), 1, steps);
        const int stepsPerSplit = divideUp(steps, mostSplits);
        const int splits = divideUp(steps, stepsPerSplit);
        const int waves = divideUp(splits * plan.blocksPerSplit(), pace.residentBlocks);
        const double nanoseconds =
            waves * (waveNanoseconds + stepsPerSplit * pace.stepNanoseconds) + (splits > 1 ? mergeNanoseconds : 0);
        if (nanoseconds < best.nanoseconds) best = {splits, nanoseconds};
        // Blocks of a causal prefill differ in length, and fill each other's gaps without splitting.
        if (plan.rowBlocks > 1 && plan.blocksPerSplit() >= pace.residentBlocks) break;
    }
    return best;
}

void useSplits(AttentionPlan& plan, int splits, Scratch& scratch) {
    plan.splits = splits;
    if (splits == 1) return;
    const size_t rows = static_cast<size_t>(plan.call.queries.count) * plan.call.queryHeads * splits;
    const size_t rowBytes = sizeof(float) * (plan.call.cache.layout.headDim + PartialRow::extraFloats);
    plan.partials = reinterpret_cast<float*>(scratch.atLeast(rows * rowBytes));
}

void attend(const Gpu& gpu, const AttentionCall& call, Scratch& scratch) {
    if (call.queries.count == 0) return;
    AttentionPlan plan{.call = call,
                       .headsPerKvHead = call.queryHeads / call.cache.layout.heads,
                       .queriesPerSequence = call.queries.count / call.sequences};
    plan.rows = plan.queriesPerSequence * plan.headsPerKvHead;
    if (suitsTensorCores(call)) {
        withChannelBlocks(call.cache.layout.headDim,
                          [&](auto blocks) { attendOnTensorCores<decltype(blocks)::value>(gpu, plan, scratch); });
    } else {
        attendInF32(gpu, plan, scratch);
    }
    if (plan.splits > 1) launch(gpu, mergeSplits, {dim3(call.queries.count * call.queryHeads), mergeThreads}, plan);
}

}  // namespace kvscope::cuda
