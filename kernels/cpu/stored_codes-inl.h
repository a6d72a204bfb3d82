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

// The codes of a chunk, or as many of them as a vector holds.
template <Element E>
using ChunkLanes = hn::CappedTag<uint32_t, channelsPerChunk(E)>;

template <Element E>
using PackedCode = hwy::UnsignedFromSize<divideUp(packedBitsOf(E), 8)>;

// Eight codes, one a byte, to their low four bits.
HWY_INLINE uint32_t nibblesOf(uint64_t codes) {
    codes &= 0x0f0f0f0f0f0f0f0f;
    codes = (codes | codes >> 4) & 0x00ff00ff00ff00ff;
    codes = (codes | codes >> 8) & 0x0000ffff0000ffff;
    return static_cast<uint32_t>(codes | codes >> 16);
}

// Eight codes, one a byte, to their fifth bits. The product gathers them in its top byte.
HWY_INLINE uint32_t fifthBitsOf(uint64_t codes) {
    return static_cast<uint32_t>((codes >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56);
}

// Fetches a token's share of the bytes of its tile's side. Tokens come in order, so together they fetch it all.
HWY_INLINE void prefetchShare(const SideLayout& side, const StoredRow& row) {
    const int share = (side.endAt - side.codesAt) >> row.tileShift;
    prefetch(row.tile + side.codesAt + ptrdiff_t{row.token} * share, share);
}

// `codes` runs to the end of the last chunk.
template <Element E>
HWY_INLINE void packCodes(const uint32_t* codes, const SideLayout& side, const StoredRow& row) {
    constexpr ChunkLanes<E> wide;
    constexpr hn::Rebind<PackedCode<E>, ChunkLanes<E>> slim;
    for (int chunk = 0; chunk < side.chunks; ++chunk, codes += channelsPerChunk(E)) {
        PackedCode<E> packed[channelsPerChunk(E)];
        for (size_t index = 0; index < channelsPerChunk(E); index += hn::MaxLanes(wide)) {
            if constexpr (E == Element::F32) {
                hn::StoreU(hn::LoadU(wide, codes + index), slim, packed + index);
            } else {
                hn::StoreU(hn::TruncateTo(slim, hn::LoadU(wide, codes + index)), slim, packed + index);
            }
        }
        if constexpr (packedBitsOf(E) == 4) {
            auto* nibbles = reinterpret_cast<uint32_t*>(row.chunk(side, chunk));
            uint32_t fifthBits = 0;
            for (size_t word = 0; word < chunkBytes / sizeof(uint32_t); ++word) {
                uint64_t eight = 0;
                memcpy(&eight, packed + word * sizeof eight, sizeof eight);
                nibbles[word] = nibblesOf(eight);
                fifthBits |= fifthBitsOf(eight) << 8 * word;
            }
            if constexpr (E == Element::Int5) *row.fifthBits(side, chunk) = fifthBits;
        } else {
            memcpy(row.chunk(side, chunk), packed, chunkBytes);
        }
    }
}

// Fills `codes` to the end of the last chunk.
template <Element E>
HWY_INLINE void unpackCodes(const SideLayout& side, const StoredRow& row, uint32_t* codes) {
    constexpr ChunkLanes<E> wide;
    constexpr hn::Rebind<PackedCode<E>, ChunkLanes<E>> slim;
    for (int chunk = 0; chunk < side.chunks; ++chunk, codes += channelsPerChunk(E)) {
        const auto* packed = reinterpret_cast<const PackedCode<E>*>(row.chunk(side, chunk));
        [[maybe_unused]] uint8_t spread[channelsPerChunk(E)];
        if constexpr (packedBitsOf(E) == 4) {
            uint8_t pairs[chunkBytes];
            memcpy(pairs, packed, chunkBytes);
#pragma omp simd
            for (size_t index = 0; index < chunkBytes; ++index) {
                spread[2 * index] = pairs[index] & 15;
                spread[2 * index + 1] = pairs[index] >> 4;
            }
            packed = spread;
        }
        for (size_t index = 0; index < channelsPerChunk(E); index += hn::MaxLanes(wide)) {
            if constexpr (E == Element::F32) {
                hn::StoreU(hn::LoadU(slim, packed + index), wide, codes + index);
            } else {
                auto part = hn::PromoteTo(wide, hn::LoadU(slim, packed + index));
                if constexpr (E == Element::Int5) {
                    const auto fifthBits = hn::Set(wide, *row.fifthBits(side, chunk)) >> hn::Iota(wide, index);
                    part |= hn::ShiftLeft<4>(fifthBits) & hn::Set(wide, 16);
                }
                hn::StoreU(part, wide, codes + index);
            }
        }
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
