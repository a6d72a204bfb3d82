#pragma once

#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"

// What can be said before a comparison runs.
namespace kvscope {

DeviceList listDevices();

// Needs no weights. Throws InputError as the comparison would, but not for lack of memory.
RunEstimate estimateComparison(const CompareRequest& request, Job& job);

}  // namespace kvscope
