#pragma once

#include "kernels/cuda/octets.cuh"

// What attention kernels know of K or V in a tile of 16 tokens, at run time or when they are compiled.
namespace kvscope::cuda {

constexpr int fullTileShift = 4;
static_assert(1 << fullTileShift == fullTileTokens);

enum class Scaling : uint8_t {
    None,
    Token,              // one scale a token, applied outside the products
    Blocks,             // an f16 scale for each block of channels
    BlocksWithOffsets,  // and an f16 offset
    Decoded,            // any other scales of whole blocks, which pass through a table of f32
    DecodedHalves,      // two groups in each block
};

__host__ __device__ constexpr bool isDecoded(Scaling scaling) {
    return scaling >= Scaling::Decoded;
}

// The bits that tell a code or a scale that is not finite, in each of those in a word.
struct NonFiniteTest {
    uint32_t signBits = 0;
    uint32_t carry = 0;  // added to a magnitude that is not finite, it carries into the sign

    __device__ uint32_t faultsIn(uint32_t word) const { return ((word & ~signBits) + carry) & signBits; }
};

// With what the kernel would otherwise work out at each step.
struct TileSide {
    SideLayout layout;
    Scaling scaling = Scaling::None;
    bool hasCentres = false;
    float centreCode = 0;
    int groupOf[largestHeadDim / blockChannels] = {};  // both by block
    int scalesAt[largestHeadDim / blockChannels] = {};
    int offsetsAt = 0;  // where there are none, the scales stand in for them
    int lastChunkAt = 0;
    int topBitWords = 0;
    int scaleBytes = 0;
    NonFiniteTest ofCodes;
    NonFiniteTest ofScales;
    StoredScale nanScale;
};

KV_INLINED bool allFinite(const StoredRow& row, const TileSide& side) {
    uint32_t faults = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < side.layout.chunks && side.ofCodes.signBits != 0; ++chunk) {
        for (const uint32_t word : reinterpret_cast<const Run<uint32_t, 4>*>(row.chunk(side.layout, chunk))->values)
            faults |= side.ofCodes.faultsIn(word);
    }
#pragma unroll 1
    for (int group = 0; group < side.layout.groups; ++group) {
        const StoredScale stored = row.storedScale(side.layout, group);
        faults |= side.ofScales.faultsIn(stored.scale) | side.ofScales.faultsIn(stored.offset);
    }
    return faults == 0;
}

// The elements for which Scaling::Blocks and Scaling::BlocksWithOffsets are compiled.
__host__ __device__ constexpr bool hasBlockKernels(Element element) {
    return isInteger(element) && bitsOf(element) >= 4;
}

// And those for which Scaling::DecodedHalves is, whose code is the longest.
__host__ __device__ constexpr bool hasHalfBlockKernels(Element element) {
    return bitsOf(element) == 4;
}

// Codes that are known when the kernel is compiled. Scaling::None stands for Scaling::Token too.
template <Element E, Scaling S = Scaling::None>
struct Codes {
    static constexpr Element element = E;
    static constexpr Scaling scaling = S;

    static bool describe(const TileSide& side) {
        return side.layout.quantizer.element == E &&
               (side.scaling == Scaling::Token ? Scaling::None : side.scaling) == S;
    }

    KV_INLINED static Element elementOf(const TileSide& /*side*/) { return E; }

    KV_INLINED static Scaling scalingOf(const TileSide& side) {
        return S == Scaling::None && bitsOf(E) <= 8 && side.scaling == Scaling::Token ? Scaling::Token : S;
    }

    template <typename Visitor>
    KV_INLINED static void visit(const TileSide& /*side*/, const Visitor& visitor) {
        visitor(Codes{});
    }
};

// Any codes, told apart at each tile.
struct AnyCodes {
    KV_INLINED static Element elementOf(const TileSide& side) { return side.layout.quantizer.element; }
    KV_INLINED static Scaling scalingOf(const TileSide& side) { return side.scaling; }

    template <typename Visitor>
    KV_INLINED static void visit(const TileSide& side, const Visitor& visitor) {
        withElement(side.layout.quantizer.element, [&](auto element) {
            constexpr Element E = decltype(element)::value;
            if constexpr (hasBlockKernels(E)) {
                if (side.scaling == Scaling::Blocks) return visitor(Codes<E, Scaling::Blocks>{});
                if (side.scaling == Scaling::BlocksWithOffsets) return visitor(Codes<E, Scaling::BlocksWithOffsets>{});
            }
            if constexpr (bitsOf(E) <= 8) {
                if (side.scaling == Scaling::Decoded) return visitor(Codes<E, Scaling::Decoded>{});
            }
            if constexpr (hasHalfBlockKernels(E)) {
                if (side.scaling == Scaling::DecodedHalves) return visitor(Codes<E, Scaling::DecodedHalves>{});
            }
            if constexpr (E != Element::F32) visitor(Codes<E>{});
        });
    }
};

}  // namespace kvscope::cuda
