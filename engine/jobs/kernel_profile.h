#pragma once

#include <map>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/job.h"
#include "engine/jobs/kernel_cost.h"

namespace kvscope {

// Times the kernels that an engine would run for each lane, apart from those that gather statistics.
class KernelProfile {
public:
    explicit KernelProfile(Backend& backend) : m_backend(backend) {}

    void store(const CacheWork& work);
    void attend(const CacheWork& work);
    // One token's attention over each layer of each lane's full cache, and the reading of the same bytes: the
    // median of a few rounds each.
    void measureDecode(const ForwardPass& pass, const ModelDescription& model, Rows queries, Rows output);

    // Waits for the device.
    void collect();
    // Sends and forgets the sums.
    void report(int window, const Job& job);

private:
    using Key = std::pair<int, std::string>;  // lane and kernel

    void count(const Key& key, const KernelCost& cost);

    Backend& m_backend;
    std::map<Key, KernelTime> m_sums;
    std::vector<KernelTime*> m_pending;  // where each open section's time is to be added
};

}  // namespace kvscope
