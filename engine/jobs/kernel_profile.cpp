#include "engine/jobs/kernel_profile.h"

#include <algorithm>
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

}  // namespace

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
            for (int layer = 0; layer < std::ssize(layers); ++layer) {
                const int width = layers[layer].shape.queryHeads * layers[layer].shape.headDim;
                cache.attend(layer, {&sequence, 1}, queries.columns(0, width), output.columns(0, width), 1,
                             costs[layer]);
            }
            m_sections.end();
            m_sections.begin({.phase = "ceiling"});
            for (int layer = 0; layer < std::ssize(layers); ++layer) cache.readThrough(layer, costs[layer].total);
            m_sections.end();
        }
        KernelTime& sums = m_sums[{lane, "decode"}];
        for (const CostCounter& cost : costs) {
            ++sums.calls;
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

void KernelProfile::collect() {
    if (m_pending.empty() && !m_sections.traces()) return;
    const std::vector<double> times = m_sections.take().timeline.sectionNanoseconds;
    for (const auto& [section, sums] : m_pending) sums->nanoseconds += times.at(section);
    m_pending.clear();
}

void KernelProfile::report(int window, const Job& job) {
    collect();
    for (auto& [key, sums] : m_sums) {
        if (std::isnan(sums.nanoseconds + sums.ceilingNanoseconds)) continue;
        std::tie(sums.lane, sums.kernel) = key;
        sums.window = window;
        job.send(sums);
    }
    m_sums.clear();
}

}  // namespace kvscope
