#include <algorithm>

#include "kernels/cuda/hopper/warpgroup_attention.cuh"
#include "kernels/cuda/tile_ring.cuh"

// Attention for many rows, which is bound by the tensor cores. A block takes 128 rows. Its first two warpgroups take
// turns to fetch and dequantize a step, a tile for each warp, and two more attend. The cache is never expanded in
// device memory.
namespace kvscope::cuda {
namespace {

constexpr int expandingGroups = 2;
constexpr int expandingWarps = expandingGroups * warpgroupWarps;
constexpr int attendingWarps = 2 * warpgroupWarps;
constexpr int blockThreads = (expandingWarps + attendingWarps) * warpLanes;
// Together, all of a multiprocessor's.
constexpr int expandingRegisters = 80;
constexpr int attendingRegisters = 176;

template <int Blocks>
KV_INLINED void expandSteps(const AttentionPlan& plan, const Staging& staging, const BlockWork& work,
                            const StepQueue& queue, std::byte* room, Span tokens, Span steps) {
    using Step = ExpandedStep<Blocks>;
    __shared__ uint64_t barriers[expandingWarps][mostStages];
    const int warp = uniformWarpIndex();
    const int firstTile = steps.begin * warpgroupWarps;
    Span tiles{firstTile + warp, min(steps.end * warpgroupWarps, divideUp(tokens.end, fullTileTokens))};
    if (tiles.begin < tokens.begin >> fullTileShift) tiles.begin += expandingWarps;
    std::byte* rings = room + expandingWarps * staging.decodedBytes;
    TileRing<false> ring(plan, staging, work, rings + warp * staging.stages * staging.tileBytes, barriers[warp], tokens,
                         tiles, expandingWarps);
    const DecodedScales decoded(room + warp * staging.decodedBytes);
    const Span inner = tilesWithin(work.tokensSeenByAll(work.rows));
    const uint32_t levels = laneLevels(staging.sides);

#pragma unroll 1
    for (int tile = firstTile + warp; tile < steps.end * warpgroupWarps; tile += expandingWarps) {
        const unsigned step = static_cast<unsigned>(tile - firstTile) / warpgroupWarps;
        const uint32_t target = queue.addressOf(step) + warp % warpgroupWarps * Step::tileBytes + Step::laneOffset();
        if (__builtin_expect(!tiles.holds(tile), 0)) {
            queue.awaitRoom(step);
            Step::clear(target + Step::sideBytes);  // the mask hides any keys
            queue.markFilled(step);
            continue;
        }
        const std::byte* staged = ring.take(tile, !inner.holds(tile));
        queue.awaitRoom(step);
#pragma unroll 1
        for (int index = 0; index < sideCount; ++index) {
            const TileSide& side = staging.sides[index];
            if (isDecoded(side.scaling)) decoded.fill(staged, side);
            AnyCodes::visit(side, [&](auto codes) {
                Step::template expand<decltype(codes)>(staged, side, levels >> (16 * index), decoded,
                                                       target + index * Step::sideBytes);
            });
        }
        ring.release();
        queue.markFilled(step);
    }
}

// Once the last step is filled, the rings are spent, and `room` takes the partial rows.
template <int Blocks>
KV_INLINED void attendSteps(const AttentionPlan& plan, const BlockWork& work, const StepQueue& queue, std::byte* room,
                            Span steps) {
    using Warp = WarpgroupAttention<Blocks>;
    constexpr int rowLanes = 8;
    const int firstInBlock = (uniformWarpIndex() - expandingWarps) * warpRows;
    const int firstRow = work.rows.begin + firstInBlock;
    Warp warp(plan.call, work, firstRow);
    if (steps.end > steps.begin) warp.run(queue, steps.begin * stepTokens, steps.end - steps.begin);

    float* partials = reinterpret_cast<float*>(room) + firstInBlock * Warp::partialFloats;
    warp.save(partials, codesPerUnit(plan.call.cache.layout.sides[Values].quantizer.element));
    __syncwarp();
#pragma unroll 1
    for (int row = laneIndex() / rowLanes; row < min(warpRows, work.rows.end - firstRow); row += warpLanes / rowLanes) {
        const RowTarget target = work.targetOf(firstRow + row);
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
            const int channel = block * blockChannels + laneIndex() % rowLanes * 4;
            if (channel < plan.call.cache.layout.headDim)
                work.emit(target, channel,
                          PartialRow::load(partials + row * Warp::partialFloats, Warp::width, channel));
        }
    }
}

template <int Blocks>
__global__ void __launch_bounds__(blockThreads, 1)
    attendRows(const __grid_constant__ AttentionPlan plan, const __grid_constant__ Staging staging) {
    extern __shared__ __align__(128) std::byte room[];
    __shared__ StepQueue::Barriers barriers;
    const StepQueue queue(barriers, room, ExpandedStep<Blocks>::bytes);
    const BlockWork work(plan);
    const Span tokens = work.tokensSeenByAny(work.rows);
    queue.open(warpgroupWarps, attendingWarps);
    const Span steps = work.ownSteps<stepTokens>(tokens);
    std::byte* rest = room + StepQueue::stages * ExpandedStep<Blocks>::bytes;
    if (uniformWarpIndex() < expandingWarps) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(expandingRegisters));
        if (steps.end > steps.begin) expandSteps<Blocks>(plan, staging, work, queue, rest, tokens, steps);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(attendingRegisters));
        attendSteps<Blocks>(plan, work, queue, rest, steps);
    }
}

template <int Blocks>
void launchRows(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    // An estimate, for choosing the splits.
    constexpr double stepNanoseconds = 250 * Blocks;
    constexpr int queueBytes = StepQueue::stages * ExpandedStep<Blocks>::bytes;
    constexpr int partialBytes = attendingWarps * warpRows * WarpgroupAttention<Blocks>::partialFloats * sizeof(float);
    const cudaDeviceProp& device = gpu.properties();
    Staging staging = stagingFor(plan.call.cache.layout);
    const int besideRings =
        overreadBytes(Blocks, plan.call.cache.layout.headDim) + expandingWarps * staging.decodedBytes;
    const int room =
        static_cast<int>(device.sharedMemPerMultiprocessor) - reservedSharedBytes - queueBytes - besideRings;
    staging.stages = std::min(mostStages, room / (expandingWarps * staging.tileBytes));
    const int restBytes = std::max(partialBytes, besideRings + expandingWarps * staging.stages * staging.tileBytes);

    plan.setRowsPerBlock(attendingWarps * warpRows);
    useSplits(plan, chooseSplits(plan, {device.multiProcessorCount, stepTokens, stepNanoseconds}), scratch);
    launch(gpu, attendRows<Blocks>,
           {dim3(plan.blocksPerSplit() * plan.splits.value()), blockThreads, size_t{queueBytes} + restBytes}, plan,
           staging);
}

}  // namespace

bool attendInWarpgroups(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    const int headDim = plan.call.cache.layout.headDim;
    if (gpu.properties().major != 9 || headDim > 128 || plan.rows <= warpRows) return false;
    headDim <= 64 ? launchRows<2>(gpu, plan, scratch) : launchRows<4>(gpu, plan, scratch);
    return true;
}

}  // namespace kvscope::cuda
