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
    if (!inHalves || quantizer.groupSize == halfBlockChannels || !hasBlockKernels(quantizer.element))
        return Scaling::Decoded;
    if (!hasOffset(quantizer)) return Scaling::Blocks;
    const bool addsOffset = quantizer.rule == ScaleRule::MinMax || quantizer.rule == ScaleRule::SnappedEdge;
    return addsOffset ? Scaling::BlocksWithOffsets : Scaling::Decoded;
}

void describeNonFiniteCodes(TileSide& side) {
    withElement(side.layout.quantizer.element, [&](auto element) {
        constexpr Element E = decltype(element)::value;
        if constexpr (isFloat(E)) {
            const uint32_t sign = 1U << (bitsOf(E) - 1);
            const uint32_t inEachCode = ~0U / (2 * sign - 1);
            side.signBits = sign * inEachCode;
            side.nonFiniteCarry = (sign - 1 - FloatOf<E>::encode(FloatOf<E>::largest())) * inEachCode;
        }
    });
}

}  // namespace

bool suitsTensorCores(const AttentionCall& call) {
    return call.queries.type == Scalar::Bf16 &&
           std::ranges::all_of(call.cache.layout.sides, [](const SideLayout& side) {
               return bitsOf(side.quantizer.element) <= (scalingOf(side) == Scaling::Decoded ? 8 : 16);
           });
}

Staging stagingFor(const PageLayout& layout) {
    const PageLayout whole =
        makePageLayout(layout.sides[Keys].quantizer, layout.sides[Values].quantizer, 1, layout.headDim, fullTileTokens);
    Staging staging;
    staging.tileBytes = whole.tileBytes;
    for (const Side index : {Keys, Values}) {
        const SideLayout& source = whole.sides[index];
        TileSide& side = staging.sides[index];
        side.layout = source;
        side.scaling = scalingOf(source);
        if (side.scaling == Scaling::Decoded) {
            staging.decodedBytes = std::max(staging.decodedBytes, DecodedScales::bytesFor(source.groups));
        }
        describeNonFiniteCodes(side);
        side.lastChunkAt = source.codesAt + (source.chunks - 1) * chunkBlockBytes;
        for (int block = 0; block < std::ssize(side.scalesAt); ++block) {
            const int group = std::min(block * blockChannels, layout.headDim - 1) / source.quantizer.groupSize;
            side.groupOf[block] = group;
            side.scalesAt[block] = source.scalesAt + group * fullTileTokens * bytesOf(source.quantizer.scaleType);
        }
    }
    return staging;
}

}  // namespace kvscope::cuda
