#pragma once

#include "kernels/quantizer.h"

// Where the bytes of one layer's cache lie.
//
// A page is [tile][head]. A tile holds K and V of one head for 16 tokens (fewer if 16 does not divide the page), so
// attention fetches it with one contiguous copy. Each side of a tile has up to four blocks, each 16-byte aligned:
//
//   codes       [chunk][token][16 bytes]   channels in order from the low bits; of 5-bit codes, the low four bits
//   fifth bits  [word][token][4 bytes]     bit c of a word belongs to its channel c
//   scales      [group][token]
//   offsets     [group][token]
//
// With tokens innermost, eight tokens of a chunk are the 128 contiguous bytes that one tensor-core load wants.
namespace kvscope {

enum Side : int { Keys, Values };
constexpr int sideCount = 2;

constexpr int chunkBytes = 16;
constexpr int fullTileTokens = 16;
constexpr int channelsPerFifthBitWord = 32;
constexpr int headDimMultiple = 8;
constexpr int largestHeadDim = 256;

// Bits of a code that lie in the codes block.
KV_PORTABLE constexpr int packedBitsOf(Element element) {
    return element == Element::Int5 ? 4 : bitsOf(element);
}

KV_PORTABLE constexpr int channelsPerChunk(Element element) {
    return chunkBytes * 8 / packedBitsOf(element);
}

struct SideLayout {
    Quantizer quantizer;  // its groupSize is never 0 here
    int chunks = 0;       // of one token
    int groups = 0;       // scales of one token; 0 for a plain cast
    int codesAt = 0;      // byte offsets in the tile
    int fifthBitsAt = 0;
    int scalesAt = 0;
    int offsetsAt = 0;
    int endAt = 0;
};

struct PageLayout {
    SideLayout sides[sideCount];
    int heads = 0;
    int headDim = 0;
    int pageTokens = 0;
    int tileShift = 0;  // log2 of a tile's tokens
    int tileBytes = 0;

    KV_PORTABLE int tileTokens() const { return 1 << tileShift; }
    KV_PORTABLE size_t pageBytes() const { return static_cast<size_t>(pageTokens >> tileShift) * heads * tileBytes; }
};

// headDim must be a multiple of headDimMultiple and of each side's group size, and at most largestHeadDim. A group is
// the whole head or a multiple of 32 channels.
PageLayout makePageLayout(const Quantizer& keys, const Quantizer& values, int heads, int headDim, int pageTokens);

// K or V of one token and head.
struct StoredRow {
    std::byte* tile;
    int token;  // in the tile
    int tileShift;

    KV_PORTABLE int indexOf(int item) const { return (item << tileShift) + token; }

    KV_PORTABLE std::byte* chunk(const SideLayout& side, int index) const {
        return tile + side.codesAt + static_cast<ptrdiff_t>(indexOf(index)) * chunkBytes;
    }

    KV_PORTABLE uint32_t* fifthBits(const SideLayout& side, int word) const {
        return reinterpret_cast<uint32_t*>(tile + side.fifthBitsAt) + indexOf(word);
    }

    KV_PORTABLE GroupScale scale(const SideLayout& side, int group) const {
        GroupScale stored;
        const Scalar type = side.quantizer.scaleType;
        if (side.groups > 0) stored.scale = loadScalar(type, tile + side.scalesAt, indexOf(group));
        if (side.quantizer.rule == ScaleRule::MinMax) {
            stored.offset = loadScalar(type, tile + side.offsetsAt, indexOf(group));
        }
        return stored;
    }

    KV_PORTABLE void setScale(const SideLayout& side, int group, const GroupScale& chosen) const {
        const Scalar type = side.quantizer.scaleType;
        if (side.groups > 0) storeScalar(type, tile + side.scalesAt, indexOf(group), chosen.scale);
        if (side.quantizer.rule == ScaleRule::MinMax) {
            storeScalar(type, tile + side.offsetsAt, indexOf(group), chosen.offset);
        }
    }

    template <Element E>
    KV_PORTABLE uint32_t code(const SideLayout& side, int channel) const {
        constexpr int bits = packedBitsOf(E);
        const auto* words = reinterpret_cast<const uint32_t*>(chunk(side, channel / channelsPerChunk(E)));
        const int firstBit = channel % channelsPerChunk(E) * bits;
        uint32_t code = (words[firstBit / 32] >> (firstBit % 32)) & (~0U >> (32 - bits));
        if constexpr (E == Element::Int5) {
            const uint32_t word = *fifthBits(side, channel / channelsPerFifthBitWord);
            code |= ((word >> (channel % channelsPerFifthBitWord)) & 1U) << 4;
        }
        return code;
    }
};

// One layer's pages in a back end's memory. A slot is page * pageTokens + the token's place in the page.
struct CacheView {
    std::byte* pages = nullptr;
    PageLayout layout;
    // [side][head], or null for ones: a scale that a head's tokens share, on top of any scales of their own.
    const float* headScales = nullptr;

    KV_PORTABLE float headScale(Side side, int head) const {
        return headScales == nullptr ? 1 : headScales[side * layout.heads + head];
    }

    KV_PORTABLE StoredRow row(int slot, int head) const {
        const size_t tile = static_cast<size_t>(slot >> layout.tileShift) * layout.heads + head;
        return {pages + tile * layout.tileBytes, slot & (layout.tileTokens() - 1), layout.tileShift};
    }
};

KV_PORTABLE int slotOf(const int32_t* blockTable, int position, int pageTokens) {
    return blockTable[position / pageTokens] * pageTokens + position % pageTokens;
}

}  // namespace kvscope
