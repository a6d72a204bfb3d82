#pragma once

#include <algorithm>

#include "engine/cache/layer_store.h"

namespace kvscope {

// One layer's part of a step. K and V have a row for each token of each feed, in order.
struct LayerStep {
    Rows sides[sideCount];
    Rows queries;  // of the same tokens, or as `positions` says; maybe none
    Rows output;   // for the last of the queries; maybe none
    // For a step of one feed: the position of each query, rising. Empty if every token has one.
    std::span<const int32_t> positions;
    // Such a sample cannot stand for the first call, so it comes with SharedScales::fitTo that call's queries.
    std::span<const float> queryScales{};

    // Of a step in which every token has a query.
    LayerStep slice(Range rows) const {
        const int skipped = queries.count - output.count;
        const int first = std::clamp(skipped, rows.begin, rows.end);
        const auto part = [&](const Rows& all) { return all.slice(rows.begin, rows.size()); };
        return {{part(sides[Keys]), part(sides[Values])},
                part(queries),
                output.slice(std::max(0, first - skipped), rows.end - first),
                {}};
    }
};

// Block diffusion: a block with masked tokens. It reads its sequence as that was before this position, and its own K
// and V unquantized, and stores nothing.
struct Draft {
    PagedCache::Sequence sequence = 0;
    int position = 0;
};

// Drafts of one size, and their rows in one layer.
struct DraftRows {
    std::span<const Draft> drafts{};
    LayerStep rows{};

    int block() const { return rows.queries.count / static_cast<int>(drafts.size()); }
    DraftRows slice(int first, int count) const {
        return {drafts.subspan(first, count), rows.slice({first * block(), (first + count) * block()})};
    }
};

// One sequence's share of a step.
struct Fed {
    Held held;
    Range tokens;
    std::span<const Piece> pieces;
    int block = 1;  // as in Feed
};

// Attends for a later layer's queries in the same step. Each sees the cache as the first layer's query at its position
// did. The step's K and V are not used.
using Rereading = std::function<void(const LayerStore& reader, const LayerStep& step, CacheObserver& observer)>;

// Stores the step's tokens and attends for its queries, in an order that gives what call after call would. The result
// is empty unless the layer is shared, and lasts as long as the feeds' pieces. Drafts are of the only feed, and start,
// in order, where its calls do.
Rereading runLayerStep(LayerStore& store, std::vector<Fed> feeds, const LayerStep& step, const DraftRows& drafts,
                       CacheObserver& observer);

// `firstRaw` has an entry for each draft. There is one sequence for all of them, or one for each.
void attendForDrafts(const LayerStore& store, std::span<const Held> sequences, const DraftRows& drafts,
                     std::span<const std::array<int, sideCount>> firstRaw, CacheObserver& observer);

}  // namespace kvscope
