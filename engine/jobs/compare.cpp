#include "engine/jobs/compare.h"

#include <algorithm>
#include <deque>
#include <format>

#include "engine/jobs/calibration.h"
#include "engine/jobs/follow_ups.h"
#include "engine/jobs/noise_floor.h"
#include "engine/jobs/run_description.h"
#include "engine/jobs/window_runner.h"
#include "engine/jobs/window_step.h"
#include "engine/records/lane_wording.h"
#include "engine/records/shard_merge.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

PassPlan planWithRoom(const CompareRequest& request, ModelSetup& setup) {
    PassPlan plan = planComparison(request, setup);
    setup.requireRoomFor(plan, statisticsBytesOf(plan, setup), "Use a smaller --ctx or fewer formats.");
    return plan;
}

Range windowsOfShard(const Shard& shard, const Corpus& corpus) {
    if (shard.count > corpus.windows()) {
        throw InputError("{} shards need as many windows, and this run has {}. Use fewer shards or a longer text.",
                         shard.count, corpus.windows());
    }
    return {shard.firstWindow(corpus.windows()), shard.endWindow(corpus.windows())};
}

void scoreWindows(WindowRunner& runner, const std::string& reference) {
    try {
        for (int window = runner.windows().begin; window < runner.windows().end && !runner.referenceFailed(); ++window)
            runner.run(window);
    } catch (const Stopped&) {
        runner.reportOnStop();
        throw;
    }
    if (!runner.referenceFailed()) return;
    runner.reportLayers();
    throw std::runtime_error(failedReferenceText(reference));
}

bool scoredTheSameText(const RunResults& shard, const Corpus& corpus) {
    return shard.start.value().windows == corpus.windows() &&
           std::ranges::all_of(shard.tokens,
                               [&](const WindowTokens& own) { return own.tokens == corpus.window(own.window); });
}

// Whether the worker did its part. If not, the run gets a note.
bool takeOverShard(ShardWorker& worker, const std::string& gpu, const Corpus& corpus, const std::string& device,
                   Job& job) {
    job.beginActivity("Waiting for GPU " + gpu);
    RunResults shard;
    const RunEnd end = outcomeOf([&] {
        shard = worker.finish(job);
        if (!scoredTheSameText(shard, corpus)) throw std::runtime_error("The text changed meanwhile.");
    });
    if (end.outcome == Outcome::Stopped) throw Stopped();
    if (end.outcome != Outcome::Finished) {
        job.send(RunNote{std::format("GPU {} failed, so the first one scored its windows. {}", gpu, end.message)});
        return false;
    }
    handOverShard(std::move(shard), device, [&](const Record& record) { job.send(record); });
    job.send(RunNote{std::format("GPU {} scored a share of the windows.", gpu)});
    return true;
}

void runComparison(const CompareRequest& request, Job& job, const GpuFinder& findGpus, const BeginRun& begin) {
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const PassPlan plan = planWithRoom(request, setup);
    const Corpus corpus(request, plan.longestSequence(), setup);
    const OtherGpus gpus = canShareOut(request) ? findGpus(setup.backend().info()) : OtherGpus{};
    const int shares = std::min(corpus.windows(), 1 + static_cast<int>(gpus.names.size()));
    const Range ofShard = windowsOfShard(shares > 1 ? Shard{0, shares} : request.shard, corpus);
    const ResumedWindows resumed = request.resumption.value_or(ResumedWindows{});
    const Range windows{std::clamp(resumed.first, ofShard.begin, ofShard.end), ofShard.end};
    Model model = setup.loadModel();
    std::deque<ShardWorker> workers;
    for (int share = 1; share < shares; ++share) {
        CompareRequest part = request;
        part.shard = {share, shares};
        part.device.device = setup.backend().info().copiesWeights ? "cuda" : "cpu";
        workers.emplace_back(gpus.worker, gpus.names[share - 1], std::move(part));
    }
    calibrateIfAsked(setup, model, corpus.window(0), job);
    std::optional<WindowRunner> runner(std::in_place, setup.backend(), model, plan, request.chunk, corpus, windows,
                                       job);
    if (windows.begin > ofShard.begin) runner->resume(std::max(resumed.knownEnd, windows.begin));

    begin(describeRun(request, setup, model, corpus, plan));
    if (Trace* trace = job.trace())
        std::ranges::transform(setup.formats(), std::back_inserter(trace->lanes), &Format::name);
    scoreWindows(*runner, request.reference);

    for (int share = 1; share < shares; ++share) {
        if (takeOverShard(workers[share - 1], gpus.names[share - 1], corpus, setup.backend().info().name, job))
            continue;
        const Range left = windowsOfShard({share, shares}, corpus);
        runner.emplace(setup.backend(), model, plan, request.chunk, corpus, left, job).resume(left.begin);
        scoreWindows(*runner, request.reference);
    }
}

}  // namespace

PassPlan planComparison(const CompareRequest& request, const ModelSetup& setup) {
    const int usual = std::clamp(setup.description().trainedPositions, smallestCtx, defaultCtx);
    const int ctx = request.ctx > 0 ? request.ctx : usual;
    requireWholeBlocks(setup.description(), ctx);
    return setup.plan(windowDemand(ctx));
}

double statisticsBytesOf(const PassPlan& plan, const ModelSetup& setup) {
    const ModelDescription& model = setup.description();
    return Inspector::bytesFor(plan, model) + noiseFloorBytes(plan, model, setup.backend().info());
}

void followUp(const LanesRequest& request, Job& job) {
    const CompareRequest run = repeatable(request.run);
    std::vector<Format> formats = parseLanes(run.reference, run.formats);
    requireModelOf(request.run);
    ModelSetup setup(job, run.model, std::move(formats), run.device);
    setup.requireKnown(request.tokens, "the run");
    const PassPlan plan = planWithRoom(run, setup);
    const Corpus corpus(request.text, request.tokens, run.ctx,
                        request.namesTokens ? std::optional(setup.tokenizerFile()) : std::nullopt);
    Model model = setup.loadModel();
    calibrateIfAsked(setup, model, corpus.window(0), job);
    WindowRunner runner(setup.backend(), model, plan, 0, corpus, {0, corpus.windows()}, job);
    runner.leaveOutNoiseFloor();

    RunStart start = describeRun(run, setup, model, corpus, plan);
    for (size_t format = 0; format < request.mends.size(); ++format)
        start.lanes.at(format + 1).mends = request.mends[format];
    job.send(start);
    scoreWindows(runner, run.reference);
}

RunEnd compare(const CompareRequest& request, Job& job, const GpuFinder& findGpus) {
    const CompareRequest openable = request.resumption ? repeatable({request, {}}) : request;
    return runToItsEnd(job, [&](const BeginRun& begin) { runComparison(openable, job, findGpus, begin); });
}

}  // namespace kvscope
