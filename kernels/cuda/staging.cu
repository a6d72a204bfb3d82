#include <algorithm>

#include "kernels/cuda/tile_ring.cuh"

namespace kvscope::cuda {
namespace {

Scaling scalingOf(const SideLayout& side) {
    const Quantizer& quantizer = side.quantizer;
    const bool inHalves = quantizer.scaleType == ScaleType::F16;
    if (side.groups == 0) return Scaling::None;
    if (side.groups == 1 && !hasOffset(quantizer) && (inHalves || quantizer.scaleType == ScaleType::F32))
        return Scaling::Token;
    if (quantizer.groupSize == halfBlockChannels) return Scaling::DecodedHalves;
    if (!inHalves || !hasBlockKernels(quantizer.element)) return Scaling::Decoded;
    if (!hasOffset(quantizer)) return Scaling::Blocks;
    const bool addsOffset = quantizer.rule == ScaleRule::MinMax || quantizer.rule == ScaleRule::SnappedEdge;
    return addsOffset ? Scaling::BlocksWithOffsets : Scaling::Decoded;
}

NonFiniteTest testOfCodes(Element element) {
    NonFiniteTest test;
    withElement(element, [&](auto tag) {
        constexpr Element E = decltype(tag)::value;
        if constexpr (isFloat(E)) {
            const uint32_t sign = 1U << (bitsOf(E) - 1);
            const uint32_t inEachCode = ~0U / (2 * sign - 1);
            test = {sign * inEachCode, (sign - 1 - FloatOf<E>::encode(FloatOf<E>::largest())) * inEachCode};
        }
    });
    return test;
}

NonFiniteTest testOfScales(ScaleType type) {
    if (type == ScaleType::E8m0) return {E8m0::nanCode + 1, 1};
    constexpr Element byType[] = {Element::F32, Element::F16, Element::Bf16, Element::E4m3};
    return testOfCodes(byType[static_cast<int>(type)]);
}

TileSide describeSide(const SideLayout& layout, int headDim) {
    const Quantizer& quantizer = layout.quantizer;
    TileSide side{.layout = layout,
                  .scaling = scalingOf(layout),
                  .hasCentres = hasOffset(quantizer),
                  .centreCode = static_cast<float>(hasOffset(quantizer) ? centreCode(quantizer.element) : 0),
                  .offsetsAt = storesOffset(quantizer.rule) ? layout.offsetsAt : layout.scalesAt,
                  .lastChunkAt = layout.codesAt + (layout.chunks - 1) * chunkBlockBytes,
                  .topBitWords = hasTopBits(quantizer.element) ? divideUp(headDim, channelsPerTopBitWord) : 0,
                  .scaleBytes = bytesOf(quantizer.scaleType),
                  .ofCodes = testOfCodes(quantizer.element),
                  .ofScales = testOfScales(quantizer.scaleType),
                  .nanScale = nanScale(quantizer)};
    for (int block = 0; block < std::ssize(side.scalesAt); ++block) {
        side.groupOf[block] = std::min(block * blockChannels, headDim - 1) / quantizer.groupSize;
        side.scalesAt[block] = layout.scalesAt + side.groupOf[block] * fullTileTokens * side.scaleBytes;
    }
    return side;
}

}  // namespace

bool suitsTensorCores(const AttentionCall& call) {
    return call.queries.type == Scalar::Bf16 &&
           std::ranges::all_of(call.cache.layout.sides, [](const SideLayout& side) {
               if (scalingOf(side) == Scaling::DecodedHalves) return hasHalfBlockKernels(side.quantizer.element);
               return bitsOf(side.quantizer.element) <= (scalingOf(side) == Scaling::None ? 16 : 8);
           });
}

Staging stagingFor(const PageLayout& layout) {
    const PageLayout whole =
        makePageLayout(layout.sides[Keys].quantizer, layout.sides[Values].quantizer, 1, layout.headDim, fullTileTokens);
    Staging staging;
    staging.tileBytes = whole.tileBytes;
    staging.tilesAreWhole = layout.tileTokens() == fullTileTokens;
    for (const Side index : {Keys, Values}) {
        const TileSide& side = staging.sides[index] = describeSide(whole.sides[index], layout.headDim);
        if (isDecoded(side.scaling))
            staging.decodedBytes = std::max(staging.decodedBytes, DecodedScales::bytesFor(side.layout.groups));
        staging.lacksScales |= side.layout.groups > 0 && layout.tileTokens() * side.scaleBytes < wordBytes;
    }
    return staging;
}

}  // namespace kvscope::cuda
