#pragma once

#include "engine/cache/cache_plan.h"
#include "engine/cache/paged_cache.h"
#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"

// How much of a model's cache fits one GPU, from the config alone.
namespace kvscope {

struct CapacityRequest {
    std::string model{defaultModel};
    std::vector<int> heads;  // query heads, KV heads and head size; with `layers`, in place of the model
    int layers = 0;
    int64_t memoryBytes = 0;  // of one GPU
    double utilization = 0.9;
    std::optional<int64_t> weightBytes;  // over all GPUs; by default computed from the config
    int ranks = 1;
    int ctx = 4096;
    bool fullWindows = false;  // layers with a sliding window keep all their tokens
    int pageTokens = defaultPageTokens;
    std::vector<std::string> formats = bf16AndDefaultFormats();
};

struct FormatCapacity {
    std::string name;
    CachePlan plan;             // the largest that fits, without the pages of layers that have filled their windows
    int sequences = 0;          // of `ctx` tokens
    PoolUse use;                // of the plan's pools when they are full
    int64_t windowBytes = 0;    // of those layers, over all sequences
    int64_t sequenceBytes = 0;  // all that one sequence of `ctx` tokens needs
};

// All figures are those of one GPU.
struct Capacity {
    std::vector<LayerDescription> layers;
    int kvHeadCopies = 1;  // ranks that hold the same KV head
    int64_t weightBytes = 0;
    int64_t budgetBytes = 0;
    std::vector<FormatCapacity> formats;
};

// Throws InputError.
Capacity capacity(const CapacityRequest& request, Job& job);

}  // namespace kvscope
