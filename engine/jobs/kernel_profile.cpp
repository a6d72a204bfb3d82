#include "engine/jobs/kernel_profile.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace kvscope {

namespace {

constexpr int decodeRounds = 5;

// Of every second time from `first` on; NaN if one of them is.
double medianOfTurns(std::span<const double> times, size_t first) {
    std::array<double, decodeRounds> own{};
    for (size_t round = 0; round < own.size(); ++round) {
        own[round] = times[first + 2 * round];
        if (std::isnan(own[round])) return NAN;
    }
    std::ranges::sort(own);
    return own[decodeRounds / 2];
}

void decodeOnce(KvCache& cache, int layer, Sequence sequence, Rows queries, Rows output, CacheObserver& observer) {
    const LayerDescription& shape = cache.plan().shape.layers[layer].shape;
    if (shape.isRecurrent()) return;
    const int width = shape.queryHeads * shape.headDim;
    cache.attend(layer, {&sequence, 1}, queries.columns(0, width), output.columns(0, width), 1, observer);
}

// If they do not all fit, those that no engine would run go first, and then the latest.
std::vector<TraceEvent> eventsThatFit(Trace trace, size_t room) {
    const bool crowded = trace.events.size() > room;
    std::erase_if(trace.events, [&](const TraceEvent& event) {
        const bool timed = std::isfinite(event.startNanoseconds + event.nanoseconds) && event.nanoseconds >= 0;
        return !timed || (crowded && event.label.lane == WorkLabel::noLane);
    });
    std::vector<TraceEvent> events(std::from_range, trace.events | std::views::as_rvalue);
    std::ranges::stable_sort(events, {}, &TraceEvent::startNanoseconds);
    events.resize(std::min(events.size(), room));
    return events;
}

}  // namespace

KernelTimeline timelineOf(Trace step, Trace decoding) {
    const auto countOf = [](const Trace& each) {
        return each.events.size() + each.omittedEvents + each.droppedRecords;
    };
    const size_t all = countOf(step) + countOf(decoding);
    KernelTimeline timeline;
    std::vector<TraceEvent>& events = timeline.events;
    events = eventsThatFit(std::move(decoding), KernelTimeline::mostEvents);
    events.append_range(eventsThatFit(std::move(step), KernelTimeline::mostEvents - events.size()));
    std::ranges::stable_sort(events, {}, &TraceEvent::startNanoseconds);
    timeline.omittedEvents = static_cast<int64_t>(all - events.size());
    const double first = events.empty() ? 0 : events.front().startNanoseconds;
    for (TraceEvent& event : events) event.startNanoseconds -= first;
    return timeline;
}

void KernelProfile::beginStep(int tokens) {
    m_decodes = tokens == 1;
    markModel();
}

void KernelProfile::mark(WorkLabel label) {
    if (m_sections.traces()) m_sections.begin(std::move(label));
}

void KernelProfile::enter(int lane, int layer) {
    m_lane = lane;
    m_layer = layer;
    m_counted = {};
}

void KernelProfile::begin(Phase phase) {
    const WorkLabel label{m_lane, m_layer, phase == Phase::Store ? "store" : m_decodes ? "decode" : "prefill"};
    if (m_decodes) return mark(label);
    m_pending.emplace_back(m_sections.begin(label), &m_sums[{m_lane, label.phase}]);
}

void KernelProfile::end(Phase phase, const KernelCost& cost) {
    m_sections.end();
    markModel();
    if (m_decodes) return;
    KernelTime& sums = *m_pending.back().second;
    if (!std::exchange(m_counted[static_cast<size_t>(phase)], true)) ++sums.calls;
    sums.bytes += cost.bytes;
    sums.operations += cost.operations;
}

void KernelProfile::measureDecode(ForwardPass& pass, Sequence sequence, Rows queries, Rows output) {
    collect();
    for (int lane = 0; lane < pass.plan().laneCount(); ++lane) {
        KvCache& cache = pass.cache(lane);
        const std::vector<CacheLayer>& layers = cache.plan().shape.layers;
        std::vector<CostCounter> costs;
        // Rounds over all layers leave the device's caches as a decoding loop would, for attention and its ceiling
        // alike.
        for (int round = 0; round < decodeRounds; ++round) {
            costs.assign(layers.size(), {});
            m_sections.begin({lane, WorkLabel::noLayer, "decode"});
            for (int layer = 0; layer < std::ssize(layers); ++layer)
                decodeOnce(cache, layer, sequence, queries, output, costs[layer]);
            m_sections.end();
            m_sections.begin({.phase = "ceiling"});
            for (int layer = 0; layer < std::ssize(layers); ++layer) cache.readThrough(layer, costs[layer].total);
            m_sections.end();
        }
        KernelTime& sums = m_sums[{lane, "decode"}];
        for (const CostCounter& cost : costs) {
            sums.calls += cost.total.bytes > 0 ? 1 : 0;
            sums.bytes += cost.total.bytes;
            sums.operations += cost.total.operations;
        }
    }
    const std::vector<double> times = m_sections.take().timeline.sectionNanoseconds;
    for (int index = 0; index < pass.plan().laneCount(); ++index) {
        KernelTime& sums = m_sums[{index, "decode"}];
        const size_t first = size_t{2} * decodeRounds * index;
        sums.nanoseconds = medianOfTurns(times, first);
        sums.ceilingNanoseconds = medianOfTurns(times, first + 1);
    }
}

void KernelProfile::beginTimeline() {
    collect();
    m_sections.traceExcerpt(&m_excerpt);
}

KernelTimeline KernelProfile::endTimeline(ForwardPass& pass, Sequence sequence, Rows queries, Rows output) {
    collect();
    Trace step = std::exchange(m_excerpt, {});
    CacheObserver unobserved;
    for (int layer = 0; layer < std::ssize(pass.plan().lanes.front().shape.layers); ++layer) {
        for (int lane = 0; lane < pass.plan().laneCount(); ++lane) {
            m_sections.begin({lane, layer, "decode"});
            decodeOnce(pass.cache(lane), layer, sequence, queries, output, unobserved);
        }
    }
    collect();
    m_sections.traceExcerpt(nullptr);
    return timelineOf(std::move(step), std::exchange(m_excerpt, {}));
}

void KernelProfile::collect() {
    if (m_pending.empty() && !m_sections.traces()) return;
    const std::vector<double> times = m_sections.take().timeline.sectionNanoseconds;
    for (const auto& [section, sums] : m_pending) sums->nanoseconds += times.at(section);
    m_pending.clear();
}

void KernelProfile::report(int window, const Job& job) {
    collect();
    bool missesTimes = false;
    for (auto& [key, sums] : m_sums) {
        if (std::isnan(sums.nanoseconds + sums.ceilingNanoseconds)) {
            missesTimes = true;
            continue;
        }
        std::tie(sums.lane, sums.kernel) = key;
        sums.window = window;
        job.send(sums);
    }
    m_sums.clear();
    if (!missesTimes) return;
    job.send(
        RunNote{"Some kernel times are missing, because another profiler, such as Nsight, holds CUPTI or its "
                "records were dropped. All other figures are whole."});
}

}  // namespace kvscope
