#include "engine/jobs/kernel_profile.h"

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

void KernelProfile::count(const Key& key, const KernelCost& cost) {
    KernelTime& sums = m_sums[key];
    ++sums.calls;
    sums.bytes += cost.bytes;
    sums.operations += cost.operations;
}

void KernelProfile::store(const CacheWork& work) {
    const Key key{work.lane, "store"};
    timeSection(m_backend, [&] { m_backend.store(work.attention.cache, work.tokens); });
    m_pending.push_back(&m_sums[key]);
    count(key, storeCost(work.attention.cache.layout, work.tokens));
}

void KernelProfile::attend(const CacheWork& work) {
    const Key key{work.lane, "prefill"};
    timeSection(m_backend, [&] { m_backend.attend(work.attention); });
    m_pending.push_back(&m_sums[key]);
    count(key, attentionCost(work.attention));
}

void KernelProfile::measureDecode(const ForwardPass& pass, const ModelDescription& model, Rows queries, Rows output) {
    collect();
    for (int index = 0; index < pass.plan().laneCount(); ++index) {
        const Lane& lane = pass.lane(index);
        std::vector<AttentionCall> calls;
        for (const LayerDescription& layer : model.layers) {
            const int width = layer.queryHeads * layer.headDim;
            const CacheView& cache = lane.cache().layer(static_cast<int>(calls.size()));
            calls.push_back(
                lane.over(attentionCallFor(layer, cache, queries.columns(0, width), output.columns(0, width)),
                          pass.positionsFrom(lane.length() - 1)));
        }
        for (const AttentionCall& call : calls) count({index, "decode"}, attentionCost(call));
        // Rounds over all layers leave the device's caches as a decoding loop would, for attention and its ceiling
        // alike.
        for (int round = 0; round < decodeRounds; ++round) {
            timeSection(m_backend, [&] {
                for (const AttentionCall& call : calls) m_backend.attend(call);
            });
            timeSection(m_backend, [&] {
                for (const AttentionCall& call : calls) {
                    m_backend.readThrough(call.cache.pages, wholeChunks(attentionCost(call).bytes));
                }
            });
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
