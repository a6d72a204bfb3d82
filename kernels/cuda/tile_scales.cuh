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

// For Scaling::Decoded: a warp's own table of a side's scales and centres as f32, [group][token].
class DecodedScales {
public:
    __host__ __device__ static constexpr int bytesFor(int groups) { return groups * fullTileTokens * sizeof(float2); }

    __device__ explicit DecodedScales(std::byte* room) : m_entries(reinterpret_cast<float2*>(room)) {}

    // Returns the largest magnitude among each token's scales.
    __device__ TokenPair fill(const std::byte* tile, const TileSide& side) const {
        const StoredRow row{const_cast<std::byte*>(tile), laneIndex() % fullTileTokens, fullTileShift};
        const Element element = side.layout.quantizer.element;
        const auto centre = static_cast<float>(isInteger(element) ? centreCode(element) : 0);
        float largest = 0;
        __syncwarp();
#pragma unroll 1
        for (int group = laneIndex() / fullTileTokens; group < side.layout.groups;
             group += warpLanes / fullTileTokens) {
            const GroupScale scale = row.scale(side.layout, group);
            m_entries[row.indexOf(group)] = {scale.scale, fmaf(scale.scale, centre, scale.offset)};
            largest = fmaxf(largest, fabsf(scale.scale));
        }
        __syncwarp();
        largest = acrossLanes<fullTileTokens>(largest, Max{});
        return {{__shfl_sync(allLanes, largest, laneRow()), __shfl_sync(allLanes, largest, laneRow() + 8)}};
    }

    __device__ TokenPair scales(int group) const { return {{own(group)[0].x, own(group)[8].x}}; }
    __device__ TokenPair centres(int group) const { return {{own(group)[0].y, own(group)[8].y}}; }

private:
    __device__ const float2* own(int group) const { return m_entries + group * fullTileTokens + laneRow(); }

    float2* m_entries;
};

// Calls visit(group, operands, ones) for each group in a block. Where a block holds two, the other's channels are zero.
template <Element E, Side S, typename Visitor>
KV_INLINED void forEachGroup(const TileSide& side, int block, const WideOperand (&operands)[2], uint32_t ones,
                             const Visitor& visit) {
    const bool splits = side.layout.quantizer.groupSize == halfBlockChannels;
#pragma unroll 1
    for (int half = 0; half <= static_cast<int>(splits); ++half) {
        WideOperand kept[2];
        WideOperand keptOnes[2];
#pragma unroll
        for (int item = 0; item < 2 * blockRegisters; ++item) {
            const int index = item / 2;
            const int channel = channelInBlock(codesPerUnit(E), index, S == Keys ? laneColumn() : laneRow());
            const bool keeps = !splits || channel / halfBlockChannels == half;
            const int quarter = quarterOf<S>(index, item % 2);
            kept[index / 2].quarters[quarter] = keeps ? operands[index / 2].quarters[quarter] : 0;
            keptOnes[index / 2].quarters[quarter] = keeps ? ones : 0;
        }
        visit(min(side.groupOf[block] + half, side.layout.groups - 1), kept, keptOnes);
    }
}

}  // namespace kvscope::cuda
