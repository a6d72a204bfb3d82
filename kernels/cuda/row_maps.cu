#include <bit>

#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 256;
constexpr int runChannels = largestHeadDim / warpLanes;
using HeadRun = Run<float, runChannels>;

// The threads that share a head, each with one run.
int lanesFor(int headDim) {
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(divideUp(headDim, runChannels))));
}

struct HeadPlace {
    int row;
    int head;
    int channel;
    int width;  // the head size, or 0 past the last row

    static LaunchShape shape(const Rows& rows, int headDim) {
        const size_t threads = static_cast<size_t>(rows.count) * (rows.width / headDim) * lanesFor(headDim);
        return {dim3(divideUp<size_t>(threads, blockThreads)), blockThreads};
    }

    __device__ HeadPlace(const Rows& rows, int headDim, int lanes) {
        const unsigned index = blockIdx.x * (blockThreads / lanes) + threadIdx.x / lanes;
        const unsigned heads = rows.width / headDim;
        row = static_cast<int>(index / heads);
        head = static_cast<int>(index % heads);
        channel = static_cast<int>(threadIdx.x % lanes * runChannels);
        width = row < rows.count ? headDim : 0;
    }

    __device__ Rows headOf(const Rows& rows) const { return rows.columns(head * width, width); }
};

__device__ void hadamard(HeadRun& run, int size) {
#pragma unroll
    for (int distance = 1; distance < runChannels; distance *= 2) {
        if (distance >= size) break;
#pragma unroll
        for (int index = 0; index < runChannels; ++index) {
            if ((index & distance) != 0) continue;
            const float difference = run[index] - run[index + distance];
            run[index] += run[index + distance];
            run[index + distance] = difference;
        }
    }
    for (int distance = 1; distance * runChannels < size; distance *= 2) {
        const HeadRun other = shuffleXor(run, distance);
#pragma unroll
        for (int index = 0; index < runChannels; ++index) {
            run[index] = (laneIndex() & distance) == 0 ? run[index] + other[index] : other[index] - run[index];
        }
    }
}

__global__ void turnHeads(const __grid_constant__ TurnCall call, int lanes) {
    const HeadPlace place(call.in, call.headDim, lanes);
    HeadRun run = loadRun<runChannels>(place.headOf(call.in), place.row, place.channel);
    const bool centres = call.centre != nullptr;
    const HeadRun centre =
        centres ? loadRun<runChannels>(place.headOf(asRow(call.centre, call.in.width)), 0, place.channel) : HeadRun{};
    if (!call.inverse) {
#pragma unroll
        for (int index = 0; index < runChannels; ++index) {
            run[index] = call.rotation.sign(place.channel + index) * (run[index] - centre[index]);
        }
    }
    hadamard(run, call.rotation.size);
#pragma unroll
    for (int index = 0; index < runChannels; ++index) {
        float value = call.rotation.factor * run[index];
        if (call.inverse) value *= call.rotation.sign(place.channel + index);
        if (call.inverse && centres) value += centre[index];
        run[index] = roundTo(call.roundedTo, value);
    }
    storeRun(place.headOf(call.out), place.row, place.channel, run);
}

// Magnitudes order as their bits do, and NaN's are the highest.
__global__ void findHeadPeaks(Rows rows, int headDim, int lanes, float* peaks) {
    const HeadPlace place(rows, headDim, lanes);
    uint32_t peak = 0;
    for (const float value : loadRun<runChannels>(place.headOf(rows), place.row, place.channel).values) {
        peak = max(peak, bitCast<uint32_t>(value) & f32Magnitude);
    }
    for (int distance = 1; distance < lanes; distance *= 2) peak = max(peak, shuffleXor(peak, distance));
    if (place.width > 0 && place.channel == 0) {
        peaks[static_cast<size_t>(place.row) * (rows.width / headDim) + place.head] = bitCast<float>(peak);
    }
}

__global__ void regroupValues(Regrouping regrouping, float* original, float* stored, bool restores) {
    const int width = regrouping.heads * regrouping.headDim;
    for (int column = threadIdx.x; column < width; column += blockThreads) {
        float& from = original[regrouping.originOf(blockIdx.x, column)];
        float& to = stored[static_cast<size_t>(blockIdx.x) * width + column];
        restores ? from = to : to = from;
    }
}

__global__ void averageEachColumn(Rows rows, float* means) {
    const int column = blockIdx.x * blockThreads + threadIdx.x;
    if (column >= rows.width) return;
    double sum = 0;
    for (int row = 0; row < rows.count; ++row) sum += loadScalar(rows.type, rows.row(row), column);
    means[column] = static_cast<float>(sum / rows.count);
}

