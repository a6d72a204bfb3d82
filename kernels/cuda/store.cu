#include <algorithm>

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

// A thread quantizes a run of 16 or 32 channels of one token and head, and neighbouring lanes take the head's others.
// Long runs spread the cost of choosing a scale; short ones finish a few tokens sooner.
namespace kvscope::cuda {
namespace {

constexpr int blockThreads = 128;

struct StorePlan {
    CacheView cache;
    TokenRows tokens;
    Side firstSide;
    Divisor heads;
    int headLanesShift;  // log2 of the lanes of a head
    Divisor groupLanes[sideCount];
};

// Octets past the end of the head repeat its last, which changes no range.
template <int N>
KV_INLINED Run<float, N> loadValues(const Rows& head, int token, int channel) {
    Run<float, N> values;
    const auto loadAs = [&]<typename Word>(const Run<Word, octetChannels>* octets) {
#pragma unroll
        for (int first = 0; first < N; first += octetChannels) {
            const auto words = loadWhole(
                octets + static_cast<unsigned>(min(channel + first, head.width - octetChannels)) / octetChannels);
#pragma unroll
            for (int index = 0; index < octetChannels; ++index) {
                if constexpr (sizeof(Word) == 4) {
                    values[first + index] = bitCast<float>(words[index]);
                } else {
                    values[first + index] =
                        bitCast<float>(index % 2 == 0 ? words[index / 2] << 16 : words[index / 2] & 0xffff0000U);
                }
            }
        }
    };
    if (head.type == Scalar::Bf16) {
        loadAs(reinterpret_cast<const Run<uint16_t, octetChannels>*>(head.row(token)));
    } else {
        loadAs(reinterpret_cast<const Octet*>(head.row(token)));
    }
    return values;
}

// As rangeOfValues in all that the quantizer heeds, at two instructions a value.
template <int N>
KV_INLINED GroupRange rangeOfRun(const Quantizer& quantizer, const Run<float, N>& values) {
    GroupRange range;
#pragma unroll
    for (const float value : values.values) {
        range.lowest = fminf(range.lowest, value);
        range.highest = fmaxf(range.highest, value);
    }
    if (range.lowest <= range.highest)
        range.extreme = (-range.lowest > range.highest ? range.lowest : range.highest) + 0.0F;
    if (quantizer.rule == ScaleRule::SignedExtreme && -range.lowest == range.highest)
        range.extreme = rangeOfValues(values.values, N).extreme;
    if (quantizer.spreadsNan) range.hasNan = rangeOfValues(values.values, N).hasNan;
    return range;
}

// A tie goes to the lower lane, which holds the earlier channels.
KV_INLINED GroupRange rangeAcross(int firstLane, int lanes, const GroupRange& own) {
    if (lanes == 1) return own;
    GroupRange range;
#pragma unroll 2
    for (int lane = firstLane; lane < firstLane + lanes; ++lane) range.append(fromLane(own, lane));
    return range;
}

// These rules are serial, so a group's lanes all work them out alike.
template <Element E>
__device__ __noinline__ ChosenScale scaleOfAllValues(const Quantizer& quantizer, Rows head, int token, int first,
                                                     float headScale) {
    Run<float, largestHeadDim> values;
#pragma unroll 1
    for (int at = 0; at < quantizer.groupSize; at += octetChannels)
        *reinterpret_cast<Octet*>(&values[at]) = loadValues<octetChannels>(head, token, first + at);
    return chooseScaleOfValues<E>(quantizer, values.values, headScale);
}

// All lanes call it. Those that have no token pass a head size of zero.
template <Element E, int N>
KV_INLINED void writeCodes(const StoredRow& row, const SideLayout& side, int headDim, int channel,
                           const Run<uint32_t, N>& codes) {
    using Packed = PackedRun<E, N>;
    typename Packed::Access accesses[Packed::accesses] = {};
    const auto wordAt = [&](int word) -> uint32_t& {
        return accesses[word / Packed::wordsPerAccess][word % Packed::wordsPerAccess];
    };
    uint32_t topBits = 0;
#pragma unroll
    for (int index = 0; index < N; ++index) {
        const uint32_t top = hasTopBits(E) ? codes[index] >> (bitsOf(E) - 1) : 0;
        wordAt(index * Packed::pitch / 32) += (codes[index] - (top << (bitsOf(E) - 1))) << (index * Packed::pitch % 32);
        topBits += top << index;
    }
    const int inHead = headDim - channel;
    if (inHead < N) topBits &= (1U << max(inHead, 0)) - 1;
#pragma unroll
    for (int word = 0; word < Packed::words; ++word) {
        if (word * 32 / Packed::pitch >= inHead) wordAt(word) = 0;
        if constexpr (Packed::bits < Packed::pitch)
            wordAt(word) |= shuffleXor(wordAt(word), blockChannels / N) << Packed::bits;
    }
    constexpr unsigned paddedTo = lesser(channelsPerChunk(E), blockChannels);
    const int end = roundUp<unsigned>(headDim, paddedTo);
#pragma unroll
    for (int access = 0; access < Packed::accesses; ++access) {
        if (channel + access * N / Packed::accesses < end && Packed::shiftOf(channel) == 0)
            *Packed::at(row, side, channel, access) = accesses[access];
    }
    if (hasTopBits(E) && channel < end) *Packed::topBits(row, side, channel) = topBits;
}

// A launch of [token blocks * heads, sides].
template <Element E, int N>
__global__ void __launch_bounds__(blockThreads) storeTokens(const __grid_constant__ StorePlan plan) {
    const int headDim = plan.cache.layout.headDim;
    const auto sideIndex = static_cast<Side>(plan.firstSide + blockIdx.y);
    const SideLayout& side = plan.cache.layout.sides[sideIndex];
    const Quantizer& quantizer = side.quantizer;
    if constexpr (N > 16) __builtin_assume(quantizer.arithmetic == Scalar::F32);
    int tokenBlock = static_cast<int>(blockIdx.x);
    const int headIndex = plan.heads.takeDigit(tokenBlock);
    const Rows head = plan.tokens.sides[sideIndex].columns(headIndex * headDim, headDim);
    const int ownToken =
        tokenBlock * (blockThreads >> plan.headLanesShift) + static_cast<int>(threadIdx.x >> plan.headLanesShift);
    const int token = min(ownToken, head.count - 1);  // threads past the end only take part in shuffles
    const int headLane = static_cast<int>(threadIdx.x) & ((1 << plan.headLanesShift) - 1);
    const int channel = headLane * N;

    const int slot = __ldg(plan.tokens.slots + token);
    const float headScale = plan.cache.headScale(sideIndex, headIndex);
    const Run<float, N> values = loadValues<N>(head, token, channel);

    int group = headLane;
    const int groupLane = plan.groupLanes[sideIndex].takeDigit(group);
    GroupRange range;
    if (side.groups > 0)
        range = rangeAcross(laneIndex() - groupLane, plan.groupLanes[sideIndex].value(), rangeOfRun(quantizer, values));
    ChosenScale chosen;
    if (!needsAllValues(quantizer)) {
        chosen = chooseScale<E>(quantizer, range, headScale);
    } else if constexpr (!isFloat(E) && N == 16) {
        chosen = scaleOfAllValues<E>(quantizer, head, token, group * quantizer.groupSize, headScale);
    }
    Run<uint32_t, N> codes;
    encodeRun<E>(quantizer, values.values, N, chosen, codes.values);

    const StoredRow row = plan.cache.row(slot, headIndex);
    writeCodes<E>(row, side, ownToken == token ? headDim : 0, channel, codes);
    if (ownToken == token && groupLane == 0 && group < side.groups) row.setScale(side, group, chosen.stored);
}

// The sides are alike in their element and their number of tokens.
void storeSides(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens, Side first, int sides) {
    const int count = tokens.sides[first].count;
    const int headDim = cache.layout.headDim;
    const Element element = cache.layout.sides[first].quantizer.element;
    const bool fillsDevice = int64_t{count} * cache.layout.heads * headDim >
                             int64_t{32} * blockThreads * gpu.properties().multiProcessorCount;
    const bool longRuns =
        fillsDevice && (isInteger(element) || bitsOf(element) == 8) &&
        std::all_of(cache.layout.sides + first, cache.layout.sides + first + sides, [](const SideLayout& side) {
            const Quantizer& quantizer = side.quantizer;
            return quantizer.groupSize > 16 && quantizer.arithmetic == Scalar::F32 && !needsAllValues(quantizer);
        });
    const int run = longRuns ? 32 : 16;
    const int lanes =
        std::bit_ceil<unsigned>(roundUp(headDim, std::max(blockChannels, channelsPerChunk(element))) / run);
    StorePlan plan{cache, tokens, first, Divisor(cache.layout.heads), std::countr_zero<unsigned>(lanes), {}};
    for (const Side side : {Keys, Values})
        plan.groupLanes[side] = Divisor(divideUp(cache.layout.sides[side].quantizer.groupSize, run));
    withElement(element, [&](auto tag) {
        constexpr Element E = decltype(tag)::value;
        constexpr int longRun = isInteger(E) || bitsOf(E) == 8 ? 32 : 16;
        launch(gpu, longRuns ? storeTokens<E, longRun> : storeTokens<E, 16>,
               {dim3(divideUp(count, blockThreads / lanes) * cache.layout.heads, sides), blockThreads}, plan);
    });
}

}  // namespace

void store(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    if (cache.layout.headDim > largestHeadDim) return storeLatentHeads(gpu, cache, tokens);
    const auto kindOf = [&](Side side) {
        return std::pair(cache.layout.sides[side].quantizer.element, tokens.sides[side].count);
    };
    if (kindOf(Keys) == kindOf(Values)) return storeSides(gpu, cache, tokens, Keys, sideCount);
    for (const Side side : {Keys, Values}) storeSides(gpu, cache, tokens, side, 1);
}

}  // namespace kvscope::cuda
