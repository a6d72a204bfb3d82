#pragma once

#include <set>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/error_probe.h"
#include "engine/jobs/job.h"

namespace kvscope {

// Gathers the statistics of each layer and head on the back end. Scales and saturation come from each lane's own
// cache, and errors from the ErrorProbe.
class Inspector {
public:
    // `scales` is empty or has an entry for each layer.
    Inspector(Backend& backend, const ModelDescription& model, std::span<const GivenScales> scales,
              const PassPlan& plan, KvCache& reference, Workspace& workspace);

    static double bytesFor(const PassPlan& plan, const ModelDescription& model);
    static int positionsPerBinFor(int ctx) { return divideUp(ctx, positionBins); }

    void beginWindow(int window) { m_probe.beginWindow(window); }
    // Passes over codes that change no score: those of sinks, and those of a side whose codes no scored token sees.
    void tallyStored(int lane, int layer, const CacheView& cache, const TokenRows& originals, int firstPosition);
    // Takes the reference's rows of each step, and measures the errors once the window is whole.
    void observe(int layer, Sequence sequence, const LayerStep& reference);
    // Sends what the layer has gathered since the last time, if anything.
    void report(int layer, const Job& job, int endWindow = 0);
    // After a whole window. `beat` is called for each layer, and may throw to stop.
    void sendClues(Sequence sequence, const Job& job, const std::function<void()>& beat = {});
    // After a whole window: the tensors of the worst head in each lane's worst layers, by all that has been reported.
    // A head is sent once.
    void sendWorstHeads(Sequence sequence, const Job& job);

private:
    struct LayerTallies {
        DeviceArray<ValueTally> values;                     // [head][side]
        DeviceArray<CodeTally> codes;                       // [lane][head][side]
        DeviceArray<ErrorSums> errors;                      // [lane][K, V, attention][head]
        std::vector<std::array<bool, sideCount>> isRead{};  // by lane
        std::vector<ErrorSums> reportedAttention{};         // [lane][head]
        bool hasNews = false;
    };

    void reset(int layer);

    Backend& m_backend;
    const ModelDescription& m_model;
    KvCache& m_reference;
    const PassPlan& m_plan;
    int m_ctx;
    std::vector<LayerTallies> m_layers;
    ErrorProbe m_probe;
    std::set<std::array<int, 3>> m_sentHeads;  // lane, layer and head
};

}  // namespace kvscope
