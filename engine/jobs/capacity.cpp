#include "engine/jobs/capacity.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "engine/jobs/model_setup.h"
#include "engine/records/lane_wording.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

LayerDescription shareOfOneRank(LayerDescription layer, int ranks) {
    if (layer.queryHeads % ranks != 0 || (layer.kvHeads % ranks != 0 && ranks % layer.kvHeads != 0)) {
        throw InputError(
            "--tp {} cannot split {} query heads and {} KV heads. Use a divisor of the query heads that is also a "
            "divisor or a multiple of the KV heads.",
            ranks, layer.queryHeads, layer.kvHeads);
    }
    layer.queryHeads /= ranks;
    layer.kvHeads = std::max(1, layer.kvHeads / ranks);
    return layer;
}

// The largest number up to `most` that fits, or 0.
int largestThat(int most, const std::function<bool(int)>& fits) {
    const auto numbers = std::views::iota(0, most);
    const auto end = std::ranges::partition_point(numbers, [&](int index) { return fits(index + 1); });
    return static_cast<int>(end - numbers.begin());
}

// Tokens that only pass through raw pages during a call count as activations do: not at all.
CachePlan planToHold(CacheShape shape, int sequences, int length) {
    return planCache(std::move(shape), {.sequences = sequences, .longestSequence = length});
}

// Engines keep the few scales that a whole layer shares beside its weights, so those cost no page.
size_t bytesOfPages(const CachePlan& plan) {
    return plan.bytes() - plan.shape.sharedScaleBytes();
}

FormatCapacity fill(const Format& format, const CapacityRequest& request, const Capacity& gpu, Scalar modelType) {
    const auto shapeFor = [&](int length) {
        return shapeCache(format, gpu.layers, modelType, request.pageTokens, length);
    };
    const auto budget = static_cast<size_t>(gpu.budgetBytes);
    const CacheShape shape = shapeFor(request.ctx);
    const size_t pageBytes = pageBytesOf(shape.codeLayouts());
    const int pageTokens = shape.paging.pageTokens;
    if (budget / pageBytes > static_cast<size_t>(INT_MAX / pageTokens)) {
        throw InputError("With {}, {} holds more than a cache's limit of {} tokens. Give less --memory.", format.name,
                         formatBytes(static_cast<double>(budget)), countText(INT_MAX));
    }
    const int sequences =
        largestThat(static_cast<int>(budget / pageBytes) / divideUp(request.ctx, pageTokens),
                    [&](int count) { return bytesOfPages(planToHold(shape, count, request.ctx)) <= budget; });
    // Where no whole sequence fits, the answer is the longest that does.
    const auto fitsAlone = [&](int length) { return bytesOfPages(planToHold(shapeFor(length), 1, length)) <= budget; };
    const int length = sequences > 0 ? request.ctx : largestThat(request.ctx, fitsAlone);
    CachePlan plan = planToHold(shapeFor(length), std::max(sequences, 1), length);
    int64_t tokens = int64_t{plan.demand.sequences} * length;

    // What is left becomes pages, if those let sequences grow without needing anything else.
    const bool rawGrows = planToHold(shape, 1, largestCtx).rawPages > planToHold(shape, 1, length).rawPages;
    if (length > 0 && !shape.paging.unpaged && !rawGrows) {
        plan.codePages += static_cast<int>((budget - bytesOfPages(plan)) / pageBytes);
        tokens = int64_t{plan.codePages} * pageTokens;
    }
    PoolUse use = useOfTokens(plan.shape.codeLayouts(), int64_t{plan.codePages} * plan.shape.paging.pageTokens);
    use.tokens = tokens;
    use.scaleBytes += static_cast<int64_t>(plan.shape.sharedScaleBytes());
    use.residualBytes = static_cast<int64_t>(pageBytesOf(plan.shape.rawLayouts())) * plan.rawPages;
    return {format.name, std::move(plan), sequences, use};
}

}  // namespace

Capacity capacity(const CapacityRequest& request, Job& job) {
    const std::vector<Format> formats = parseFormats(request.formats);
    const ModelDescription model = describeShapeOrModel(request.heads, request.layers, request.model, job);
    Capacity gpu;
    for (const LayerDescription& layer : model.layers) {
        gpu.layers.push_back(shareOfOneRank(layer, request.ranks));
        gpu.kvHeadCopies = std::max(gpu.kvHeadCopies, request.ranks / layer.kvHeads);
    }
    if (request.weightBytes) {
        gpu.weightBytes = (*request.weightBytes + request.ranks - 1) / request.ranks;
    } else if (request.heads.empty()) {
        gpu.weightBytes = parameterCount(model, gpu.layers, request.ranks) * bytesOf(model.type);
    }
    const double usable = static_cast<double>(request.memoryBytes) * request.utilization;
    gpu.budgetBytes = static_cast<int64_t>(usable) - gpu.weightBytes;
    if (gpu.budgetBytes <= 0) {
        throw InputError(
            "The weights take {} of each GPU, which leaves nothing of the {} in use. Raise --tp, --memory or "
            "--utilization, or give the size of quantized --weights.",
            formatBytes(static_cast<double>(gpu.weightBytes)), formatBytes(usable));
    }
    for (const Format& format : formats) gpu.formats.push_back(fill(format, request, gpu, model.type));
    return gpu;
}

}  // namespace kvscope
