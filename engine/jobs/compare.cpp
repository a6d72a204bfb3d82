#include "engine/jobs/compare.h"

#include <algorithm>

#include "engine/jobs/noise_floor.h"
#include "engine/jobs/run_description.h"
#include "engine/jobs/window_runner.h"
#include "engine/records/lane_wording.h"

namespace kvscope {
namespace {

void runComparison(const CompareRequest& request, Job& job, std::optional<Stopwatch>& sinceStart) {
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const PassPlan plan = planComparison(request, setup);
    setup.requireRoomFor(plan, statisticsBytesOf(plan, setup), "Use a smaller --ctx or fewer formats.");
    const Corpus corpus(request, plan.longestSequence(), setup);
    const Model model = setup.loadModel();
    WindowRunner runner(setup.backend(), model, plan, request.chunk, corpus, job);

    job.send(describeRun(request, setup, corpus, plan));
    if (Trace* trace = job.trace())
        std::ranges::transform(setup.formats(), std::back_inserter(trace->lanes), &Format::name);
    sinceStart.emplace();
    try {
        for (int window = 0; window < corpus.windows() && !runner.referenceFailed(); ++window) {
            runner.run(window);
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

PassPlan planComparison(const CompareRequest& request, const ModelSetup& setup) {
    const int usual = std::clamp(setup.description().trainedPositions, smallestCtx, defaultCtx);
    return setup.plan(windowDemand(request.ctx > 0 ? request.ctx : usual));
}

double statisticsBytesOf(const PassPlan& plan, const ModelSetup& setup) {
    const ModelDescription& model = setup.description();
    return Inspector::bytesFor(plan, model) + noiseFloorBytes(plan, model, setup.backend().info());
}

RunEnd compare(const CompareRequest& request, Job& job) {
    std::optional<Stopwatch> sinceStart;
    RunEnd end = outcomeOf([&] { runComparison(request, job, sinceStart); });
    if (sinceStart && end.outcome == Outcome::Refused) end.outcome = Outcome::Failed;
    end.seconds = sinceStart ? sinceStart->seconds() : 0;
    job.send(end);
    return end;
}

}  // namespace kvscope
