// Makes resources/recording.kvs, the run that the window shows where there is no model, in two steps:
//   make_recording quality FILE    the default comparison on the CPU, with a generation and a sweep
//   make_recording kernels FILE    repeats that run on a GPU, and puts its kernel times in the place of the file's

#include <cstdio>
#include <map>

#include "engine/jobs/serve.h"
#include "engine/records/run_file.h"

namespace kvscope {
namespace {

constexpr auto recordedPrompt = "The three largest cities of Europe are";
// The file is built into the window, so it has fewer bins and heads than a saved run.
constexpr int binsToOne = 8;

void addAnswer(RunResults& run, const WorkerRequest& request) {
    const std::atomic<bool> stopRequested = false;
    const auto add = [&](const Record& record) {
        if (!run.end || !std::holds_alternative<RunEnd>(record)) run.add(record);
    };
    Job job(add, stopRequested);
    const RunEnd end = serve(request, job);
    if (end.outcome != Outcome::Finished) throw std::runtime_error(end.message);
}

RunResults measuredRun(const CompareRequest& request) {
    RunResults run;
    addAnswer(run, request);
    addAnswer(run, SweepRequest{earlierRun(run)});
    return run;
}

void joinNeighbours(std::vector<Fold>& bins) {
    std::vector<Fold> fewer(divideUp(bins.size(), size_t{binsToOne}));
    for (size_t bin = 0; bin < bins.size(); ++bin) fewer[bin / binsToOne].merge(bins[bin]);
    bins = std::move(fewer);
}

void widenPositionBins(RunResults& run) {
    run.start->positionsPerBin *= binsToOne;
    for (LayerValues& layer : run.values) {
        for (auto& head : layer.heads) {
            for (ValueStats& side : head) joinNeighbours(side.tokenPeaks);
        }
    }
    for (auto& lane : run.stats) {
        for (LayerStats& layer : lane) {
            for (HeadStats& head : layer.heads) {
                for (SideStats& side : head.sides) joinNeighbours(side.scalesByPosition);
            }
        }
    }
}

void keepEachLanesWorstHead(RunResults& run) {
    const auto errorOf = [&](const HeadTensor& tensor) {
        const ErrorSums& sums = run.stats[tensor.lane][tensor.layer].heads[tensor.head].attentionError;
        return sums.noise / sums.signal;
    };
    std::map<int, double> worst;
    for (const auto& tensor : run.tensors) worst[tensor->lane] = std::max(worst[tensor->lane], errorOf(*tensor));
    std::erase_if(run.tensors, [&](const auto& tensor) { return errorOf(*tensor) < worst[tensor->lane]; });
}

RunResults recordQuality() {
    CompareRequest request;
    request.device.device = "cpu";
    RunResults run = measuredRun(request);
    addAnswer(run, PromptRequest{earlierRun(run), recordedPrompt});
    run.start->recording = true;
    // They are advice about the machine that records.
    run.start->notes.clear();
    widenPositionBins(run);
    keepEachLanesWorstHead(run);
    return run;
}

RunResults withGpuKernels(RunResults run) {
    CompareRequest request = earlierRun(run).request;
    request.device = {.device = "cuda", .compute = {}};
    const RunResults timed = measuredRun(request);
    run.otherKernelSource = timed.kernelSource();
    run.otherKernelSource->note = "Timed in a second run of the same model, text and formats.";
    run.kernels = timed.kernels;
    run.timeline = timed.timeline;
    run.sweep = timed.sweep;
    return run;
}

}  // namespace
}  // namespace kvscope

int main(int argc, char** argv) try {
    using namespace kvscope;
    const std::string_view step = argc == 3 ? argv[1] : "";
    if (step != "quality" && step != "kernels")
        throw std::invalid_argument("Usage: make_recording quality|kernels FILE");
    requireWritable(argv[2]);
    saveRun(argv[2], step == "quality" ? recordQuality() : withGpuKernels(openRun(argv[2])), TextInRun::Kept);
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
}
