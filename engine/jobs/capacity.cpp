#include "engine/jobs/capacity.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "engine/jobs/model_setup.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

ModelDescription describe(const CapacityRequest& request, Job& job) {
    if (request.heads.empty()) {
        return readModelDescription(ModelSource(request.model, job.downloadProgress()).fetch(ModelPart::Config));
    }
    if (request.heads.size() != 3 || request.heads[0] % request.heads[1] != 0) {
        throw InputError("--heads takes Q,KV,DIM, as in 32,8,128, and the KV heads must divide the query heads.");
    }
    ModelDescription shape;
    shape.layers.assign(request.layers, {request.heads[0], request.heads[1], request.heads[2]});
    return shape;
}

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

// Matrices are split among the ranks. Norms, the biases after a sum over ranks, and shared KV heads are copied.
int64_t weightBytesOfOneRank(const ModelDescription& model, std::span<const LayerDescription> ownLayers, int ranks) {
    const int64_t hidden = model.hiddenSize;
    const int64_t inner = divideUp(model.intermediateSize, ranks);
    int64_t values = hidden * divideUp(model.vocabularySize, ranks) * (model.tiedEmbeddings ? 1 : 2) + hidden;
    for (const LayerDescription& layer : ownLayers) {
        const int64_t queries = int64_t{layer.queryHeads} * layer.headDim;
        const int64_t projected = queries + int64_t{sideCount} * layer.kvHeads * layer.headDim;
        values += hidden * (projected + queries + 3 * inner + 2);
        values += (model.qkvBias ? projected : 0) + (model.outputBias ? hidden : 0);
        values += (model.mlpBias ? 2 * inner + hidden : 0) + (model.headNorms ? 2 * layer.headDim : 0);
    }
    return values * bytesOf(model.type);
}

// The largest number up to `most` that fits, or 0.
int largestThat(int most, const std::function<bool(int)>& fits) {
    const auto numbers = std::views::iota(0, most);
    const auto end = std::ranges::partition_point(numbers, [&](int index) { return fits(index + 1); });
    return static_cast<int>(end - numbers.begin());
}

// Each step brings one token of every sequence. A prompt's passing tokens count as activations do: not at all.
CachePlan planToDecode(CacheShape shape, int sequences, int length) {
    return planCache(std::move(shape), {.sequences = sequences, .longestSequence = length, .stepTokens = sequences});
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
                         formatBytes(static_cast<double>(budget)), INT_MAX);
    }
    const int sequences =
        largestThat(static_cast<int>(budget / pageBytes) / divideUp(request.ctx, pageTokens),
                    [&](int count) { return planToDecode(shape, count, request.ctx).bytes() <= budget; });
    // Where no whole sequence fits, the answer is the longest that does.
    const auto fitsAlone = [&](int length) { return planToDecode(shapeFor(length), 1, length).bytes() <= budget; };
    const int length = sequences > 0 ? request.ctx : largestThat(request.ctx, fitsAlone);
    CachePlan plan = planToDecode(shapeFor(length), std::max(sequences, 1), length);
    int64_t tokens = int64_t{plan.demand.sequences} * length;

    // What is left becomes pages, if those let sequences grow without needing anything else.
    const bool rawGrows = planToDecode(shape, 1, largestCtx).rawPages > planToDecode(shape, 1, length).rawPages;
    if (length > 0 && !shape.paging.unpaged && !rawGrows) {
        plan.codePages += static_cast<int>((budget - plan.bytes()) / pageBytes);
        tokens = int64_t{plan.codePages} * pageTokens;
    }
    PoolUse use = useOfTokens(plan.shape.codeLayouts(), int64_t{plan.codePages} * plan.shape.paging.pageTokens);
    use.tokens = tokens;
    use.scaleBytes += static_cast<int64_t>(plan.shape.sharedScaleBytes());
    use.residualBytes = static_cast<int64_t>(pageBytesOf(plan.shape.rawLayouts())) * plan.rawPages;
    return {format.name, std::move(plan), sequences, use};
}

}  // namespace

std::vector<std::string> CapacityRequest::defaultCapacityFormats() {
    std::vector<std::string> names = defaultFormats();
    names.insert(names.begin(), "bf16");
    return names;
}

Capacity capacity(const CapacityRequest& request, Job& job) {
    const std::vector<Format> formats = parseFormats(request.formats);
    const ModelDescription model = describe(request, job);
    Capacity gpu;
    for (const LayerDescription& layer : model.layers) {
        gpu.layers.push_back(shareOfOneRank(layer, request.ranks));
        gpu.kvHeadCopies = std::max(gpu.kvHeadCopies, request.ranks / layer.kvHeads);
    }
    if (request.weightBytes) {
        gpu.weightBytes = (*request.weightBytes + request.ranks - 1) / request.ranks;
    } else if (request.heads.empty()) {
        gpu.weightBytes = weightBytesOfOneRank(model, gpu.layers, request.ranks);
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
