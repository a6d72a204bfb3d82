#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/threads.cuh"
#include "kernels/cuda/weights.h"
#include "kernels/weight_values.h"

namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 256;

// One thread a run of a row. Neighbouring threads go the way in which the codes lie, so that their reads coalesce; each
// writes whole sectors either way.
__global__ void expandRuns(PackedWeights weights, const int32_t* indices, Rows out) {
    const int runs = divideUp(out.width, weightRun);
    const size_t thread = size_t{blockIdx.x} * blockThreads + threadIdx.x;
    if (thread >= static_cast<size_t>(out.count) * runs) return;
    const bool liesByRow = weights.codes.order == PlaneOrder::Rows;
    const auto row = static_cast<int>(liesByRow ? thread / runs : thread % out.count);
    const auto run = static_cast<int>(liesByRow ? thread % runs : thread / out.count);
    Run<float, weightRun> values{};
    expandRun(weights, indices == nullptr ? row : indices[row], run, values.values);
    storeRun(out, row, run * weightRun, values);
}

// One warp a group. Each value is read and written by one lane, so `to` may be `from`.
__global__ void roundGroups(Rows from, GroupRounding rounding, Rows to) {
    const int groups = divideUp(from.width, rounding.group);
    const size_t warp = size_t{blockIdx.x} * (blockThreads / warpLanes) + warpIndex();
    if (warp >= static_cast<size_t>(from.count) * groups) return;
    const auto row = static_cast<int>(warp / groups);
    const int first = static_cast<int>(warp % groups) * rounding.group;
    const int end = first + lesser(rounding.group, from.width - first);
    float peak = 0;
    for (int column = first + laneIndex(); column < end; column += warpLanes)
        peak = fmaxf(peak, fabsf(loadScalar(from.type, from.row(row), column)));
    const float scale = roundingScale(rounding, acrossLanes(peak, Max{}));
    for (int column = first + laneIndex(); column < end; column += warpLanes) {
        const float value = loadScalar(from.type, from.row(row), column);
        storeScalar(to.type, to.row(row), column, roundedValue(rounding.type, value, scale));
    }
}

LaunchShape shapeFor(size_t threads) {
    return {static_cast<unsigned>(divideUp<size_t>(threads, blockThreads)), blockThreads};
}

}  // namespace

void expandWeights(const Gpu& gpu, const PackedWeights& weights, const int32_t* indices, Rows out) {
    const size_t runs = static_cast<size_t>(out.count) * divideUp(out.width, weightRun);
    launch(gpu, expandRuns, shapeFor(runs), weights, indices, out);
}

void roundRows(const Gpu& gpu, Rows from, GroupRounding rounding, Rows to) {
    if (rounding.group == 0) rounding.group = from.width;
    const size_t groups = static_cast<size_t>(from.count) * divideUp(from.width, rounding.group);
    launch(gpu, roundGroups, shapeFor(groups * warpLanes), from, rounding, to);
}

}  // namespace kvscope::cuda
