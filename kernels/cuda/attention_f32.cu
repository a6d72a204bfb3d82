#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/octets.cuh"
#include "kernels/device_full.h"

// Attention with all arithmetic in f32, for f32 queries and f32 caches. A block dequantizes 32 tokens at a time into
// shared memory, and each warp takes eight rows over them: a lane scores one token, and then sums four channels.
namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 128;
constexpr int stepTokens = warpLanes;
constexpr int warpRows = 8;
constexpr int blockRows = warpRows * blockThreads / warpLanes;
constexpr int passChannels = 4 * warpLanes;
using Four = Run<float, 4>;
using RowValues = Run<float, warpRows>;

// Rows of queries, keys or values are padded so that lanes which read one channel of each token miss each other's
// banks.
__host__ __device__ constexpr int paddedWidth(int headDim) {
    return headDim + 4;
}

constexpr size_t sharedBytesFor(int headDim) {
    const int rowFloats = paddedWidth(headDim);
    return sizeof(float) * ((blockRows + stepTokens) * rowFloats + stepTokens * greater(rowFloats, blockRows));
}

// Without the head's scale.
__device__ Octet readOctet(const StoredRow& row, const SideLayout& side, int channel) {
    const GroupScale group = row.scale(side, channel / side.quantizer.groupSize);
    Octet octet;
    withElement(side.quantizer.element, [&](auto element) {
        constexpr Element E = decltype(element)::value;
        const OctetCodes codes = readCodes<E>(row, side, channel);
#pragma unroll
        for (int index = 0; index < octetChannels; ++index) {
            octet[index] = fmaf(levelOf<E>(side.quantizer, codes[index]), group.scale, group.offset);
        }
    });
    return octet;
}

