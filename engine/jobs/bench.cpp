#include "engine/jobs/bench.h"

#include <algorithm>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/bench_timer.h"
#include "engine/jobs/model_setup.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// Prefill and store take each sequence's last tokens, up to this many over the batch.
constexpr int mostNewTokens = 8192;
constexpr int diffusionBlock = 32;
constexpr size_t layersOfAShape = 32;
constexpr int mostHeads = 1024;
constexpr double mostTokens = 1 << 30;

std::vector<LayerDescription> layersToBench(const BenchRequest& request, Job& job) {
    if (request.heads.empty()) {
        ModelSource source(request.model, job.downloadProgress());
        return readModelDescription(source.fetch(ModelPart::Config)).layers;
    }
    const std::vector<int>& heads = request.heads;
    if (heads.size() != 3 || heads[0] % heads[1] != 0 || heads[0] > mostHeads) {
        throw InputError(
            "--heads takes Q,KV,DIM, such as 32,8,128: at most {} query heads, a number of KV heads that divides them, "
            "and the head size.",
            mostHeads);
    }
    return std::vector(layersOfAShape,
                       LayerDescription{.queryHeads = heads[0], .kvHeads = heads[1], .headDim = heads[2]});
}

void measureKernel(ColdTimer& timer, BenchCache& cache, BenchRow& row) {
    const int newTokens = std::clamp(mostNewTokens / row.batch, 1, cache.shortest());
    row.relativeError = NAN;
    if (row.kernel == "store") {
        timer.measure(
            {[&] { cache.cut(newTokens); }, [&](int layer, CacheObserver& observer) { cache.store(observer, layer); }},
            row);
        return cache.refill();
    }
    if (row.kernel == "gather") {
        cache.chooseGathered(newTokens);
        return timer.measure({[] {}, [&](int layer, CacheObserver& observer) { cache.gather(observer, layer); }}, row);
    }
    const int block = row.kernel == "block" ? std::min(diffusionBlock, cache.shortest()) : 1;
    const int queries = row.kernel == "prefill" ? newTokens : block;
    timer.measure({[] {}, [&](int layer, CacheObserver& observer) { cache.attend(queries, block, observer, layer); }},
                  row);
    row.relativeError = cache.relativeError(queries);
}

}  // namespace

BenchResults bench(const BenchRequest& request, Job& job) {
    const std::vector<Format> formats = parseFormats(request.formats);
    std::vector<LayerDescription> layers = layersToBench(request, job);
    for (LayerDescription& each : layers) each.window = request.window > 0 ? request.window : each.window;
    const int pageTokens = request.device.pageTokens;
    const int largestBatch = std::ranges::max(request.batches);
    const int largestContext = std::ranges::max(request.contexts);
    const double tokens = static_cast<double>(largestBatch) * roundUp(largestContext, largestPageTokens);
    constexpr std::string_view advice = "Use a smaller --batch or --ctx.";
    if (tokens > mostTokens)
        throw InputError("{} tokens are more than the limit of {}. {}", tokens, mostTokens, advice);
    const int rows = std::min(largestBatch * largestContext, std::max(mostNewTokens, largestBatch * diffusionBlock));

    const Device device = openDevice(request.device);
    Backend& backend = *device.backend;
    // A format that leaves some layers unquantized is timed on one that it quantizes.
    const auto planFor = [&](const Format& format, int batch, int ctx) {
        const CacheShape shape = shapeCache(format, layers, device.compute, pageTokens, ctx);
        const auto smallest = std::ranges::min_element(shape.layers, {}, [](const CacheLayer& each) {
            return std::pair(each.shape.window > 0, bitsOf(each.codes.sides[Keys].quantizer.element) +
                                                        bitsOf(each.codes.sides[Values].quantizer.element));
        });
        CacheShape pair = shape.only(static_cast<int>(smallest - shape.layers.begin()));
        pair.layers.push_back(pair.layers.front());
        if (pair.layers.back().rawIndex >= 0) ++pair.layers.back().rawIndex;
        return planCache(pair, {batch, ctx, ctx, rows});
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
                   {"activations", BenchActivations::bytesFor(layer, rows)},
                   {"the read ceiling", largestRead + static_cast<double>(ColdTimer::evictionBytes(backend))}},
                  advice);

    const BenchActivations activations(backend, layer, device.compute, rows);
    ColdTimer timer(backend, static_cast<size_t>(largestRead));
    BenchResults results{backend.info().name, backend.info().timer, device.computeName(), pageTokens, device.notes, {}};
    const auto total =
        static_cast<double>(request.batches.size() * request.contexts.size() * formats.size() * request.kernels.size());
    job.beginActivity("Timing kernels");
    for (const int batch : request.batches) {
        for (const int ctx : request.contexts) {
            for (const Format& format : formats) {
                BenchCache cache(backend, planFor(format, batch, ctx), activations, request.ragged);
                for (const std::string& kernel : request.kernels) {
                    job.advance(static_cast<double>(results.rows.size()) / total);
                    results.rows.push_back(
                        {kernel, format.name, {layer.queryHeads, layer.kvHeads, layer.headDim}, batch, ctx});
                    measureKernel(timer, cache, results.rows.back());
                }
            }
        }
    }
    return results;
}

}  // namespace kvscope
