#include "engine/forward/lane.h"

namespace kvscope {

AttentionCall attentionCallFor(const LayerDescription& layer, const CacheView& cache, Rows queries, Rows output) {
    return {.cache = cache,
            .queries = queries,
            .output = output,
            .queryHeads = layer.queryHeads,
            .scale = 1 / std::sqrt(static_cast<float>(layer.headDim)),
            .window = layer.window};
}

Lane::Lane(Backend& backend, std::vector<PageLayout> layers, int pages)
    : m_cache(backend, std::move(layers), pages),
      m_sequence(m_cache.open()),
      m_slots(backend, static_cast<size_t>(pages) * m_cache.pageTokens()),
      m_blockTable(backend, pages) {}

void Lane::clear() {
    m_cache.release(m_sequence);
    m_sequence = m_cache.open();
}

void Lane::extend(int tokens) {
    const int first = length();
    const size_t pagesBefore = m_cache.blockTable(m_sequence).size();
    m_slots.upload(m_cache.append(m_sequence, tokens), first);
    m_blockTable.upload(m_cache.blockTable(m_sequence).subspan(pagesBefore), pagesBefore);
}

AttentionCall Lane::over(AttentionCall call, const int32_t* lastVisible) const {
    call.lastVisible = lastVisible;
    call.blockTables = m_blockTable.data();
    call.tableStride = static_cast<int>(m_cache.blockTable(m_sequence).size());
    call.longestSequence = length();
    return call;
}

}  // namespace kvscope
