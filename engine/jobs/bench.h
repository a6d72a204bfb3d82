#pragma once

#include "engine/jobs/job.h"
#include "engine/records/bench_results.h"
#include "engine/records/compare_request.h"

namespace kvscope {

struct BenchRequest {
    std::string model{defaultModel};  // only its config is read, and only if `heads` is empty
    std::vector<int> heads;           // query heads, KV heads, head size
    std::vector<int> batches{1};
    std::vector<int> contexts{4096};
    std::vector<std::string> formats = [] {
        std::vector<std::string> names = defaultFormats();
        names.insert(names.begin(), "bf16");
        return names;
    }();
    std::vector<std::string> kernels{"decode"};  // "decode", "block", "prefill", "store" or "gather"
    bool ragged = false;                         // lengths are uniform from an eighth of the context to all of it
    int window = 0;                              // in place of the layer's own
    DeviceRequest device;
};

// Times one layer's kernels on seeded normal data, with shuffled pages and the device's caches cold.
BenchResults bench(const BenchRequest& request, Job& job);

}  // namespace kvscope
