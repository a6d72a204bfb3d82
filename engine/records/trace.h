#pragma once

#include <deque>
#include <string>
#include <vector>

namespace kvscope {

// What the kernels of one timed section work for.
struct WorkLabel {
    static constexpr int allLanes = -1;  // the model's own kernels
    static constexpr int noLane = -2;    // no engine would run these
    static constexpr int noLayer = -1;

    int lane = noLane;
    int layer = noLayer;
    std::string phase = "other";
    int batch = 0;  // these two in a bench only
    int ctx = 0;
};

struct TraceEvent {
    std::string kernel;
    WorkLabel label;
    double startNanoseconds = 0;
    double nanoseconds = 0;
};

// The first kernels of a run.
struct Trace {
    static constexpr size_t mostEvents = 250'000;

    std::vector<std::string> lanes;
    std::deque<TraceEvent> events;
    size_t omittedEvents = 0;
    size_t droppedRecords = 0;

    void add(TraceEvent event) {
        if (events.size() < mostEvents) return events.push_back(std::move(event));
        ++omittedEvents;
    }
};

}  // namespace kvscope
