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
    const int topBitWords = hasTopBits(quantizer.element) ? divideUp(headDim, channelsPerTopBitWord) : 0;
    const int scaleBytes = blockBytes(side.groups * bytesOf(quantizer.scaleType));
    side.codesAt = start;
    side.topBitsAt = side.codesAt + blockBytes(side.chunks * chunkBytes);
    side.scalesAt = side.topBitsAt + blockBytes(topBitWords * 4);
    side.offsetsAt = side.scalesAt + scaleBytes;
    side.endAt = side.offsetsAt + (storesOffset(quantizer.rule) ? scaleBytes : 0);
    return side;
}

}  // namespace

PageLayout makePageLayout(const Quantizer& keys, const Quantizer& values, int heads, int headDim, int pageTokens,
                          bool tokenMajor) {
    const int tileTokens = tokenMajor ? 1 : std::gcd(pageTokens, fullTileTokens);
    const SideLayout keySide = makeSideLayout(keys, headDim, tileTokens, 0);
    const SideLayout valueSide = makeSideLayout(values, headDim, tileTokens, keySide.endAt);
    return {.sides = {keySide, valueSide},
            .heads = heads,
            .headDim = headDim,
            .pageTokens = pageTokens,
            .tileShift = std::countr_zero(static_cast<unsigned>(tileTokens)),
            .tileBytes = valueSide.endAt};
}

PageLayout withKeysAsValues(PageLayout layout) {
    layout.sides[Values] = layout.sides[Keys];
    layout.tileBytes = layout.sides[Keys].endAt;
    return layout;
}

}  // namespace kvscope
