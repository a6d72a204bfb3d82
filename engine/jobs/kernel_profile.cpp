#include "engine/jobs/kernel_profile.h"

#include <algorithm>
#include <utility>

namespace kvscope {

namespace {

constexpr int decodeRounds = 5;

template <typename Launch>
void timeSection(Backend& backend, const Launch& launch) {
    backend.beginSection();
    launch();
    backend.endSection();
}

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

void KernelProfile::enter(int lane) {
    m_lane = lane;
    m_counted = {};
}

void KernelProfile::end(Phase phase, const KernelCost& cost) {
    m_backend.endSection();
    KernelTime& sums = m_sums[{m_lane, phase == Phase::Store ? "store" : "prefill"}];
    if (!std::exchange(m_counted[static_cast<size_t>(phase)], true)) ++sums.calls;
    sums.bytes += cost.bytes;
    sums.operations += cost.operations;
    m_pending.push_back(&sums);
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
            timeSection(m_backend, [&] {
                for (int layer = 0; layer < std::ssize(layers); ++layer) {
                    const int width = layers[layer].shape.queryHeads * layers[layer].shape.headDim;
                    cache.attend(layer, {&sequence, 1}, queries.columns(0, width), output.columns(0, width), 1,
                                 costs[layer]);
                }
            });
            timeSection(m_backend, [&] {
                for (int layer = 0; layer < std::ssize(layers); ++layer) cache.readThrough(layer, costs[layer].total);
            });
        }
        KernelTime& sums = m_sums[{lane, "decode"}];
        for (const CostCounter& cost : costs) {
            ++sums.calls;
            sums.bytes += cost.total.bytes;
            sums.operations += cost.total.operations;
        }
    }
    const std::vector<double> times = m_backend.takeSectionTimes();
    for (int index = 0; index < pass.plan().laneCount(); ++index) {
        KernelTime& sums = m_sums[{index, "decode"}];
        const size_t first = size_t{2} * decodeRounds * index;
        sums.nanoseconds = medianOfTurns(times, first);
        sums.ceilingNanoseconds = medianOfTurns(times, first + 1);
    }
}

void KernelProfile::collect() {
    if (m_pending.empty()) return;
    const std::vector<double> times = m_backend.takeSectionTimes();
    for (size_t index = 0; index < m_pending.size(); ++index) m_pending[index]->nanoseconds += times.at(index);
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
