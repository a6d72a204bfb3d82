#pragma once

#include <optional>

#include "engine/forward/forward_pass.h"
#include "engine/records/records.h"

namespace kvscope {

// Measures each layer's local errors: the reference's K and V of a whole window pass through a one-layer cache in each
// format, call by call as the lane's own do, and meet a sample of the reference's queries.
class ErrorProbe {
public:
    static constexpr int attentionErrors = sideCount;  // they follow those of K and V
    static constexpr int errorKinds = sideCount + 1;

    // `plan` has the lanes to probe. Of the pass, only the first lane is read.
    ErrorProbe(Backend& backend, const Model& model, const PassPlan& plan, ForwardPass& pass);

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

private:
    LayerStep referenceStep(int layer, Sequence sequence);
    Sequence replayIn(int lane, int layer, LayerStep step);
    int worstStretch(Rows originals, Rows dequantized, int heads, int head) const;
    Sequence replay(KvCache& cache, std::span<const GivenScales> scales, const LayerStep& step) const;

    Backend& m_backend;
    const Model& m_model;
    ForwardPass& m_pass;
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
