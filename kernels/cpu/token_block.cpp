#include "kernels/cpu/token_block.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/expand_kernel.h"

namespace kvscope::cpu {
namespace {

// Copies some tokens of each of the `items` runs that a block of a tile has.
template <int ItemBytes>
void copyRuns(const StoredRow& from, int fromAt, const StoredRow& to, int toAt, int items, int tokens) {
    for (int item = 0; item < items; ++item) {
        const std::byte* source = from.tile + fromAt + ptrdiff_t{from.indexOf(item)} * ItemBytes;
        std::byte* target = to.tile + toAt + ptrdiff_t{to.indexOf(item)} * ItemBytes;
        for (ptrdiff_t token = 0; token < tokens; ++token) {
            memcpy(target + token * ItemBytes, source + token * ItemBytes, ItemBytes);
        }
    }
}

void copyTokens(const StoredRow& from, const SideLayout& fromSide, const StoredRow& to, const SideLayout& toSide,
                int headDim, int tokens) {
    const Quantizer& quantizer = toSide.quantizer;
    copyRuns<chunkBytes>(from, fromSide.codesAt, to, toSide.codesAt, toSide.chunks, tokens);
    if (hasTopBits(quantizer.element)) {
        copyRuns<sizeof(uint32_t)>(from, fromSide.topBitsAt, to, toSide.topBitsAt,
                                   divideUp(headDim, channelsPerTopBitWord), tokens);
    }
    if (toSide.groups == 0) return;
    constexpr std::array copiesByHalfWidth{copyRuns<1>, copyRuns<2>, copyRuns<4>};
    const auto copyScales = copiesByHalfWidth[bytesOf(quantizer.scaleType) / 2];
    copyScales(from, fromSide.scalesAt, to, toSide.scalesAt, toSide.groups, tokens);
    if (storesOffset(quantizer.rule)) {
        copyScales(from, fromSide.offsetsAt, to, toSide.offsetsAt, toSide.groups, tokens);
    }
}

PageLayout fullTileOf(const PageLayout& layout) {
    const PageLayout full =
        makePageLayout(layout.sides[Keys].quantizer, layout.sides[Values].quantizer, 1, layout.headDim, fullTileTokens);
    return layout.holdsOneSide() ? withKeysAsValues(full) : full;
}

}  // namespace

TokenBlock::TokenBlock(const AttentionCall& call, int sequence, int head, Scratch& scratch)
    : m_cache(call.cache),
      m_blockTable(call.blockTables + static_cast<ptrdiff_t>(sequence) * call.tableStride),
      m_head(head),
      m_layout(fullTileOf(call.cache.layout)),
      m_copies(scratch.take<std::byte>(std::size(m_tiles) * m_layout.tileBytes)),
      m_strip(scratch.take<Strip>(1)) {}

void TokenBlock::moveTo(int first, Span wanted) {
    m_tileCount = divideUp(std::min(blockTokens, wanted.end - first), fullTileTokens);
    const auto inPlace = [&](int position) {
        return m_cache.layout.tileTokens() == fullTileTokens && wanted.contains({position, position + fullTileTokens});
    };
    for (int tile = 0; tile < m_tileCount; ++tile, first += fullTileTokens) {
        const std::byte* bytes = inPlace(first)
                                     ? stored(first).tile
                                     : copyTile(first, wanted, m_copies + ptrdiff_t{tile} * m_layout.tileBytes);
        m_tiles[tile] = {bytes, inPlace(first + blockTokens) ? stored(first + blockTokens).tile : bytes};
    }
}

const Strip& TokenBlock::strip(Side side, int firstChannel) const {
    readStrip({m_tiles, static_cast<size_t>(m_tileCount)}, m_layout.sides[side], firstChannel, *m_strip);
    return *m_strip;
}

void TokenBlock::expand(Side side, int firstChannel, float* out) const {
    const int channels = std::min(stripChannels, m_layout.headDim - firstChannel);
    expandStrip(m_layout.sides[side].quantizer, strip(side, firstChannel), channels, tokens(), out);
}

StoredRow TokenBlock::stored(int position) const {
    return m_cache.row(slotOf(m_blockTable, position, m_cache.layout.pageTokens), m_head);
}

const std::byte* TokenBlock::copyTile(int first, Span wanted, std::byte* tile) const {
    const Span copied = wanted.within({first, first + fullTileTokens});
    if (copied.end - copied.first < fullTileTokens) std::fill_n(tile, m_layout.tileBytes, std::byte{});
    for (int position = copied.first; position < copied.end;) {
        const StoredRow from = stored(position);
        const StoredRow to{tile, position - first, m_layout.tileShift};
        const int tokens = std::min(m_cache.layout.tileTokens() - from.token, copied.end - position);
        for (const Side side : {Keys, Values}) {
            copyTokens(from, m_cache.layout.sides[side], to, m_layout.sides[side], m_layout.headDim, tokens);
        }
        position += tokens;
    }
    return tile;
}

}  // namespace kvscope::cpu
