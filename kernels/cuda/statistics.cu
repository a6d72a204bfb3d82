#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

// Each block tallies 32 tokens of one head and side in shared memory, and adds the result to the run's tallies.
namespace kvscope::cuda {
namespace {

__device__ void addCount(uint64_t& total, uint32_t count) {
    if (count > 0) atomicAdd(reinterpret_cast<unsigned long long*>(&total), count);
}

// Floats that are not negative order as their bits do.
__device__ void raise(float& peak, float value) {
    atomicMax(reinterpret_cast<int*>(&peak), __float_as_int(value));
}

// Merges the folds of a token's four lanes into the bin of its position.
__device__ void foldByPosition(Fold fold, const OctetPlace& place, PositionBinning binning, Fold* bins) {
    fold = acrossLanes<1, quadLanes>(fold, [](Fold left, const Fold& right) {
        left.merge(right);
        return left;
    });
    if (place.firstChannel > 0 || fold.count == 0) return;
    Fold& bin = bins[(binning.firstPosition + place.token) / binning.positionsPerBin];
    atomicMin(reinterpret_cast<int*>(&bin.lowest), __float_as_int(fold.lowest));
    raise(bin.highest, fold.highest);
    atomicAdd(&bin.sum, fold.sum);
    atomicAdd(&bin.count, fold.count);
}

template <typename Visitor>
__device__ void shareOut(int count, const Visitor& visit) {
    for (int index = threadIdx.x; index < count; index += blockDim.x) visit(index);
}

__global__ void tallyTokenValues(const __grid_constant__ TokenRows tokens, int headDim, PositionBinning binning,
                                 ValueTally* tallies) {
    __shared__ uint32_t histogram[magnitudeBins];
    __shared__ float channelPeaks[latentHeadDim];
    shareOut(magnitudeBins, [&](int bin) { histogram[bin] = 0; });
    shareOut(headDim, [&](int channel) { channelPeaks[channel] = 0; });
    __syncthreads();

    const OctetPlace place;
    const Rows source = place.headOf(tokens, headDim);
    float tokenPeak = -1;
    for (int channel = place.firstChannel; channel < headDim && place.token < source.count; channel += blockChannels) {
        const Octet octet = loadRun<octetChannels>(source, place.token, channel);
#pragma unroll
        for (int index = 0; index < octetChannels; ++index) {
            const float magnitude = fabsf(octet[index]);
            if (!isFinite(magnitude)) continue;
            atomicAdd(&histogram[magnitudeBin(magnitude)], 1);
            raise(channelPeaks[channel + index], magnitude);
            tokenPeak = fmaxf(tokenPeak, magnitude);
        }
    }
    ValueTally& tally = tallies[blockIdx.y];
    tokenPeak = acrossLanes<1, quadLanes>(tokenPeak, Max{});
    Fold fold;
    if (place.firstChannel == 0 && tokenPeak >= 0) fold.add(tokenPeak);
    foldByPosition(fold, place, binning, tally.tokenPeaks);
    __syncthreads();
    shareOut(magnitudeBins, [&](int bin) { addCount(tally.histogram[bin], histogram[bin]); });
    shareOut(headDim, [&](int channel) { raise(tally.channelPeaks[channel], channelPeaks[channel]); });
}

struct FateCounts {
    uint32_t values = 0;
    uint32_t saturated = 0;
    uint32_t flushed = 0;
    uint32_t nonFinite = 0;

