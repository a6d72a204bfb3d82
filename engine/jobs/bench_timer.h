#pragma once

#include "engine/cache/cache_observer.h"
#include "engine/records/bench_results.h"

namespace kvscope {

// A call is made on one layer to warm what a model's earlier layer would have warmed, then timed on another.
constexpr int timedLayer = 0;
constexpr int warmingLayer = 1;
constexpr int benchLayers = 2;

struct TimedCall {
    std::function<void()> prepare;  // before each pair of calls
    std::function<void(int layer, CacheObserver&)> run;
};

// Times calls whose data is in none of the device's caches, though their instructions and small inputs are.
class ColdTimer {
public:
    ColdTimer(Backend& backend, size_t largestRead);

    static size_t evictionBytes(const Backend& backend);

    // Fills in the row's cost and times. The call and its ceiling take turns, so that both meet the same conditions.
    void measure(const TimedCall& call, BenchRow& row);

private:
    void timeCold(const std::function<void(int layer)>& call);

    Backend& m_backend;
    size_t m_evictionBytes;
    size_t m_largestRead;
    Buffer m_memory;
};

}  // namespace kvscope
