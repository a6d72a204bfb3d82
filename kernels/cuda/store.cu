#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

namespace kvscope::cuda {
namespace {

// The range of a block of 32 channels. A tie goes to the lower lane, which holds the earlier channels.
__device__ GroupRange blockRange(const Octet& octet, bool inHead) {
    GroupRange range;
    if (inHead) {
        for (const float value : octet.values) range.add(value);
    }
#pragma unroll
    for (int distance = 1; distance < quadLanes; distance *= 2) {
        GroupRange other = shuffleXor(range, distance);
        if ((laneIndex() & distance) == 0) {
            range.append(other);
        } else {
            other.append(range);
            range = other;
        }
    }
    return range;
}

// A thread keeps its octet of every block of one head in registers, so that all loads are in flight together and the
// values are read once, whatever the size of a group.
template <int Blocks>
__global__ void __launch_bounds__(OctetPlace::blockThreads)
    storeTokens(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows tokens) {
    const OctetPlace place;
    const int headDim = cache.layout.headDim;
    const SideLayout& side = cache.layout.sides[place.side];
    const Quantizer quantizer = side.quantizer;
    const Rows source = place.headOf(tokens, headDim);
    const int token = min(place.token, source.count - 1);  // threads past the end only take part in shuffles
    const StoredRow row = cache.row(tokens.slots[token], place.head);
    Octet octets[Blocks];
#pragma unroll
    for (int block = 0; block < Blocks; ++block) {
        octets[block] = loadRun<octetChannels>(source, token, block * blockChannels + place.firstChannel);
    }

    // The first block of each group ends up with the group's range.
    const int blocksPerGroup = divideUp(quantizer.groupSize, blockChannels);
    uint32_t startsGroup = 0;
    for (int block = 0; block < Blocks; block += blocksPerGroup) startsGroup |= 1U << block;
    GroupRange ranges[Blocks];
    if (side.groups > 0) {
#pragma unroll
        for (int block = Blocks - 1; block >= 0; --block) {
            ranges[block] = blockRange(octets[block], block * blockChannels + place.firstChannel < headDim);
            if (block + 1 < Blocks && (startsGroup >> (block + 1) & 1U) == 0) ranges[block].append(ranges[block + 1]);
        }
    }
    if (place.token != token) return;

    withElement(quantizer.element, [&](auto element) {
        constexpr Element E = decltype(element)::value;
        GroupScale chosen;
        float reciprocal = 1;
        int group = 0;
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
            const int channel = block * blockChannels + place.firstChannel;
            if (channel >= side.chunks * channelsPerChunk(E)) break;
            if (side.groups > 0 && (startsGroup >> block & 1U) != 0) {
                chosen = chooseScale<E>(quantizer, ranges[block]);
                reciprocal = chosen.reciprocal();
                if (place.firstChannel == 0) row.setScale(side, group++, chosen);
            }
            OctetCodes codes{};
            if (channel < headDim) {
#pragma unroll
                for (int index = 0; index < octetChannels; ++index) {
                    codes[index] = encode<E>(quantizer, octets[block][index], chosen.offset, reciprocal);
                }
            }
            writeCodes<E>(row, side, channel, codes);
        }
    });
}

__global__ void gatherTokens(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows tokens) {
    const OctetPlace place;
    const Rows target = place.headOf(tokens, cache.layout.headDim);
    if (place.token >= target.count) return;
    const StoredRow row = cache.row(tokens.slots[place.token], place.head);
    for (int channel = place.firstChannel; channel < target.width; channel += blockChannels) {
        storeRun(target, place.token, channel, readOctet(row, cache.layout.sides[place.side], channel));
    }
}

}  // namespace

void store(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    withChannelBlocks(cache.layout.headDim, [&](auto blocks) {
        launch(gpu, storeTokens<decltype(blocks)::value>, OctetPlace::shape(tokens, cache.layout.heads), cache, tokens);
    });
}

void gather(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    launch(gpu, gatherTokens, OctetPlace::shape(tokens, cache.layout.heads), cache, tokens);
}

}  // namespace kvscope::cuda
