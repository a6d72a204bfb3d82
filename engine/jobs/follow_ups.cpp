#include "engine/jobs/follow_ups.h"

#include <algorithm>
#include <format>

#include "engine/catalog/cached_models.h"
#include "engine/catalog/hub_settings.h"
#include "engine/jobs/bench.h"
#include "engine/jobs/calibration.h"
#include "engine/jobs/compare.h"
#include "engine/jobs/corpus.h"
#include "engine/jobs/error_probe.h"
#include "engine/jobs/generate.h"
#include "engine/jobs/model_hash.h"
#include "engine/jobs/run_description.h"
#include "engine/jobs/window_walk.h"
#include "engine/records/token_text.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// By Ending.
constexpr std::array replyEndings{
    "not run", "the model ended it", "the token limit was reached", "its logits were not finite", "its pool was full",
    "stopped"};

[[noreturn]] void refuseOtherModel(const std::string& model) {
    throw InputError("The model at {} is not the one that this run measured. Repeat the run with it.", model);
}

ModelSource sourceAtHand(const std::string& model) {
    if (isAtHand(model)) return {model, {}};
    throw InputError("The model {} is not on this machine, and this needs it. Run a comparison with it first.", model);
}

// No value of the run's own model passes its channel's peak by more than another device's rounding explains.
bool keepsWithinPeaks(const HeadTensor& keys, std::span<const float> peaks) {
    if (std::ssize(peaks) != keys.channels()) return true;
    const float slack = 0.1F * std::ranges::max(peaks);
    for (size_t index = 0; index < keys.originals.size(); ++index) {
        const float value = std::abs(keys.originals[index]);
        if (std::isfinite(value) && value > peaks[index % peaks.size()] + slack) return false;
    }
    return true;
}

// Long contexts where they take seconds, and no more than fits the device.
void chooseSweepSizes(BenchRequest& request) {
    const Device device = openDevice(request.device);
    const bool isGpu = device.backend->info().copiesWeights;
    if (request.batches.empty()) request.batches = isGpu ? std::vector{1, 8, 32} : std::vector{1, 4};
    if (!request.contexts.empty()) return;
    // Two layers, the read ceiling and scratch pages, at up to four bytes a value.
    const double bytesPerToken =
        4.0 * 4 * sideCount * request.heads[1] * request.heads[2] * std::ranges::max(request.batches);
    const double longest =
        std::min(isGpu ? 131072.0 : 8192.0, static_cast<double>(device.backend->freeBytes()) / bytesPerToken);
    request.contexts = {128};
    while (4 * request.contexts.back() <= longest) request.contexts.push_back(4 * request.contexts.back());
}

}  // namespace

CompareRequest repeatable(const EarlierRun& run) {
    CompareRequest request = run.request;
    for (std::string* path : {&request.reference, &request.textPath, &request.tokensPath}) *path = expandHome(*path);
    for (std::string& format : request.formats) format = expandHome(format);
    return request;
}

void requireWeightsOf(const CompareRequest& request) {
    if (request.modelHash.empty()) return;
    ModelSource source = sourceAtHand(request.model);
    source.fetch(ModelPart::Config);
    if (modelHashOf(*openTensorStock(source.fetch(ModelPart::Weights))) != request.modelHash)
        refuseOtherModel(request.model);
}

void requireModelOf(const EarlierRun& run) {
    const ModelDescription model = readModelDescription(sourceAtHand(run.request.model).fetch(ModelPart::Config));
    if (layerInfosOf(model) != run.layers) refuseOtherModel(run.request.model);
    requireWeightsOf(run.request);
}

void calibrateAsIn(const EarlierRun& run, std::span<const int32_t> otherwise, const ModelSetup& setup, Model& model,
                   Job& job) {
    setup.requireKnown(run.firstWindow, "the run");
    calibrateIfAsked(setup, model, run.firstWindow.empty() ? otherwise : run.firstWindow, job);
}

