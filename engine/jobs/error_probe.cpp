#include "engine/jobs/error_probe.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "engine/jobs/corpus.h"
#include "engine/jobs/stored_codes.h"

namespace kvscope {
namespace {

constexpr int mostProbedQueries = 64;

bool servesBoth(const CacheLayer& one, const CacheLayer& other) {
    const auto sizes = [](const LayerDescription& shape) {
        return std::tie(shape.queryHeads, shape.kvHeads, shape.headDim, shape.window, shape.scale, shape.hasSinks);
    };
    return one.format == other.format && sizes(one.shape) == sizes(other.shape);
}

struct ProbePlans {
    std::vector<CachePlan> caches;
    std::vector<std::vector<size_t>> indices;  // [lane][layer]; that of a layer without a cache means nothing
};

// Layers that are alike take turns with one cache.
ProbePlans planProbes(const PassPlan& plan) {
    const int ctx = plan.longestSequence();
    const Format unquantized = parseFormat(plan.compute == Scalar::F32 ? "fp32" : "bf16");
    ProbePlans plans;
    for (const CachePlan& lane : plan.lanes) {
        const bool isReference = plans.indices.empty();
        std::vector<size_t>& indices = plans.indices.emplace_back();
        const auto firstOwn = std::ssize(plans.caches);
        for (const CacheLayer& layer : lane.shape.layers) {
            if (!layer.shape.ownsCache()) {
                indices.push_back(0);
                continue;
            }
            // Probes give the exact cache a V that differs from K, which a latent's would not hold.
            LayerDescription exact = layer.shape;
            exact.isLatent = false;
            CacheShape shape = isReference ? shapeCache(unquantized, {&exact, 1}, plan.compute, rawPageTokens, ctx)
                                           : lane.shape.only(static_cast<int>(indices.size()));
            const auto found = std::find_if(
                plans.caches.begin() + firstOwn, plans.caches.end(),
                [&](const CachePlan& each) { return servesBoth(each.shape.layers.front(), shape.layers.front()); });
            indices.push_back(found - plans.caches.begin());
            if (found == plans.caches.end())
                plans.caches.push_back(planCache(std::move(shape), {1, ctx, firstScored(ctx), ctx}));
        }
    }
    return plans;
}

Rows stretchOf(Rows window, int stretch) {
    return window.slice(stretch * stretchTokens, std::min(stretchTokens, window.count - stretch * stretchTokens));
}

// The rows are dense F32.
std::vector<float> downloadHead(Backend& backend, Rows rows, int head, int headDim) {
    std::vector<float> all(static_cast<size_t>(rows.count) * rows.width);
    backend.download(all.data(), rows.data, all.size() * sizeof(float));
    std::vector<float> own;
    for (size_t first = static_cast<size_t>(head) * headDim; first < all.size(); first += rows.width)
        own.append_range(std::span(all).subspan(first, headDim));
    return own;
}

}  // namespace

ErrorProbe::ErrorProbe(Backend& backend, const ModelDescription& model, std::span<const GivenScales> scales,
                       const PassPlan& plan, KvCache& reference, Workspace& workspace)
    : m_backend(backend),
      m_model(model),
      m_scales(scales),
      m_reference(reference),
      m_ctx(plan.longestSequence()),
      m_samples(samplesFor(m_ctx)),
      m_originals(backend, Scalar::F32, static_cast<size_t>(sideCount) * m_ctx, plan.kvWidth),
      m_readBack(backend, Scalar::F32, m_ctx, plan.kvWidth),
      m_expected(backend, Scalar::F32, m_samples.size(), plan.queryWidth),
      m_found(backend, Scalar::F32, m_samples.size(), plan.queryWidth) {
    for (const LayerDescription& layer : model.layers)
        m_sampledQueries.emplace_back(backend, plan.compute, layer.ownsCache() ? m_samples.size() : 1, plan.queryWidth);
    ProbePlans plans = planProbes(plan);
    for (CachePlan& each : plans.caches) {
        m_caches.emplace_back(backend, std::move(each), workspace, std::span<const GivenScales>());
    }
    for (const std::vector<size_t>& indices : plans.indices) {
        std::vector<KvCache*>& caches = m_cacheOf.emplace_back();
        for (const size_t index : indices) caches.push_back(&m_caches[index]);
        m_queryScales.emplace_back(indices.size());
    }
}

double ErrorProbe::bytesFor(const PassPlan& plan) {
    const double layers = static_cast<double>(plan.lanes.front().shape.layers.size());
    // K and V as they were and as they are turned, and one of them read back.
    double bytes =
        4.0 * (5.0 * plan.longestSequence() * plan.kvWidth + (layers + 2) * mostProbedQueries * plan.queryWidth);
    for (const CachePlan& each : planProbes(plan).caches) bytes += static_cast<double>(each.bytes());
    return bytes;
}

int ErrorProbe::samplesFor(int ctx) {
    return std::min(mostProbedQueries, scoredCount(ctx));
}

// One position from each of as many equal stretches, seeded by the window alone so that every device takes the same.
void ErrorProbe::beginWindow(int window) {
    m_window = window;
    std::mt19937 random(window);
    const auto stretchStart = [&](size_t index) {
        return firstScored(m_ctx) + index * scoredCount(m_ctx) / m_samples.size();
    };
    for (size_t index = 0; index < m_samples.size(); ++index) {
        const size_t length = stretchStart(index + 1) - stretchStart(index);
        m_samples[index] = static_cast<int32_t>(stretchStart(index) + random() % length);
    }
}

void ErrorProbe::seeQueries(int layer, Rows queries, int firstPosition) {
    // A format that takes a scale from its first call gets all of that in the first step.
    for (size_t lane = 0; firstPosition == 0 && lane < m_cacheOf.size(); ++lane) {
        const KvCache& cache = *m_cacheOf[lane][layer];
        const int call = std::min(queries.count, firstCallTokens(cache.plan().shape, firstScored(m_ctx)));
        m_queryScales[lane][layer] = cache.store(0).scales().fitTo(queries.slice(0, call));
    }
    const Rows kept = m_sampledQueries[layer].view(static_cast<int>(m_samples.size()), queries.width);
    for (int index = 0; index < kept.count; ++index) {
        const int row = m_samples[index] - firstPosition;
        if (row < 0 || row >= queries.count) continue;
        m_backend.copy(kept.row(index), queries.row(row), static_cast<size_t>(queries.width) * bytesOf(queries.type));
    }
}

void ErrorProbe::measure(int layer, Sequence sequence, ErrorSums* sums) {
    const int heads = m_model.layers[layer].kvHeads;
    const LayerStep step = referenceStep(layer, sequence);
    attendExactly(layer, step);

    const Rows read = m_readBack.view(m_ctx, step.sides[Keys].width);
    for (int lane = 1; lane < std::ssize(m_cacheOf); ++lane) {
        const Sequence replayed = replayIn(lane, layer, step);
        const auto sumsOf = [&](int kind) { return sums + static_cast<ptrdiff_t>(lane * errorKinds + kind) * heads; };
        m_backend.sumErrors(step.output, foundRows(step), heads, sumsOf(attentionErrors));
        for (const Side side : {Keys, Values}) {
            readBack(lane, layer, replayed, side, read);
            m_backend.sumErrors(step.sides[side], read, heads, sumsOf(side));
        }
    }
}

std::array<HeadTensor, sideCount> ErrorProbe::tensorsOf(Sequence sequence, int lane, int layer, int head,
                                                        std::optional<int> position) {
    const LayerDescription& shape = m_model.layers[layer];
    const LayerStep step = referenceStep(layer, sequence);
    // The reference's codes are those of its own cache, which has all layers.
    KvCache& cache = lane == 0 ? m_reference : *m_cacheOf[lane][layer];
    const int ownLayer = lane == 0 ? layer : 0;
    const Sequence held = lane == 0 ? sequence : replayIn(lane, layer, step);
    const Rows readBack = m_readBack.view(m_ctx, step.sides[Keys].width);
    std::array<HeadTensor, sideCount> tensors;
    for (const Side side : {Keys, Values}) {
        cache.readBack(ownLayer, held, side, 0, readBack);
        const int stretch =
            position ? *position / stretchTokens : worstStretch(step.sides[side], readBack, shape.kvHeads, head);
        HeadTensor& tensor = tensors[side];
        std::tie(tensor.lane, tensor.layer, tensor.head, tensor.side, tensor.window) =
            std::tie(lane, layer, head, side, m_window);
        tensor.firstPosition = stretch * stretchTokens;
        tensor.originals = downloadHead(m_backend, stretchOf(step.sides[side], stretch), head, shape.headDim);
        tensor.dequantized = downloadHead(m_backend, stretchOf(readBack, stretch), head, shape.headDim);
        readStoredCodes(cache, ownLayer, held, tensor);
    }
    return tensors;
}

LayerStep ErrorProbe::referenceStep(int layer, Sequence sequence) {
    const LayerDescription& shape = m_model.layers[layer];
    const Rows originals = m_originals.view(m_ctx, shape.kvHeads * shape.headDim);
    const Rows queries =
        m_sampledQueries[layer].view(static_cast<int>(m_samples.size()), shape.queryHeads * shape.headDim);
    const LayerStep step{
        {originals, originals.slice(m_ctx, m_ctx)}, queries, m_expected.view(queries.count, queries.width), m_samples};
    for (const Side side : {Keys, Values}) m_reference.readBack(layer, sequence, side, 0, step.sides[side]);
    return step;
}

Sequence ErrorProbe::replayIn(int lane, int layer, LayerStep step) {
    step.output = foundRows(step);
    step.queryScales = m_queryScales[lane][layer];
    return replay(*m_cacheOf[lane][layer], scalesOf(layer), step);
}

int ErrorProbe::worstStretch(Rows originals, Rows dequantized, int heads, int head) const {
    const int stretches = divideUp(m_ctx, stretchTokens);
    const DeviceArray<ErrorSums> sums(m_backend, static_cast<size_t>(stretches) * heads);
    for (int stretch = 0; stretch < stretches; ++stretch) {
        m_backend.sumErrors(stretchOf(originals, stretch), stretchOf(dequantized, stretch), heads,
                            sums.data() + static_cast<ptrdiff_t>(stretch) * heads);
    }
    const std::vector<ErrorSums> all = sums.download(0, static_cast<size_t>(stretches) * heads);
    return std::ranges::max(std::views::iota(0, stretches), {}, [&](int stretch) {
        const double noise = all[stretch * heads + head].noise;
        return std::isnan(noise) ? INFINITY : noise;
    });
}

Sequence ErrorProbe::replay(KvCache& cache, std::span<const GivenScales> scales, const LayerStep& step) const {
    CacheObserver unobserved;
    cache.reset(scales);
    const Sequence sequence = cache.open();
    cache.beginStep(std::array{windowFeed(sequence, m_ctx, m_ctx, m_model.diffusionBlock)});
    cache.runLayer(0, step, unobserved);
    cache.endStep();
    return sequence;
}

}  // namespace kvscope
