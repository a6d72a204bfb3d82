#pragma once

#include "engine/cache/kv_cache.h"

// Samples of a kernel's output against the host's arithmetic. Each gives the worst relative error, or NaN if it met
// one.
namespace kvscope {

double worseError(double one, double other);
double relativeDifference(std::span<const float> actual, std::span<const float> expected);

// The arguments of a call of KvCache::attend.
struct Attended {
    int layer = 0;
    std::span<const Sequence> sequences;
    Rows queries;
    Rows output;
    int block = 1;
};

// Against f64 attention on the dequantized cache, with Q quantized if the format does that.
double attentionError(KvCache& cache, const Attended& call);

// Of rows that were gathered from these pages, against the portable decoding of the pages' bytes.
double gatherError(Backend& backend, const CacheView& cache, const TokenRows& gathered);

// Of the values that the pages hold, against the portable quantization of the rows that were stored.
double storeError(Backend& backend, const CacheView& cache, const TokenRows& originals);

}  // namespace kvscope
