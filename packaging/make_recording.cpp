// Makes resources/recording.kvs, the run that the window shows where there is no model, out of a saved run.
// Usage: make_recording RUN.kvs OUT.kvs

#include <algorithm>
#include <cstdio>
#include <map>

#include "engine/records/run_file.h"

namespace kvscope {
namespace {

// The file is built into the window, so it has fewer bins and heads than a saved run.
constexpr int binsToOne = 8;

void joinNeighbours(SharedList<Fold>& bins) {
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

RunResults asRecording(RunResults run) {
    run.start->recording = true;
    // They are advice about the machine that recorded.
    run.start->notes.clear();
    widenPositionBins(run);
    keepEachLanesWorstHead(run);
    return run;
}

}  // namespace
}  // namespace kvscope

int main(int argc, char** argv) try {
    using namespace kvscope;
    if (argc != 3) throw std::invalid_argument("Usage: make_recording RUN.kvs OUT.kvs");
    requireOutputs({argv[2]}, {argv[1]});
    saveRun(argv[2], asRecording(openRun(argv[1])), TextInRun::Kept);
    return 0;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
}
