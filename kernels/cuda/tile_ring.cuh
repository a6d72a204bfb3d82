#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/tile_scales.cuh"

namespace kvscope::cuda {

constexpr int mostStages = 4;

// The tiles of 16 tokens that a kernel keeps in shared memory.
struct Staging {
    TileSide sides[sideCount];
    int tileBytes = 0;
    int stages = 0;
    int decodedBytes = 0;  // for each warp's DecodedScales, which come before the tiles
};

// Keeps several tiles on their way into shared memory for a team: the whole block, or else one warp.
template <bool WholeBlock>
class TileRing {
public:
    // The team takes every `stride`th of `tiles`. Tokens outside `tokens` read as zeros, whatever their slots hold.
    __device__ TileRing(const AttentionPlan& plan, const Staging& staging, const BlockWork& work, std::byte* room,
                        uint64_t* barriers, Span tokens, Span tiles, int stride)
        : m_layout(plan.call.cache.layout),
          m_staging(staging),
          m_work(work),
          m_room(room),
          m_barriers(sharedAddress(barriers)),
          m_tokens(tokens),
          m_tileEnd(tiles.end),
          m_stride(stride),
          m_nextTile(tiles.begin) {
        if (rank() < staging.stages) {
            asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier(rank())),
                         "r"(copiesInBulk && tilesAreWhole() ? 1 : size()));
        }
        orderBeforeBulkCopies();
        sync();
        lookUpSources();
        for (int stage = 0; stage < staging.stages; ++stage) fetchNext(stage);
    }

    // Tiles must be taken in order, each released before the next. `rowsDiffer` says that some of the team's rows see
    // a token of the tile that others do not.
    __device__ const std::byte* take(int tile, bool rowsDiffer) {
        std::byte* staged = m_room + m_stage * m_staging.tileBytes;
        waitFor(barrier(m_stage), m_phase);
        const int first = tile * fullTileTokens;
        const bool lacksScales = !tilesAreWhole() && m_layout.sides[Keys].groups + m_layout.sides[Values].groups > 0;
        if (lacksScales || !m_tokens.holds(Span{first, first + fullTileTokens})) patch(staged, first);
        if (rowsDiffer) moveFaultsToKeys(staged);
        return staged;
    }

    __device__ void release() {
        sync();
        fetchNext(m_stage);
        if (++m_stage < m_staging.stages) return;
        m_stage = 0;
        m_phase ^= 1U;
    }

private:
#if __CUDA_ARCH__ >= 900
    static constexpr bool copiesInBulk = true;
#else
    static constexpr bool copiesInBulk = false;
