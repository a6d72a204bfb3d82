#include "engine/jobs/kernel_profile.h"

namespace kvscope {

template <typename Launch>
void KernelProfile::time(const Key& key, double KernelTime::*total, const Launch& launch) {
    m_backend.beginSection();
    launch();
    m_backend.endSection();
    m_pending.push_back(&(m_sums[key].*total));
}

void KernelProfile::count(const Key& key, const KernelCost& cost) {
    KernelTime& sums = m_sums[key];
    ++sums.calls;
    sums.bytes += cost.bytes;
    sums.operations += cost.operations;
}

void KernelProfile::store(const CacheWork& work) {
    const Key key{work.lane, "store"};
    time(key, &KernelTime::nanoseconds, [&] { m_backend.store(work.attention.cache, work.tokens); });
    count(key, storeCost(work.attention.cache.layout, work.tokens));
}

void KernelProfile::attend(const CacheWork& work) {
    const Key key{work.lane, "prefill"};
    time(key, &KernelTime::nanoseconds, [&] { m_backend.attend(work.attention); });
    count(key, attentionCost(work.attention));
}

void KernelProfile::measureDecode(const ForwardPass& pass, const ModelDescription& model, Rows queries, Rows output) {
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
        // After one untimed round, attention and its ceiling both find the device's caches as a decoding loop would.
        for (const AttentionCall& call : calls) m_backend.attend(call);
        const Key key{index, "decode"};
        for (const AttentionCall& call : calls) {
            time(key, &KernelTime::nanoseconds, [&] { m_backend.attend(call); });
            count(key, attentionCost(call));
        }
        for (const AttentionCall& call : calls) {
            const size_t bytes = wholeChunks(attentionCost(call).bytes);
            time(key, &KernelTime::ceilingNanoseconds, [&] { m_backend.readThrough(call.cache.pages, bytes); });
        }
    }
}

void KernelProfile::collect() {
    if (m_pending.empty()) return;
    const std::vector<double> times = m_backend.takeSectionTimes();
    for (size_t index = 0; index < m_pending.size(); ++index) *m_pending[index] += times.at(index);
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
