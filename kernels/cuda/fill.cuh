#pragma once

#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/threads.cuh"

// Kernels in which each run of a row's values is computed by itself.
namespace kvscope::cuda {

constexpr int fillThreads = 256;
constexpr int fillLength = 8;
using FilledRun = Run<float, fillLength>;

// One block a row and a stretch of its columns; compute(row, column) gives the run that starts there.
template <typename Compute>
__global__ void fillRuns(Rows out, Compute compute) {
    const int column = (blockIdx.y * fillThreads + threadIdx.x) * fillLength;
    if (column < out.width) storeRun(out, blockIdx.x, column, compute(blockIdx.x, column));
}

template <typename Compute>
void fill(const Gpu& gpu, Rows out, const Compute& compute) {
    const dim3 blocks(out.count, divideUp(out.width, fillThreads * fillLength));
    launch(gpu, fillRuns<Compute>, {blocks, fillThreads}, out, compute);
}

}  // namespace kvscope::cuda
