#include "engine/records/run_results.h"

#include <algorithm>

#include "engine/records/merging.h"
#include "engine/records/record_checks.h"

namespace kvscope {
namespace {

template <typename T>
void append(std::vector<T>& list, const std::vector<T>& more) {
    list.insert(list.end(), more.begin(), more.end());
}

void addTo(RunResults& run, const RunStart& start) {
    run.start = start;
    run.stats.resize(start.lanes.size());
    run.memory.resize(start.lanes.size());
    run.kernels.resize(start.lanes.size());
    for (int layer = 0; layer < std::ssize(start.layers); ++layer) {
        run.values.push_back({layer, {}});
        for (int lane = 0; lane < std::ssize(start.lanes); ++lane) run.stats[lane].push_back({lane, layer, {}});
    }
}

void addTo(RunResults& /*run*/, const Progress& /*progress*/) {}

void addTo(RunResults& run, const LayerValues& values) {
    auto& heads = run.values[values.layer].heads;
    heads.resize(values.heads.size());
    for (size_t head = 0; head < heads.size(); ++head) {
        for (const Side side : {Keys, Values}) merge(heads[head][side], values.heads[head][side]);
    }
}

void addTo(RunResults& run, const LayerStats& stats) {
    std::vector<HeadStats>& heads = run.stats[stats.lane][stats.layer].heads;
    heads.resize(stats.heads.size());
    for (size_t head = 0; head < heads.size(); ++head) merge(heads[head], stats.heads[head]);
}

void addTo(RunResults& run, const Scores& scores) {
    if (run.scores.empty() || run.scores.back().window != scores.window) {
        run.scores.push_back(scores);
        return;
    }
    for (size_t lane = 0; lane < scores.lanes.size(); ++lane) {
        LaneScores& joined = run.scores.back().lanes[lane];
        const LaneScores& more = scores.lanes[lane];
        append(joined.kl, more.kl);
        append(joined.targetLogProbability, more.targetLogProbability);
        append(joined.agrees, more.agrees);
        append(joined.candidates, more.candidates);
        append(joined.candidateLogProbabilities, more.candidateLogProbabilities);
    }
}

void addTo(RunResults& run, const WindowTokens& tokens) {
    run.tokens.push_back(tokens);
}

void addTo(RunResults& run, const MemoryUse& use) {
    run.memory[use.lane].push_back(use);
}

void addTo(RunResults& run, const KernelTime& time) {
    std::vector<KernelTime>& times = run.kernels[time.lane];
    const auto sameWindow = std::ranges::equal_range(times, time.window, {}, &KernelTime::window);
    const auto same = std::ranges::find(sameWindow, time.kernel, &KernelTime::kernel);
    same == sameWindow.end() ? times.push_back(time) : merge(*same, time);
}

void addTo(RunResults& run, const NoiseFloor& floor) {
    run.noiseFloor = floor;
}

void addTo(RunResults& run, const RunEnd& end) {
    run.end = end;
}

}  // namespace

void RunResults::add(const Record& record) {
    requireFit(record, *this);
    std::visit([&](const auto& fields) { addTo(*this, fields); }, record);
}

}  // namespace kvscope
