// Moves the codes of one token and head between a page and an array with one code a word.
#if defined(KV_STORED_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KV_STORED_CODES_INL
#undef KV_STORED_CODES_INL
#else
#define KV_STORED_CODES_INL
#endif

#include "kernels/cpu/vectors-inl.h"
#include "kernels/page_layout.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

// Codes move a block at a time: a chunk of them, or a word of top bits if they are narrower than a byte.
template <Element E>
constexpr int blockChannels = lesser(channelsPerChunk(E), channelsPerTopBitWord);

template <Element E>
using BlockLanes = hn::CappedTag<uint32_t, blockChannels<E>>;

template <Element E>
using PackedCode = hwy::UnsignedFromSize<divideUp(packedBitsOf(E), 8)>;

constexpr uint64_t eachByte = 0x0101010101010101;

// Eight codes, one a byte, to one a nibble.
HWY_INLINE uint32_t nibblesOf(uint64_t codes) {
    codes = (codes | codes >> 4) & 0x00ff00ff00ff00ff;
    codes = (codes | codes >> 8) & 0x0000ffff0000ffff;
    return static_cast<uint32_t>(codes | codes >> 16);
}

// The lowest bit of each byte. The product gathers them in its top byte.
HWY_INLINE uint32_t lowestBitsOf(uint64_t bytes) {
    return static_cast<uint32_t>((bytes & eachByte) * 0x0102040810204080 >> 56);
}

// Fetches a token's share of the bytes of its tile's side. Tokens come in order, so together they fetch it all.
HWY_INLINE void prefetchShare(const SideLayout& side, const StoredRow& row) {
    const int share = (side.endAt - side.codesAt) >> row.tileShift;
    prefetch(row.tile + side.codesAt + ptrdiff_t{row.token} * share, share);
}

// `codes` runs to the end of the last block.
template <Element E>
HWY_INLINE void packCodes(const uint32_t* codes, int headDim, const SideLayout& side, const StoredRow& row) {
    constexpr BlockLanes<E> wide;
    constexpr hn::Rebind<PackedCode<E>, BlockLanes<E>> slim;
    constexpr int bits = packedBitsOf(E);
    for (int first = 0; first < headDim; first += blockChannels<E>) {
        PackedCode<E> packed[blockChannels<E>];
        for (size_t index = 0; index < blockChannels<E>; index += hn::MaxLanes(wide)) {
            if constexpr (E == Element::F32) {
                hn::StoreU(hn::LoadU(wide, codes + first + index), slim, packed + index);
            } else {
                hn::StoreU(hn::TruncateTo(slim, hn::LoadU(wide, codes + first + index)), slim, packed + index);
            }
        }
        std::byte* chunk = row.chunk(side, first / channelsPerChunk(E));
        if constexpr (bits <= 4) {
            auto* nibbles = reinterpret_cast<uint32_t*>(chunk);
            const int shift = firstBitInChunk(E, first);
            uint32_t topBits = 0;
            for (size_t word = 0; word < chunkBytes / sizeof(uint32_t); ++word) {
                uint64_t eight = 0;
                memcpy(&eight, packed + word * sizeof eight, sizeof eight);
                const uint32_t own = nibblesOf(eight & eachByte * ((1U << bits) - 1));
                nibbles[word] = shift == 0 ? own : nibbles[word] | own << shift;
                topBits |= lowestBitsOf(eight >> bits) << 8 * word;
            }
            if constexpr (hasTopBits(E)) *row.topBits(side, first / channelsPerTopBitWord) = topBits;
        } else {
            memcpy(chunk, packed, chunkBytes);
        }
    }
}

// Fills `codes` to the end of the last block.
template <Element E>
HWY_INLINE void unpackCodes(const SideLayout& side, const StoredRow& row, int headDim, uint32_t* codes) {
    constexpr BlockLanes<E> wide;
    constexpr hn::Rebind<PackedCode<E>, BlockLanes<E>> slim;
    constexpr int bits = packedBitsOf(E);
    for (int first = 0; first < headDim; first += blockChannels<E>) {
        const auto* packed = reinterpret_cast<const PackedCode<E>*>(row.chunk(side, first / channelsPerChunk(E)));
        [[maybe_unused]] uint8_t spread[blockChannels<E>];
        if constexpr (bits <= 4) {
            uint8_t pairs[chunkBytes];
            memcpy(pairs, packed, chunkBytes);
#pragma omp simd
            for (size_t index = 0; index < chunkBytes; ++index) {
                spread[2 * index] = pairs[index] & 15;
                spread[2 * index + 1] = pairs[index] >> 4;
            }
            packed = spread;
        }
        for (size_t index = 0; index < blockChannels<E>; index += hn::MaxLanes(wide)) {
            if constexpr (E == Element::F32) {
                hn::StoreU(hn::LoadU(slim, packed + index), wide, codes + first + index);
            } else {
                auto part = hn::PromoteTo(wide, hn::LoadU(slim, packed + index));
                if constexpr (bits == 2) part = hn::ShiftRightSame(part, firstBitInChunk(E, first)) & hn::Set(wide, 3);
                if constexpr (hasTopBits(E)) {
                    const auto topBits = hn::Set(wide, *row.topBits(side, first / channelsPerTopBitWord));
                    part |= hn::ShiftLeft<bits>(topBits >> hn::Iota(wide, index)) & hn::Set(wide, 1U << bits);
                }
                hn::StoreU(part, wide, codes + first + index);
            }
        }
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
