#pragma once

#include "engine/cache/kv_cache.h"
#include "kernels/device_array.h"

namespace kvscope {

// Seeded normal rows of Q, K and V side by side, as a model's projection leaves them.
class BenchActivations {
public:
    BenchActivations(Backend& backend, const LayerDescription& layer, Scalar type, int count);

    static double bytesFor(const LayerDescription& layer, int count);

    int count() const { return m_rows.count; }
    Rows queries(int count) const { return m_rows.slice(0, count).columns(0, m_queryWidth); }
    Rows output(int count) const { return m_output.view(count, m_queryWidth); }
    // It asks for no output.
    LayerStep tokens(int count) const;

private:
    int m_queryWidth;
    int m_kvWidth;
    DeviceRows m_room;
    DeviceRows m_output;
    Rows m_rows;
};

// A cache of one layer, in which each of the plan's sequences holds a prompt of the longest length, on shuffled pages.
class BenchCache {
public:
    BenchCache(Backend& backend, const CachePlan& plan, const BenchActivations& activations);

    // The last `queries` tokens of each sequence attend, in blocks as KvCache::attend has them.
    void attend(int queries, int block, CacheObserver& observer);
    // Of that call's last row and last KV head, against f64 attention on the dequantized cache.
    double relativeError(int queriesOfEach);

    // The second puts back the tokens that the first took from the end of each sequence.
    void cut(int tokens);
    void store(CacheObserver& observer);

private:
    Backend& m_backend;
    LayerDescription m_layer;
    const BenchActivations& m_activations;
    int m_ctx;
    Workspace m_workspace;
    KvCache m_cache;
    std::vector<Sequence> m_sequences;
    int m_cutTokens = 0;
};

}  // namespace kvscope
