#include "kernels/page_layout.h"

#include <bit>
#include <numeric>

namespace kvscope {
namespace {

SideLayout makeSideLayout(const Quantizer& quantizer, int headDim, int tileTokens, int start) {
    SideLayout side{.quantizer = quantizer};
    if (quantizer.groupSize == 0) side.quantizer.groupSize = headDim;
    side.chunks = divideUp(headDim, channelsPerChunk(quantizer.element));
    side.groups = quantizer.rule == ScaleRule::None ? 0 : headDim / side.quantizer.groupSize;

    const auto blockBytes = [&](int bytesPerToken) { return roundUp(bytesPerToken * tileTokens, chunkBytes); };
    const int fifthBitWords = quantizer.element == Element::Int5 ? divideUp(headDim, channelsPerFifthBitWord) : 0;
    const int scaleBytes = blockBytes(side.groups * bytesOf(quantizer.scaleType));
    side.codesAt = start;
    side.fifthBitsAt = side.codesAt + blockBytes(side.chunks * chunkBytes);
    side.scalesAt = side.fifthBitsAt + blockBytes(fifthBitWords * 4);
    side.offsetsAt = side.scalesAt + scaleBytes;
    side.endAt = side.offsetsAt + (quantizer.rule == ScaleRule::MinMax ? scaleBytes : 0);
    return side;
}

}  // namespace

PageLayout makePageLayout(const Quantizer& keys, const Quantizer& values, int heads, int headDim, int pageTokens) {
    const int tileTokens = std::gcd(pageTokens, fullTileTokens);
    const SideLayout keySide = makeSideLayout(keys, headDim, tileTokens, 0);
    const SideLayout valueSide = makeSideLayout(values, headDim, tileTokens, keySide.endAt);
    return {.sides = {keySide, valueSide},
            .heads = heads,
            .headDim = headDim,
            .pageTokens = pageTokens,
            .tileShift = std::countr_zero(static_cast<unsigned>(tileTokens)),
            .tileBytes = valueSide.endAt};
}

}  // namespace kvscope
