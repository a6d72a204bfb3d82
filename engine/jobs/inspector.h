#pragma once

#include "engine/forward/forward_pass.h"
#include "engine/jobs/job.h"

namespace kvscope {

// Gathers the statistics of each layer and head on the back end. Scales and saturation come from each lane's own
// cache. Errors are local: the reference's K and V pass through each format and meet the reference's queries.
class Inspector {
public:
    Inspector(Backend& backend, const ModelDescription& model, const ForwardPass& pass);

    static double bytesFor(const PassPlan& plan, const ModelDescription& model);
    static int samplesFor(int ctx);
    static int positionsPerBinFor(int ctx) { return divideUp(ctx, positionBins); }

    void beginWindow(int window);
    // Takes each step's work on a layer, and measures the errors once the window is whole.
    void observe(std::span<const CacheWork> lanes);
    // Sends what the layer has gathered since the last time, if anything.
    void report(int layer, const Job& job);

private:
    struct LayerTallies {
        DeviceArray<ValueTally> values;  // [head][side]
        DeviceArray<CodeTally> codes;    // [lane][head][side]
        DeviceArray<ErrorSums> errors;   // [lane][K, V, attention][head]
        DeviceRows sampledQueries;
        bool hasNews = false;
    };

    void reset(int layer);
    void keepSampledQueries(const CacheWork& reference);
    void measureErrors(int layer);
    TokenRows slab(const DeviceRows& room, int layer, int first) const;

    Backend& m_backend;
    const ModelDescription& m_model;
    const ForwardPass& m_pass;
    const PassPlan& m_plan;
    std::vector<LayerTallies> m_layers;
    std::vector<int32_t> m_samples;  // positions, rising
    DeviceArray<int32_t> m_samplesOnDevice;
    Buffer m_probePages;  // one layer in any lane's format, paged as the reference is
    DeviceRows m_originals;
    DeviceRows m_roundTripped;
    DeviceRows m_referenceOutput;
    DeviceRows m_probeOutput;
};

}  // namespace kvscope
