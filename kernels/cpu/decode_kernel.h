#pragma once

#include "kernels/cpu/token_block.h"

namespace kvscope::cpu {

constexpr int mostDecodeHeads = 16;

// Query heads of one row that share a KV head, and the tokens to take.
struct DecodeTask {
    int row;
    int kvHead;
    int firstQueryHead;
    int queryHeads;
    Span tokens;
};

// One head's attention over some tokens, each weighing 2^(score - peak), before the division by the total.
struct PartialSoftmax {
    float peak;
    float total;
    float sums[latentHeadDim];
};

// Fills one entry of `parts` for each query head. All arithmetic is in f32.
void attendSpan(const AttentionCall& call, const DecodeTask& task, PartialSoftmax* parts, Scratch& scratch);

}  // namespace kvscope::cpu
