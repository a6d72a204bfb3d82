#include "engine/jobs/page_map.h"

#include <algorithm>

namespace kvscope {
namespace {

std::vector<PageRun> pageRunsOf(const PagedCache& pool, PageState used) {
    std::vector<PageRun> runs;
    for (const int holders : pool.holders()) {
        const PageState state = holders == 0 ? PageState::Free : holders == 1 ? used : PageState::Shared;
        if (runs.empty() || runs.back().state != state) runs.push_back({state, 0});
        ++runs.back().pages;
    }
    return runs;
}

// Of a cache with one sequence.
int64_t expiredBytesOf(const KvCache& cache, int64_t length) {
    const CacheShape& shape = cache.plan().shape;
    const int64_t coded = cache.store(0).pool(false).use().tokens;
    int64_t bytes = 0;
    for (const CacheLayer& layer : shape.layers) {
        const int64_t tokens = layer.shape.window > 0 ? std::clamp<int64_t>(length - layer.shape.window, 0, coded) : 0;
        bytes += tokens * static_cast<int64_t>(layer.codes.pageBytes()) / shape.paging.pageTokens;
    }
    return bytes;
}

}  // namespace

PageMap pageMapOf(const KvCache& cache) {
    const PagedCache& codes = cache.store(0).pool(false);
    const PagedCache& raw = cache.store(0).pool(true);
    PageMap map{pageRunsOf(codes, PageState::Used), pageRunsOf(raw, PageState::Residual),
                static_cast<int64_t>(codes.pageBytes()), static_cast<int64_t>(raw.pageBytes())};
    return map.codes.size() + map.residual.size() <= PageMap::mostRuns ? map : PageMap{};
}

MemoryUse memoryUseOf(int lane, const KvCache& cache) {
    const CacheShape& shape = cache.plan().shape;
    const PoolUse use = cache.use();
    return {.lane = lane,
            .tokens = use.tokens,
            .codeBytes = use.codeBytes,
            .scaleBytes = use.scaleBytes,
            .paddingBytes = use.paddingBytes,
            .unfilledBytes = use.unfilledBytes,
            .freeBytes = use.freeBytes,
            .bytesPerToken = static_cast<double>(pageBytesOf(shape.codeLayouts())) / shape.paging.pageTokens,
            .residualBytes = use.residualBytes,
            .pages = pageMapOf(cache),
            .stateBytes = use.stateBytes,
            .expiredBytes = expiredBytesOf(cache, use.tokens)};
}

}  // namespace kvscope