template <int Passes>
__global__ void __launch_bounds__(blockThreads) attendRows(const __grid_constant__ AttentionPlan plan) {
    extern __shared__ Four shared[];
    const PageLayout& layout = plan.call.cache.layout;
    const int width = paddedWidth(layout.headDim) / 4;
    Four* queries = shared;
    Four* sides[sideCount] = {queries + (blockRows + stepTokens) * width, queries + blockRows * width};
    // The weights take the keys' place, so that a head of 256 fits in 100 KB.
    auto* weights = reinterpret_cast<RowValues*>(sides[Keys]) + warpIndex() * stepTokens;

    const BlockWork work(plan);
    const int ownItem = threadIdx.x / quadLanes;  // the row, and later the token, that this thread helps to load
    const int firstChannel = threadIdx.x % quadLanes * octetChannels;
    const auto loadItem = [&](Four* items, const auto& octetAt) {
        for (int channel = firstChannel; channel < layout.headDim; channel += blockChannels) {
            *reinterpret_cast<Octet*>(items + ownItem * width + channel / 4) = octetAt(channel);
        }
    };
    const auto clamped = [&](int row) { return min(work.rows.begin + row, work.rows.end - 1); };
    const Rows ownQuery = work.headOf(plan.call.queries, clamped(ownItem));
    loadItem(queries, [&](int channel) { return loadRun<octetChannels>(ownQuery, 0, channel); });

    const int firstRow = warpIndex() * warpRows;
    Span seen[warpRows];
#pragma unroll
    for (int row = 0; row < warpRows; ++row) seen[row] = work.tokensSeenBy(clamped(firstRow + row));
    const float scoreScale = work.scoreScale();
    PartialRow partials[warpRows][Passes];
    const Span tokens = work.tokensSeenByAny(work.rows);
    const Span steps = work.ownSteps<stepTokens>(tokens);
    for (int step = steps.begin; step < steps.end; ++step) {
        __syncthreads();
        const int loaded = step * stepTokens + ownItem;
        const StoredRow stored = tokens.holds(loaded) ? work.storedRow(loaded) : StoredRow{};
        const auto storedOctet = [&](Side side, int channel) {
            return stored.tile == nullptr ? Octet{} : readOctet(stored, layout.sides[side], channel);
        };
        // A weight of zero would not hide a V that is not finite, so the fault moves to K, which the mask does hide.
        float fault = 0;
        loadItem(sides[Values], [&](int channel) {
            Octet octet = storedOctet(Values, channel);
            for (float& value : octet.values) {
                fault = fmaf(value, 0, fault);
                value = isFinite(value) ? value : 0;
            }
            return octet;
        });
        loadItem(sides[Keys], [&](int channel) {
            Octet octet = storedOctet(Keys, channel);
            octet[0] += fault;
            return octet;
        });
        __syncthreads();
        const bool hasRows = work.rows.begin + firstRow < work.rows.end;
        RowValues scores{};
        for (int column = 0; hasRows && column < layout.headDim / 4; ++column) {
            const Four key = sides[Keys][laneIndex() * width + column];
#pragma unroll
            for (int row = 0; row < warpRows; ++row) {
                const Four query = queries[(firstRow + row) * width + column];
#pragma unroll
                for (int index = 0; index < 4; ++index) scores[row] = fmaf(query[index], key[index], scores[row]);
            }
        }
        __syncthreads();
        if (!hasRows) continue;
#pragma unroll
        for (int row = 0; row < warpRows; ++row) {
            const bool visible = seen[row].holds(step * stepTokens + laneIndex());
            const float score = visible ? scores[row] * scoreScale : -INFINITY;
            const float exponent = fmaxf(partials[row][0].exponent, acrossLanes(score, Max{}));
            scores[row] = exp2f(score - exponent);
            const PartialRow added{{}, exponent, acrossLanes(scores[row], Sum{})};
#pragma unroll
            for (PartialRow& partial : partials[row]) partial.merge(added);
        }
        weights[laneIndex()] = scores;
        __syncwarp();

#pragma unroll
        for (int pass = 0; pass < Passes; ++pass) {
            const int column = min(pass * warpLanes + laneIndex(), layout.headDim / 4 - 1);
            for (int token = 0; token < stepTokens; ++token) {
                const Four value = sides[Values][token * width + column];
                const RowValues weight = weights[token];
#pragma unroll
                for (int row = 0; row < warpRows; ++row) {
                    Four& sums = partials[row][pass].sums;
#pragma unroll
                    for (int index = 0; index < 4; ++index) sums[index] = fmaf(weight[row], value[index], sums[index]);
                }
            }
        }
    }

#pragma unroll
    for (int row = 0; row < warpRows; ++row) {
#pragma unroll
        for (int pass = 0; pass < Passes; ++pass) {
            const int channel = pass * passChannels + laneIndex() * 4;
            const int emitted = work.rows.begin + firstRow + row;
            if (emitted < work.rows.end && channel < layout.headDim)
                work.emit(work.targetOf(emitted), channel, partials[row][pass]);
        }
    }
}

}  // namespace

void attendInF32(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    constexpr double stepNanoseconds = 5000;
    constexpr int mostResidentBlocks = 4;
    const int headDim = plan.call.cache.layout.headDim;
    const size_t sharedBytes = sharedBytesFor(headDim);
    const cudaDeviceProp& device = gpu.properties();
    const int resident = lesser<int>(mostResidentBlocks, device.sharedMemPerMultiprocessor / sharedBytes);
    if (resident == 0)
        throw BeyondDevice(
            "This GPU has too little shared memory for f32 attention on heads of this size. Try --device cpu.");
    plan.setRowsPerBlock(blockRows);
    useSplits(plan, chooseSplits(plan, {resident * device.multiProcessorCount, stepTokens, stepNanoseconds}), scratch);
    launch(gpu,
           headDim <= passChannels       ? attendRows<1>
           : headDim <= 2 * passChannels ? attendRows<2>
           : headDim <= 4 * passChannels ? attendRows<4>
                                         : attendRows<5>,
           {dim3(plan.blocksPerSplit() * plan.splits.value()), blockThreads, sharedBytes}, plan);
}

}  // namespace kvscope::cuda
