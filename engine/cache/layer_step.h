#pragma once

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
};

// One sequence's share of a step.
struct Fed {
    Held held;
    Range tokens;
    std::span<const Piece> pieces;
};

// Stores the step's tokens and attends for its queries, in an order that gives what call after call would.
void runLayerStep(LayerStore& store, std::span<const Fed> feeds, const LayerStep& step, CacheObserver& observer);

}  // namespace kvscope
