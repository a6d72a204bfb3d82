#pragma once

#include "engine/jobs/job.h"
#include "engine/records/worker_request.h"

// What can be added to a run afterwards. Each sends its records, and throws InputError or Stopped.
namespace kvscope {

void followUp(const TensorRequest& request, Job& job);
void followUp(const PromptRequest& request, Job& job);
void followUp(const SweepRequest& request, Job& job);

}  // namespace kvscope
