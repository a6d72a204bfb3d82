#include "engine/jobs/estimate.h"

#include <algorithm>
#include <format>
#include <map>

#include "engine/catalog/cached_models.h"
#include "engine/jobs/bench_timer.h"
#include "engine/jobs/compare.h"
#include "engine/jobs/corpus.h"
#include "engine/jobs/error_probe.h"
#include "engine/jobs/noise_floor.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr int timedRepeats = 3;
constexpr int widestTimedMatrix = 4096;

double secondsOf(Backend& backend, const std::function<void()>& work) {
    work();
    return timeWall(backend, work, timedRepeats).median() / 1e6;
}

// Small numbers that differ, so that no kernel takes a short cut.
std::vector<std::byte> sampleValues(Scalar type, size_t count) {
    std::vector<std::byte> bytes(count * bytesOf(type));
    for (size_t index = 0; index < count; ++index)
        storeScalar(type, bytes.data(), index, static_cast<float>(index * 37 % 101) / 101 - 0.5F);
    return bytes;
}

DeviceRows sampleRows(Backend& backend, Scalar type, int count, int width) {
    DeviceRows rows(backend, type, count, width);
    const std::vector<std::byte> values = sampleValues(type, static_cast<size_t>(count) * width);
    backend.upload(rows.view(count, width).data, values.data(), values.size());
    return rows;
}

// For one weight and one row, in a product of so many rows.
double secondsPerWeight(Backend& backend, const ModelDescription& model, Scalar compute, int rows) {
    const int inputs = std::min(model.hiddenSize, widestTimedMatrix);
    const int outputs = std::min(model.intermediateSize, widestTimedMatrix);
    const std::vector<std::byte> weights = sampleValues(Scalar::Bf16, static_cast<size_t>(inputs) * outputs);
    const auto matrix =
        backend.loadMatrix(std::array{HostMatrix(HostTensor{weights.data(), Scalar::Bf16, outputs, inputs})}, {});
    const DeviceRows in = sampleRows(backend, compute, rows, inputs);
    const DeviceRows out(backend, compute, rows, outputs);
    const double seconds =
        secondsOf(backend, [&] { backend.project(in.view(rows, inputs), *matrix, out.view(rows, outputs)); });
    return seconds / rows / inputs / outputs;
}

// For one lane and position.
double secondsPerScore(Backend& backend, const ModelDescription& model) {
    const int positions = std::max(4, backend.info().preferredRows / 256);
    const DeviceRows logits = sampleRows(backend, Scalar::F32, 2 * positions, model.vocabularySize);
    const DeviceArray<int32_t> targets(backend, positions);
    const DeviceArray<TokenScore> scores(backend, 2 * static_cast<size_t>(positions));
    const Rows rows = logits.view(2 * positions, model.vocabularySize);
    return secondsOf(backend, [&] { backend.score(rows, 2, targets.data(), scores.data()); }) / rows.count;
}

// One layer of one lane over a window. Storing grows with the context, and attention with its square.
double secondsInLayer(Backend& backend, CacheShape shape, const PassPlan& plan) {
    const int ctx = plan.longestSequence();
    const int tokens = std::min(ctx, backend.info().copiesWeights ? 4096 : 256);
    const LayerDescription layer = shape.layers.front().shape;
    Workspace workspace(backend);
    KvCache cache(backend, planCache(std::move(shape), {1, tokens, firstScored(tokens), tokens}), workspace, {});
    const int queryWidth = layer.queryHeads * layer.headDim;
    const DeviceRows room = sampleRows(backend, plan.compute, 2 * tokens, queryWidth);
    const Rows queries = room.view(tokens, queryWidth);
    const Rows side = queries.columns(0, layer.kvHeads * layer.headDim);
    const auto secondsWith = [&](int outputs) {
        return secondsOf(backend, [&] {
            CacheObserver unobserved;
            cache.reset();
            cache.beginStep(std::array{windowFeed(cache.open(), tokens, tokens)});
            cache.runLayer(0, {{side, side}, queries, queries.slice(tokens, outputs), {}}, unobserved);
            cache.endStep();
        });
    };
    const double storing = secondsWith(0);
    const double attending = std::max(0.0, secondsWith(tokens) - storing);
    const double times = static_cast<double>(ctx) / tokens;
    const double seen = layer.window > 0 ? std::min(1.0, 2.0 * layer.window / ctx) : 1;
    // The statistics store the tokens again, read them back and tally them, and attend for a sample of the queries.
    constexpr double storesWithStatistics = 5;
    const double sampled = 1 + 1.5 * ErrorProbe::samplesFor(ctx) / ctx;
    return storesWithStatistics * storing * times + attending * times * times * seen * sampled;
}

