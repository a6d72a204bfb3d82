#pragma once

#include "kernels/rows.h"

namespace kvscope {

// Gives each query head's learned logit its share of the softmax. It has no value, so it only shrinks the output.
struct SinkCall {
    Rows attended;                      // F32, over the tokens alone
    const float* logWeights = nullptr;  // as AttentionCall gives them
    const float* logits = nullptr;      // [queryHeads]
    int queryHeads = 0;
    int kvHeads = 0;
    // If the cache holds the keys less this centre, [kvHeads][headDim], the scores lack its product with the query.
    const float* centre = nullptr;
    Rows queries;
    float scale = 0;
    Rows out;  // of either type; it may be `attended`

    KV_PORTABLE int headDim() const { return out.width / queryHeads; }

    KV_PORTABLE float shareOfTokens(int row, int head) const {
        const int size = headDim();
        float lacking = 0;
        for (int channel = 0; centre != nullptr && channel < size; ++channel) {
            lacking += loadScalar(queries.type, queries.row(row), head * size + channel) *
                       centre[head / (queryHeads / kvHeads) * size + channel];
        }
        constexpr float log2OfE = 1.44269504F;
        const float ofTokens = logWeights[static_cast<size_t>(row) * queryHeads + head];
        return 1 / (1 + exp2f((logits[head] - scale * lacking) * log2OfE - ofTokens));
    }

    // Every `step`th channel of one head, from `first` on.
    KV_PORTABLE void apply(int row, int head, int first, int step) const {
        const float share = shareOfTokens(row, head);
        const auto* values = reinterpret_cast<const float*>(attended.row(row));
        const int end = (head + 1) * headDim();
        for (int column = head * headDim() + first; column < end; column += step)
            storeScalar(out.type, out.row(row), column, values[column] * share);
    }
};

}  // namespace kvscope
