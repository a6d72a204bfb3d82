#include "kernels/cuda/launches.h"
#include "kernels/cuda/threads.cuh"
#include "kernels/plain_store.h"

// The other kernels give a head at most one warp, whose runs do not cover latentHeadDim channels.
namespace kvscope::cuda {
namespace {

// A launch of [token blocks, heads * sides], with a thread for each token. A tile has its tokens innermost.
__global__ void storeLatents(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows tokens) {
    const auto token = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    const auto head = static_cast<int>(blockIdx.y / sideCount);
    const auto which = static_cast<Side>(blockIdx.y % sideCount);
    if (token >= tokens.sides[which].count) return;
    const int headDim = cache.layout.headDim;
    const SideLayout& side = cache.layout.sides[which];
    withElement(side.quantizer.element, [&](auto element) {
        storeRowPlainly<decltype(element)::value>(side, cache.row(tokens.slots[token], head),
                                                  tokens.sides[which].columns(head * headDim, headDim), token,
                                                  cache.headScale(which, head));
    });
}

// A launch of [rows, heads], with a warp for each. Magnitudes order as their bits do, and NaN's are the highest.
__global__ void findLatentPeaks(Rows rows, float* peaks) {
    const auto headDim = static_cast<int>(rows.width / gridDim.y);
    const Rows head = rows.columns(static_cast<int>(blockIdx.y) * headDim, headDim);
    uint32_t peak = 0;
    for (int channel = laneIndex(); channel < headDim; channel += warpLanes) {
        const float value = loadScalar(head.type, head.row(static_cast<int>(blockIdx.x)), channel);
        peak = max(peak, bitCast<uint32_t>(value) & f32Magnitude);
    }
    peak = __reduce_max_sync(allLanes, peak);
    if (laneIndex() == 0) peaks[static_cast<size_t>(blockIdx.x) * gridDim.y + blockIdx.y] = bitCast<float>(peak);
}

}  // namespace

void storeLatentHeads(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    launch(gpu, storeLatents, {dim3(divideUp(tokens.count(), warpLanes), cache.layout.heads * sideCount), warpLanes},
           cache, tokens);
}

void findPeaksOfLatentHeads(const Gpu& gpu, Rows rows, int heads, float* peaks) {
    launch(gpu, findLatentPeaks, {dim3(rows.count, heads), warpLanes}, rows, peaks);
}

}  // namespace kvscope::cuda
