#pragma once

#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/cuda/tile_side.cuh"

// Turns the packed codes of a tile in shared memory into tensor-core operands, exactly and without their scales.
//
// Codes are loaded as if they were 16-bit units, transposed for V, and field i of both halves of a register then
// becomes one register of f16. That permutes the 32 channels of a block; queries and outputs follow channelInBlock.
namespace kvscope::cuda {

constexpr int blockRegisters = 4;  // of one lane, for eight tokens
constexpr int chunkBlockBytes = fullTileTokens * chunkBytes;

// Every element but bf16 fits f16, which leaves the softmax weights three more bits.
__host__ __device__ constexpr Scalar operandType(Element element) {
    return element == Element::Bf16 ? Scalar::Bf16 : Scalar::F16;
}

// Integer codes enter the products centred, so that a rounded weight has little mean to multiply.
__host__ __device__ constexpr int centreCode(Element element) {
    return 1 << (bitsOf(element) - 1);
}

__host__ __device__ constexpr int codesPerUnit(Element element) {
    return lesser(16 / packedBitsOf(element), 4);
}

// Where register `index` of a block goes in its operand, for the first or second eight tokens.
template <Side S>
__device__ constexpr int quarterOf(int index, int half) {
    return S == Keys ? index % 2 * 2 + half : half * 2 + index % 2;
}

// The channel that register `index` of a block holds for the 16-bit unit `unit`, of the eight in a chunk.
__device__ inline int channelInBlock(int codesPerUnit, int index, int unit) {
    const int field = index & (codesPerUnit - 1);
    return (index - field) * 8 + unit * codesPerUnit + field;
}

// The channel of a head that register `index` of all its blocks holds.
__device__ inline int channelInHead(int codesPerUnit, int index, int unit) {
    return index / blockRegisters * blockChannels + channelInBlock(codesPerUnit, index % blockRegisters, unit);
}

template <int Fields, int Blocks, typename Taker>
KV_INLINED void loadQueryOf(const Rows& query, const Taker& take) {
    const auto* runs = reinterpret_cast<const Run<uint32_t, Fields>*>(query.data) + laneIndex() % quadLanes;
#pragma unroll
    for (int first = 0; first < Blocks * blockRegisters; first += Fields) {
        Run<uint32_t, Fields> run{};
        if (channelInHead(Fields, first, laneColumn()) < query.width) run = runs[first / Fields * quadLanes];
#pragma unroll
        for (int field = 0; field < Fields; ++field)
            take(first + field, Fields == 1 ? run[0]
                                            : __byte_perm(run[field / 2], run[(field + Fields) / 2],
                                                          field % 2 == 0 ? 0x5410 : 0x7632));
    }
}

// Calls take(index, pair) with the two bf16 channels of a query that meet this lane's register `index` of the keys.
template <int Blocks, typename Taker>
KV_INLINED void loadQuery(const Rows& query, Element keys, const Taker& take) {
    if (codesPerUnit(keys) == 1) return loadQueryOf<1, Blocks>(query, take);
    if (codesPerUnit(keys) == 2) return loadQueryOf<2, Blocks>(query, take);
    loadQueryOf<4, Blocks>(query, take);
}

// This lane's entries of the tables of K and V, as f16.
__device__ inline uint32_t laneLevels(const TileSide (&sides)[sideCount]) {
    return packPair<Scalar::F16>(sides[Keys].layout.quantizer.levels[laneIndex() % mostLevels],
                                 sides[Values].layout.quantizer.levels[laneIndex() % mostLevels]);
}

__device__ inline uint32_t maskedOr(uint32_t value, uint32_t mask, uint32_t other) {
    // The compiler would spend two instructions on two constants.
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(value) : "r"(mask), "r"(other));
    return value;
}

__device__ inline uint32_t minus(uint32_t pair, float amount) {
    return bitCast<uint32_t>(__hsub2(bitCast<__half2>(pair), __float2half2_rn(amount)));
}

// A field of up to four bits and its top bit, at `lowestBit` of each half and on top of `background`.
template <Element E>
__device__ uint32_t placeField(uint32_t units, uint32_t topBits, int field, int lowestBit, uint32_t background) {
    constexpr int bits = packedBitsOf(E);
    const uint32_t pair =
        maskedOr(units >> (4 * field - lowestBit), 0x00010001U * ((1 << bits) - 1) << lowestBit, background);
    if constexpr (!hasTopBits(E)) return pair;
    const int shift = lowestBit + bits - field;
    return maskedOr(shift < 0 ? topBits >> -shift : topBits << shift, 0x00010001U << (lowestBit + bits), pair);
}

