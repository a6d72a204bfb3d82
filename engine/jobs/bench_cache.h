#pragma once

#include <algorithm>

#include "engine/jobs/bench_data.h"
#include "engine/jobs/bench_timer.h"

namespace kvscope {

// A cache of like layers, in which each of the plan's sequences holds a prompt, on shuffled pages.
class BenchCache {
public:
    BenchCache(Backend& backend, const CachePlan& plan, const BenchActivations& activations, bool ragged = false);

    int shortest() const { return std::ranges::min(m_lengths); }

    // The last `queries` tokens of each sequence attend, in blocks as KvCache::attend has them.
    void attend(int queries, int block, CacheObserver& observer, int layer = timedLayer);
    // Of that call's last row and last KV head, against f64 attention on the dequantized cache.
    double relativeError(int queriesOfEach);

    // Takes tokens from the end of each sequence, and begins the step in which each layer stores others there. The
    // timed layer comes last.
    void cut(int tokens);
    void store(CacheObserver& observer, int layer);
    // Puts the first ones back.
    void refill();

    // The last tokens of each sequence.
    void chooseGathered(int tokens);
    void gather(CacheObserver& observer, int layer);

private:
    int rowsFor(int tokensOfEach) const { return static_cast<int>(m_sequences.size()) * tokensOfEach; }

    Backend& m_backend;
    LayerDescription m_layer;
    const BenchActivations& m_activations;
    std::vector<int> m_lengths;
    SeededTokens m_tokens;
    Workspace m_workspace;
    KvCache m_cache;
    std::vector<Sequence> m_sequences;
    int m_lastTokens = 0;  // that store and gather work on
    DeviceArray<int32_t> m_gatheredSlots;
};

}  // namespace kvscope
