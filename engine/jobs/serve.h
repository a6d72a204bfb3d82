#pragma once

#include "engine/jobs/job.h"
#include "engine/records/worker_request.h"

namespace kvscope {

// Sends the request's records. The last is always a RunEnd, which it also returns: nothing is thrown.
RunEnd serve(const WorkerRequest& request, Job& job);

}  // namespace kvscope
