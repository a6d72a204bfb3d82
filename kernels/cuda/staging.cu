#include <algorithm>

#include "kernels/cuda/tile_ring.cuh"

namespace kvscope::cuda {
namespace {

Scaling scalingOf(const SideLayout& side) {
    if (side.quantizer.rule == ScaleRule::MinMax) return Scaling::BlocksWithOffsets;
    if (side.groups > 1) return Scaling::Blocks;
    return side.groups == 1 ? Scaling::Token : Scaling::None;
}

void describeNonFiniteCodes(TileSide& side) {
    withElement(side.layout.quantizer.element, [&](auto element) {
        constexpr Element E = decltype(element)::value;
        if constexpr (!isInteger(E)) {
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
               const Quantizer& quantizer = side.quantizer;
               if (scalingOf(side) >= Scaling::Blocks)
                   return isInteger(quantizer.element) && quantizer.scaleType == Scalar::F16;
               return quantizer.element != Element::F32 && quantizer.scaleType != Scalar::Bf16;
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
        describeNonFiniteCodes(side);
        side.lastChunkAt = source.codesAt + (source.chunks - 1) * chunkBlockBytes;
        for (int block = 0; block < std::ssize(side.scalesAt); ++block) {
            const int group = std::min(block * blockChannels, layout.headDim - 1) / source.quantizer.groupSize;
            side.scalesAt[block] = source.scalesAt + group * fullTileTokens * bytesOf(source.quantizer.scaleType);
        }
    }
    return staging;
}

}  // namespace kvscope::cuda
