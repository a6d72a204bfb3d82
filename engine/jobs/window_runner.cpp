#include "engine/jobs/window_runner.h"

#include <algorithm>
#include <format>

#include "engine/jobs/noise_floor.h"
#include "engine/jobs/page_map.h"
#include "engine/jobs/window_step.h"
#include "kernels/device_full.h"

namespace kvscope {
namespace {

constexpr int memoryReportsPerWindow = 16;
// What an interruption can cost, besides the window at hand.
constexpr double mostSecondsUnreported = 300;

// Keeps a side pass stoppable without moving the progress.
class Heartbeat : public StepObserver {
public:
    explicit Heartbeat(std::function<void()> beat) : m_beat(std::move(beat)) {}

    void afterAttention(int /*layer*/, const LayerStep& /*firstLane*/) override { m_beat(); }

private:
    std::function<void()> m_beat;
};

LaneScores laneScores(std::span<const TokenScore> own, std::span<const TokenScore> reference) {
    LaneScores lane;
    for (size_t index = 0; index < own.size(); ++index) {
        const TokenScore& score = own[index];
        lane.kl.push_back(score.kl);
        lane.targetLogProbability.push_back(score.targetLogProbability);
        lane.agrees.push_back(score.candidates[0] == reference[index].candidates[0] ? 1 : 0);
        std::ranges::copy(score.candidates, std::back_inserter(lane.candidates));
        std::ranges::copy(score.candidateLogProbabilities, std::back_inserter(lane.candidateLogProbabilities));
    }
    return lane;
}

}  // namespace

WindowRunner::WindowRunner(Backend& backend, const Model& model, const PassPlan& plan, int chunk, const Corpus& corpus,
                           Range windows, Job& job)
    : m_backend(backend),
      m_model(model),
      m_corpus(corpus),
      m_job(job),
      m_namer(corpus.tokenizer(), job),
      m_pass(backend, model, plan),
      m_inspector(backend, model.description(), model.cacheScales(), m_pass.plan(), m_pass.cache(0),
                  m_pass.workspace()),
      m_profile(backend, job.trace()),
      m_windowTokens(backend, plan.longestSequence()),
      m_scores(backend, plan.lanes.size() * plan.logitPositions),
      m_decodeRows(backend, plan.compute, 2, plan.queryWidth),
      m_ctx(plan.longestSequence()),
      m_chunk(chunk),
      m_windows(windows),
      m_nextReportedWindow(windows.begin) {}

void WindowRunner::run(int window) {
    const std::vector<int32_t> tokens = m_corpus.window(window);
    m_window = window;
    const bool isFirst = window == m_windows.begin;
    const std::string activity = std::format("Window {} of {}", window + 1, m_corpus.windows());
    isFirst ? m_job.beginActivity(activity) : m_job.rename(activity);
    if (window < m_knownEnd || m_sinceReport.seconds() > mostSecondsUnreported) m_nextReportedWindow = window;
    m_namer.name(tokens);
    m_job.send(WindowTokens{window, tokens});
    m_windowTokens.upload(tokens);
    m_inspector.beginWindow(window);
    m_sequence = m_pass.restart();
    if (isFirst) reportMemory();

    for (m_step = {}; m_step.end < m_ctx;) {
        WindowStep step(m_pass, m_sequence, tokens, true, m_chunk);
        m_step = step.positions();
        if (inTimeline()) m_profile.beginTimeline();
        m_profile.beginStep(step.rows());
        step.run(*this);
        const auto stage = [&](int length) { return int64_t{length} * memoryReportsPerWindow / m_ctx; };
        if (stage(m_step.end) > stage(m_step.begin)) reportMemory();
        step.seeLogits(std::bind_front(&WindowRunner::score, this), [this] { m_profile.markModel(); });
        m_profile.collect();
    }
    reportKernels();

    if (opensRun() || window == m_windows.end - 1) {
        m_profile.markStatistics();
        if (opensRun()) m_inspector.sendClues(m_sequence, m_job, [this] { advance(1); });
        m_inspector.sendWorstHeads(m_sequence, m_job);
        m_profile.collect();
    }
    if (opensRun() && m_needsNoiseFloor) reportNoiseFloor(tokens);
    // Layer statistics are large and settle quickly, so they go out at growing intervals.
    if (window != m_nextReportedWindow) return;
    m_nextReportedWindow = std::min(window + 1 + (window - m_windows.begin) / 2, m_windows.end - 1);
    m_sinceReport = {};
}

void WindowRunner::reportNoiseFloor(std::span<const int32_t> tokens) {
    Heartbeat heartbeat([this] { advance(1); });
    m_profile.markStatistics();
    try {
        m_job.send(measureNoiseFloor(m_backend, m_model, m_pass.plan(), tokens, heartbeat));
    } catch (const std::bad_alloc&) {
        m_job.send(RunNote{"Memory ran out for the noise floor's pass, so the run has none. All else is measured."});
    } catch (const BeyondDevice& error) {
        m_job.send(RunNote{std::format("The run has no noise floor, but all else is measured. {}", error.what())});
    }
    m_profile.collect();
}

void WindowRunner::enter(int lane, int layer) {
    m_lane = lane;
    m_layer = layer;
    m_profile.enter(lane, layer);
}

void WindowRunner::begin(Phase phase) {
    m_profile.begin(phase);
}

void WindowRunner::end(Phase phase, const KernelCost& cost) {
    m_profile.end(phase, cost);
}

void WindowRunner::stored(const CacheView& cache, const TokenRows& originals, int firstPosition) {
    m_profile.markStatistics(m_layer);
    m_inspector.tallyStored(m_lane, m_layer, cache, originals, firstPosition);
    m_profile.markModel();
}

void WindowRunner::afterAttention(int layer, const LayerStep& reference) {
    m_profile.markStatistics(layer);
    m_inspector.observe(layer, m_sequence, reference);
    if (m_step.end == m_ctx) {
        const Rows last = reference.queries.slice(m_step.size() - 1, 1);
        m_backend.copy(m_decodeRows.view(1, last.width).data, last.data,
                       static_cast<size_t>(last.width) * bytesOf(last.type));
    }
    const bool startsRun = opensRun() && m_step.begin == 0;
    const bool due = startsRun || (m_step.end == m_ctx && m_window == m_nextReportedWindow);
    // A report waits for the device, which a timeline would show as idle time. It follows the timeline instead.
    if (due && !inTimeline()) reportLayer(layer);
    advance((layer + 1.0) / static_cast<double>(m_model.description().layers.size()));
    m_profile.markModel();
}

void WindowRunner::score(Rows logits, Range positions) {
    const size_t count = positions.size();
    m_profile.markStatistics();
    m_backend.score(logits, m_pass.plan().laneCount(), m_windowTokens.data() + positions.begin + 1, m_scores.data());
    const std::vector<TokenScore> all = m_scores.download(0, logits.count);
    Scores scores{m_window, positions.begin, {}};
    for (size_t first = 0; first < all.size(); first += count) {
        scores.lanes.push_back(laneScores(std::span(all).subspan(first, count), all));
        m_namer.name(scores.lanes.back().candidates);
    }
    m_referenceFailed |= std::ranges::any_of(scores.lanes.front().kl, [](float kl) { return std::isnan(kl); });
    m_job.send(scores);
    advance(1);
}

void WindowRunner::reportKernels() {
    const Rows query = m_decodeRows.view(1, m_pass.plan().queryWidth);
    const Rows output = query.slice(1, 1);
    if (takesTimeline()) {
        KernelTimeline timeline = m_profile.endTimeline(m_pass, m_sequence, query, output);
        timeline.window = m_window;
        timeline.firstPosition = m_step.begin;
        timeline.tokens = m_step.size();
        if (!timeline.events.empty()) m_job.send(timeline);
        m_profile.markStatistics();
        reportLayers();
    }
    m_profile.measureDecode(m_pass, m_sequence, query, output);
    m_profile.report(m_window, m_job);
}

void WindowRunner::reportMemory() {
    for (int lane = 0; lane < m_pass.plan().laneCount(); ++lane) m_job.send(memoryUseOf(lane, m_pass.cache(lane)));
}

void WindowRunner::reportLayer(int layer) {
    m_inspector.report(layer, m_job, m_step.end == m_ctx ? m_window + 1 : 0);
}

void WindowRunner::reportOnStop() {
    if (opensRun()) reportLayers();
}

void WindowRunner::reportLayers() {
    for (int layer = 0; layer < std::ssize(m_model.description().layers); ++layer) reportLayer(layer);
}

void WindowRunner::advance(double shareOfStep) {
    const double tokensDone = m_step.begin + shareOfStep * m_step.size();
    m_job.advance((m_window - m_windows.begin + tokensDone / m_ctx) / m_windows.size());
}

}  // namespace kvscope
