#pragma once

#include "engine/cache/paged_cache.h"
#include "engine/checkpoint/model_description.h"
#include "kernels/device_array.h"

namespace kvscope {

// A call with the layer's heads, scale and window filled in, and no sequences yet.
AttentionCall attentionCallFor(const LayerDescription& layer, const CacheView& cache, Rows queries, Rows output);

// One format's cache with one sequence in it, whose slots and block table are kept on the back end.
class Lane {
public:
    Lane(Backend& backend, std::vector<PageLayout> layers, int pages);

    void clear();
    void extend(int tokens);

    const PagedCache& cache() const { return m_cache; }
    int length() const { return m_cache.length(m_sequence); }
    const int32_t* slotsFrom(int position) const { return m_slots.data() + position; }

    // Points the call at this lane's sequence.
    AttentionCall over(AttentionCall call, const int32_t* lastVisible) const;

private:
    PagedCache m_cache;
    PagedCache::Sequence m_sequence;
    DeviceArray<int32_t> m_slots;  // by position
    DeviceArray<int32_t> m_blockTable;
};

}  // namespace kvscope
