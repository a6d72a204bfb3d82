#include "engine/jobs/bench.h"

#include <algorithm>

#include "engine/jobs/bench_cache.h"
#include "engine/jobs/kernel_profile.h"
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
constexpr int samplesPerRound = 5;
constexpr size_t mostSamples = 40;
constexpr double secondsPerMeasurement = 0.25;
constexpr size_t evictionFactor = 4;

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

// Times calls with the device's caches cold, by reading other memory before each.
class ColdTimer {
public:
    ColdTimer(Backend& backend, size_t largestRead)
        : m_backend(backend),
          m_evictionBytes(evictionBytes(backend)),
          m_largestRead(largestRead),
          m_memory(backend.allocate(m_evictionBytes + largestRead)) {
        // Untouched pages of a CPU all map to one page of zeros, which would be read from the cache.
        const std::vector<std::byte> filler(size_t{16} << 20, std::byte{0x5a});
        const size_t bytes = m_evictionBytes + largestRead;
        for (size_t at = 0; at < bytes; at += filler.size()) {
            backend.upload(m_memory.get() + at, filler.data(), std::min(filler.size(), bytes - at));
        }
    }

    static size_t evictionBytes(const Backend& backend) {
        return roundUp<size_t>(evictionFactor * backend.info().cacheBytes, 1 << 20);
    }

    // Fills in the row's cost and times. The call and its ceiling take turns, so that both meet the same conditions.
    void measure(const std::function<void()>& prepare, const std::function<void(CacheObserver&)>& call, BenchRow& row) {
        CostCounter cost;
        prepare();
        call(cost);
        row.bytes = cost.total.bytes;
        row.operations = cost.total.operations;
        const size_t ceilingBytes = std::min(static_cast<size_t>(row.bytes), m_largestRead) / chunkBytes * chunkBytes;
        const auto readCeiling = [&] { m_backend.readThrough(m_memory.get() + m_evictionBytes, ceilingBytes); };
        std::array<std::vector<double>, 2> microseconds;
        const Stopwatch stopwatch;
        do {
            for (int sample = 0; sample < samplesPerRound; ++sample) {
                prepare();
                timeCold([&] { call(cost); });
                timeCold(readCeiling);
            }
            size_t turn = 0;
            for (const double nanoseconds : m_backend.takeSectionTimes()) {
                if (std::isnan(nanoseconds)) {
                    throw std::runtime_error("CUPTI gave no kernel times. Close any other profiler and try again.");
                }
                microseconds[turn++ % 2].push_back(nanoseconds / 1000);
            }
        } while (microseconds[0].size() < mostSamples && stopwatch.seconds() < secondsPerMeasurement);

        for (std::vector<double>& times : microseconds) std::ranges::sort(times);
        const size_t samples = microseconds[0].size();
        row.samples = static_cast<int>(samples);
        row.microseconds = microseconds[0][samples / 2];
        row.spread = (microseconds[0][samples * 3 / 4] - microseconds[0][samples / 4]) / row.microseconds;
        row.ceilingMicroseconds = microseconds[1][samples / 2];
    }

private:
    void timeCold(const std::function<void()>& call) {
        m_backend.readThrough(m_memory.get(), m_evictionBytes);
        m_backend.beginSection();
        call();
        m_backend.endSection();
    }

    Backend& m_backend;
    size_t m_evictionBytes;
    size_t m_largestRead;
    Buffer m_memory;
};

void measureKernel(ColdTimer& timer, BenchCache& cache, BenchRow& row) {
    const int newTokens = std::clamp(mostNewTokens / row.batch, 1, row.ctx);
    if (row.kernel == "store") {
        timer.measure([&] { cache.cut(newTokens); }, [&](CacheObserver& observer) { cache.store(observer); }, row);
        row.relativeError = NAN;
        return;
    }
    const int block = row.kernel == "block" ? std::min(diffusionBlock, row.ctx) : 1;
    const int queries = row.kernel == "prefill" ? newTokens : block;
    timer.measure([] {}, [&](CacheObserver& observer) { cache.attend(queries, block, observer); }, row);
    row.relativeError = cache.relativeError(queries);
}

}  // namespace

BenchResults bench(const BenchRequest& request, Job& job) {
    const std::vector<Format> formats = parseFormats(request.formats);
    const std::vector<LayerDescription> layers = layersToBench(request, job);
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
        return planCache(shape.only(static_cast<int>(smallest - shape.layers.begin())), {batch, ctx, ctx, rows});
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
    const double largestRead = poolBytes + 8.0 * rows * layer.kvHeads * layer.headDim;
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
                BenchCache cache(backend, planFor(format, batch, ctx), activations);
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
