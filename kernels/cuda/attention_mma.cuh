#pragma once

#include <algorithm>

#include "kernels/cuda/tile_ring.cuh"
#include "kernels/cuda/warp_attention.cuh"

// Paged attention on tensor cores, straight from the packed codes.
//
// Decoding has few rows and is bound by memory: every warp takes all the rows and streams tiles of its own, with no
// barrier between warps. Prefill has many: each warp takes some, and the block shares its tiles.
namespace kvscope::cuda {

template <int Blocks, int RowTiles, bool SharesTiles>
struct MmaShape {
    static constexpr int warpRows = RowTiles * rowsPerRowTile;
    // By the registers that queries and outputs take.
    static constexpr int residentWarps = Blocks * RowTiles <= 4 ? 16 : Blocks * RowTiles <= 8 && SharesTiles ? 12 : 8;
    static constexpr int mostWarps = SharesTiles ? 4 : residentWarps;
    static constexpr int partialFloats = Blocks * blockChannels + PartialRow::extraFloats;
    static constexpr int partialBytesPerWarp = warpRows * partialFloats * sizeof(float);
};

template <int Blocks, int RowTiles, bool SharesTiles, typename Known,
          typename Shape = MmaShape<Blocks, RowTiles, SharesTiles>>
__global__ void __launch_bounds__(Shape::mostWarps* warpLanes, Shape::residentWarps / Shape::mostWarps)
    attendTiles(const __grid_constant__ AttentionPlan plan, const __grid_constant__ Staging staging) {
    constexpr int warpRows = Shape::warpRows;
    extern __shared__ __align__(128) std::byte room[];
    __shared__ uint64_t barriers[SharesTiles ? 1 : Shape::mostWarps][mostStages];
    const BlockWork work(plan);
    const int ownWarp = uniformWarpIndex();
    const int team = SharesTiles ? 0 : ownWarp;
    const int teams = SharesTiles ? 1 : static_cast<int>(blockDim.x / warpLanes);

    const Span tokens = work.tokensSeenByAny(work.rows);
    Span tiles = work.ownSteps<fullTileTokens>(tokens);
    tiles.begin += team;
    std::byte* rings = room + blockDim.x / warpLanes * staging.decodedBytes;
    TileRing<SharesTiles> ring(plan, staging, work, rings + team * staging.stages * staging.tileBytes, barriers[team],
                               tokens, tiles, teams);

    const int firstRow = work.rows.begin + (SharesTiles ? ownWarp * warpRows : 0);
    const Span rows{min(firstRow, work.rows.end - 1), min(firstRow + warpRows, work.rows.end)};
    const Span innerOfTeam = tilesWithin(work.tokensSeenByAll(work.rows));
    const Span inner = SharesTiles ? tilesWithin(work.tokensSeenByAll(rows)) : innerOfTeam;
    const Span seenByAny = firstRow < work.rows.end ? work.tokensSeenByAny(rows) : Span{};
    WarpAttention<Blocks, RowTiles, Known> warp(plan.call, work, staging.sides, rows,
                                                DecodedScales(room + ownWarp * staging.decodedBytes));
#pragma unroll 1
    for (int tile = tiles.begin; tile < tiles.end; tile += teams) {
        const Span held{tile * fullTileTokens, (tile + 1) * fullTileTokens};
        const std::byte* staged = ring.take(tile, !innerOfTeam.holds(tile));
        if (!SharesTiles || seenByAny.meets(held)) warp.add(staged, held.begin, !inner.holds(tile));
        ring.release();
    }

    __syncthreads();
    auto* partials = reinterpret_cast<float*>(room);
    warp.save(partials + ownWarp * warpRows * Shape::partialFloats);
    __syncthreads();
    constexpr int width = Blocks * blockChannels;
#pragma unroll 1
    for (int item = ownWarp; item < (work.rows.end - work.rows.begin) * Blocks; item += blockDim.x / warpLanes) {
        const int row = static_cast<unsigned>(item) / Blocks;
        const int channel = static_cast<unsigned>(item) % Blocks * blockChannels + mergedChannel();
        const RowTarget target = work.targetOf(work.rows.begin + row);
        const PartialRow merged = mergeInWarp(teams, [&](int each) {
            return PartialRow::load(partials + (each * warpRows + row) * Shape::partialFloats, width, channel);
        });
        if (leadsMerge() && channel < plan.call.cache.layout.headDim) work.emit(target, channel, merged);
    }
    if constexpr (!SharesTiles) work.mergeSplitsIfLast();
}

// K and V alike in one of these kinds have a decoding kernel of their own.
template <int Blocks, int RowTiles, typename... Kinds>
auto decodingKernelAmong(const Staging& staging) {
    auto kernel = attendTiles<Blocks, RowTiles, false, AnyCodes>;
    ((kernel =
          std::ranges::all_of(staging.sides, Kinds::describe) ? attendTiles<Blocks, RowTiles, false, Kinds> : kernel),
     ...);
    return kernel;
}

template <int Blocks, int RowTiles, bool SharesTiles>
auto kernelFor([[maybe_unused]] const Staging& staging) {
    using enum Element;
    if constexpr (SharesTiles || Blocks > 4) {
        return attendTiles<Blocks, RowTiles, SharesTiles, AnyCodes>;
    } else {
        return decodingKernelAmong<Blocks, RowTiles, Codes<Bf16>, Codes<E4m3>, Codes<Int8>,
                                   Codes<Int8, Scaling::Blocks>, Codes<Int5, Scaling::BlocksWithOffsets>,
                                   Codes<Int4, Scaling::Blocks>, Codes<Int4, Scaling::BlocksWithOffsets>,
                                   Codes<Int4, Scaling::Decoded>>(staging);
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
    const cudaDeviceProp& device = gpu.properties();
    Staging staging = stagingFor(plan.call.cache.layout);
    const int slack = overreadBytes(Blocks, plan.call.cache.layout.headDim);

    SplitChoice best;
    LaunchShape shape;
    const auto consider = [&](int warps, int blocksPerMultiprocessor) {
        const int teams = SharesTiles ? 1 : warps;
        const int room =
            static_cast<int>(device.sharedMemPerMultiprocessor) / blocksPerMultiprocessor - reservedSharedBytes;
        const int besideRings = slack + warps * staging.decodedBytes;
        const int stages = std::min(mostStages, (room - besideRings) / (teams * staging.tileBytes));
        if (stages < (warps == 1 ? 1 : 2) || warps * Shape::partialBytesPerWarp > room) return;
        plan.setRowsPerBlock(Shape::warpRows * (SharesTiles ? warps : 1));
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
    for (int resident = Shape::residentWarps; shape.threads == 0 && resident > 0; resident /= 2) {
        if constexpr (SharesTiles) {
            const int warps = std::min({Shape::mostWarps, resident, divideUp(plan.rows, Shape::warpRows)});
            consider(warps, resident / warps);
        } else {
            for (int warps = resident; warps >= std::min(resident, fewestWarps); warps /= 2) {
                consider(warps, resident / warps);
            }
        }
    }
    plan.setRowsPerBlock(Shape::warpRows * (SharesTiles ? shape.threads / warpLanes : 1));
    useSplits(plan, best, scratch);
    if (!SharesTiles) letLastBlocksMerge(gpu, plan, shape.threads);
    shape.blocks = dim3(plan.blocksPerSplit() * plan.splits.value());
    launch(gpu, kernelFor<Blocks, RowTiles, SharesTiles>(staging), shape, plan, staging);
}

template <int Blocks>
void attendOnTensorCores(const Gpu& gpu, AttentionPlan& plan, Scratch& scratch) {
    // As many rows as the registers hold.
    constexpr int decodingRowTiles = Blocks <= 8 ? 2 : 1;
    constexpr int sharingRowTiles = Blocks == 2 ? 4 : std::max(1, 12 / Blocks);
    if (plan.rows <= rowsPerRowTile) return launchTiles<Blocks, 1, false>(gpu, plan, scratch);
    if (plan.rows <= 2 * rowsPerRowTile) return launchTiles<Blocks, decodingRowTiles, false>(gpu, plan, scratch);
    launchTiles<Blocks, sharingRowTiles, true>(gpu, plan, scratch);
}

}  // namespace kvscope::cuda
