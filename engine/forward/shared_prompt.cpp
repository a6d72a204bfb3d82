#include "engine/forward/shared_prompt.h"

#include <algorithm>

namespace kvscope {
namespace {

bool readsExactly(const Feed& feed, const KvCache& cache) {
    const CacheShape& shape = cache.plan().shape;
    const Range tokens{0, cache.length(feed.sequence) + feed.tokens};
    if (tokens.end > feed.promptEnd) return false;
    const std::vector<Piece> calls =
        cutIntoCalls(tokens, 0, feed.promptEnd, feed.reusesPrompt, shape.paging.promptChunk);
    const Quantizer cast = rawLayout(shape.modelType, 1, fullTileTokens).sides[Keys].quantizer;
    return std::ranges::all_of(shape.layers, [&](const CacheLayer& layer) {
        const LayerFormat& format = layer.format;
        const auto isExact = [&](Side side) {
            const SideFormat& own = format.sides[side];
            if (own.hadamard.size > 1 || own.centred) return false;
            const bool isCast = own.quantizer.element == cast.element && !layer.hasScales(side);
            return isCast || !readsQuantized(calls, format, side, 0);
        };
        return (!format.queries || !format.promptQueriesQuantized) && isExact(Keys) && isExact(Values);
    });
}

}  // namespace

bool readAlikeThrough(const Feed& feed, const KvCache& lane, const KvCache& reference) {
    return lane.plan().shape.weights == reference.plan().shape.weights && readsExactly(feed, lane) &&
           readsExactly(feed, reference);
}

}  // namespace kvscope
