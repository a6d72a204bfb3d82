#pragma once

#include <algorithm>

#include "engine/jobs/bench_data.h"
#include "engine/jobs/bench_timer.h"

namespace kvscope {

// Does the work as the timed calls did it: directly, or through a graph, in which it cannot wait for the host.
using Launcher = std::function<void(const std::function<void()>& work)>;

// A cache of like layers, in which each of the plan's sequences holds a prompt, on shuffled pages. Each check
// spoils the earlier results, launches its call once more on the timed layer, and gives the relative error.
class BenchCache {
public:
    BenchCache(Backend& backend, const CachePlan& plan, const BenchActivations& activations, bool ragged = false);

    int shortest() const { return std::ranges::min(m_lengths); }

    // The last `queries` tokens of each sequence attend, in blocks as KvCache::attend has them.
    void attend(int queries, int block, CacheObserver& observer, int layer = timedLayer);
    // Of that call, on the timed layer.
    double relativeError(int queriesOfEach, int block = 1);
    double checkAttention(int queries, int block, const Launcher& launch);

    // Takes tokens from the end of each sequence, and begins the step in which each layer stores others there. The
    // timed layer comes last.
    void cut(int tokens);
    void store(CacheObserver& observer, int layer);
    // It leaves the tokens that were there at first.
    double checkStore(const Launcher& launch);

    // The last tokens of each sequence.
    void chooseGathered(int tokens);
    void gather(CacheObserver& observer, int layer);
    double checkGather(const Launcher& launch);

    // What calls have asked for since it was last released.
    Workspace& scratch() { return m_workspace; }

private:
    int rowsFor(int tokensOfEach) const { return static_cast<int>(m_sequences.size()) * tokensOfEach; }
    void refill();
    TokenRows gatheredRows(int layer, int rows) const;
    // Of the last token of the last sequence, which `rows` end with.
    double differenceFromCache(Side side, Rows rows);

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
