#pragma once

#include <algorithm>

#include "kernels/cuda/tile_ring.cuh"
#include "kernels/cuda/warp_attention.cuh"

// Paged attention on tensor cores, straight from the packed codes.
//
// Decoding has few rows and is bound by memory: every warp takes all the rows and streams tiles of its own, with no
// barrier between warps. Prefill has many: each warp takes some, and the block shares its tiles.
namespace kvscope::cuda {

Staging stagingFor(const PageLayout& layout);

template <int Blocks, int RowTiles, bool SharesTiles>
struct MmaShape {
    using Warp = WarpAttention<Blocks, RowTiles>;
    // By the registers that queries and outputs take.
    static constexpr int residentWarps = Blocks * RowTiles <= 4 ? 16 : Blocks * RowTiles <= 8 && SharesTiles ? 12 : 8;
    static constexpr int mostWarps = SharesTiles ? 4 : residentWarps;
    static constexpr int partialFloats = Blocks * blockChannels + PartialRow::extraFloats;
    static constexpr int partialBytesPerWarp = Warp::rowCount * partialFloats * sizeof(float);
    // Blocks past the end of a head read this far beyond its tile.
    static constexpr int overreadBytes = Blocks * blockChannels * fullTileTokens * 2;
};

template <int Blocks, int RowTiles, bool SharesTiles, typename Shape = MmaShape<Blocks, RowTiles, SharesTiles>>
__global__ void __launch_bounds__(Shape::mostWarps* warpLanes, Shape::residentWarps / Shape::mostWarps)
    attendTiles(const __grid_constant__ AttentionPlan plan, const __grid_constant__ Staging staging) {
    constexpr int warpRows = Shape::Warp::rowCount;
    extern __shared__ __align__(128) std::byte room[];
    __shared__ uint64_t barriers[SharesTiles ? 1 : Shape::mostWarps][mostStages];
    const BlockWork work(plan);
    const int team = SharesTiles ? 0 : warpIndex();
    const int teams = SharesTiles ? 1 : static_cast<int>(blockDim.x / warpLanes);

    const Span tokens = work.tokensSeenByAny(work.rows);
    Span tiles = work.ownTiles(tokens, fullTileTokens);
    tiles.begin += team;
    std::byte* rings = room + blockDim.x / warpLanes * staging.decodedBytes;
    TileRing<SharesTiles> ring(plan, staging, work, rings + team * staging.stages * staging.tileBytes, barriers[team],
                               tokens, tiles, teams);

    const int firstRow = work.rows.begin + (SharesTiles ? warpIndex() * warpRows : 0);
    const Span rows{min(firstRow, work.rows.end - 1), min(firstRow + warpRows, work.rows.end)};
    const Span seenByTeam = work.tokensSeenByAll(work.rows);
    const Span seenByAll = SharesTiles ? work.tokensSeenByAll(rows) : seenByTeam;
    const Span seenByAny = firstRow < work.rows.end ? work.tokensSeenByAny(rows) : Span{};
    const bool rowsDiffer = !seenByTeam.holds(tokens);
    typename Shape::Warp warp(plan.call, work, staging.sides, rows,
                              DecodedScales(room + warpIndex() * staging.decodedBytes));
    for (int tile = tiles.begin; tile < tiles.end; tile += teams) {
        const Span held{tile * fullTileTokens, (tile + 1) * fullTileTokens};
        const std::byte* staged = ring.take(tile, rowsDiffer && !seenByTeam.holds(held));
        if (!SharesTiles || seenByAny.meets(held)) warp.add(staged, held.begin, !seenByAll.holds(held));
        ring.release();
    }

    __syncthreads();
    auto* partials = reinterpret_cast<float*>(room);
    warp.save(partials + warpIndex() * warpRows * Shape::partialFloats);
    __syncthreads();
    constexpr int width = Blocks * blockChannels;
    for (int item = threadIdx.x; item < (work.rows.end - work.rows.begin) * (width / 4); item += blockDim.x) {
        const int row = item / (width / 4);
        const int channel = item % (width / 4) * 4;
        if (channel >= plan.call.cache.layout.headDim) continue;
        const auto partialOf = [&](int each) {
            return PartialRow::load(partials + (each * warpRows + row) * Shape::partialFloats, width, channel);
        };
        PartialRow merged = partialOf(0);
#pragma unroll 4
        for (int other = 1; other < teams; ++other) merged.merge(partialOf(other));
        work.emit(work.rows.begin + row, channel, merged);
    }
}

template <int Blocks, int RowTiles, bool SharesTiles>
void launchTiles(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    using Shape = MmaShape<Blocks, RowTiles, SharesTiles>;
    constexpr int fewestWarps = 4;
    // For estimates that only choose between launches: a multiprocessor's share of the memory's speed, and a warp's
    // time for a shared tile.
    constexpr double bytesPerNanosecond = 24;
    constexpr double sharedStepNanoseconds = 600;
    // Static shared memory, and what the system keeps of each block's.
    constexpr int reservedBytes = 2048;
    const cudaDeviceProp& device = gpu.properties();
    Staging staging = stagingFor(plan.call.cache.layout);
    const int slack = plan.call.cache.layout.headDim < Blocks * blockChannels ? Shape::overreadBytes : 0;

    SplitChoice best;
    LaunchShape shape;
    const auto consider = [&](int warps, int blocksPerMultiprocessor) {
        const int teams = SharesTiles ? 1 : warps;
        const int room = static_cast<int>(device.sharedMemPerMultiprocessor) / blocksPerMultiprocessor - reservedBytes;
        const int besideRings = slack + warps * staging.decodedBytes;
        const int stages = std::min(mostStages, (room - besideRings) / (teams * staging.tileBytes));
        if (stages < 2 || warps * Shape::partialBytesPerWarp > room) return;
        plan.setRowsPerBlock(Shape::Warp::rowCount * (SharesTiles ? warps : 1));
        const double stepNanoseconds = SharesTiles
                                           ? sharedStepNanoseconds
                                           : blocksPerMultiprocessor * teams * staging.tileBytes / bytesPerNanosecond;
        const SplitChoice choice = chooseSplits(
            plan, {blocksPerMultiprocessor * device.multiProcessorCount, teams * fullTileTokens, stepNanoseconds});
        if (choice.nanoseconds >= best.nanoseconds) return;
        best = choice;
        staging.stages = stages;
        shape.threads = warps * warpLanes;
        shape.sharedBytes =
            std::max(teams * stages * staging.tileBytes + besideRings, warps * Shape::partialBytesPerWarp);
    };
    // As many warps as shared memory lets a multiprocessor hold, in blocks of the size that fills the device best.
    for (int resident = Shape::residentWarps; shape.threads == 0; resident /= 2) {
        if constexpr (SharesTiles) {
            const int warps = std::min(Shape::mostWarps, divideUp(plan.rows, Shape::Warp::rowCount));
            consider(warps, std::max(1, resident / warps));
        } else {
            for (int warps = resident; warps >= std::min(resident, fewestWarps); warps /= 2) {
                consider(warps, resident / warps);
            }
        }
    }
    useSplits(plan, best.splits, scratch);
    shape.blocks = dim3(plan.blocksPerSplit() * plan.splits);
    launch(gpu, attendTiles<Blocks, RowTiles, SharesTiles>, shape, plan, staging);
}

template <int Blocks>
void attendOnTensorCores(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    if (plan.rows <= rowsPerRowTile) return launchTiles<Blocks, 1, false>(gpu, plan, scratch);
    if (plan.rows <= 2 * rowsPerRowTile) return launchTiles<Blocks, 2, false>(gpu, plan, scratch);
    // As many rows as the registers hold.
    launchTiles<Blocks, Blocks == 2 ? 4 : 12 / Blocks, true>(gpu, plan, scratch);
}

}  // namespace kvscope::cuda
