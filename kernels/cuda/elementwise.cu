#include "kernels/cuda/fill.cuh"
#include "kernels/cuda/launches.h"

namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 256;

struct CopiedRun {
    Rows from;
    const int32_t* indices;

    __device__ FilledRun operator()(int row, int column) const {
        return loadRun<fillLength>(from, indices == nullptr ? row : indices[row], column);
    }
};

struct BiasedRun {
    const float* bias;
    bool adds;
    Rows rows;

    __device__ FilledRun operator()(int row, int column) const {
        FilledRun run = loadRun<fillLength>(asRow(bias, rows.width), 0, column);
        const FilledRun earlier = adds ? loadRun<fillLength>(rows, row, column) : FilledRun{};
#pragma unroll
        for (int index = 0; index < fillLength; ++index) run[index] += earlier[index];
        return run;
    }
};

// One block a row. The second reading of the row comes from the cache.
__global__ void normalizeRows(Rows in, const float* weight, float epsilon, Rows out) {
    constexpr int length = 4;
    float squares = 0;
    for (int column = threadIdx.x * length; column < in.width; column += blockThreads * length) {
        for (const float value : loadRun<length>(in, blockIdx.x, column).values) squares = fmaf(value, value, squares);
    }
    const float factor = 1 / sqrtf(acrossBlock(squares, Sum{}) / static_cast<float>(in.width) + epsilon);
    for (int column = threadIdx.x * length; column < in.width; column += blockThreads * length) {
        auto run = loadRun<length>(in, blockIdx.x, column);
        const auto weights = loadRun<length>(asRow(weight, in.width), 0, column);
#pragma unroll
        for (int index = 0; index < length; ++index) run[index] = run[index] * factor * weights[index];
        storeRun(out, blockIdx.x, column, run);
    }
}

// One block a row. `Lanes` threads share a head, each with four channels of its first half and their partners.
template <int Lanes, int Length>
__global__ void rotateHeads(RotateCall call) {
    const int half = call.headDim / 2;
    const int heads = call.heads.width / call.headDim;
    const int channel = threadIdx.x % Lanes * Length;
    const float* angles = call.angles + static_cast<size_t>(blockIdx.x % call.tokens) * call.headDim;
    const auto cosines = loadRun<Length>(asRow(angles, half), 0, channel);
    const auto sines = loadRun<Length>(asRow(angles + half, half), 0, channel);

    for (int firstHead = 0; firstHead < heads; firstHead += blockThreads / Lanes) {
        const int head = firstHead + threadIdx.x / Lanes;
        const int width = head < heads ? half : 0;
        const Rows firstHalf = call.heads.columns(head * call.headDim, width);
        const Rows secondHalf = call.heads.columns(head * call.headDim + half, width);
        auto first = loadRun<Length>(firstHalf, blockIdx.x, channel);
        auto second = loadRun<Length>(secondHalf, blockIdx.x, channel);
        if (call.queryNorm != nullptr) {
            float squares = 0;
#pragma unroll
            for (int index = 0; index < Length; ++index) {
                squares += first[index] * first[index] + second[index] * second[index];
            }
            const float mean = acrossLanes<1, Lanes>(squares, Sum{}) / static_cast<float>(call.headDim);
            const float factor = 1 / sqrtf(mean + call.normEpsilon);
            const float* norm = head < call.queryHeads ? call.queryNorm : call.keyNorm;
            const auto firstWeights = loadRun<Length>(asRow(norm, half), 0, channel);
            const auto secondWeights = loadRun<Length>(asRow(norm + half, half), 0, channel);
#pragma unroll
            for (int index = 0; index < Length; ++index) {
                first[index] = first[index] * factor * firstWeights[index];
                second[index] = second[index] * factor * secondWeights[index];
            }
        }
#pragma unroll
        for (int index = 0; index < Length; ++index) {
            const float turned = first[index] * cosines[index] - second[index] * sines[index];
            second[index] = second[index] * cosines[index] + first[index] * sines[index];
            first[index] = turned;
        }
        storeRun(firstHalf, blockIdx.x, channel, first);
        storeRun(secondHalf, blockIdx.x, channel, second);
    }
}

constexpr int readsInFlight = 4;
__device__ uint32_t readChecksum;

__global__ void readChunks(const uint4* chunks, size_t count) {
    const size_t first = static_cast<size_t>(blockIdx.x) * blockThreads * readsInFlight + threadIdx.x;
    uint32_t checksum = 0;
#pragma unroll
    for (int read = 0; read < readsInFlight; ++read) {
        const uint4 chunk = __ldg(chunks + min(first + read * blockThreads, count - 1));
        checksum += chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
    }
    // A store that next to never happens keeps the loads alive.
    if (checksum == 0x9e3779b9U) readChecksum = checksum;
}

}  // namespace

void copyRows(const Gpu& gpu, Rows from, const int32_t* indices, Rows to) {
    fill(gpu, to, CopiedRun{from, indices});
}

void applyBias(const Gpu& gpu, const float* bias, bool adds, Rows rows) {
    fill(gpu, rows, BiasedRun{bias, adds, rows});
}

void rmsNorm(const Gpu& gpu, Rows in, const float* weight, float epsilon, Rows out) {
    launch(gpu, normalizeRows, {dim3(in.count), blockThreads}, in, weight, epsilon, out);
}

void rotate(const Gpu& gpu, const RotateCall& call) {
    withChannelBlocks(call.headDim, [&](auto blocks) {
        constexpr int lanes = lesser(4 * decltype(blocks)::value, warpLanes);
        launch(gpu, rotateHeads<lanes, 16 * decltype(blocks)::value / lanes>, {dim3(call.heads.count), blockThreads},
               call);
    });
}

void readThrough(const Gpu& gpu, const std::byte* data, size_t bytes) {
    const size_t count = bytes / sizeof(uint4);
    const dim3 blocks(divideUp<size_t>(count, blockThreads * readsInFlight));
    launch(gpu, readChunks, {blocks, blockThreads}, reinterpret_cast<const uint4*>(data), count);
}

}  // namespace kvscope::cuda
