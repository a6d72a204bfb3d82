#include "engine/jobs/capacity.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "engine/cache/sliding_windows.h"
#include "engine/jobs/model_setup.h"
#include "engine/records/lane_wording.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

LayerDescription shareOfOneRank(LayerDescription layer, int ranks) {
    if (DeltaShape& delta = layer.delta; layer.isRecurrent()) {
        if (delta.keyHeads % ranks != 0) {
            throw InputError("--tp {} cannot split the {} key heads of a recurrent layer. Use a divisor of that.",
                             ranks, delta.keyHeads);
        }
        delta.keyHeads /= ranks;
        delta.valueHeads /= ranks;
        return layer;
    }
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

FormatCapacity fill(const Format& format, const CapacityRequest& request, const Capacity& gpu, Scalar modelType) {
    const auto shapeFor = [&](int length) {
        return shapeCache(format, gpu.layers, modelType, request.pageTokens, length);
    };
    const int64_t budget = gpu.budgetBytes;
    const CacheShape shape = shapeFor(request.ctx);
    const int pageTokens = shape.paging.pageTokens;
    const int64_t sequenceBytes = bytesToHold(shape, request.ctx);
    const int mostSequences = INT_MAX / roundUp(request.ctx, pageTokens);
    const auto refuse = [&] {
        throw InputError("With {}, {} holds more than a cache's limit of {} tokens. Give less --memory.", format.name,
                         formatBytes(static_cast<double>(budget)), countText(INT_MAX));
    };
    if (budget / sequenceBytes >= mostSequences) refuse();
    const auto sequences = static_cast<int>(budget / sequenceBytes);
    // Where no whole sequence fits, the answer is the longest that does.
    const auto fitsAlone = [&](int length) { return bytesToHold(shapeFor(length), length) <= budget; };
    const int length = sequences > 0 ? request.ctx : largestThat(request.ctx, fitsAlone);
    const int count = length > 0 ? std::max(sequences, 1) : 0;
    const HeldShape held = heldAt(shapeFor(length), length);
    CachePlan plan = planToHold(held.growing, count, length);
    int64_t tokens = int64_t{count} * length;

    // What is left becomes pages, if those let sequences grow without needing anything else.
    const auto pageBytes = static_cast<int64_t>(pageBytesOf(plan.shape.codeLayouts()));
    const bool rawGrows = planToHold(shape, 1, largestCtx).rawPages > planToHold(shape, 1, length).rawPages;
    if (length > 0 && pageBytes > 0 && !shape.paging.unpaged && !rawGrows) {
        const int64_t pages = plan.codePages + (budget - count * bytesToHold(shape, length)) / pageBytes;
        if (pages > INT_MAX / pageTokens) refuse();
        plan.codePages = static_cast<int>(pages);
        tokens = pages * pageTokens;
    }
    PoolUse use = useOfTokens(plan.shape.codeLayouts(), int64_t{plan.codePages} * plan.shape.paging.pageTokens);
    use.tokens = tokens;
    use.scaleBytes += static_cast<int64_t>(plan.shape.sharedScaleBytes());
    use.residualBytes = static_cast<int64_t>(pageBytesOf(plan.shape.rawLayouts())) * plan.rawPages;
    use.stateBytes = static_cast<int64_t>(plan.shape.stateBytes()) * plan.states;
    return {format.name, std::move(plan), sequences, use, count * held.windowBytes, sequenceBytes};
}

}  // namespace

Capacity capacity(const CapacityRequest& request, Job& job) {
    const std::vector<Format> formats = parseFormats(request.formats);
    for (const Format& format : formats) requireCacheOnly(format, "capacity");
    const ModelDescription model = describeShapeOrModel(request.heads, request.layers, request.model, job);
    Capacity gpu;
    for (const LayerDescription& layer : model.layers) {
        gpu.layers.push_back(shareOfOneRank(layer, request.ranks));
        if (request.fullWindows) gpu.layers.back().window = 0;
        if (layer.ownsCache()) gpu.kvHeadCopies = std::max(gpu.kvHeadCopies, request.ranks / layer.kvHeads);
    }
    if (request.weightBytes) {
        gpu.weightBytes = (*request.weightBytes + request.ranks - 1) / request.ranks;
    } else if (request.heads.empty()) {
        gpu.weightBytes = model.bytesOfWeights(parameterCount(model, gpu.layers, request.ranks));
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
