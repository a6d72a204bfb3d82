#pragma once

#include "engine/jobs/device.h"
#include "engine/jobs/job.h"
#include "engine/records/bench_results.h"
#include "engine/records/compare_request.h"

namespace kvscope {

constexpr std::string_view wholeModel = "model";
constexpr std::string_view benchMemoryAdvice = "Use a smaller --batch or --ctx.";

struct BenchRequest {
    std::string model{defaultModel};  // for one layer, only its config is read, and only if `heads` is empty
    std::vector<int> heads;           // query heads, KV heads, head size
    int layers = 32;                  // of the model that `heads` stands for
    std::vector<int> batches{1};
    std::vector<int> contexts{4096};
    std::vector<std::string> formats = bf16AndDefaultFormats();
    std::vector<std::string> variants;  // each format is also timed with each of these axes
    std::string reference = "bf16";     // of a whole model
    // "decode", "block", "prefill", "store" and "gather", or wholeModel alone
    std::vector<std::string> kernels{"decode"};
    bool ragged = false;    // lengths are uniform from an eighth of the context to all of it
    int window = 0;         // in place of the layer's own
    bool isLatent = false;  // whether `heads` are those of a latent
    bool graphs = false;    // a layer's calls are also timed in graphs
    DeviceRequest device;
};

// With no rows yet.
BenchResults resultsOn(const Device& device, const BenchRequest& request);

// Calls `addRows` for each batch, context and format's lane. Once there is a row, a stop or a failure only ends that.
void sweep(const BenchRequest& request, size_t formats, BenchResults& results,
           const std::function<void(int batch, int ctx, int lane)>& addRows);

// Times one layer's kernels or a whole model's decoding on seeded data, and checks what they compute.
BenchResults bench(const BenchRequest& request, Job& job);

}  // namespace kvscope
