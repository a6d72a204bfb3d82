#pragma once

#include "engine/cache/layer_store.h"

namespace kvscope {

// What one query reads.
struct Sight {
    int position = 0;
    int lastVisible = 0;
    std::array<int, sideCount> firstRaw{};  // sinks apart, earlier tokens are read from their codes
};

struct Reading {
    std::span<const Held> sequences;
    std::span<const Sight> sights;  // as many for each sequence, one for each row
    Rows queries;
    Rows output;
    int promptRows = 0;                  // the first rows, which belong to a prompt
    const LayerStore* reader = nullptr;  // the later layer that these queries are of, if they are not the store's own
    // Of drafts: K and V of each row, which the rows of its run of `block` read unquantized, beside the cache.
    TokenRows drafted{};
    int block = 1;
};

// Attends to each stretch of tokens where it lies (as codes, raw, or K one way and V the other) and blends the parts.
void attendLayer(const LayerStore& store, const Reading& reading, CacheObserver& observer);

}  // namespace kvscope
