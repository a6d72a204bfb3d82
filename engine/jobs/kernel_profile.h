#pragma once

#include <map>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/job.h"
#include "engine/jobs/sections.h"

namespace kvscope {

// Adds up what a cache says that its kernels must do.
class CostCounter : public CacheObserver {
public:
    void end(Phase /*phase*/, const KernelCost& cost) override {
        total = {total.bytes + cost.bytes, total.rawBytes + cost.rawBytes, total.operations + cost.operations};
    }

    KernelCost total;
};

// Where the kernels are too many, those of the step make room for the decoding calls.
KernelTimeline timelineOf(Trace step, Trace decoding);

// Times the kernels that an engine would run for each lane, apart from those that gather statistics.
class KernelProfile {
public:
    KernelProfile(Backend& backend, Trace* trace) : m_sections(backend, trace) {}

    // Steps of one token are only traced: decoding is measured apart, at one length for all.
    void beginStep(int tokens);
    // For a trace: whose the kernels from here on are, outside the cache's phases.
    void markModel() { mark({.lane = WorkLabel::allLanes, .phase = "model"}); }
    void markStatistics(int layer = WorkLabel::noLayer) { mark({.layer = layer, .phase = "statistics"}); }

    // A layer's work in one step is one call of each phase, in however many sections it comes.
    void enter(int lane, int layer);
    void begin(Phase phase);
    void end(Phase phase, const KernelCost& cost);
    // One token's attention over each layer of each lane's full cache, and the reading of the same bytes: the
    // median of a few rounds each.
    void measureDecode(ForwardPass& pass, Sequence sequence, Rows queries, Rows output);

    // Between these two, every kernel is kept for a timeline. It ends with a decoding call for each lane and layer.
    void beginTimeline();
    KernelTimeline endTimeline(ForwardPass& pass, Sequence sequence, Rows queries, Rows output);

    // Waits for the device.
    void collect();
    // Sends and forgets the sums.
    void report(int window, const Job& job);

private:
    using Key = std::pair<int, std::string>;  // lane and kernel

    void mark(WorkLabel label);

    Sections m_sections;
    Trace m_excerpt;
    std::map<Key, KernelTime> m_sums;
    std::vector<std::pair<size_t, KernelTime*>> m_pending;  // a section, and where its time is to be added
    bool m_decodes = false;
    int m_lane = 0;
    int m_layer = 0;
    std::array<bool, 2> m_counted{};  // by phase
};

}  // namespace kvscope
