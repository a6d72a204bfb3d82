#pragma once

#include <map>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/job.h"

namespace kvscope {

// Adds up what a cache says that its kernels must do.
class CostCounter : public CacheObserver {
public:
    void end(Phase /*phase*/, const KernelCost& cost) override {
        total = {total.bytes + cost.bytes, total.rawBytes + cost.rawBytes, total.operations + cost.operations};
    }

    KernelCost total;
};

// Times the kernels that an engine would run for each lane, apart from those that gather statistics.
class KernelProfile {
public:
    explicit KernelProfile(Backend& backend) : m_backend(backend) {}

    // A layer's work in one step is one call of each phase, in however many sections it comes.
    void enter(int lane);
    void begin() { m_backend.beginSection(); }
    void end(Phase phase, const KernelCost& cost);
    // One token's attention over each layer of each lane's full cache, and the reading of the same bytes: the
    // median of a few rounds each.
    void measureDecode(ForwardPass& pass, Sequence sequence, Rows queries, Rows output);

    // Waits for the device.
    void collect();
    // Sends and forgets the sums.
    void report(int window, const Job& job);

private:
    using Key = std::pair<int, std::string>;  // lane and kernel

    Backend& m_backend;
    std::map<Key, KernelTime> m_sums;
    std::vector<KernelTime*> m_pending;  // where each open section's time is to be added
    int m_lane = 0;
    std::array<bool, 2> m_counted{};  // by phase
};

}  // namespace kvscope
