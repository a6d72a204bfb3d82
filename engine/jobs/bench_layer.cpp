#include "engine/jobs/bench_layer.h"

#include <format>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/model_setup.h"

namespace kvscope {
namespace {

// Prefill, store and gather take each sequence's last tokens, up to this many over the batch.
constexpr int mostNewTokens = 8192;
constexpr int diffusionBlock = 32;

// A format that leaves some layers unquantized is timed on one that it quantizes.
CacheShape layersToTime(const CacheShape& whole) {
    const auto smallest = std::ranges::min_element(whole.layers, {}, [](const CacheLayer& each) {
        return std::tuple(
            !each.shape.ownsCache(), each.shape.window > 0,
            bitsOf(each.codes.sides[Keys].quantizer.element) + bitsOf(each.codes.sides[Values].quantizer.element));
    });
    CacheShape pair = whole.only(static_cast<int>(smallest - whole.layers.begin()));
    pair.layers.push_back(pair.layers.front());
    if (pair.layers.back().rawIndex >= 0) ++pair.layers.back().rawIndex;
    return pair;
}

struct CheckedCall {
    TimedCall call;
    std::function<double(const Launcher&)> check;
};

CheckedCall callFor(BenchCache& cache, const BenchRow& row) {
    const int newTokens = std::clamp(mostNewTokens / row.batch, 1, cache.shortest());
    if (row.kernel == "store") {
        return {{[&cache, newTokens] { cache.cut(newTokens); },
                 [&](int layer, CacheObserver& observer) { cache.store(observer, layer); }},
                [&](const Launcher& launch) { return cache.checkStore(launch); }};
    }
    if (row.kernel == "gather") {
        cache.chooseGathered(newTokens);
        return {{[] {}, [&](int layer, CacheObserver& observer) { cache.gather(observer, layer); }},
                [&](const Launcher& launch) { return cache.checkGather(launch); }};
    }
    const int block = row.kernel == "block" ? std::min(diffusionBlock, cache.shortest()) : 1;
    const int queries = row.kernel == "prefill" ? newTokens : block;
    return {{[] {}, [=, &cache](int layer, CacheObserver& observer) { cache.attend(queries, block, observer, layer); }},
            [=, &cache](const Launcher& launch) { return cache.checkAttention(queries, block, launch); }};
}

// Adds the row, or says why not.
void measureRow(Backend& backend, ColdTimer& timer, BenchCache& cache, int lane, BenchRow row, BenchResults& results) {
    cache.scratch().release();
    const CheckedCall checked = callFor(cache, row);
    bool measured = timer.measure(checked.call, lane, row);
    row.scratchBytes = cache.scratch().heldBytes();
    row.relativeError = checked.check([&](const std::function<void()>& work) {
        if (!measured || !row.graph) return work();
        measured = static_cast<bool>(runAsGraph(backend, work));
    });
    if (measured) return results.rows.push_back(std::move(row));
    results.note(std::format("No graph can hold the {} of {}, which waits for the host.", row.kernel, row.format));
}

}  // namespace

BenchResults benchLayer(const BenchRequest& request, std::span<const Format> formats, Job& job) {
    ModelDescription model = describeShapeOrModel(request.heads, request.layers, request.model, job);
    for (LayerDescription& each : model.layers) {
        each.window = request.window > 0 ? request.window : each.window;
        each.isLatent |= request.isLatent;
    }
    const int largestBatch = std::ranges::max(request.batches);
    const int largestContext = std::ranges::max(request.contexts);
    const int rows = std::min(largestBatch * largestContext, std::max(mostNewTokens, largestBatch * diffusionBlock));

    const Device device = openDevice(request.device);
    Backend& backend = *device.backend;
    const auto planFor = [&](const Format& format, int batch, int ctx) {
        return planCache(layersToTime(shapeCache(format, model.layers, model.type, request.device.pageTokens, ctx)),
                         {batch, ctx, ctx, rows});
    };
    double poolBytes = 0;
    double scratchBytes = 0;
    LayerDescription layer;
    for (const Format& format : formats) {
        const CachePlan plan = planFor(format, largestBatch, largestContext);
        poolBytes = std::max(poolBytes, static_cast<double>(plan.bytes()));
        scratchBytes = std::max(scratchBytes, Workspace::bytesFor(plan));
        layer = plan.shape.layers.front().shape;
    }
    const double largestRead = poolBytes / benchLayers + 8.0 * rows * layer.kvHeads * layer.headDim;
    requireMemory(backend,
                  {{"the cache", poolBytes + scratchBytes},
                   {"activations", BenchActivations::bytesFor(layer, rows) + SeededTokens::bytesFor(largestContext)},
                   {"the read ceiling", largestRead + static_cast<double>(ColdTimer::evictionBytes(backend))}},
                  benchMemoryAdvice);

    const BenchActivations activations(backend, layer, device.compute, rows);
    ColdTimer timer(backend, static_cast<size_t>(largestRead), job.trace());
    BenchResults results = resultsOn(device, request);
    results.window = layer.window;
    const bool graphs = request.graphs && hasGraphs(backend);
    if (request.graphs && !graphs) results.note("This device has no graphs, so --graphs adds no rows.");
    const auto total =
        static_cast<double>(request.batches.size() * request.contexts.size() * formats.size() * request.kernels.size());
    double done = 0;
    job.beginActivity("Timing kernels");
    sweep(request, formats.size(), results, [&](int batch, int ctx, int lane) {
        BenchCache cache(backend, planFor(formats[lane], batch, ctx), activations, request.ragged);
        for (const std::string& kernel : request.kernels) {
            job.advance(done++ / total);
            BenchRow row{kernel, formats[lane].name, {layer.queryHeads, layer.kvHeads, layer.headDim}, batch, ctx};
            measureRow(backend, timer, cache, lane, row, results);
            row.graph = true;
            if (graphs) measureRow(backend, timer, cache, lane, row, results);
        }
    });
    return results;
}

}  // namespace kvscope