    __device__ FateCounts operator+(const FateCounts& other) const {
        return {values + other.values, saturated + other.saturated, flushed + other.flushed,
                nonFinite + other.nonFinite};
    }
};

__global__ void tallyTokenCodes(const __grid_constant__ CacheView cache, const __grid_constant__ TokenRows originals,
                                PositionBinning binning, CodeTally* tallies) {
    constexpr int codeWords = sizeof(CodeTally::codesUsed) / sizeof(uint32_t);
    __shared__ uint32_t histogram[magnitudeBins];
    __shared__ uint32_t codesUsed[codeWords][warpLanes];  // a copy a lane keeps the atomics apart
    shareOut(magnitudeBins, [&](int bin) { histogram[bin] = 0; });
    shareOut(codeWords * warpLanes, [&](int index) { codesUsed[index / warpLanes][index % warpLanes] = 0; });
    __syncthreads();

    const OctetPlace place;
    const SideLayout& side = cache.layout.sides[place.side];
    const Rows source = place.headOf(originals, cache.layout.headDim);
    FateCounts counts;
    Fold scales;
    for (int channel = place.firstChannel; channel < source.width && place.token < source.count;
         channel += blockChannels) {
        const StoredRow row = cache.row(originals.slots[place.token], place.head);
        const Decoding decoding =
            row.decoding(side, channel / side.quantizer.groupSize, cache.headScale(place.side, place.head));
        const float scale = decoding.scale * decoding.headScale;
        const bool scaled = side.groups > 0 || cache.headScales != nullptr;
        if (scaled && channel % side.quantizer.groupSize == 0 && isFinite(scale)) {
            atomicAdd(&histogram[magnitudeBin(scale)], 1);
            scales.add(fabsf(scale));
        }
        const Octet octet = loadRun<octetChannels>(source, place.token, channel);
        withElement(side.quantizer.element, [&](auto element) {
            constexpr Element E = decltype(element)::value;
            const OctetCodes codes = readCodes<E>(row, side, channel);
#pragma unroll
            for (int index = 0; index < octetChannels; ++index) {
                const Fate fate = fateOf<E>(side.quantizer, octet[index], codes[index], decoding);
                counts = counts + FateCounts{1, fate.saturated, fate.flushed, fate.nonFinite};
                if constexpr (bitsOf(E) <= 8)
                    atomicOr(&codesUsed[codes[index] / 32][laneIndex()], 1U << codes[index] % 32);
            }
        });
    }
    CodeTally& tally = tallies[blockIdx.y];
    foldByPosition(scales, place, binning, tally.scales);
    counts = acrossBlock(counts, Sum{});
    if (threadIdx.x == 0) {
        addCount(tally.values, counts.values);
        addCount(tally.saturated, counts.saturated);
        addCount(tally.flushed, counts.flushed);
        addCount(tally.nonFinite, counts.nonFinite);
    }
    shareOut(magnitudeBins, [&](int bin) { addCount(tally.scaleHistogram[bin], histogram[bin]); });
    shareOut(codeWords * warpLanes, [&](int index) {
        const uint32_t used = __reduce_or_sync(allLanes, codesUsed[index / warpLanes][laneIndex()]);
        if (laneIndex() == 0 && used != 0) atomicOr(&tally.codesUsed[index / warpLanes], used);
    });
}

constexpr int errorThreads = 256;
constexpr int errorRowsPerBlock = 32;

// A launch of [row blocks, groups], and a warp a row.
__global__ void sumGroupErrors(Rows reference, Rows other, ErrorSums* sums) {
    constexpr int length = 4;
    const int width = reference.width / gridDim.y;
    reference = reference.columns(blockIdx.y * width, width);
    other = other.columns(blockIdx.y * width, width);
    const int end = min(reference.count, static_cast<int>(blockIdx.x + 1) * errorRowsPerBlock);
    double signal = 0;
    double noise = 0;
    for (int row = blockIdx.x * errorRowsPerBlock + warpIndex(); row < end; row += errorThreads / warpLanes) {
        for (int column = laneIndex() * length; column < width; column += warpLanes * length) {
            const auto expected = loadRun<length>(reference, row, column);
            const auto found = loadRun<length>(other, row, column);
#pragma unroll
            for (int index = 0; index < length; ++index) {
                const double difference = found[index] - expected[index];
                signal = fma(double{expected[index]}, double{expected[index]}, signal);
                noise = fma(difference, difference, noise);
            }
        }
    }
    signal = acrossBlock(signal, Sum{});
    noise = acrossBlock(noise, Sum{});
    if (threadIdx.x > 0) return;
    atomicAdd(&sums[blockIdx.y].signal, signal);
    atomicAdd(&sums[blockIdx.y].noise, noise);
}

}  // namespace

void tallyValues(const Gpu& gpu, const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies) {
    launch(gpu, tallyTokenValues, OctetPlace::shape(tokens, heads), tokens,
           greater(tokens.sides[Keys].width, tokens.sides[Values].width) / heads, binning, tallies);
}

void tallyCodes(const Gpu& gpu, const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                CodeTally* tallies) {
    launch(gpu, tallyTokenCodes, OctetPlace::shape(originals, cache.layout.heads), cache, originals, binning, tallies);
}

void sumErrors(const Gpu& gpu, Rows reference, Rows other, int groups, ErrorSums* sums) {
    const dim3 blocks(divideUp(reference.count, errorRowsPerBlock), groups);
    launch(gpu, sumGroupErrors, {blocks, errorThreads}, reference, other, sums);
}

}  // namespace kvscope::cuda
