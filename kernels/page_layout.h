#pragma once

#include "kernels/fitted_scales.h"

// Where the bytes of one layer's cache lie.
//
// A page is [tile][head]. A tile holds K and V of one head for 16 tokens (fewer if 16 does not divide the page, and
// one if the page is token-major), so attention fetches it with one contiguous copy. Each side of a tile has up to four
// blocks, each 16-byte aligned:
//
//   codes       [chunk][token][16 bytes]   channels in order from the low bits; 3- and 5-bit codes lack their top bit
//   top bits    [word][token][4 bytes]     bit c of a word belongs to its channel c
//   scales      [group][token]
//   offsets     [group][token]
//
// A chunk of 2- or 3-bit codes holds two blocks of 32 channels, so that it unpacks as 4-bit codes do: nibble n has
// channel n of the first block in its low two bits, and channel n of the second in its high two.
//
// With tokens innermost, eight tokens of a chunk are the 128 contiguous bytes that one tensor-core load wants.
namespace kvscope {

enum Side : int { Keys, Values };
constexpr int sideCount = 2;

constexpr int chunkBytes = 16;
constexpr int fullTileTokens = 16;
constexpr int channelsPerTopBitWord = 32;
constexpr int headDimMultiple = 8;
constexpr int largestHeadDim = 512;
// DeepSeek's latent with its rotated key, the one size beyond that. On a GPU, it has plain kernels of its own.
constexpr int latentHeadDim = 576;

KV_PORTABLE constexpr bool hasTopBits(Element element) {
    return bitsOf(element) % 2 == 1;
}

// Bits of a code that lie in the codes block.
KV_PORTABLE constexpr int packedBitsOf(Element element) {
    return bitsOf(element) / 2 * 2;
}

KV_PORTABLE constexpr int channelsPerChunk(Element element) {
    return chunkBytes * 8 / packedBitsOf(element);
}

KV_PORTABLE constexpr int firstBitInChunk(Element element, int channel) {
    const int place = channel % channelsPerChunk(element);
    return packedBitsOf(element) == 2 ? place % 32 * 4 + place / 32 * 2 : place * packedBitsOf(element);
}

struct SideLayout {
    Quantizer quantizer;  // its groupSize is never 0 here
    int chunks = 0;       // of one token
    int groups = 0;       // scales of one token; 0 for a plain cast
    int codesAt = 0;      // byte offsets in the tile
    int topBitsAt = 0;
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
    int tileBytes = 0;  // may be raised by a multiple of chunkBytes, which pads each tile

    // Whether V lies where K does. Only K is then stored.
    KV_PORTABLE bool holdsOneSide() const { return sides[Values].codesAt == sides[Keys].codesAt; }
    KV_PORTABLE int tileTokens() const { return 1 << tileShift; }
    KV_PORTABLE size_t pageBytes() const { return static_cast<size_t>(pageTokens >> tileShift) * heads * tileBytes; }
};

// headDim must be a multiple of headDimMultiple and of each side's group size, and at most largestHeadDim or else
// latentHeadDim. A group is the whole head, 16 channels or a multiple of 32.
PageLayout makePageLayout(const Quantizer& keys, const Quantizer& values, int heads, int headDim, int pageTokens,
                          bool tokenMajor = false);

// The same pages without V's bytes.
PageLayout withKeysAsValues(PageLayout layout);

// K or V of one token and head.
struct StoredRow {
    std::byte* tile;
    int token;  // in the tile
    int tileShift;

    KV_PORTABLE int indexOf(int item) const { return (item << tileShift) + token; }

    KV_PORTABLE std::byte* chunk(const SideLayout& side, int index) const {
        return tile + side.codesAt + static_cast<ptrdiff_t>(indexOf(index)) * chunkBytes;
    }

    KV_PORTABLE uint32_t* topBits(const SideLayout& side, int word) const {
        return reinterpret_cast<uint32_t*>(tile + side.topBitsAt) + indexOf(word);
    }

    // The bytes as they are, which setScale takes back. A plain cast has none.
    KV_PORTABLE StoredScale storedScale(const SideLayout& side, int group) const {
        StoredScale stored;
        const ScaleType type = side.quantizer.scaleType;
        if (side.groups > 0) stored.scale = loadScaleCode(type, tile + side.scalesAt, indexOf(group));
        if (storesOffset(side.quantizer.rule))
            stored.offset = loadScaleCode(type, tile + side.offsetsAt, indexOf(group));
        return stored;
    }

    KV_PORTABLE void setScale(const SideLayout& side, int group, const StoredScale& stored) const {
        const ScaleType type = side.quantizer.scaleType;
        if (side.groups > 0) storeScaleCode(type, tile + side.scalesAt, indexOf(group), stored.scale);
        if (storesOffset(side.quantizer.rule))
            storeScaleCode(type, tile + side.offsetsAt, indexOf(group), stored.offset);
    }

    KV_PORTABLE GroupScale scale(const SideLayout& side, int group) const {
        return groupScaleOf(side.quantizer, storedScale(side, group));
    }

    KV_PORTABLE Decoding decoding(const SideLayout& side, int group, float headScale) const {
        return decodingOf(side.quantizer, storedScale(side, group), headScale);
    }

    template <Element E>
    KV_PORTABLE uint32_t code(const SideLayout& side, int channel) const {
        constexpr int bits = packedBitsOf(E);
        const auto* words = reinterpret_cast<const uint32_t*>(chunk(side, channel / channelsPerChunk(E)));
        const int firstBit = firstBitInChunk(E, channel);
        uint32_t code = (words[firstBit / 32] >> (firstBit % 32)) & (~0U >> (32 - bits));
        if constexpr (hasTopBits(E)) {
            const uint32_t word = *topBits(side, channel / channelsPerTopBitWord);
            code |= ((word >> (channel % channelsPerTopBitWord)) & 1U) << bits;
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
