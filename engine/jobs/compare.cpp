#include "engine/jobs/compare.h"

#include <algorithm>
#include <format>

#include "engine/jobs/corpus.h"
#include "engine/jobs/noise_floor.h"
#include "engine/jobs/window_runner.h"
#include "engine/records/lane_wording.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// A path says where the user keeps things, which a run that is sent to others should not.
std::string modelLabel(const std::string& model) {
    namespace fs = std::filesystem;
    std::error_code notAPath;
    fs::path folder = fs::canonical(
        fs::is_regular_file(model, notAPath) ? fs::absolute(model).parent_path() : fs::path(model), notAPath);
    if (notAPath) return model;
    // The hub cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    if (folder.parent_path().filename() == "snapshots") folder = folder.parent_path().parent_path();
    return folder.filename().string();
}

SideInfo describeSide(const CacheLayer& layer, Side side) {
    return {bitsOf(layer.codes.sides[side].quantizer.element), layer.hasScales(side),
            layer.format.sides[side].elementOfModel};
}

SideInfo overLayers(std::span<const SideInfos> layers, Side side) {
    SideInfo all = layers.front()[side];
    for (const SideInfos& layer : layers) {
        const SideInfo& own = layer[side];
        if (own.skipped) continue;
        all = all.skipped ? own : SideInfo{all.codeBits == own.codeBits ? own.codeBits : 0, all.scaled || own.scaled};
    }
    return all;
}

LaneInfo describeLane(const std::string& name, const CacheShape& shape, int ctx) {
    LaneInfo lane{.name = name,
                  .sides = {},
                  .pageTokens = shape.paging.pageTokens,
                  .unpaged = shape.paging.unpaged,
                  .residualTokens = residualTokens(shape, ctx)};
    double values = 0;
    for (const CacheLayer& layer : shape.layers) {
        lane.layers.push_back({describeSide(layer, Keys), describeSide(layer, Values)});
        const int width = layer.shape.kvHeads * layer.shape.headDim;
        lane.bitsPerValue += bitsPerValue(layer.format, layer.shape.headDim) * width;
        values += width;
    }
    lane.bitsPerValue /= values;
    lane.sides = {overLayers(lane.layers, Keys), overLayers(lane.layers, Values)};
    if (const Preset* preset = presetOf(name)) {
        lane.about = preset->about;
        lane.flag = preset->flag;
    }
    return lane;
}

bool outgrowsItsEngine(const Format& format, const CacheShape& shape, const ModelDescription& model, int ctx) {
    const CacheShape own = shapeCache(format, model.layers, model.type, shape.paging.pageTokens, ctx);
    const CacheDemand held{.longestSequence = ctx};
    return planCache(shape, held).bytes() > planCache(own, held).bytes();
}

RunStart describeRun(const CompareRequest& request, const ModelSetup& setup, const Corpus& corpus,
                     const PassPlan& plan) {
    const int ctx = plan.longestSequence();
    const ModelDescription& model = setup.description();
    RunStart start;
    start.version = KVSCOPE_VERSION;
    start.model = modelLabel(request.model);
    start.family = model.family;
    start.text = corpus.name();
    for (const LayerDescription& layer : model.layers) {
        start.layers.push_back({layer.queryHeads, layer.kvHeads, layer.headDim, layer.window});
    }
    for (const CachePlan& lane : plan.lanes) {
        start.lanes.push_back(describeLane(setup.formats()[start.lanes.size()].name, lane.shape, ctx));
    }
    start.ctx = ctx;
    start.windows = corpus.windows();
    start.pageTokens = request.device.pageTokens;
    start.positionsPerBin = Inspector::positionsPerBinFor(ctx);
    start.attentionSamples = ErrorProbe::samplesFor(ctx);
    start.device = setup.backend().info().name;
    start.compute = setup.device().computeName();
    start.timer = setup.backend().info().timer;
    start.notes = setup.device().notes;
    if (quantizes(plan.lanes.front().shape)) {
        start.notes.emplace_back(
            "The reference is itself quantized, so KL is not the loss against the unquantized model.");
    }
    std::vector<std::string> widened;
    for (size_t lane = 0; lane < plan.lanes.size(); ++lane) {
        const Format& format = setup.formats()[lane];
        if (outgrowsItsEngine(format, plan.lanes[lane].shape, model, ctx)) widened.push_back(format.name);
    }
    if (!widened.empty()) {
        start.notes.push_back(std::format(
            "An all-f32 run makes the model's type f32 too, so these take more memory than in their engines: {}.",
            joined(widened, ", ")));
    }
    if (ctx > model.trainedPositions) {
        start.notes.push_back(
            std::format("The model is made for {} tokens of context; at {} even the reference may be poor.",
                        model.trainedPositions, ctx));
    }
    if (request.windows > corpus.windows()) {
        start.notes.push_back(
            std::format("The text holds only {} of the {} windows asked for.", corpus.windows(), request.windows));
    }
    return start;
}

void runComparison(const CompareRequest& request, Job& job, std::optional<Stopwatch>& sinceStart) {
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const ModelDescription& description = setup.description();
    const int ctx = request.ctx > 0 ? request.ctx : std::clamp(description.trainedPositions, smallestCtx, defaultCtx);
    const PassPlan plan = setup.plan({.longestSequence = ctx, .longestPrompt = firstScored(ctx)});
    setup.requireRoomFor(
        plan, Inspector::bytesFor(plan, description) + noiseFloorBytes(plan, description, setup.backend().info()),
        "Use a smaller --ctx or fewer formats.");
    const Corpus corpus(request, ctx, setup);
    const Model model = setup.loadModel();
    WindowRunner runner(setup.backend(), model, plan, request.chunk, corpus.windows(), job);

    job.send(describeRun(request, setup, corpus, plan));
    if (Trace* trace = job.trace())
        std::ranges::transform(setup.formats(), std::back_inserter(trace->lanes), &Format::name);
    sinceStart.emplace();
    try {
        for (int window = 0; window < corpus.windows() && !runner.referenceFailed(); ++window) {
            runner.run(window, corpus.window(window));
        }
    } catch (const Stopped&) {
        runner.reportLayers();
        throw;
    }
    if (!runner.referenceFailed()) return;
    runner.reportLayers();
    throw std::runtime_error(failedReferenceText(setup.formats().front().name));
}

}  // namespace

RunEnd compare(const CompareRequest& request, Job& job) {
    std::optional<Stopwatch> sinceStart;
    RunEnd end;
    try {
        runComparison(request, job, sinceStart);
    } catch (const Stopped&) {
        end.outcome = Outcome::Stopped;
    } catch (const std::bad_alloc&) {
        end = {Outcome::Failed, "Out of memory. Use a smaller --ctx or fewer formats."};
    } catch (const InputError& error) {
        end = {sinceStart ? Outcome::Failed : Outcome::Refused, error.what()};
    } catch (const std::exception& error) {
        end = {Outcome::Failed, error.what()};
    }
    end.seconds = sinceStart ? sinceStart->seconds() : 0;
    job.send(end);
    return end;
}

}  // namespace kvscope
