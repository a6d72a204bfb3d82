#include "engine/forward/pass_plan.h"

#include <algorithm>

#include "engine/cache/workspace.h"
#include "engine/forward/row_widths.h"

namespace kvscope {
namespace {

// Logits get about as much room as the activations of a step on a large model.
constexpr size_t logitBytesPerPreferredRow = size_t{32} << 10;

// With fewer rows, a product spends its time reading the weights.
constexpr int fewestProductRows = 256;
constexpr int mostRowsForExperts = 8192;

// Each expert gets only its share of a step's rows.
int rowsPerStep(const ModelDescription& model, const DeviceInfo& device) {
    const Routing& routing = model.experts.routing;
    const int forExperts = routing.chosen == 0 ? 0 : fewestProductRows * routing.experts / routing.chosen;
    return std::max(device.preferredRows, std::min(forExperts, mostRowsForExperts));
}

// Steps of equal length, so that no short one is left over, and of whole tiles.
int evenStep(int tokens, int mostTokens) {
    return std::min(tokens, roundUp(divideUp(tokens, divideUp(tokens, mostTokens)), fullTileTokens));
}

}  // namespace

PassPlan planPass(const ModelDescription& model, std::vector<CacheShape> lanes, CacheDemand demand, Scalar compute,
                  const DeviceInfo& device) {
    const auto laneCount = static_cast<int>(lanes.size());
    if (demand.stepTokens == 0)
        demand.stepTokens = evenStep(demand.longestSequence, divideUp(rowsPerStep(model, device), laneCount));
    for (const CacheShape& lane : lanes) {
        demand.stepTokens = std::max(demand.stepTokens, leastFirstStep(lane, demand.longestPrompt));
    }
    if (const int block = model.diffusionBlock; block > 0)
        demand.stepTokens = std::max(roundUp(demand.stepTokens, block), block * (1 + draftsPerBlock));
    PassPlan plan{.lanes = {}, .compute = compute, .stepTokens = demand.stepTokens};
    for (CacheShape& lane : lanes) plan.lanes.push_back(planCache(std::move(lane), demand));
    const size_t positionBytes = sizeof(float) * laneCount * model.vocabularySize;
    const size_t positions = std::max<size_t>(device.preferredRows * logitBytesPerPreferredRow / positionBytes,
                                              fewestProductRows / laneCount);
    plan.logitPositions = static_cast<int>(std::clamp<size_t>(positions, 1, plan.stepTokens));
    for (const LayerDescription& layer : model.layers) {
        plan.queryWidth = std::max(plan.queryWidth, layer.queryHeads * layer.headDim);
        plan.kvWidth = std::max(plan.kvWidth, layer.kvHeads * layer.headDim);
    }
    return plan;
}

double cacheBytesOf(const PassPlan& plan) {
    double bytes = 0;
    for (const CachePlan& lane : plan.lanes) bytes += static_cast<double>(lane.bytes());
    return bytes;
}

double workingBytesOf(const PassPlan& plan, const ModelDescription& model) {
    double rowBytes = bytesPerRow(model, plan.compute);
    // A back end keeps a rounded copy of a product's inputs.
    if (std::ranges::any_of(plan.lanes, [](const CachePlan& lane) { return lane.shape.weights.rounds(); }))
        rowBytes += std::max({model.hiddenSize, model.intermediateSize, plan.queryWidth}) * bytesOf(plan.compute);
    double scratch = 0;
    for (const CachePlan& lane : plan.lanes) scratch = std::max(scratch, Workspace::bytesFor(lane));
    return scratch + plan.laneCount() * (plan.stepTokens * rowBytes + 4.0 * plan.logitPositions * model.vocabularySize);
}

}  // namespace kvscope
