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
        return {dim3(divideUp(tokens.count(), blockTokens), heads * sideCount), blockThreads};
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

// The codes of N channels that start at a multiple of N, as they lie in a tile.
template <Element E, int N>
struct PackedRun {
    static constexpr int bits = packedBitsOf(E);
    static constexpr int pitch = bits < 4 ? 4 : bits;  // from one channel's bits to the next's
    static constexpr int words = N * pitch / 32;
    static constexpr int wordsPerAccess = words < 4 ? words : 4;
    static constexpr int accesses = words / wordsPerAccess;
    using Access = Run<uint32_t, wordsPerAccess>;
    using TopBits = std::conditional_t<N == 8, uint8_t, std::conditional_t<N == 16, uint16_t, uint32_t>>;

    __device__ static Access* at(const StoredRow& row, const SideLayout& side, unsigned channel, int access) {
        std::byte* chunk = row.chunk(side, channel / channelsPerChunk(E) + access);
        return reinterpret_cast<Access*>(chunk + channel % (chunkBytes * 8 / pitch) * pitch / 8);
    }

    // Two blocks of 2-bit codes share their words.
    __device__ static int shiftOf(unsigned channel) { return bits == pitch ? 0 : channel / blockChannels % 2 * bits; }

    __device__ static TopBits* topBits(const StoredRow& row, const SideLayout& side, unsigned channel) {
        return reinterpret_cast<TopBits*>(row.topBits(side, channel / channelsPerTopBitWord)) +
               channel % channelsPerTopBitWord / N;
    }
};

template <Element E>
__device__ OctetCodes readCodes(const StoredRow& row, const SideLayout& side, int channel) {
    using Packed = PackedRun<E, octetChannels>;
    typename Packed::Access accesses[Packed::accesses];
#pragma unroll
    for (int access = 0; access < Packed::accesses; ++access)
        accesses[access] = *Packed::at(row, side, channel, access);
    const uint32_t topBits = hasTopBits(E) ? *Packed::topBits(row, side, channel) : 0;
    OctetCodes codes;
#pragma unroll
    for (int index = 0; index < octetChannels; ++index) {
        const int word = index * Packed::pitch / 32;
        const uint32_t packed = accesses[word / Packed::wordsPerAccess][word % Packed::wordsPerAccess];
        const uint32_t low =
            packed >> (index * Packed::pitch % 32 + Packed::shiftOf(channel)) & ~0U >> (32 - Packed::bits);
        codes[index] = low | (topBits >> index & 1U) << (bitsOf(E) - 1);
    }
    return codes;
}

}  // namespace kvscope::cuda