// One thread a group.
__global__ void sumRefitErrors(const __grid_constant__ Quantizer quantizer, const float* values, size_t groups,
                               double* errors) {
    const size_t group = static_cast<size_t>(blockIdx.x) * blockThreads + threadIdx.x;
    double own[mostRefitRounds] = {};
    if (group < groups) {
        float kept[latentHeadDim];  // in local memory, neighbouring threads' values lie side by side
        for (int index = 0; index < quantizer.groupSize; ++index)
            kept[index] = values[group * quantizer.groupSize + index];
        addRefitErrors(quantizer, kept, own);
    }
    for (int round = 0; round < mostRefitRounds; ++round) {
        const double sum = acrossLanes(own[round], Sum{});
        if (laneIndex() == 0) atomicAdd(&errors[round], sum);
    }
}

// One block a row.
__global__ void blendRows(AttentionPart sum, AttentionPart added, int queryHeads, Rows out) {
    constexpr int length = 4;
    float* sumWeights = sum.logWeights + static_cast<size_t>(blockIdx.x) * queryHeads;
    const float* addedWeights = added.logWeights + static_cast<size_t>(blockIdx.x) * queryHeads;
    const auto totalOf = [&](int head) {
        const float highest = fmaxf(sumWeights[head], addedWeights[head]);
        if (sumWeights[head] == -INFINITY && addedWeights[head] == -INFINITY) return highest;
        return highest + log2f(exp2f(sumWeights[head] - highest) + exp2f(addedWeights[head] - highest));
    };
    for (int column = threadIdx.x * length; column < out.width; column += blockThreads * length) {
        const int head = column / (out.width / queryHeads);
        // Of a row that sees nothing in either part, both outputs are zero.
        const float gap = sumWeights[head] == addedWeights[head] ? 0 : addedWeights[head] - sumWeights[head];
        const float kept = 1 / (1 + exp2f(gap));
        const float taken = 1 / (1 + exp2f(-gap));
        auto run = loadRun<length>(sum.output, blockIdx.x, column);
        const auto other = loadRun<length>(added.output, blockIdx.x, column);
#pragma unroll
        for (int index = 0; index < length; ++index) run[index] = run[index] * kept + other[index] * taken;
        storeRun(out, blockIdx.x, column, run);
    }
    __syncthreads();
    for (int head = threadIdx.x; head < queryHeads; head += blockThreads) sumWeights[head] = totalOf(head);
}

// A block for each row, whose warps take its heads in turn.
__global__ void addSinksToRows(SinkCall call) {
    for (int head = warpIndex(); head < call.queryHeads; head += blockThreads / warpLanes)
        call.apply(static_cast<int>(blockIdx.x), head, laneIndex(), warpLanes);
}

float* floatsOf(const Rows& rows) {
    return reinterpret_cast<float*>(rows.data);
}

}  // namespace

void turn(const Gpu& gpu, const TurnCall& call) {
    launch(gpu, turnHeads, HeadPlace::shape(call.in, call.headDim), call, lanesFor(call.headDim));
}

void findPeaks(const Gpu& gpu, Rows rows, int heads, float* peaks) {
    const int headDim = rows.width / heads;
    if (headDim > largestHeadDim) return findPeaksOfLatentHeads(gpu, rows, heads, peaks);
    launch(gpu, findHeadPeaks, HeadPlace::shape(rows, headDim), rows, headDim, lanesFor(headDim), peaks);
}

void regroup(const Gpu& gpu, const Regrouping& regrouping, Rows original, Rows stored, bool restores) {
    launch(gpu, regroupValues, {dim3(stored.count), blockThreads}, regrouping, floatsOf(original), floatsOf(stored),
           restores);
}

void averageColumns(const Gpu& gpu, Rows rows, float* means) {
    launch(gpu, averageEachColumn, {dim3(divideUp(rows.width, blockThreads)), blockThreads}, rows, means);
}

void measureRefit(const Gpu& gpu, const Quantizer& quantizer, Rows rows, double* errors) {
    check(cudaMemsetAsync(errors, 0, sizeof(double) * mostRefitRounds, gpu.stream()));
    const size_t groups = static_cast<size_t>(rows.count) * rows.width / quantizer.groupSize;
    launch(gpu, sumRefitErrors, {dim3(divideUp<size_t>(groups, blockThreads)), blockThreads}, quantizer, floatsOf(rows),
           groups, errors);
}

void blend(const Gpu& gpu, const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out) {
    launch(gpu, blendRows, {dim3(out.count), blockThreads}, sum, added, queryHeads, out);
}

void addSinks(const Gpu& gpu, const SinkCall& call) {
    launch(gpu, addSinksToRows, {dim3(call.out.count), blockThreads}, call);
}

}  // namespace kvscope::cuda
