#pragma once

#include "kernels/cuda/runs.cuh"
#include "kernels/cuda/threads.cuh"

// Kernels that walk a cache give each thread an octet: eight channels of one token. Four neighbouring lanes then hold
// a block of 32 channels, and a warp holds that block of eight tokens, whose codes are contiguous.
namespace kvscope::cuda {

constexpr int octetChannels = 8;
constexpr int blockChannels = 32;
constexpr int quadLanes = blockChannels / octetChannels;
using Octet = Run<float, octetChannels>;
using OctetCodes = Run<uint32_t, octetChannels>;

// A thread's place in a launch of [token blocks, heads * sides].
struct OctetPlace {
    static constexpr int blockThreads = 128;
    static constexpr int blockTokens = blockThreads / quadLanes;

    int token;
    int head;
    Side side;
    int firstChannel;  // its later octets follow every blockChannels

    static LaunchShape shape(const TokenRows& tokens, int heads) {
        return {dim3(divideUp(tokens.sides[Keys].count, blockTokens), heads * sideCount), blockThreads};
    }

    __device__ OctetPlace()
        : token(static_cast<int>(blockIdx.x * blockTokens + threadIdx.x / quadLanes)),
          head(static_cast<int>(blockIdx.y / sideCount)),
          side(static_cast<Side>(blockIdx.y % sideCount)),
          firstChannel(static_cast<int>(threadIdx.x % quadLanes * octetChannels)) {}

    __device__ Rows headOf(const TokenRows& tokens, int headDim) const {
        return tokens.sides[side].columns(head * headDim, headDim);
    }
};

template <Element E>
struct PackedOctet {
    static constexpr int bits = packedBitsOf(E);
    static constexpr int words = octetChannels * bits / 32;
    static constexpr int wordsPerAccess = words < 4 ? words : 4;
    using Access = Run<uint32_t, wordsPerAccess>;

    __device__ static Access* at(const StoredRow& row, const SideLayout& side, unsigned channel, int access) {
        std::byte* chunk = row.chunk(side, channel / channelsPerChunk(E) + access);
        return reinterpret_cast<Access*>(chunk + channel % channelsPerChunk(E) * bits / 8);
    }

    __device__ static uint8_t* fifthBits(const StoredRow& row, const SideLayout& side, unsigned channel) {
        return reinterpret_cast<uint8_t*>(row.fifthBits(side, channel / channelsPerFifthBitWord)) +
               channel % channelsPerFifthBitWord / 8;
    }
};

template <Element E>
__device__ void writeCodes(const StoredRow& row, const SideLayout& side, int channel, const OctetCodes& codes) {
    using Packed = PackedOctet<E>;
    typename Packed::Access accesses[Packed::words / Packed::wordsPerAccess] = {};
    uint32_t fifthBits = 0;
#pragma unroll
    for (int index = 0; index < octetChannels; ++index) {
        const int word = index * Packed::bits / 32;
        const uint32_t low = E == Element::Int5 ? codes[index] & 15U : codes[index];
        accesses[word / Packed::wordsPerAccess][word % Packed::wordsPerAccess] |= low << (index * Packed::bits % 32);
        fifthBits |= codes[index] >> 4 << index;
    }
#pragma unroll
    for (int access = 0; access < Packed::words / Packed::wordsPerAccess; ++access) {
        *Packed::at(row, side, channel, access) = accesses[access];
    }
    if constexpr (E == Element::Int5) *Packed::fifthBits(row, side, channel) = static_cast<uint8_t>(fifthBits);
}

template <Element E>
__device__ OctetCodes readCodes(const StoredRow& row, const SideLayout& side, int channel) {
    using Packed = PackedOctet<E>;
    typename Packed::Access accesses[Packed::words / Packed::wordsPerAccess];
#pragma unroll
    for (int access = 0; access < Packed::words / Packed::wordsPerAccess; ++access) {
        accesses[access] = *Packed::at(row, side, channel, access);
    }
    const uint32_t fifthBits = E == Element::Int5 ? *Packed::fifthBits(row, side, channel) : 0;
    OctetCodes codes;
#pragma unroll
    for (int index = 0; index < octetChannels; ++index) {
        const int word = index * Packed::bits / 32;
        const uint32_t packed = accesses[word / Packed::wordsPerAccess][word % Packed::wordsPerAccess];
        codes[index] = (packed >> (index * Packed::bits % 32) & ~0U >> (32 - Packed::bits)) | (fifthBits >> index & 1U)
                                                                                                  << 4;
    }
    return codes;
}

__device__ inline Octet readOctet(const StoredRow& row, const SideLayout& side, int channel) {
    const GroupScale stored = row.scale(side, channel / side.quantizer.groupSize);
    Octet octet;
    withElement(side.quantizer.element, [&](auto element) {
        constexpr Element E = decltype(element)::value;
        const OctetCodes codes = readCodes<E>(row, side, channel);
#pragma unroll
        for (int index = 0; index < octetChannels; ++index) {
            octet[index] = decode<E>(side.quantizer.rule, codes[index], stored);
        }
    });
    return octet;
}

}  // namespace kvscope::cuda
