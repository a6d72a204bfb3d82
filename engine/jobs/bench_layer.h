#pragma once

#include "engine/format/format.h"
#include "engine/jobs/bench.h"

namespace kvscope {

// Times one layer's kernels, with shuffled pages and the device's caches cold.
BenchResults benchLayer(const BenchRequest& request, std::span<const Format> formats, Job& job);

}  // namespace kvscope
