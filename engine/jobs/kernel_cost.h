#pragma once

#include <algorithm>

#include "kernels/backend.h"

// The least that a kernel call must do, against which its measured time is set.
namespace kvscope {

struct KernelCost {
    double bytes = 0;
    double operations = 0;
};

inline double storedBytes(const PageLayout& layout, double tokens) {
    return tokens * static_cast<double>(layout.pageBytes()) / layout.pageTokens;
}

inline double rowBytes(const Rows& rows) {
    return static_cast<double>(rows.count) * rows.width * bytesOf(rows.type);
}

inline KernelCost storeCost(const PageLayout& layout, const TokenRows& tokens) {
    return {sideCount * rowBytes(tokens.sides[Keys]) + storedBytes(layout, tokens.sides[Keys].count), 0};
}

// For a call whose sequences all have call.longestSequence tokens, and whose queries are their last tokens. The bytes
// are the cache's alone, so that they compare with its read ceiling.
inline KernelCost attentionCost(const AttentionCall& call) {
    const int queries = call.queries.count / call.sequences;
    const int reach = call.window > 0 ? call.window : call.longestSequence;
    double pairs = 0;
    for (int back = 0; back < queries; ++back) pairs += std::min(call.longestSequence - back, reach);
    const double tokens = std::min<double>(call.longestSequence, reach - 1.0 + queries);
    return {storedBytes(call.cache.layout, tokens * call.sequences), 4 * pairs * call.sequences * call.queries.width};
}

// As many of the bytes as Backend::readThrough can take.
inline size_t wholeChunks(double bytes) {
    return static_cast<size_t>(bytes) / chunkBytes * chunkBytes;
}

}  // namespace kvscope
