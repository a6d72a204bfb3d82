#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/tile_scales.cuh"

namespace kvscope::cuda {

constexpr int mostStages = 4;
// Static shared memory, and what the system keeps of each block's.
constexpr int reservedSharedBytes = 2048;
constexpr int wordBytes = 4;

// The tiles of 16 tokens that a kernel keeps in shared memory.
struct Staging {
    TileSide sides[sideCount];
    int tileBytes = 0;
    int stages = 0;
    int decodedBytes = 0;        // for each warp's DecodedScales, which come before the tiles
    bool tilesAreWhole = false;  // in the pages too; smaller ones are put together token by token
    bool lacksScales = false;    // a page's tile has less than a word of them, which no background copy can move
};

Staging stagingFor(const PageLayout& layout);

// Blocks past the end of a head read beyond its tile.
constexpr int overreadBytes(int blocks, int headDim) {
    return headDim < blocks * blockChannels ? blocks * blockChannels * fullTileTokens * 2 : 0;
}

// The tiles that lie wholly among the tokens.
__device__ inline Span tilesWithin(Span tokens) {
    return {static_cast<int>(divideUp<unsigned>(tokens.begin, fullTileTokens)), tokens.end >> fullTileShift};
}

// Keeps several tiles on their way into shared memory for a team: the whole block, or else one warp.
template <bool WholeBlock>
class TileRing {
public:
    // The team takes every `stride`th of `tiles`. Tokens that none of the block's rows see read as zeros, whatever
    // their slots hold.
    KV_INLINED TileRing(const AttentionPlan& plan, const Staging& staging, const BlockWork& work, std::byte* room,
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
        lookUpSources();
        if (rank() < staging.stages) initBarrier(barrier(rank()), copiesInBulk && staging.tilesAreWhole ? 1 : size());
        publishBarriers();
        sync();
#pragma unroll 1
        for (int stage = 0; stage < staging.stages; ++stage) fetchNext(stage);
    }

    // Tiles must be taken in order, each released before the next. `isEdge` must be set unless all of the block's rows
    // see all of the tile.
    KV_INLINED const std::byte* take(int tile, bool isEdge) {
        std::byte* staged = stageAt(m_stage);
        waitFor(barrier(m_stage), m_phase);
        if (__builtin_expect(isEdge || m_staging.lacksScales, 0))
            mend(staged, {tile * fullTileTokens, (tile + 1) * fullTileTokens});
        return staged;
    }

    KV_INLINED void release() {
        sync();
        fetchNext(m_stage);
        if (++m_stage < m_staging.stages) return;
        m_stage = 0;
        m_phase ^= 1U;
    }

private:
    KV_INLINED static int rank() { return WholeBlock ? static_cast<int>(threadIdx.x) : laneIndex(); }
    KV_INLINED static int size() { return WholeBlock ? static_cast<int>(blockDim.x) : warpLanes; }
    KV_INLINED static void sync() { WholeBlock ? __syncthreads() : __syncwarp(); }
    KV_INLINED static int ownToken() { return rank() & (fullTileTokens - 1); }
    KV_INLINED uint32_t barrier(int stage) const { return m_barriers + stage * sizeof(uint64_t); }
    KV_INLINED std::byte* stageAt(int stage) const { return m_room + stage * m_staging.tileBytes; }

    // Shares a token's items among its threads.
    template <typename Visitor>
    KV_INLINED static void forOwnItems(int count, const Visitor& visit) {
#pragma unroll 1
        for (int item = rank() >> fullTileShift; item < count; item += size() >> fullTileShift) visit(item);
    }

    // Each lane finds one of the next 32 tiles, or, where pages hold smaller tiles, one token of the next.
    KV_INLINED void lookUpSources() {
        m_sourceLane = 0;
        int position = (m_nextTile + laneIndex() * m_stride) * fullTileTokens;
        bool exists = position < m_tileEnd * fullTileTokens;
        if (!m_staging.tilesAreWhole) {
            position = m_nextTile * fullTileTokens + (ownToken() & -m_layout.tileTokens());
            exists = m_tokens.meets({position, position + m_layout.tileTokens()});
        }
        m_source = exists ? m_work.storedRow(position).tile : nullptr;
    }