// One layer of each size and window is timed, from the middle on, since a format may skip the first.
double secondsInCache(Backend& backend, const CacheShape& lane, const PassPlan& plan) {
    std::map<std::array<int, 3>, double> timed;
    double seconds = 0;
    const auto count = static_cast<int>(lane.layers.size());
    for (int index = 0; index < count; ++index) {
        const int layer = (index + count / 2) % count;
        const LayerDescription& shape = lane.layers[layer].shape;
        if (shape.isRecurrent()) continue;
        const auto [entry, isNew] = timed.try_emplace({shape.kvHeads, shape.headDim, shape.window});
        if (isNew) entry->second = secondsInLayer(backend, lane.only(shape.ownsCache() ? layer : shape.kvSource), plan);
        seconds += entry->second;
    }
    return seconds;
}

double secondsOfRun(const ModelSetup& setup, const PassPlan& plan, int chunk, int windows, Job& job) {
    Backend& backend = setup.backend();
    const ModelDescription& model = setup.description();
    const int ctx = plan.longestSequence();
    const double head = static_cast<double>(model.hiddenSize) * model.vocabularySize;
    const auto body = static_cast<double>(activeLayerParameters(model));
    const auto perWeight = [&](int tokens) {
        return secondsPerWeight(backend, model, plan.compute,
                                std::min(plan.laneCount() * tokens, backend.info().preferredRows));
    };
    const double inPrompt = perWeight(plan.stepTokens);
    const double whenScored = chunk > 0 && chunk < plan.stepTokens ? perWeight(chunk) : inPrompt;
    const int rowsPerScored = model.diffusionBlock > 0 ? 1 + draftsPerBlock : 1;
    const double perScored = (rowsPerScored * body + head) * whenScored + secondsPerScore(backend, model);
    double window = plan.laneCount() * (firstScored(ctx) * body * inPrompt + scoredCount(ctx) * perScored);
    for (const CachePlan& lane : plan.lanes) {
        job.advance(static_cast<double>(&lane - plan.lanes.data()) / plan.laneCount());
        window += secondsInCache(backend, lane.shape, plan);
    }
    const double noiseFloor = 2.0 * noiseSampleTokens(ctx) * (body + head / 2) * inPrompt;
    return windows * window + noiseFloor;
}

}  // namespace

DeviceList listDevices() {
    DeviceList list;
    for (const char* option : {"cuda", "cpu"}) {
        FoundDevice& found = list.devices.emplace_back();
        found.option = option;
        try {
            const std::unique_ptr<Backend> backend = openBackend(option, 0);
            found.freeBytes = static_cast<int64_t>(backend->freeBytes());
            found.name = backend->info().name;
            found.hasBf16 = backend->info().hasBf16;
        } catch (const std::bad_alloc&) {
            found.problem = "it has too little free memory";
        } catch (const std::exception& error) {
            found.problem = error.what();
        }
    }
    return list;
}

RunEstimate estimateComparison(const CompareRequest& request, Job& job) {
    if (ModelSource source(request.model, job.downloadProgress()); source.isGguf() && !isAtHand(request.model)) {
        const ModelDescription model = source.outline();
        const auto bytes = static_cast<double>(model.bytesOfWeights(parameterCount(model, model.layers)));
        throw std::runtime_error(
            std::format("It needs the GGUF file, about {}, which Run downloads.", formatBytes(bytes)));
    }
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const ModelDescription& model = setup.description();
    const PassPlan plan = planComparison(request, setup);
    RunEstimate estimate;
    estimate.device = setup.backend().info().name;
    estimate.ctx = plan.longestSequence();
    estimate.windows = Corpus(request, estimate.ctx, setup).windows();
    estimate.needs = setup.needsOf(plan, statisticsBytesOf(plan, setup));
    for (const MemoryNeed& need : estimate.needs) estimate.neededBytes += need.bytes;
    estimate.freeBytes = static_cast<double>(setup.backend().freeBytes());
    if (!isAtHand(request.model))
        estimate.downloadBytes = static_cast<double>(model.bytesOfWeights(parameterCount(model, model.layers)));
    if (estimate.neededBytes > estimate.freeBytes) return estimate;
    job.beginActivity("Timing this device");
    estimate.seconds = secondsOfRun(setup, plan, request.chunk, estimate.windows, job);
    estimate.basis = std::format(
        "An estimate: one matrix product and one layer of each cache were timed on {} and scaled "
        "up. Downloading and loading the model come on top.",
        estimate.device);
    return estimate;
}

}  // namespace kvscope
