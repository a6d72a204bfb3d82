#include <algorithm>

#include "kernels/cpu/cpu_layer_kernels.h"
#include "kernels/delta_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/delta_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

// The compiler's own vector, whose operators the portable code can use.
using Columns = float __attribute__((vector_size(lanes * sizeof(float))));

template <int Tokens>
HWY_NOINLINE void runInChunks(const DeltaCall& call, const DeltaRun& run, int head, Scratch& scratch) {
    using Chunk = DeltaChunk<Columns, Tokens>;
    Chunk(call, head, scratch.take<float>(Chunk::roomFor(call.shape.keyDim))).run(run, LoneThread{});
}

}  // namespace

void convolveColumns(const DeltaCall& call, const DeltaRun& run, int firstColumn, int width, Scratch& scratch) {
    const int taps = call.shape.taps;
    auto* ring = scratch.take<float>(static_cast<size_t>(taps) * width);
    const auto inputAt = [&](int position) { return ring + static_cast<ptrdiff_t>((position + taps) % taps) * width; };
    for (int position = 1 - taps; position < run.rows; ++position) {
        const Rows input = convolutionInput(call, run, position).columns(firstColumn, width);
        widen(input.type, input.data, width, inputAt(position));
        if (position < 0) continue;
        float* HWY_RESTRICT sums = reinterpret_cast<float*>(call.convolved.row(run.firstRow + position)) + firstColumn;
        std::fill_n(sums, width, 0);
        for (int tap = 0; tap < taps; ++tap) {
            const float* filter = call.filters + static_cast<ptrdiff_t>(tap) * call.inputs.width + firstColumn;
            const float* values = inputAt(position + 1 - taps + tap);
            for (int column = 0; column < width; ++column) sums[column] += filter[column] * values[column];
        }
        for (int column = 0; column < width; ++column) sums[column] = silu(sums[column]);
    }
    for (int position = 1 - taps; position < 0; ++position) {
        narrow(inputAt(run.rows + position), width, Scalar::F32,
               convolutionInput(call, run, position).columns(firstColumn, width).data);
    }
}

void runDeltaHead(const DeltaCall& call, const DeltaRun& run, int head, Scratch& scratch) {
    constexpr int tokens = has32Registers ? 16 : 8;  // whose sums fit in the registers
    run.rows == 1 ? runInChunks<1>(call, run, head, scratch) : runInChunks<tokens>(call, run, head, scratch);
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(convolveColumns);
HWY_EXPORT(runDeltaHead);

void CpuLayerKernels::convolve(const DeltaCall& call) {
    constexpr int stripWidth = 512;  // whose filters and last inputs stay in the first cache
    const auto kernel = &HWY_DYNAMIC_DISPATCH(convolveColumns);
    const int width = call.inputs.width;
    const int strips = divideUp(width, stripWidth);
    m_workers.run(call.runCount * strips, static_cast<size_t>(call.inputs.count) * width, [&](int task, Worker& own) {
        const int first = task % strips * stripWidth;
        kernel(call, call.runs[task / strips], first, std::min(stripWidth, width - first), own.scratch);
    });
}

void CpuLayerKernels::applyDeltaRule(const DeltaCall& call) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(runDeltaHead);
    const int heads = call.shape.valueHeads;
    m_workers.run(call.runCount * heads, call.convolved.count * call.shape.matrixValues(),
                  [&](int task, Worker& own) { kernel(call, call.runs[task / heads], task % heads, own.scratch); });
}

}  // namespace kvscope::cpu
#endif
