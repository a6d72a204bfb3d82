#include "engine/jobs/noise_floor.h"

#include <algorithm>

#include "engine/jobs/corpus.h"
#include "engine/jobs/window_step.h"

namespace kvscope {
namespace {

constexpr int mostSampleTokens = 256;

// The f32 pass, then the reference, or in a quantized one's place a cache of the compute type: its loss is not
// rounding. Each has room for the whole sample and all of its logits.
std::array<PassPlan, 2> planPasses(const PassPlan& plan, const ModelDescription& model, const DeviceInfo& device) {
    const int tokens = noiseSampleTokens(plan.longestSequence());
    const CacheDemand demand{1, tokens, firstScored(tokens), tokens};
    const auto plain = [&](Scalar type) {
        return shapeCache(parseFormat(type == Scalar::F32 ? "fp32" : "bf16"), model.layers, type, defaultPageTokens,
                          tokens);
    };
    const CacheShape& reference = plan.lanes.front().shape;
    std::array plans{
        planPass(model, {plain(Scalar::F32)}, demand, Scalar::F32, device),
        planPass(model, {quantizes(reference) ? plain(plan.compute) : reference}, demand, plan.compute, device)};
    for (PassPlan& each : plans) each.logitPositions = scoredCount(tokens);
    return plans;
}

bool areOnePass(const PassPlan& one, const PassPlan& other) {
    const CacheShape& cache = one.lanes.front().shape;
    const CacheShape& otherCache = other.lanes.front().shape;
    return one.compute == other.compute && cache.weights == otherCache.weights &&
           sharedLayers(cache, otherCache) == std::ssize(cache.layers);
}

}  // namespace

bool quantizes(const CacheShape& shape) {
    const auto isNarrow = [](const SideFormat& side) { return bitsOf(side.quantizer.element) < 16; };
    return shape.weights.rounds() || std::ranges::any_of(shape.layers, [&](const CacheLayer& layer) {
               return std::ranges::any_of(layer.format.sides, isNarrow) ||
                      (layer.format.queries && isNarrow(*layer.format.queries));
           });
}

int noiseSampleTokens(int ctx) {
    return std::min(ctx, mostSampleTokens);
}

double noiseFloorBytes(const PassPlan& plan, const ModelDescription& model, const DeviceInfo& device) {
    const PassPlan exact = planPasses(plan, model, device).front();
    return cacheBytesOf(exact) + workingBytesOf(exact, model) + 8.0 * exact.logitPositions * model.vocabularySize;
}

NoiseFloor measureNoiseFloor(Backend& backend, const Model& model, const PassPlan& plan,
                             std::span<const int32_t> window, StepObserver& observer) {
    const auto tokens = window.first(noiseSampleTokens(plan.longestSequence()));
    const int first = firstScored(static_cast<int>(tokens.size()));
    const int count = scoredCount(static_cast<int>(tokens.size()));
    std::array<PassPlan, 2> passes = planPasses(plan, model.description(), backend.info());
    if (areOnePass(passes.front(), passes.back())) return {0, count};
    const int vocabulary = model.description().vocabularySize;
    const DeviceRows room(backend, Scalar::F32, 2 * static_cast<size_t>(count), vocabulary);
    const Rows both = room.view(2 * count, vocabulary);

    int row = 0;
    for (PassPlan& each : passes) {
        ForwardPass pass(backend, model, std::move(each));
        for (const Sequence sequence = pass.restart(); pass.cache(0).length(sequence) < std::ssize(tokens);) {
            WindowStep step(pass, sequence, tokens, true);
            step.run(observer);
            step.seeLogits([&](Rows logits, Range positions) {
                backend.copy(both.row(row + positions.begin - first), logits.data,
                             sizeof(float) * logits.count * vocabulary);
            });
        }
        row += count;
    }
    const DeviceArray<int32_t> targets(backend, tokens.subspan(first + 1));
    const DeviceArray<TokenScore> scores(backend, both.count);
    backend.score(both, 2, targets.data(), scores.data());
    double sum = 0;
    for (const TokenScore& score : scores.download(count, count)) sum += score.kl;
    return {sum / count, count};
}

}  // namespace kvscope
