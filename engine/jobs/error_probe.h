#pragma once

#include <optional>

#include "engine/forward/forward_pass.h"
#include "engine/records/records.h"

namespace kvscope {

// Measures each layer's local errors: the reference's K and V of a whole window pass through a one-layer cache in each
// format, call by call as the lane's own do, and meet a sample of the reference's queries. Only layers with a cache of
// their own are probed, each with its own queries.
class ErrorProbe {
public:
    static constexpr int attentionErrors = sideCount;  // they follow those of K and V
    static constexpr int errorKinds = sideCount + 1;

    // `plan` has the lanes to probe. Of the pass, only the first lane is read.
    ErrorProbe(Backend& backend, const Model& model, const PassPlan& plan, ForwardPass& pass)
        : ErrorProbe(backend, model.description(), model.cacheScales(), plan, pass.cache(0), pass.workspace()) {}
    // `scales` is empty or has an entry for each layer.
    ErrorProbe(Backend& backend, const ModelDescription& model, std::span<const GivenScales> scales,
               const PassPlan& plan, KvCache& reference, Workspace& workspace);

    static double bytesFor(const PassPlan& plan);
    static int samplesFor(int ctx);

    void beginWindow(int window);
    // Of a step's queries, keeps the sampled ones, and the scales that formats take from the first call's.
    void seeQueries(int layer, Rows queries, int firstPosition);
    // Adds to `sums`, which are [lane][kind][head].
    void measure(int layer, Sequence sequence, ErrorSums* sums);
    // K and V of a whole window's head: the stretch that holds the position, or else the one with the most error.
    std::array<HeadTensor, sideCount> tensorsOf(Sequence sequence, int lane, int layer, int head,
                                                std::optional<int> position);

    // The steps of measure(). The first gives the reference's rows, with room for what attention should give.
    LayerStep referenceStep(int layer, Sequence sequence);
    void attendExactly(int layer, const LayerStep& step) { replay(*m_cacheOf.front()[layer], scalesOf(layer), step); }
    // Attention goes to foundRows().
    Sequence replayIn(int lane, int layer, LayerStep step);
    Rows foundRows(const LayerStep& step) const { return m_found.view(step.output.count, step.output.width); }
    void readBack(int lane, int layer, Sequence replayed, Side side, Rows out) {
        m_cacheOf[lane][layer]->readBack(0, replayed, side, 0, out);
    }

private:
    std::span<const GivenScales> scalesOf(int layer) const {
        return m_scales.empty() ? m_scales : m_scales.subspan(layer, 1);
    }
    int worstStretch(Rows originals, Rows dequantized, int heads, int head) const;
    Sequence replay(KvCache& cache, std::span<const GivenScales> scales, const LayerStep& step) const;

    Backend& m_backend;
    const ModelDescription& m_model;
    std::span<const GivenScales> m_scales;
    KvCache& m_reference;
    int m_ctx;
    int m_window = 0;
    std::vector<int32_t> m_samples;            // positions, rising
    std::vector<DeviceRows> m_sampledQueries;  // by layer
    std::deque<KvCache> m_caches;
    std::vector<std::vector<KvCache*>> m_cacheOf;                // [lane][layer]; the reference's is unquantized
    std::vector<std::vector<std::vector<float>>> m_queryScales;  // [lane][layer]
    DeviceRows m_originals;
    DeviceRows m_readBack;
    DeviceRows m_expected;
    DeviceRows m_found;
};

}  // namespace kvscope
