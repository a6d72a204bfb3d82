#pragma once

#include "kernels/cpu/strip.h"
#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Positions of a sequence, from `first` up to but without `end`.
struct Span {
    int first = 0;
    int end = 0;

    bool empty() const { return end <= first; }
    bool contains(Span other) const { return first <= other.first && other.end <= end; }
    Span within(Span other) const { return {greater(first, other.first), lesser(end, other.end)}; }
    // Where a walk over its tiles starts.
    int firstTilePosition() const { return empty() ? end : first / fullTileTokens * fullTileTokens; }
};

inline Span visibleTo(const AttentionCall& call, int row) {
    return {call.firstVisible[row], call.lastVisible[row] + 1};
}

// Of a softmax whose weights, 2^(score - peak), add up to `total`.
inline void setLogWeight(const AttentionCall& call, int row, int queryHead, float peak, float total) {
    if (call.logWeights != nullptr)
        call.logWeights[ptrdiff_t{row} * call.queryHeads + queryHead] = peak + std::log2(total);
}

// The packed K and V of one head for up to blockTokens positions, as full tiles. These are the cache's own where it
// has them. Smaller tiles, and those at the ends of what is wanted, are copied together with zeros for other tokens.
class TokenBlock {
public:
    TokenBlock(const AttentionCall& call, int sequence, int head, Scratch& scratch);

    // `first` is a multiple of fullTileTokens.
    void moveTo(int first, Span wanted);

    // A multiple of fullTileTokens.
    int tokens() const { return m_tileCount * fullTileTokens; }

    // The strip that starts at a channel. It stands until the next is asked for.
    const Strip& strip(Side side, int firstChannel) const;

    // Dequantizes that strip into `out`, which is [stripChannels][blockStride]. The head's
    // scale is left out.
    void expand(Side side, int firstChannel, float* out) const;

private:
    StoredRow stored(int position) const;
    const std::byte* copyTile(int first, Span wanted, std::byte* tile) const;

    const CacheView& m_cache;
    const int32_t* m_blockTable;
    int m_head;
    PageLayout m_layout;  // of a full tile
    std::byte* m_copies;
    Strip* m_strip;
    BlockTile m_tiles[blockTokens / fullTileTokens] = {};
    int m_tileCount = 0;
};

}  // namespace kvscope::cpu
