#include "engine/forward/pass_plan.h"

#include <algorithm>

#include "engine/cache/paged_cache.h"

namespace kvscope {
namespace {

// Logits get about as much room as the activations of a step on a large model.
constexpr size_t logitBytesPerPreferredRow = size_t{32} << 10;

}  // namespace

std::vector<std::vector<PageLayout>> layoutsOf(std::span<const Format> formats, const ModelDescription& model,
                                               int pageTokens) {
    std::vector<std::vector<PageLayout>> lanes;
    for (const Format& format : formats) {
        std::vector<PageLayout>& layouts = lanes.emplace_back();
        for (const LayerDescription& layer : model.layers) {
            layouts.push_back(layoutOf(format, layer.kvHeads, layer.headDim, pageTokens));
        }
    }
    return lanes;
}

PassPlan planPass(const ModelDescription& model, std::vector<std::vector<PageLayout>> lanes, int tokens, Scalar compute,
                  const DeviceInfo& device) {
    PassPlan plan{.lanes = std::move(lanes), .compute = compute, .tokens = tokens};
    plan.pages = divideUp(tokens, plan.lanes.front().front().pageTokens);
    // Steps of equal length, so that no short one is left over, and of whole tiles.
    const int steps = divideUp(tokens, divideUp(device.preferredRows, plan.laneCount()));
    plan.stepTokens = std::min(tokens, roundUp(divideUp(tokens, steps), fullTileTokens));
    const size_t positionBytes = sizeof(float) * plan.laneCount() * model.vocabularySize;
    plan.logitPositions = static_cast<int>(
        std::clamp<size_t>(device.preferredRows * logitBytesPerPreferredRow / positionBytes, 1, plan.stepTokens));
    for (const LayerDescription& layer : model.layers) {
        plan.queryWidth = std::max(plan.queryWidth, layer.queryHeads * layer.headDim);
        plan.kvWidth = std::max(plan.kvWidth, layer.kvHeads * layer.headDim);
    }
    return plan;
}

double cacheBytesOf(const PassPlan& plan) {
    double bytes = 0;
    for (const auto& layouts : plan.lanes) bytes += static_cast<double>(pageBytesOf(layouts)) * plan.pages;
    return bytes;
}

double workingBytesOf(const PassPlan& plan, const ModelDescription& model) {
    // The gated projection counts three times: a back end may hold both of its halves as well.
    const double computeWidth =
        model.hiddenSize + 2.0 * plan.queryWidth + 2.0 * plan.kvWidth + 3.0 * model.intermediateSize;
    const double rowBytes = 4.0 * model.hiddenSize + computeWidth * bytesOf(plan.compute);
    return plan.laneCount() * (plan.stepTokens * rowBytes + 4.0 * plan.logitPositions * model.vocabularySize);
}

}  // namespace kvscope
