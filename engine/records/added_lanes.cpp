#include "engine/records/added_lanes.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/format/format_parser.h"
#include "engine/records/baseline.h"
#include "engine/records/shard_merge.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// A plan's path keeps its letter case.
std::string identityOf(const std::string& format) {
    return isPlanFile(format) ? format : plainSpelling(format);
}

RunResults wholeAnswer(const RunResults& run, std::span<const Record> answer, const RunEnd& end) {
    if (end.outcome != Outcome::Finished) throw InputError("The added formats did not finish, so none was added.");
    RunResults added;
    for (const Record& record : answer) added.add(record);
    if (!added.start || added.scores.size() != run.scores.size())
        throw InputError("The added formats were not scored on all of the run's text, so none was added.");
    // The folder may have another name by now.
    added.start->model = run.start.value().model;
    const Comparability found = comparability(run, added);
    if (!found.comparable()) throw InputError("No format was added. {}", found.obstacles.front());
    return added;
}

// A stopped run has scored only a part of its last window.
LaneScores cutLike(LaneScores scores, const LaneScores& others) {
    scores.kl.resize(others.kl.size());
    scores.targetLogProbability.resize(others.kl.size());
    scores.agrees.resize(others.kl.size());
    scores.candidates.edit().resize(others.candidates.size());
    scores.candidateLogProbabilities.edit().resize(others.candidates.size());
    return scores;
}

void appendLane(RunResults& run, const RunResults& added, int from, bool keepsTimes) {
    RunStart& start = run.start.value();
    const auto lane = static_cast<int>(start.lanes.size());
    const auto renumbered = [lane](auto record) {
        record.lane = lane;
        return record;
    };
    const auto allRenumbered = std::views::transform(renumbered) | std::ranges::to<std::vector>();
    start.lanes.push_back(added.start.value().lanes[from]);
    if (!start.origin.lanes.empty()) start.origin.lanes.push_back(added.start.value().origin.lanes.at(from));
    run.stats.push_back(added.stats[from] | allRenumbered);
    run.memory.push_back(added.memory[from] | allRenumbered);
    run.kernels.push_back(keepsTimes ? added.kernels[from] | allRenumbered : std::vector<KernelTime>());
    for (auto&& [own, more] : std::views::zip(run.scores, added.scores))
        own.lanes.push_back(cutLike(more.lanes[from], own.lanes.front()));
    for (PromptReplies& replies : run.replies) replies.lanes.emplace_back().ending = "not run";
    for (const LayerClues& clues : added.clues | std::views::values) {
        if (clues.lane == from) run.add(renumbered(clues));
    }
    for (const auto& tensor : added.tensors) {
        if (tensor->lane == from) run.add(renumbered(*tensor));
    }
}

}  // namespace

std::vector<NewLane> fixesToTry(std::span<const Finding> findings) {
    std::vector<std::pair<size_t, NewLane>> ranked;
    for (const Finding& finding : findings) {
        for (const auto& [place, remedy] : std::views::enumerate(finding.remedies)) {
            const bool isWanted = remedy.deployment || remedy.cure == Cure::Combined;
            if (!remedy.outcome) ranked.push_back({isWanted ? 0 : place, {remedy.format, finding.lane}});
        }
    }
    std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
    std::vector<NewLane> lanes;
    for (const NewLane& lane : ranked | std::views::values) {
        if (lanes.size() < mostFixesTried && !std::ranges::contains(lanes, lane.format, &NewLane::format))
            lanes.push_back(lane);
    }
    return lanes;
}

LanesRequest lanesRequest(const RunResults& run, std::span<const NewLane> lanes) {
    const RunStart& start = run.start.value();
    LanesRequest request{.run = earlierRun(run), .text = start.text};
    refuseShard(start);
    if (start.recording) throw InputError("This run is a recording. Start a run of your own to add formats to it.");
    if (run.scores.empty()) throw InputError("This run has scored nothing, so no format can join it. Repeat the run.");
    for (const Scores& window : run.scores) {
        const auto found = std::ranges::find(run.tokens, window.window, &WindowTokens::window);
        if (found == run.tokens.end() || window.window != &window - run.scores.data())
            throw InputError("This run does not hold its text, so no format can join it. Repeat the run.");
        request.tokens.append_range(found->tokens);
    }
    request.namesTokens = !run.tokenTexts.empty();
    CompareRequest& asked = request.run.request;
    asked.windows = static_cast<int>(run.scores.size());
    asked.formats.clear();
    auto known = start.lanes | std::views::transform([](const LaneInfo& lane) { return identityOf(lane.name); }) |
                 std::ranges::to<std::vector>();
    for (const NewLane& lane : lanes) {
        if (std::ranges::contains(known, identityOf(lane.format))) continue;
        known.push_back(identityOf(lane.format));
        asked.formats.push_back(lane.format);
        request.mends.push_back(lane.mends);
    }
    if (asked.formats.empty()) throw InputError("The run has that format already. Name another.");
    if (std::ssize(known) > mostFormats + 1)
        throw InputError("{} formats are more than the limit of {}. Use several runs.", known.size() - 1, mostFormats);
    return request;
}

void addLanes(RunResults& run, std::span<const Record> answer, const RunEnd& end) {
    const RunResults added = wholeAnswer(run, answer, end);
    const RunStart& more = added.start.value();
    const Comparability found = comparability(run, added);
    RunResults joined = run;
    for (int lane = 1; lane < std::ssize(more.lanes); ++lane) appendLane(joined, added, lane, found.sameKernelDevice);
    // A run of an earlier version has none of the reference's.
    for (const LayerClues& clues : added.clues | std::views::values) {
        if (clues.lane == 0) joined.clues.try_emplace({0, clues.layer}, clues);
    }
    joined.tokenTexts.insert_range(added.tokenTexts);
    std::vector<std::string> notes = more.notes;
    if (more.device != run.start.value().device || more.compute != run.start.value().compute) {
        notes.push_back(std::format("The formats from {} on were added on {}, in {}.", run.start.value().lanes.size(),
                                    more.device, more.compute));
    }
    for (const std::string& note : notes) joined.add(RunNote{note});
    if (joined.end) joined.end->seconds += end.seconds;
    run = std::move(joined);
}

}  // namespace kvscope
