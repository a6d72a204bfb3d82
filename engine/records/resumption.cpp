#include "engine/records/resumption.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <ranges>

#include "engine/records/lane_wording.h"
#include "engine/records/run_file.h"
#include "engine/records/shard_merge.h"
#include "engine/records/worker_request.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

constexpr int laneOfValues = -1;

template <typename... Kinds>
bool isAnyOf(const Record& record) {
    return (std::holds_alternative<Kinds>(record) || ...);
}

// A window counts only once the next has begun: the first one ends with the clues and the noise floor.
int endOfScoredWindows(const RunResults& run, int firstWindow) {
    const auto isNan = [](float kl) { return std::isnan(kl); };
    int end = firstWindow;
    for (const auto& [scores, next] : std::views::zip(run.scores, run.tokens | std::views::drop(1))) {
        const std::vector<float>& kl = scores.lanes.front().kl;
        const bool whole = scores.firstPosition + std::ssize(kl) == run.start.value().ctx - 1;
        if (scores.window != end || next.window != end + 1 || !whole || std::ranges::any_of(kl, isNan)) break;
        ++end;
    }
    return end;
}

void dropWindowsFrom(RunResults& run, int window) {
    const auto isLate = [window](const auto& record) { return record.window >= window; };
    std::erase_if(run.scores, isLate);
    std::erase_if(run.tokens, isLate);
    for (std::vector<KernelTime>& times : run.kernels) std::erase_if(times, isLate);
}

void dropStatistics(RunResults& run) {
    for (LayerValues& values : run.values) values = {values.layer, {}};
    for (LayerStats& stats : run.stats | std::views::join) stats = {stats.lane, stats.layer, {}};
    for (std::vector<MemoryUse>& uses : run.memory) uses.clear();
}

CompareRequest requestOf(const RunResults& run) {
    const RunStart& start = run.start.value();
    CompareRequest request = earlierRun(run).request;
    request.textPath = start.origin.textPath;
    request.tokensPath = start.origin.tokensPath;
    request.chunk = start.origin.chunk;
    request.shard = start.shard;
    // Another processor may have another default. Asking for f32 means more than getting it, though.
    if (!isExact(start)) request.device.compute = start.compute;
    return request;
}

}  // namespace

std::string obstacleToResuming(const RunResults& run) {
    const RunStart& start = run.start.value();
    if (!run.partial()) return "This run has finished, so there is nothing to resume.";
    if (start.isDump()) return "This run is of a dump. Inspect the dump again.";
    if (start.recording || start.origin.textHash.empty())
        return "This run was saved without its text, or by a KVScope that could not resume. Repeat it.";
    if (start.version != KVSCOPE_VERSION)
        return std::format("KVScope {} began this run, and this is {}. Resume it with that, or repeat it.",
                           start.version, KVSCOPE_VERSION);
    return {};
}

Resumption::Resumption(RunResults run) : m_run(std::move(run)) {
    if (const std::string obstacle = obstacleToResuming(m_run); !obstacle.empty()) throw InputError("{}", obstacle);
    m_request = requestOf(m_run);
    const int first = m_request.shard.firstWindow(m_request.windows);
    m_scoredEnd = endOfScoredWindows(m_run, first);
    for (const LayerValues& values : m_run.values) {
        if (!values.heads.empty()) m_statisticsEnd[{laneOfValues, values.layer}] = values.endWindow;
    }
    for (const LayerStats& stats : m_run.stats | std::views::join) {
        if (!stats.heads.empty()) m_statisticsEnd[{stats.lane, stats.layer}] = stats.endWindow;
    }
    ResumedWindows windows{m_scoredEnd, m_scoredEnd};
    for (const int end : m_statisticsEnd | std::views::values)
        windows = {std::min(windows.first, end), std::max(windows.knownEnd, end)};
    if (windows.first <= first) {
        windows = {first, first};
        m_scoredEnd = first;
        m_statisticsEnd.clear();
        dropStatistics(m_run);
    }
    dropWindowsFrom(m_run, m_scoredEnd);
    m_request.resumption = windows;
}

RunResults Resumption::begin(const RunStart& again) {
    RunStart& start = m_run.start.value();
    // A plan now goes by its full path, and the worker knows nothing of what a lane was added for.
    RunStart alike = again;
    for (auto&& [lane, earlier] : std::views::zip(alike.lanes, start.lanes))
        std::tie(lane.name, lane.mends) = std::tie(earlier.name, earlier.mends);
    if (const std::string_view difference = differenceOfJobs(start, alike); !difference.empty()) {
        throw InputError("The run cannot be resumed: since it began, {} changed. Restore that, or repeat the run.",
                         difference);
    }
    m_sameDevice = again.device == start.device;
    start.origin = again.origin;
    forgetCut(start);
    m_run.end.reset();
    m_run.add(RunNote{"The run was interrupted and resumed; its time is that of the last part."});
    if (!m_sameDevice)
        m_run.add(RunNote{std::format("Resumed on {}. Kernel times are those of {}.", again.device, start.device)});
    return std::move(m_run);
}

bool Resumption::isNew(const Record& record) {
    const auto extends = [&](int lane, const auto& statistics) {
        const auto known = m_statisticsEnd.find({lane, statistics.layer});
        return known == m_statisticsEnd.end() || statistics.endWindow > known->second;
    };
    if (const auto* values = std::get_if<LayerValues>(&record)) return extends(laneOfValues, *values);
    if (const auto* stats = std::get_if<LayerStats>(&record)) return extends(stats->lane, *stats);
    if (const auto* tokens = std::get_if<WindowTokens>(&record)) m_window = tokens->window;
    if (!m_sameDevice && isAnyOf<KernelTime, KernelTimeline>(record)) return false;
    return m_window >= m_scoredEnd || !isAnyOf<WindowTokens, Scores, MemoryUse, KernelTime>(record);
}

}  // namespace kvscope
