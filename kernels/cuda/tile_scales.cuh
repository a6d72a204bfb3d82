#pragma once

#include "kernels/cuda/tile_codes.cuh"

// The scales of a tile in shared memory, for the two tokens whose scores a lane holds.
namespace kvscope::cuda {

constexpr int halfBlockChannels = blockChannels / 2;

struct TokenPair {
    float of[2];
};

__device__ inline TokenPair loadHalves(const std::byte* values) {
    const __half* own = reinterpret_cast<const __half*>(values) + laneRow();
    return {{__half2float(own[0]), __half2float(own[8])}};
}

__device__ inline TokenPair loadTokenScales(const std::byte* tile, const TileSide& side) {
    if (side.layout.quantizer.scaleType == ScaleType::F16) return loadHalves(tile + side.scalesAt[0]);
    const float* own = reinterpret_cast<const float*>(tile + side.scalesAt[0]) + laneRow();
    return {{own[0], own[8]}};
}

// What the centre code stands for, under Scaling::BlocksWithOffsets.
template <Element E>
__device__ TokenPair loadCentres(const std::byte* tile, const TileSide& side, int block, const TokenPair& scales) {
    const TokenPair offsets = loadHalves(tile + side.scalesAt[block] + (side.layout.offsetsAt - side.layout.scalesAt));
    return {{fmaf(scales.of[0], centreCode(E), offsets.of[0]), fmaf(scales.of[1], centreCode(E), offsets.of[1])}};
}

struct ScalesAndCentres {
    TokenPair scales;
    TokenPair centres;
};

// Where isDecoded: a warp's own table of a side's scales and centres as f32.
class DecodedScales {
public:
    __host__ __device__ static constexpr int bytesFor(int groups) { return groups * fullTileTokens * sizeof(float2); }

    __device__ explicit DecodedScales(std::byte* room) : m_entries(reinterpret_cast<float2*>(room)) {}

    // Returns the largest magnitude among each token's scales.
    KV_INLINED TokenPair fill(const std::byte* tile, const TileSide& side) const {
        const ScaleType type = side.layout.quantizer.scaleType;
        __syncwarp();
        float largest = type == ScaleType::Bf16   ? fillFrom<ScaleType::Bf16>(tile, side)
                        : type == ScaleType::F16  ? fillFrom<ScaleType::F16>(tile, side)
                        : type == ScaleType::F32  ? fillFrom<ScaleType::F32>(tile, side)
                        : type == ScaleType::E4m3 ? fillFrom<ScaleType::E4m3>(tile, side)
                                                  : fillFrom<ScaleType::E8m0>(tile, side);
        __syncwarp();
        largest = acrossLanes<fullTileTokens>(largest, Max{});
        return {{fromLane(largest, laneRow()), fromLane(largest, laneRow() + 8)}};
    }

    KV_INLINED ScalesAndCentres of(int group) const {
        const float4 both = reinterpret_cast<const float4*>(m_entries)[group * 8 + laneRow()];
        return {{{both.x, both.z}}, {{both.y, both.w}}};
    }

private:
    // Tokens eight apart lie side by side.
    template <ScaleType Type>
    KV_INLINED float fillFrom(const std::byte* tile, const TileSide& side) const {
        const Quantizer quantizer{.rule = side.layout.quantizer.rule, .scaleType = Type};
        __builtin_assume(quantizer.rule != ScaleRule::None);
        const int place = laneIndex() / fullTileTokens * fullTileTokens + laneIndex() % 8 * 2 + laneIndex() / 8 % 2;
        float largest = 0;
#pragma unroll 1
        for (int first = 0; first + laneIndex() < side.layout.groups * fullTileTokens; first += warpLanes) {
            const GroupScale scale =
                groupScaleOf(quantizer, {loadScaleCode(Type, tile + side.layout.scalesAt, first + laneIndex()),
                                         loadScaleCode(Type, tile + side.offsetsAt, first + laneIndex())});
            m_entries[first + place] = {scale.scale, fmaf(scale.scale, side.centreCode, scale.offset)};
            largest = fmaxf(largest, fabsf(scale.scale));
        }
        return largest;
    }

    float2* m_entries;
};

// Calls visit(group, operands, ones) for each group in a block. Where a block holds two, the other's channels are zero.
template <typename Known, Side S, typename Visitor>
KV_INLINED void forEachGroup(const TileSide& side, int block, const WideOperand (&operands)[2], uint32_t ones,
                             const Visitor& visit) {
    constexpr bool splits = Known::scaling == Scaling::DecodedHalves;
#pragma unroll
    for (int half = 0; half <= static_cast<int>(splits); ++half) {
        WideOperand kept[2];
        WideOperand keptOnes[2];
#pragma unroll
        for (int item = 0; item < 2 * blockRegisters; ++item) {
            const int index = item / 2;
            const int channel =
                channelInBlock(codesPerUnit(Known::element), index, S == Keys ? laneColumn() : laneRow());
            const bool keeps = !splits || channel / halfBlockChannels == half;
            const int quarter = quarterOf<S>(index, item % 2);
            kept[index / 2].quarters[quarter] = keeps ? operands[index / 2].quarters[quarter] : 0;
            keptOnes[index / 2].quarters[quarter] = keeps ? ones : 0;
        }
        visit(half == 0 ? side.groupOf[block] : min(side.groupOf[block] + 1, side.layout.groups - 1), kept, keptOnes);
    }
}

}  // namespace kvscope::cuda
