#include "kernels/cuda/cuda_layer_kernels.h"
#include "kernels/cuda/threads.cuh"
#include "kernels/delta_rule.h"

namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 128;
constexpr int convolvedTokens = 16;  // of one block
constexpr int chunkTokens = 16;

struct BlockTeam {
    __device__ static int index() { return static_cast<int>(threadIdx.x); }
    __device__ static int size() { return blockThreads; }
    __device__ static void sync() { __syncthreads(); }
};

__device__ float inputAt(const DeltaCall& call, const DeltaRun& run, int position, int column) {
    const Rows input = convolutionInput(call, run, position);
    return loadScalar(input.type, input.data, column);
}

// One thread a column. Blocks are [run][stretch of tokens] by stretches of columns.
__global__ void convolveTokens(DeltaCall call) {
    const int stretches = divideUp(call.longestRun, int{convolvedTokens});
    const DeltaRun run = call.runs[blockIdx.x / stretches];
    const int first = blockIdx.x % stretches * convolvedTokens;
    const int column = blockIdx.y * blockThreads + threadIdx.x;
    if (column >= call.inputs.width) return;
    for (int position = first; position < min(first + convolvedTokens, run.rows); ++position) {
        float sum = 0;
        for (int tap = 0; tap < call.shape.taps; ++tap) {
            sum = fmaf(call.filters[static_cast<size_t>(tap) * call.inputs.width + column],
                       inputAt(call, run, position + 1 - call.shape.taps + tap, column), sum);
        }
        reinterpret_cast<float*>(call.convolved.row(run.firstRow + position))[column] = silu(sum);
    }
}

// The oldest goes first, since a short run moves the later ones into its place.
__global__ void keepLastInputs(DeltaCall call) {
    const DeltaRun run = call.runs[blockIdx.x];
    const int column = blockIdx.y * blockThreads + threadIdx.x;
    if (column >= call.inputs.width) return;
    for (int position = 1 - call.shape.taps; position < 0; ++position) {
        reinterpret_cast<float*>(convolutionInput(call, run, position).data)[column] =
            inputAt(call, run, run.rows + position, column);
    }
}

// One block a run and value head, and one thread a column of its state.
template <int Tokens>
__global__ void __launch_bounds__(blockThreads) runDeltaHeads(DeltaCall call) {
    extern __shared__ float4 chunkRoom[];
    const DeltaRun run = call.runs[blockIdx.x];
    DeltaChunk<float, Tokens>(call, blockIdx.y, reinterpret_cast<float*>(chunkRoom)).run(run, BlockTeam{});
}

template <int Tokens>
void runInChunks(const Gpu& gpu, const DeltaCall& call) {
    const size_t roomBytes = sizeof(float) * DeltaChunk<float, Tokens>::roomFor(call.shape.keyDim);
    launch(gpu, runDeltaHeads<Tokens>, {dim3(call.runCount, call.shape.valueHeads), blockThreads, roomBytes}, call);
}

}  // namespace

void CudaLayerKernels::convolve(const DeltaCall& call) {
    const int strips = divideUp(call.inputs.width, blockThreads);
    const int stretches = divideUp(call.longestRun, convolvedTokens);
    launch(m_gpu, convolveTokens, {dim3(call.runCount * stretches, strips), blockThreads}, call);
    launch(m_gpu, keepLastInputs, {dim3(call.runCount, strips), blockThreads}, call);
}

void CudaLayerKernels::applyDeltaRule(const DeltaCall& call) {
    call.longestRun == 1 ? runInChunks<1>(m_gpu, call) : runInChunks<chunkTokens>(m_gpu, call);
}

}  // namespace kvscope::cuda
