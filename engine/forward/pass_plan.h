#pragma once

#include "engine/checkpoint/model_description.h"
#include "engine/format/format.h"
#include "kernels/backend.h"

namespace kvscope {

// The sizes of a forward pass, known from the config alone.
struct PassPlan {
    std::vector<std::vector<PageLayout>> lanes;  // [lane][layer]
    Scalar compute = Scalar::F32;
    int tokens = 0;  // that each lane's cache holds
    int pages = 0;
    int stepTokens = 0;      // the most that one step takes
    int logitPositions = 0;  // the most whose logits exist at once
    int queryWidth = 0;      // both of the widest layer
    int kvWidth = 0;

    int laneCount() const { return static_cast<int>(lanes.size()); }
};

// [format][layer]. Throws InputError if a format does not fit the model.
std::vector<std::vector<PageLayout>> layoutsOf(std::span<const Format> formats, const ModelDescription& model,
                                               int pageTokens);

PassPlan planPass(const ModelDescription& model, std::vector<std::vector<PageLayout>> lanes, int tokens, Scalar compute,
                  const DeviceInfo& device);

double cacheBytesOf(const PassPlan& plan);
// Activations and logits.
double workingBytesOf(const PassPlan& plan, const ModelDescription& model);

}  // namespace kvscope