    KV_INLINED void fetchByToken(int stage) const {
        const StoredRow from{const_cast<std::byte*>(m_source), ownToken() & (m_layout.tileTokens() - 1),
                             m_layout.tileShift};
        const StoredRow to{stageAt(stage), ownToken(), fullTileShift};
#pragma unroll 1
        for (int index = 0; index < sideCount && m_source != nullptr; ++index) {
            const SideLayout& source = m_layout.sides[index];
            const SideLayout& target = m_staging.sides[index].layout;
            forOwnItems(target.chunks, [&](int chunk) {
                copyChunk(sharedAddress(to.chunk(target, chunk)), from.chunk(source, chunk));
            });
            forOwnItems(m_staging.sides[index].topBitWords, [&](int word) {
                copyWord(sharedAddress(to.topBits(target, word)), from.topBits(source, word));
            });
            const int bytes = m_staging.sides[index].scaleBytes;
            if (m_staging.lacksScales || to.token * bytes % wordBytes != 0) continue;
            forOwnItems(target.groups, [&](int group) {
                const uint32_t own = sharedAddress(to.tile) + to.indexOf(group) * bytes;
                const std::byte* stored = from.tile + from.indexOf(group) * bytes;
                copyWord(own + target.scalesAt, stored + source.scalesAt);
                if (target.endAt > target.offsetsAt) copyWord(own + target.offsetsAt, stored + source.offsetsAt);
            });
        }
    }

    KV_INLINED void fetchNext(int stage) {
        if (m_nextTile >= m_tileEnd) return;
        const uint32_t target = sharedAddress(stageAt(stage));
        m_nextTile += m_stride;
        if (__builtin_expect(!m_staging.tilesAreWhole, 0)) {
            fetchByToken(stage);
            arriveAfterCopies(barrier(stage));
            m_sourceLane = warpLanes - 1;
        } else {
            const auto* source = reinterpret_cast<const std::byte*>(
                __shfl_sync(allLanes, reinterpret_cast<uint64_t>(m_source), m_sourceLane));
            if constexpr (copiesInBulk) {
                if ((!WholeBlock || warpIndex() == 0) && isElected())
                    copyInBulk(target, source, m_staging.tileBytes, barrier(stage));
            } else {
                for (int at = rank() * chunkBytes; at < m_staging.tileBytes; at += size() * chunkBytes)
                    copyChunk(target + at, source + at);
                arriveAfterCopies(barrier(stage));
            }
        }
        if (__builtin_expect(++m_sourceLane == warpLanes, 0)) lookUpSources();
    }

    KV_INLINED void mend(std::byte* staged, Span held) const {
        const StoredRow row{staged, ownToken(), fullTileShift};
        const int position = held.begin + row.token;
        if (!m_tokens.holds(position)) {
#pragma unroll 1
            for (const TileSide& side : m_staging.sides) clear(row, side.layout);
        } else if (m_staging.lacksScales) {
            const StoredRow from = m_work.storedRow(position);
#pragma unroll 1
            for (int index = 0; index < sideCount; ++index) {
                const SideLayout& target = m_staging.sides[index].layout;
                forOwnItems(target.groups, [&](int group) {
                    row.setScale(target, group, from.storedScale(m_layout.sides[index], group));
                });
            }
        }
        const Span seenByAll = m_work.tokensSeenByAll(m_work.rows);
        if (!seenByAll.holds(m_tokens) && !seenByAll.holds(held)) moveFaultsToKeys(row);
        publishWrites();
        sync();
    }

    KV_INLINED static void clear(const StoredRow& row, const SideLayout& side) {
        forOwnItems(side.chunks, [&](int chunk) { *reinterpret_cast<uint4*>(row.chunk(side, chunk)) = {}; });
        forOwnItems(side.groups, [&](int group) { row.setScale(side, group, {}); });
    }

    // A weight of zero does not hide a V that is not finite, but the mask does hide such a K.
    KV_INLINED void moveFaultsToKeys(const StoredRow& row) const {
        const TileSide& keys = m_staging.sides[Keys];
        const TileSide& values = m_staging.sides[Values];
        sync();
        const bool finite = allFinite(row, values);
        sync();
        if (finite) return;
        clear(row, values.layout);
        if (rank() >= fullTileTokens) return;
        *reinterpret_cast<uint32_t*>(row.chunk(keys.layout, 0)) = ~0U;  // NaN in every float type
        row.setScale(keys.layout, 0, keys.nanScale);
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