#endif

    __device__ static int rank() { return WholeBlock ? static_cast<int>(threadIdx.x) : laneIndex(); }
    __device__ static int size() { return WholeBlock ? static_cast<int>(blockDim.x) : warpLanes; }
    __device__ static void sync() { WholeBlock ? __syncthreads() : __syncwarp(); }
    __device__ uint32_t barrier(int stage) const { return m_barriers + stage * sizeof(uint64_t); }
    __device__ bool tilesAreWhole() const { return m_layout.tileTokens() == fullTileTokens; }

    __device__ static void orderBeforeBulkCopies() {
        if constexpr (copiesInBulk) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    __device__ static void waitFor(uint32_t barrier, uint32_t phase) {
        for (uint32_t done = 0; done == 0;) {
            if constexpr (copiesInBulk) {
                asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                             : "=r"(done)
                             : "r"(barrier), "r"(phase)
                             : "memory");
            } else {
                asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                             : "=r"(done)
                             : "r"(barrier), "r"(phase)
                             : "memory");
            }
        }
    }

    __device__ static void copyChunk(uint32_t target, const std::byte* source) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
    }

    __device__ static void arriveAfterChunks(uint32_t barrier) {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
    }

    // Each lane finds one of the next 32 tiles, or, where pages hold smaller tiles, one token of the next.
    __device__ void lookUpSources() {
        m_sourceLane = 0;
        if (tilesAreWhole()) {
            const int tile = m_nextTile + laneIndex() * m_stride;
            if (tile < m_tileEnd) m_source = m_work.storedRow(tile * fullTileTokens).tile;
            return;
        }
        const int position = m_nextTile * fullTileTokens + rank() % fullTileTokens;
        m_source = m_tokens.holds(position) ? m_work.storedRow(position).tile : nullptr;
    }

    __device__ void fetchCodesByToken(int stage) {
        const int token = rank() % fullTileTokens;
        const StoredRow from{const_cast<std::byte*>(m_source), token & (m_layout.tileTokens() - 1), m_layout.tileShift};
        const StoredRow to{m_room + stage * m_staging.tileBytes, token, fullTileShift};
#pragma unroll 1
        for (int index = 0; index < sideCount && m_source != nullptr; ++index) {
            const SideLayout& target = m_staging.sides[index].layout;
            for (int chunk = rank() / fullTileTokens; chunk < target.chunks; chunk += size() / fullTileTokens) {
                copyChunk(sharedAddress(to.chunk(target, chunk)), from.chunk(m_layout.sides[index], chunk));
            }
        }
        arriveAfterChunks(barrier(stage));
        m_nextTile += m_stride;
        lookUpSources();
    }

    __device__ void fetchNext(int stage) {
        if (m_nextTile >= m_tileEnd) return;
        if (!tilesAreWhole()) return fetchCodesByToken(stage);
        const uint32_t target = sharedAddress(m_room) + stage * m_staging.tileBytes;
        if constexpr (copiesInBulk) {
            if (rank() == m_sourceLane) {
                asm volatile(
                    "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
                    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                        target),
                    "l"(m_source), "r"(m_staging.tileBytes), "r"(barrier(stage))
                    : "memory");
            }
        } else {
            const uint64_t source = __shfl_sync(allLanes, reinterpret_cast<uint64_t>(m_source), m_sourceLane);
            for (int at = rank() * chunkBytes; at < m_staging.tileBytes; at += size() * chunkBytes) {
                copyChunk(target + at, reinterpret_cast<const std::byte*>(source) + at);
            }
            arriveAfterChunks(barrier(stage));
        }
        m_nextTile += m_stride;
        if (++m_sourceLane == warpLanes) lookUpSources();
    }

    // Zeroes the tokens that nobody sees. Where pages hold smaller tiles, it also fetches the scales and top bits.
    __device__ void patch(std::byte* staged, int firstPosition) const {
        const StoredRow to{staged, rank() % fullTileTokens, fullTileShift};
        const bool seen = m_tokens.holds(firstPosition + to.token);
        if (!seen || !tilesAreWhole()) {
            const StoredRow from = seen ? m_work.storedRow(firstPosition + to.token) : StoredRow{};
#pragma unroll 1
            for (int index = 0; index < sideCount; ++index) {
                const SideLayout& source = m_layout.sides[index];
                const SideLayout& target = m_staging.sides[index].layout;
                const int blocks = divideUp(m_layout.headDim, blockChannels);
                for (int item = rank() / fullTileTokens; item < max(target.chunks, 2 * blocks);
                     item += size() / fullTileTokens) {
                    if (!seen && item < target.chunks) *reinterpret_cast<uint4*>(to.chunk(target, item)) = {};
                    if (seen && item < blocks && hasTopBits(target.quantizer.element)) {
                        *to.topBits(target, item) = *from.topBits(source, item);
                    }
                    if (item < target.groups)
                        to.setScale(target, item, seen ? from.storedScale(source, item) : StoredScale{});
                }
            }
        }
        orderBeforeBulkCopies();
        sync();
    }

    // A weight of zero does not hide a V that is not finite, but the mask does hide such a K.
    __device__ void moveFaultsToKeys(std::byte* staged) const {
        const StoredRow row{staged, rank(), fullTileShift};
        const SideLayout& keys = m_staging.sides[Keys].layout;
        const SideLayout& values = m_staging.sides[Values].layout;
        if (rank() < fullTileTokens && !allFinite(row, m_staging.sides[Values])) {
            for (int chunk = 0; chunk < values.chunks; ++chunk)
                *reinterpret_cast<uint4*>(row.chunk(values, chunk)) = {};
            for (int group = 0; group < values.groups; ++group) row.setScale(values, group, {});
            *reinterpret_cast<uint32_t*>(row.chunk(keys, 0)) = ~0U;  // NaN in every float type
            row.setScale(keys, 0, nanScale(keys.quantizer));
        }
        orderBeforeBulkCopies();
        sync();
    }

    const PageLayout& m_layout;
    const Staging& m_staging;
    const BlockWork& m_work;
    std::byte* m_room;
    uint32_t m_barriers;
    Span m_tokens;
    int m_tileEnd;
    int m_stride;
    int m_nextTile;  // to fetch
    const std::byte* m_source = nullptr;
    int m_sourceLane = 0;
    int m_stage = 0;
    uint32_t m_phase = 0;
};

}  // namespace kvscope::cuda
