#include "engine/cache/sliding_windows.h"

#include <algorithm>

namespace kvscope {

HeldShape heldAt(CacheShape shape, int length) {
    HeldShape held{std::move(shape)};
    const Paging& paging = held.growing.paging;
    for (CacheLayer& layer : held.growing.layers) {
        const int window = layer.shape.window;
        if (window == 0 || window >= length) continue;
        // As in vLLM, one more page, since the window starts anywhere in its first.
        const int tokens =
            paging.unpaged ? roundUp(window, fullTileTokens) : roundUp(window, paging.pageTokens) + paging.pageTokens;
        if (tokens >= roundUp(length, paging.pageTokens)) continue;
        held.windowBytes +=
            static_cast<int64_t>(tokens >> layer.codes.tileShift) * layer.codes.heads * layer.codes.tileBytes;
        layer.codes.heads = 0;
    }
    return held;
}

int64_t bytesToHold(const CacheShape& shape, int length) {
    auto [growing, windowBytes] = heldAt(shape, length);
    const CachePlan plan = planCache(std::move(growing), {.longestSequence = length});
    return static_cast<int64_t>(plan.bytes() - shape.sharedScaleBytes()) + windowBytes;
}

double seenShare(const LayerDescription& layer, int length) {
    return layer.window > 0 ? std::min(1.0, 1.0 * layer.window / length) : 1;
}

}  // namespace kvscope
