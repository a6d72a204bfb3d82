#include "kernels/cuda/launches.h"
#include "kernels/cuda/octets.cuh"

namespace kvscope::cuda {
namespace {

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

void gather(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens) {
    launch(gpu, gatherTokens, OctetPlace::shape(tokens, cache.layout.heads), cache, tokens);
}

}  // namespace kvscope::cuda
