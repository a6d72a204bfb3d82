#pragma once

#include "engine/cache/cache_plan.h"
#include "kernels/backend.h"

namespace kvscope {

// A diffusion model's block is scored in so many stages, each with more of it unmasked.
constexpr int draftsPerBlock = 4;

// The sizes of a forward pass, known from the config alone.
struct PassPlan {
    std::vector<CachePlan> lanes;
    Scalar compute = Scalar::F32;
    int stepTokens = 0;      // the most that one step takes in a lane
    int logitPositions = 0;  // the most of a lane whose logits exist at once
    int queryWidth = 0;      // both of the widest layer
    int kvWidth = 0;

    int laneCount() const { return static_cast<int>(lanes.size()); }
    int longestSequence() const { return lanes.front().demand.longestSequence; }
};

// Steps of `demand.stepTokens`, or if that is 0, of what keeps the device busy. A format may need them longer.
PassPlan planPass(const ModelDescription& model, std::vector<CacheShape> lanes, CacheDemand demand, Scalar compute,
                  const DeviceInfo& device);

double cacheBytesOf(const PassPlan& plan);
// Activations, logits and the caches' scratch memory.
double workingBytesOf(const PassPlan& plan, const ModelDescription& model);

}  // namespace kvscope
