#pragma once

#include "engine/cache/paged_cache.h"
#include "engine/checkpoint/model_description.h"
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
    TokenRows tokens(int first, int count, const int32_t* slots) const;

private:
    int m_queryWidth;
    int m_kvWidth;
    DeviceRows m_room;
    DeviceRows m_output;
    Rows m_rows;
};

// One layer's cache, filled with equally long sequences on shuffled pages.
class BenchCache {
public:
    BenchCache(Backend& backend, const LayerDescription& layer, const PageLayout& layout,
               const BenchActivations& activations, int batch, int ctx);

    const CacheView& view() const { return m_cache.layer(0); }
    const int32_t* slots() const { return m_slots.data(); }

    // The last `queries` tokens of each sequence attend.
    AttentionCall attention(int queries);
    // Of the call's last row and last KV head, against f64 attention on the dequantized cache.
    double relativeError(const AttentionCall& call) const;

private:
    Backend& m_backend;
    LayerDescription m_layer;
    const BenchActivations& m_activations;
    int m_batch;
    int m_ctx;
    int m_tableStride;
    PagedCache m_cache;
    DeviceArray<int32_t> m_slots;  // [sequence][position]
    DeviceArray<int32_t> m_blockTables;
    DeviceArray<int32_t> m_lastVisible;
};

}  // namespace kvscope