// Bit i of each half of `topBits` belongs to that half's field i. Lane n has level n of a table, as f16.
template <Element E>
__device__ uint32_t expandField(uint32_t units, uint32_t topBits, uint32_t laneLevel, int field) {
    if constexpr (E == Element::E5m2) {
        return __byte_perm(units, 0, field == 0 ? 0x2404 : 0x3414);
    } else if constexpr (E == Element::E4m3) {
#if __CUDA_ARCH__ >= 890
        const auto codes = static_cast<uint16_t>(__byte_perm(units, 0, 0x3120) >> (16 * field));
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(units) : "h"(codes));
        return units;
#else
        // Only the NaN code carries into f16's top exponent bit. The product makes up for the exponent biases.
        const uint32_t codes = expandField<Element::E5m2>(units, 0, 0, field);
        const uint32_t magnitudes = (codes & 0x7f007f00U) >> 1;
        const uint32_t pair = (codes & 0x80008000U) | magnitudes | ((magnitudes + 0x00800080U) & 0x40004000U);
        return bitCast<uint32_t>(__hmul2(bitCast<__half2>(pair), __float2half2_rn(256)));
#endif
    } else if constexpr (E == Element::Int8) {
        // In the f16 1024 (0x6400), the last mantissa bit weighs 1.
        return minus(__byte_perm(units, 0x64, field == 0 ? 0x4240 : 0x4341), 1024 + centreCode(E));
    } else if constexpr (isInteger(E)) {
        // In the f16 64 (0x5400) the fifth bit does, which spares the odd fields a shift.
        const bool odd = field % 2 == 1;
        return minus(placeField<E>(units, topBits, field, odd ? 4 : 0, odd ? 0x54005400U : 0x64006400U),
                     (odd ? 64 : 1024) + centreCode(E));
    } else if constexpr (isTable(E)) {
        // A shuffle heeds only the low five bits of its lane.
        const uint32_t codes = placeField<E>(units, topBits, field, 0, 0);
        return __byte_perm(__shfl_sync(allLanes, laneLevel, codes), __shfl_sync(allLanes, laneLevel, codes >> 16),
                           0x5410);
    } else {
        return units;
    }
}

template <Side S>
__device__ uint32_t loadTopBits(const std::byte* tile, const TileSide& side, int block, int half) {
    const std::byte* words = tile + side.layout.topBitsAt + (block * fullTileTokens + half * 8) * 4;
    if constexpr (S == Keys) {
        return static_cast<uint32_t>(words[laneIndex()]) * 0x1001U;
    } else {
        const uint2 tokens = *reinterpret_cast<const uint2*>(words + laneColumn() * 4);
        return __byte_perm(tokens.x, tokens.y, 0x0400 + laneRow() / 2 * 0x0101) >> (laneRow() % 2 * 4);
    }
}

// A block's two operands: K as [token][channel], V as [channel][token].
//
// A head may end before the kernel's last block. Those blocks meet queries of zero or give outputs that are dropped,
// so any codes will do, but keys must be finite: float keys read their last chunk again.
template <Element E, Side S>
__device__ void loadBlock(const std::byte* tile, const TileSide& side, int block, uint32_t laneLevel,
                          WideOperand (&operands)[2]) {
    constexpr int fields = codesPerUnit(E);
    constexpr int chunks = blockRegisters / fields;
    constexpr int chunksAtOnce = chunks == 1 ? 1 : 2;
    constexpr int blocksPerChunk = packedBitsOf(E) == 2 ? 2 : 1;
    // 16-bit codes are loaded straight into the order of an operand's quarters.
    constexpr bool halvesLast = S == Values && chunksAtOnce == 2;
    const int ownChunk = (halvesLast ? laneIndex() / 8 : laneIndex() / 16) % chunksAtOnce;
    const int ownToken = halvesLast ? laneIndex() / 16 * 8 + laneIndex() % 8 : laneIndex() % 16;

#pragma unroll
    for (int first = 0; first < chunks; first += chunksAtOnce) {
        int chunkAt = side.layout.codesAt + (block / blocksPerChunk * chunks + first + ownChunk) * chunkBlockBytes;
        if constexpr (S == Keys && isFloat(E)) chunkAt = min(chunkAt, side.lastChunkAt);
        uint32_t units[2 * chunksAtOnce];
        loadMatrices<S == Values>(tile + chunkAt + ownToken * chunkBytes, units);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const uint32_t topBits = hasTopBits(E) ? loadTopBits<S>(tile, side, block, half) : 0;
#pragma unroll
            for (int item = 0; item < chunksAtOnce * fields; ++item) {
                const int index = first * fields + item;
                const uint32_t source = units[chunksAtOnce == 1 ? half : quarterOf<S>(item / fields, half)];
                operands[index / 2].quarters[quarterOf<S>(index, half)] =
                    expandField<E>(source >> (block % blocksPerChunk * 2), topBits, laneLevel, item % fields);
            }
        }
    }
}

}  // namespace kvscope::cuda
