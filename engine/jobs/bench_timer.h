#pragma once

#include "engine/cache/cache_observer.h"
#include "engine/jobs/sections.h"
#include "engine/records/bench_results.h"

namespace kvscope {

// A call is made on one layer to warm what a model's earlier layer would have warmed, then timed on another.
constexpr int timedLayer = 0;
constexpr int warmingLayer = 1;
constexpr int benchLayers = 2;

class Samples {
public:
    void add(double value) { m_values.push_back(value); }
    int count() const { return static_cast<int>(m_values.size()); }
    double median() const { return quartile(2); }
    double spread() const { return (quartile(3) - quartile(1)) / median(); }

private:
    double quartile(size_t which) const;

    std::vector<double> m_values;
};

// Runs `round`, which opens sections, until all its records arrive. Adds the device's state to the conditions.
Sections::Taken timeRound(Backend& backend, Sections& sections, const std::function<void()>& round,
                          BenchConditions& conditions);

// Microseconds from the start of `work` until the device has done it: up to `most` samples, and fewer if it is long.
Samples timeWall(Backend& backend, const std::function<void()>& work, int most);

bool hasGraphs(Backend& backend);

// Does the work once, through a graph that it returns if it can. The same calls must have been made before.
std::function<void()> runAsGraph(Backend& backend, const std::function<void()>& work);

struct TimedCall {
    std::function<void()> prepare;  // before each pair of calls
    std::function<void(int layer, CacheObserver&)> run;
};

// Times calls whose data is in none of the device's caches, though their instructions and small inputs are.
class ColdTimer {
public:
    ColdTimer(Backend& backend, size_t largestRead, Trace* trace);

    static size_t evictionBytes(const Backend& backend);

    // Fills in the row's cost, times and conditions. False if the row asks for a graph, and none can be had.
    bool measure(const TimedCall& call, int lane, BenchRow& row);

private:
    void measureKernels(const TimedCall& call, int lane, BenchRow& row);
    bool measureWall(const TimedCall& call, BenchRow& row);
    void timeCold(const WorkLabel& label, const std::function<void(int layer)>& call);

    Backend& m_backend;
    Sections m_sections;
    size_t m_evictionBytes;
    size_t m_largestRead;
    Buffer m_memory;
};

}  // namespace kvscope
