#pragma once

#include "engine/jobs/job.h"
#include "engine/records/compare_request.h"

namespace kvscope {

// Sends the run's records to the job and returns the last one. It throws only if that one cannot be sent.
RunEnd compare(const CompareRequest& request, Job& job);

}  // namespace kvscope
