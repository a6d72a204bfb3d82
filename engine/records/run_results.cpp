#include "engine/records/run_results.h"

#include <algorithm>
#include <ranges>

#include "engine/records/merging.h"
#include "engine/records/record_checks.h"

namespace kvscope {
namespace {

// About 100 MiB.
constexpr size_t mostFetchedValues = 5 << 20;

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
void addTo(RunResults& /*run*/, const DeviceList& /*devices*/) {}
void addTo(RunResults& /*run*/, const RunEstimate& /*estimate*/) {}

void addTo(RunResults& run, LayerValues&& values) {
    run.values[values.layer].endWindow = values.endWindow;
    auto& heads = run.values[values.layer].heads;
    if (heads.empty()) return heads.swap(values.heads);
    for (size_t head = 0; head < heads.size(); ++head) {
        for (const Side side : {Keys, Values}) merge(heads[head][side], values.heads[head][side]);
    }
}

void addTo(RunResults& run, LayerStats&& stats) {
    run.stats[stats.lane][stats.layer].endWindow = stats.endWindow;
    std::vector<HeadStats>& heads = run.stats[stats.lane][stats.layer].heads;
    if (heads.empty()) return heads.swap(stats.heads);
    for (size_t head = 0; head < heads.size(); ++head) merge(heads[head], stats.heads[head]);
}

void addTo(RunResults& run, Scores&& scores) {
    if (run.scores.empty() || run.scores.back().window != scores.window) {
        run.scores.push_back(std::move(scores));
        return;
    }
    for (size_t lane = 0; lane < scores.lanes.size(); ++lane) {
        LaneScores& joined = run.scores.back().lanes[lane];
        const LaneScores& more = scores.lanes[lane];
        append(joined.kl, more.kl);
        append(joined.targetLogProbability, more.targetLogProbability);
        append(joined.agrees, more.agrees);
        append(joined.candidates.edit(), more.candidates.items());
        append(joined.candidateLogProbabilities.edit(), more.candidateLogProbabilities.items());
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

void addTo(RunResults& run, RunNote&& note) {
    std::vector<std::string>& notes = run.start.value().notes;
    if (!std::ranges::contains(notes, note.text)) notes.push_back(std::move(note.text));
}

void addTo(RunResults& run, const RunEnd& end) {
    run.end = end;
}

void addTo(RunResults& run, TokenTexts&& more) {
    for (auto&& [token, text] : std::views::zip(more.tokens, more.texts)) run.tokenTexts[token] = std::move(text);
}

void addTo(RunResults& run, HeadTensor&& tensor) {
    if (const HeadTensor* same =
            run.tensor(tensor.lane, tensor.layer, tensor.head, tensor.side, tensor.window, tensor.firstPosition)) {
        tensor.worst |= same->worst;
        std::erase_if(run.tensors, [same](const auto& each) { return each.get() == same; });
    }
    run.tensors.push_back(std::make_shared<const HeadTensor>(std::move(tensor)));
    size_t fetched = 0;
    for (auto& each : run.tensors | std::views::reverse) {
        if (!each->worst && (fetched += each->originals.size()) > mostFetchedValues) each.reset();
    }
    std::erase(run.tensors, nullptr);
}

void addTo(RunResults& run, PromptReplies&& replies) {
    std::erase_if(run.replies, [&](const PromptReplies& each) { return each.prompt == replies.prompt; });
    run.replies.push_back(std::move(replies));
}

void addTo(RunResults& run, const LayerClues& clues) {
    run.clues[{clues.lane, clues.layer}] = clues;
}

void addTo(RunResults& run, VerdictCriteria&& criteria) {
    run.criteria = std::move(criteria);
}

void addTo(RunResults& run, KernelSource&& source) {
    run.otherKernelSource = std::move(source);
}

void addTo(RunResults& run, KernelTimeline&& timeline) {
    run.timeline = std::move(timeline);
}

void addTo(RunResults& run, DecodeSweep&& sweep) {
    run.sweep = std::move(sweep);
}

void addTo(RunResults& run, EngineCheck&& check) {
    run.engineCheck = std::move(check);
}

void addTo(RunResults& run, Recall&& recall) {
    run.recall = std::move(recall);
}

void addTo(RunResults& run, Attribution&& attribution) {
    std::erase_if(run.attributions, [&](const Attribution& each) { return each.lane == attribution.lane; });
    const auto later = std::ranges::upper_bound(run.attributions, attribution.lane, {}, &Attribution::lane);
    run.attributions.insert(later, std::move(attribution));
}

void addTo(RunResults& run, Tuning&& tuning) {
    run.tuning = std::move(tuning);
}

void addTo(RunResults& /*run*/, const ScaleAudit& /*audit*/) {}

}  // namespace

const Attribution* RunResults::attributionOf(int lane) const {
    const auto found = std::ranges::find(attributions, lane, &Attribution::lane);
    return found == attributions.end() ? nullptr : &*found;
}

void RunResults::add(Record record) {
    requireFit(record, *this);
    std::visit([&](auto& fields) { addTo(*this, std::move(fields)); }, record);
}

const HeadClues& RunResults::cluesOf(int lane, int layer, int head) const {
    static const HeadClues none;
    const auto found = clues.find({lane, layer});
    return found == clues.end() ? none : found->second.heads.at(head);
}

KernelSource RunResults::kernelSource() const {
    const RunStart& own = start.value();
    return otherKernelSource.value_or(KernelSource{own.device, own.timer, own.compute, {}});
}

const HeadTensor* RunResults::tensor(int lane, int layer, int head, Side side, int window, int position) const {
    for (const auto& each : tensors | std::views::reverse) {
        if (each->lane != lane || each->layer != layer || each->head != head || each->side != side) continue;
        const bool holdsPosition = position >= each->firstPosition && position < each->firstPosition + each->tokens();
        if (window < 0 || (each->window == window && holdsPosition)) return each.get();
    }
    return nullptr;
}

}  // namespace kvscope
