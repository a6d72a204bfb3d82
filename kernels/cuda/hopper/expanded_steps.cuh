#pragma once

#include "kernels/cuda/hopper/warpgroup_products.cuh"
#include "kernels/cuda/tile_scales.cuh"

// K and V of a step's tokens, dequantized to bf16 in shared memory for the warpgroups' products.
namespace kvscope::cuda {

constexpr int stepTokens = warpgroupWarps * fullTileTokens;

// A side is [eight tokens][eight channels] of 8x8 matrices, with the channels in the order of channelInHead.
template <int Blocks>
struct ExpandedStep {
    static constexpr int eightTokensBytes = Blocks * blockRegisters * coreMatrixBytes;
    static constexpr int tileBytes = 2 * eightTokensBytes;
    static constexpr int sideBytes = warpgroupWarps * tileBytes;
    static constexpr int bytes = sideCount * sideBytes;
    static constexpr int operands = 2 * Blocks;  // of a tile's side

    // Where this lane's row of a tile's first operand goes.
    KV_INLINED static uint32_t laneOffset() {
        return laneIndex() / 8 % 2 * eightTokensBytes + laneIndex() / 16 * coreMatrixBytes +
               laneIndex() % 8 * chunkBytes;
    }

    KV_INLINED static void write(uint32_t target, int index, const WideOperand& operand) {
        storeMatrices(target + index * 2 * coreMatrixBytes, operand);
    }

    KV_INLINED static void clear(uint32_t target) {
#pragma unroll
        for (int index = 0; index < operands; ++index) write(target, index, {});
    }

    // All loads come before the first store, past which the compiler would not move them.
    template <typename Kind>
    KV_INLINED static void expand(const std::byte* tile, const TileSide& side, uint32_t laneLevel,
                                  const DecodedScales& decoded, uint32_t target) {
        constexpr Element E = Kind::element;
        constexpr Scaling S = Kind::scaling;
        TokenPair own{{1, 1}};
        if (Kind::scalingOf(side) == Scaling::Token) own = loadTokenScales(tile, side);
        WideOperand codes[Blocks][2];
        ScalesAndCentres factors[operands] = {};
#pragma unroll
        for (int index = 0; index < operands; ++index) {
            const int block = index / 2;
            if (index % 2 == 0) loadBlock<E, Keys>(tile, side, block, laneLevel, codes[block]);
            if constexpr (S == Scaling::DecodedHalves) {
                const int half = channelInBlock(codesPerUnit(E), index % 2 * 2, laneColumn()) / halfBlockChannels;
                factors[index] = decoded.of(min(side.groupOf[block] + half, side.layout.groups - 1));
            } else if constexpr (S == Scaling::Decoded) {
                factors[index] = decoded.of(side.groupOf[block]);
            } else {
                factors[index].scales = S == Scaling::None ? own : loadHalves(tile + side.scalesAt[block]);
                if constexpr (S == Scaling::BlocksWithOffsets)
                    factors[index].centres = loadCentres<E>(tile, side, block, factors[index].scales);
            }
        }
#pragma unroll
        for (int index = 0; index < operands; ++index) {
            WideOperand& operand = codes[index / 2][index % 2];
#pragma unroll
            for (int quarter = 0; quarter < 4 && E != Element::Bf16; ++quarter) {
                const float2 levels = unpackPair<Scalar::F16>(operand.quarters[quarter]);
                const float scale = factors[index].scales.of[quarter % 2];
                const float centre = factors[index].centres.of[quarter % 2];
                operand.quarters[quarter] =
                    packPair<Scalar::Bf16>(fmaf(levels.x, scale, centre), fmaf(levels.y, scale, centre));
            }
            write(target, index, operand);
        }
    }
};

// Hands steps from the warps that expand them to those that attend.
class StepQueue {
public:
    static constexpr int stages = 4;

    struct Barriers {
        uint64_t filled[stages];
        uint64_t drained[stages];
    };

    KV_INLINED StepQueue(Barriers& barriers, const std::byte* room, int stepBytes)
        : m_barriers(sharedAddress(&barriers)), m_room(sharedAddress(room)), m_stepBytes(stepBytes) {}

    // The whole block calls it.
    KV_INLINED void open(int fillingWarps, int drainingWarps) const {
        if (threadIdx.x < stages) {
            initBarrier(filled(threadIdx.x), fillingWarps);
            initBarrier(drained(threadIdx.x), drainingWarps);
        }
        __syncthreads();
    }

    KV_INLINED uint32_t addressOf(unsigned step) const { return m_room + step % stages * m_stepBytes; }

    // A new barrier counts the phase before its first as over.
    KV_INLINED void awaitRoom(unsigned step) const { waitFor(drained(step), (step / stages + 1) % 2); }
    KV_INLINED void awaitFilled(unsigned step) const { waitFor(filled(step), step / stages % 2); }

    KV_INLINED void markFilled(unsigned step) const {
        publishWrites();
        __syncwarp();
        if (laneIndex() == 0) arrive(filled(step));
    }

    KV_INLINED void markDrained(unsigned step) const {
        if (laneIndex() == 0) arrive(drained(step));
    }

private:
    KV_INLINED uint32_t filled(unsigned step) const { return m_barriers + step % stages * sizeof(uint64_t); }
    KV_INLINED uint32_t drained(unsigned step) const { return filled(step) + stages * sizeof(uint64_t); }

    uint32_t m_barriers;
    uint32_t m_room;
    int m_stepBytes;
};

}  // namespace kvscope::cuda