void followUp(const TensorRequest& request, Job& job) {
    requireModelOf(request.run);
    const CompareRequest run = repeatable(request.run);
    ModelSetup setup(job, run.model, parseLanes(run.reference, run.formats), run.device);
    setup.requireKnown(request.tokens, "the run");
    const PassPlan allLanes = planComparison(run, setup);
    const PassPlan reference = planPass(setup.description(), {allLanes.lanes.front().shape}, windowDemand(run.ctx),
                                        allLanes.compute, setup.backend().info());
    setup.requireRoomFor(reference, ErrorProbe::bytesFor(allLanes), "Free some memory, or use the machine of the run.");
    Model model = setup.loadModel();
    calibrateAsIn(request.run, request.tokens, setup, model, job);
    ForwardPass pass(setup.backend(), model, reference);
    job.beginActivity("Reading the window again");
    const Sequence sequence = walkWindow(pass, request.tokens, {}, job, {});

    ErrorProbe probe(setup.backend(), model, allLanes, pass);
    probe.beginWindow(request.window);
    for (int lane = 0; lane < allLanes.laneCount(); ++lane) {
        const auto tensors = probe.tensorsOf(sequence, lane, request.layer, request.head, request.position);
        if (lane == 0 && !keepsWithinPeaks(tensors[Keys], request.keyPeaks)) refuseOtherModel(run.model);
        for (const HeadTensor& tensor : tensors) job.send(tensor);
        job.advance(1);
    }
}

void followUp(const PromptRequest& request, Job& job) {
    requireModelOf(request.run);
    if (request.prompt.empty()) throw InputError("The prompt is empty. Type the text to continue.");
    const CompareRequest run = repeatable(request.run);
    GenerateRequest asked;
    asked.model = run.model;
    asked.prompts = {request.prompt};
    asked.formats = run.formats;
    asked.reference = run.reference;
    asked.maxTokens = request.maxTokens;
    asked.keepsPrefixes = true;
    asked.device = run.device;
    const Generations made = generate(asked, job);

    PromptReplies replies{request.prompt, made.lanes.front().replies.front().promptTokens, made.device, {}};
    for (const Generation& lane : made.lanes) {
        const Reply& reply = lane.replies.front();
        replies.lanes.push_back({.tokens = reply.tokens,
                                 .pieces = wholeCharacters(reply.tokenBytes),
                                 .ending = replyEndings.at(static_cast<size_t>(reply.ending)),
                                 .codedTokens = reply.codedTokens,
                                 .pages = reply.pages});
    }
    if (!made.stopped || !replies.lanes.front().tokens.empty()) job.send(replies);
    if (made.stopped) throw Stopped();
}

void followUp(const SweepRequest& request, Job& job) {
    const CompareRequest run = repeatable(request.run);
    const LayerInfo layer = std::ranges::min(
        request.run.layers, {}, [](const LayerInfo& each) { return std::pair(!each.ownsCache(), each.window > 0); });
    BenchRequest asked;
    asked.heads = {layer.queryHeads, layer.kvHeads, layer.headDim};
    asked.layers = static_cast<int>(request.run.layers.size());
    asked.window = layer.window;
    asked.isLatent = layer.isLatent;
    asked.batches = request.batches;
    asked.contexts = request.contexts;
    asked.formats = run.formats;
    asked.formats.insert(asked.formats.begin(), run.reference);
    asked.device = run.device;
    chooseSweepSizes(asked);
    const BenchResults measured = bench(asked, job);

    DecodeSweep sweep{{measured.device, measured.timer, measured.compute, {}}, {}, measured.notes};
    for (const BenchRow& row : measured.rows) {
        if (!row.passed() || !std::isfinite(row.microseconds)) {
            sweep.notes.push_back(std::format("{} at batch {} and context {} failed its check and is left out.",
                                              row.format, row.batch, row.ctx));
            continue;
        }
        const double ceiling = std::isfinite(row.ceilingMicroseconds) ? row.ceilingMicroseconds : 0;
        // A format that is named twice is timed once.
        for (int lane = 0; lane < std::ssize(asked.formats); ++lane) {
            if (asked.formats[lane] == row.format)
                sweep.points.push_back({lane, row.batch, row.ctx, row.microseconds, row.bytes, ceiling});
        }
    }
    job.send(sweep);
    // Throws Stopped if that is what cut the sweep short.
    job.advance(1);
    if (measured.partial()) throw std::runtime_error(measured.cutShortBy);
}

}  // namespace kvscope
