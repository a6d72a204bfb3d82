#include "kernels/activations.h"
#include "kernels/cuda/cuda_layer_kernels.h"
#include "kernels/cuda/fill.cuh"

namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 128;
constexpr int blockWarps = blockThreads / warpLanes;

// One warp a group of a row. A thread writes only what it has read itself, so the call may work in place.
__global__ void normalizeGroups(NormCall call) {
    constexpr int length = 4;
    const int groups = call.in.width / call.groupWidth;
    const size_t item = static_cast<size_t>(blockIdx.x) * blockWarps + warpIndex();
    if (item >= static_cast<size_t>(call.in.count) * groups) return;
    const auto row = static_cast<int>(item / groups);
    const int first = static_cast<int>(item % groups) * call.groupWidth;
    const auto groupOf = [&](const Rows& rows) { return rows.columns(first, call.groupWidth); };

    float squares = 0;
    for (int column = laneIndex() * length; column < call.groupWidth; column += warpLanes * length) {
        for (const float value : loadRun<length>(groupOf(call.in), row, column).values)
            squares = fmaf(value, value, squares);
    }
    const float factor = 1 / sqrtf(acrossLanes(squares, Sum{}) / static_cast<float>(call.groupWidth) + call.epsilon);
    for (int column = laneIndex() * length; column < call.groupWidth; column += warpLanes * length) {
        using Values = Run<float, length>;
        const bool isWeighted = call.weight != nullptr;
        const bool isGated = call.gate.data != nullptr;
        Values run = loadRun<length>(groupOf(call.in), row, column);
        const Values weights = isWeighted ? loadRun<length>(asRow(call.weight, call.groupWidth), 0, column) : Values{};
        const Values gates = isGated ? loadRun<length>(groupOf(call.gate), row, column) : Values{};
        const Values added = call.added.data != nullptr ? loadRun<length>(groupOf(call.added), row, column) : Values{};
#pragma unroll
        for (int index = 0; index < length; ++index) {
            const float normed = run[index] * factor * (isWeighted ? weights[index] : 1);
            run[index] = ((isGated ? silu(gates[index]) * normed : normed) + added[index]) * call.scale;
        }
        storeRun(groupOf(call.out), row, column, run);
    }
}

struct OpenedRun {
    GateCall call;

    __device__ FilledRun operator()(int row, int column) const {
        const bool isShared = call.gate.width == 1;
        const FilledRun gates = loadRun<fillLength>(call.gate, row, isShared ? 0 : column);
        FilledRun run = loadRun<fillLength>(call.up, row, column);
#pragma unroll
        for (int index = 0; index < fillLength; ++index)
            run[index] = gated(call.gating, isShared ? gates[0] : gates[index], run[index]);
        return run;
    }
};

struct ScaledRun {
    Rows rows;
    float factor;
    float cap;

    __device__ FilledRun operator()(int row, int column) const {
        FilledRun run = loadRun<fillLength>(rows, row, column);
#pragma unroll
        for (float& value : run.values) value = cap == 0 ? value * factor : softCapped(value * factor, cap);
        return run;
    }
};

// One block a row, and one thread a pair.
__global__ void rotateParts(PartRotation call) {
    const float* angles = call.angles + static_cast<size_t>(blockIdx.x % call.tokens) * 2 * call.pairs;
    std::byte* row = call.rows.row(blockIdx.x);
    for (int item = threadIdx.x; item < call.heads * call.pairs; item += blockThreads) {
        const int pair = item % call.pairs;
        const int head = item / call.pairs * call.headStride;
        const int lowColumn = head + call.lowChannel(pair);
        const int highColumn = head + call.highChannel(pair);
        const float low = loadScalar(call.rows.type, row, lowColumn);
        const float high = loadScalar(call.rows.type, row, highColumn);
        const float cosine = angles[pair];
        const float sine = angles[call.pairs + pair];
        storeScalar(call.rows.type, row, lowColumn, low * cosine - high * sine);
        storeScalar(call.rows.type, row, highColumn, high * cosine + low * sine);
    }
}

}  // namespace

void CudaLayerKernels::normalize(const NormCall& call) {
    const size_t groups = static_cast<size_t>(call.in.count) * (call.in.width / call.groupWidth);
    launch(m_gpu, normalizeGroups, {dim3(divideUp<size_t>(groups, blockWarps)), blockThreads}, call);
}

void CudaLayerKernels::gate(const GateCall& call) {
    fill(m_gpu, call.out, OpenedRun{call});
}

void CudaLayerKernels::scale(Rows rows, float factor, float cap) {
    fill(m_gpu, rows, ScaledRun{rows, factor, cap});
}

void CudaLayerKernels::rotatePart(const PartRotation& call) {
    launch(m_gpu, rotateParts, {dim3(call.rows.count), blockThreads}, call);
}

}  // namespace kvscope::cuda
