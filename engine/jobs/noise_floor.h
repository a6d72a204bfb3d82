#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/records/records.h"

namespace kvscope {

// Whether any layer has K, V or Q in under 16 bits.
bool quantizes(const CacheShape& shape);

// Tokens of a window that the noise floor is measured on.
int noiseSampleTokens(int ctx);
double noiseFloorBytes(const PassPlan& plan, const ModelDescription& model, const DeviceInfo& device);

// KL(an all-f32 pass || the plan's reference lane, unquantized) on the second half of the window's first tokens.
NoiseFloor measureNoiseFloor(Backend& backend, const Model& model, const PassPlan& plan,
                             std::span<const int32_t> window, StepObserver& observer);

}  // namespace kvscope
