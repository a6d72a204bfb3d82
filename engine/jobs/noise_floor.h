#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/records/records.h"

namespace kvscope {

// Tokens of a window that the noise floor is measured on.
int noiseSampleTokens(int ctx);
double noiseFloorBytes(const PassPlan& plan, const ModelDescription& model, const DeviceInfo& device);

// KL(an all-f32 pass || the plan's reference lane) on the second half of the window's first tokens.
NoiseFloor measureNoiseFloor(Backend& backend, const Model& model, const PassPlan& plan,
                             std::span<const int32_t> window, StepObserver& observer);

}  // namespace kvscope
