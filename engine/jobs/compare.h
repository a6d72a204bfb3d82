#pragma once

#include "engine/jobs/model_setup.h"
#include "engine/jobs/other_gpus.h"
#include "engine/records/compare_request.h"

namespace kvscope {

using GpuFinder = std::function<OtherGpus(const DeviceInfo&)>;

// Sends the run's records to the job and returns the last one. It throws only if that one cannot be sent. The other
// GPUs each take a shard.
RunEnd compare(const CompareRequest& request, Job& job, const GpuFinder& findGpus = otherGpusThan);

PassPlan planComparison(const CompareRequest& request, const ModelSetup& setup);
// What a comparison needs besides its pass.
double statisticsBytesOf(const PassPlan& plan, const ModelSetup& setup);

}  // namespace kvscope
