#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

namespace kvscope::cuda {
namespace {

// The range of the octets of `lanes` neighbours. A tie goes to the lower lane, which holds the earlier channels.
__device__ GroupRange rangeAcross(int lanes, const Octet& octet, bool inHead) {
    GroupRange range;
    if (inHead) {
        for (const float value : octet.values) range.add(value);
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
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

// One token and head, seen by one of its four lanes.
struct Source {
    Rows head;
    int token;

    __device__ Octet octet(int channel) const { return loadRun<octetChannels>(head, token, channel); }
};

// These rules are serial, so a group's lanes all work them out alike.
template <Element E>
__device__ __noinline__ ChosenScale scaleOfAllValues(const Quantizer& quantizer, Source source, int first,
                                                     float headScale) {
    Run<float, largestHeadDim> values;
#pragma unroll 1
    for (int at = 0; at < quantizer.groupSize; at += octetChannels) {
        const Octet octet = source.octet(first + at);
        for (int index = 0; index < octetChannels; ++index) values[at + index] = octet[index];
    }
    return chooseScaleOfValues<E>(quantizer, values.values, headScale);
}

// `octet` is the lane's first in the group, and starts at `channel`.
__device__ GroupRange rangeOfGroup(const Quantizer& quantizer, const Source& source, int channel, const Octet& octet) {
    const int groupSize = quantizer.groupSize;
    GroupRange range;
    if (quantizer.rule != ScaleRule::None && !needsAllValues(quantizer)) {
        const int lanes = groupSize == blockChannels / 2 ? quadLanes / 2 : quadLanes;
#pragma unroll 1
        for (int at = 0; at < groupSize; at += blockChannels) {
            range.append(
                rangeAcross(lanes, at == 0 ? octet : source.octet(channel + at), channel + at < source.head.width));
        }
    }
    return range;
}

// A group longer than a block is read twice, the second time from the L1 cache.
__global__ void __launch_bounds__(OctetPlace::blockThreads)
    storeTokens(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows tokens) {
    const OctetPlace place;
    const int headDim = cache.layout.headDim;
    const SideLayout& side = cache.layout.sides[place.side];
    const Rows head = place.headOf(tokens, headDim);
    if (head.count == 0) return;
    const Source source{head, min(place.token, head.count - 1)};  // threads past the end only take part in shuffles
    const bool writes = place.token < head.count;
    constexpr int sectorBytes = 32;
    for (int at = place.firstChannel / octetChannels * sectorBytes; at < headDim * bytesOf(head.type);
         at += quadLanes * sectorBytes) {
        asm volatile("prefetch.global.L1 [%0];" ::"l"(head.row(source.token) + at));
    }
    const StoredRow row = cache.row(tokens.slots[source.token], place.head);
    const float headScale = cache.headScale(place.side, place.head);
    const int groupSize = side.quantizer.groupSize;

    const Quantizer& quantizer = side.quantizer;
    ChosenScale chosen;
    uint32_t sharedWord = 0;
#pragma unroll 1
    for (int block = 0, nextGroup = 0; block < headDim; block += blockChannels) {
        const int channel = block + place.firstChannel;
        const Octet octet = source.octet(channel);
        const bool startsGroup = block >= nextGroup;
        const GroupRange range = startsGroup ? rangeOfGroup(quantizer, source, channel, octet) : GroupRange{};
        nextGroup = startsGroup ? block + groupSize : nextGroup;
        withElement(quantizer.element, [&](auto element) {
            constexpr Element E = decltype(element)::value;
            if (startsGroup && !needsAllValues(quantizer)) chosen = chooseScale<E>(quantizer, range, headScale);
            if constexpr (!isFloat(E)) {
                if (startsGroup && needsAllValues(quantizer)) {
                    chosen = scaleOfAllValues<E>(quantizer, source, channel / groupSize * groupSize, headScale);
                }
            }
            OctetCodes codes{};
            if (channel < headDim) encodeRun<E>(quantizer, octet.values, octetChannels, chosen, codes.values);
            if (writes && channel < side.chunks * channelsPerChunk(E))
                writeCodes<E>(row, side, channel, codes, sharedWord);
        });
        if (side.groups > 0 && startsGroup && writes && channel < headDim && channel % groupSize == 0) {
            row.setScale(side, channel / groupSize, chosen.stored);
        }
    }
}

__global__ void gatherTokens(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows tokens) {
    const OctetPlace place;
    const Rows target = place.headOf(tokens, cache.layout.headDim);
    if (place.token >= target.count) return;
    const SideLayout& side = cache.layout.sides[place.side];
    const StoredRow row = cache.row(tokens.slots[place.token], place.head);
    const float headScale = cache.headScale(place.side, place.head);
    for (int channel = place.firstChannel; channel < target.width; channel += blockChannels) {
        const Decoding decoding = row.decoding(side, channel / side.quantizer.groupSize, headScale);
        Octet octet;
        withElement(side.quantizer.element, [&](auto element) {
            constexpr Element E = decltype(element)::value;
            decodeRun<E>(side.quantizer, readCodes<E>(row, side, channel).values, octetChannels, decoding,
                         octet.values);
        });
        storeRun(target, place.token, channel, octet);
    }
}

}  // namespace

void store(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    launch(gpu, storeTokens, OctetPlace::shape(tokens, cache.layout.heads), cache, tokens);
}

void gather(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    launch(gpu, gatherTokens, OctetPlace::shape(tokens, cache.layout.heads), cache, tokens);
}

}  // namespace kvscope::cuda
