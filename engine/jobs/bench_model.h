#pragma once

#include "engine/format/format.h"
#include "engine/jobs/bench.h"

namespace kvscope {

// Times a model's decoding steps over caches of seeded data, one format at a time. The first is the reference.
BenchResults benchModel(const BenchRequest& request, const std::vector<Format>& formats, Job& job);

}  // namespace kvscope
