#include <algorithm>

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/launches.h"

namespace kvscope::cuda {
namespace {

// What starting and finishing a wave of blocks costs, and what the merging kernel does.
constexpr double waveNanoseconds = 3000;
constexpr double mergeNanoseconds = 2000;
constexpr int mostWaves = 8;
constexpr int mergeWarps = 4;
// Trips to the L2 cache, one after the other, that take as long as a kernel's launch.
constexpr int mostMergeRounds = 3;

// A launch of [rows, blocks of channels], with a warp for each of the latter.
__global__ void __launch_bounds__(mergeWarps* warpLanes) mergeSplits(const __grid_constant__ AttentionPlan plan) {
    const int block = blockIdx.y * mergeWarps + warpIndex();
    const unsigned queryHeads = plan.call.queryHeads;
    if (block * blockChannels < plan.call.cache.layout.headDim)
        plan.mergeSplits(blockIdx.x / queryHeads, blockIdx.x % queryHeads, block);
}

}  // namespace

// The best length of a split fills some number of waves as far as it can.
SplitChoice chooseSplits(const AttentionPlan& plan, const KernelPace& pace) {
    const int steps = std::max(1, divideUp(plan.call.mostVisible, pace.tokensPerStep));
    const int meanSteps = plan.call.meanVisible > 0 ? divideUp(plan.call.meanVisible, pace.tokensPerStep) : steps;
    const double wavesPerSplit = static_cast<double>(plan.blocksPerSplit()) / pace.residentBlocks;
    SplitChoice best;
    for (int filledWaves = 0; filledWaves <= mostWaves; ++filledWaves) {
        const int meanSplits = std::clamp(filledWaves * pace.residentBlocks / plan.blocksPerSplit(), 1, meanSteps);
        const int stepsPerSplit = divideUp(filledWaves == 0 ? steps : meanSteps, meanSplits);
        const int splits = divideUp(steps, stepsPerSplit);
        const double splitNanoseconds = stepsPerSplit * pace.stepNanoseconds;
        // Blocks of unequal lengths fill each other's gaps, except at the end.
        double nanoseconds =
            meanSteps == steps
                ? std::ceil(splits * wavesPerSplit) * (waveNanoseconds + splitNanoseconds)
                : wavesPerSplit * (splits * waveNanoseconds + meanSteps * pace.stepNanoseconds) + splitNanoseconds / 2;
        if (splits > 1) nanoseconds += mergeNanoseconds;
        if (nanoseconds < best.nanoseconds) best = {splits, stepsPerSplit * pace.tokensPerStep, nanoseconds};
        // The blocks of a causal prefill start longest first, which leaves no gaps to speak of.
        if (plan.rowBlocks.value() > 1 && wavesPerSplit >= 1) break;
    }
    return best;
}

void useSplits(AttentionPlan& plan, const SplitChoice& choice, Scratch& scratch) {
    plan.splits = Divisor(choice.splits);
    plan.tokensPerSplit = choice.tokensPerSplit;
    if (choice.splits == 1) return;
    const size_t rows = static_cast<size_t>(plan.call.queries.count) * plan.call.queryHeads * choice.splits;
    plan.partials = reinterpret_cast<float*>(scratch.atLeast(rows * plan.partialFloats() * sizeof(float)));
}

void letLastBlocksMerge(const Gpu& gpu, AttentionPlan& plan, int blockThreads) {
    const int items = plan.rows * divideUp(plan.call.cache.layout.headDim, blockChannels);
    const int rounds = divideUp(items, blockThreads / warpLanes) * divideUp(plan.splits.value(), 4 * mergedAtOnce);
    if (plan.splits.value() > 1 && plan.rowBlocks.value() == 1 && rounds <= mostMergeRounds &&
        plan.blocksPerSplit() <= Gpu::counterCount)
        plan.arrivals = gpu.counters();
}

void attend(const Gpu& gpu, const AttentionCall& call, Scratch& scratch) {
    if (call.queries.count == 0) return;
    const PageLayout& layout = call.cache.layout;
    AttentionPlan plan;
    plan.call = call;
    plan.kvHeads = Divisor(layout.heads);
    plan.headsPerKvHead = Divisor(call.queryHeads / layout.heads);
    plan.pageTokens = Divisor(layout.pageTokens);
    plan.queriesPerSequence = call.queries.count / call.sequences;
    plan.rows = plan.queriesPerSequence * plan.headsPerKvHead.value();
    if (layout.headDim > largestHeadDim || layout.holdsOneSide() || !suitsTensorCores(call)) {
        attendInF32(gpu, plan, scratch);
    } else if (!attendInWarpgroups(gpu, plan, scratch)) {
        withChannelBlocks(call.cache.layout.headDim,
                          [&](auto blocks) { attendOnTensorCores<decltype(blocks)::value>(gpu, plan, scratch); });
    }
    if (plan.splits.value() == 1 || plan.arrivals != nullptr) return;
    const dim3 blocks(call.queries.count * call.queryHeads, divideUp(layout.headDim, mergeWarps * blockChannels));
    launch(gpu, mergeSplits, {blocks, mergeWarps * warpLanes}, plan);
}

}  // namespace kvscope::cuda
