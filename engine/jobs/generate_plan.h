#pragma once

#include "engine/jobs/generate.h"
#include "engine/jobs/model_setup.h"

namespace kvscope {

// The conversations that run at once.
int batchOf(const GenerateRequest& request);

// The budget of each lane's prefix cache.
size_t prefixBytesOf(const GenerateRequest& request);

// Each lane gets the request's pool, or else one in which all beams and kept prefixes fit. `longestPrompt` is the most
// tokens that can come before a reply. Throws InputError if the run cannot fit the device.
PassPlan planGeneration(const GenerateRequest& request, int64_t longestPrompt, ModelSetup& setup);

}  // namespace kvscope
