#pragma once

#include "engine/forward/layer_tools.h"

namespace kvscope {

// A mixture of experts. The tokens' rows are sorted by expert, so that each expert multiplies all of its rows at once.
class ExpertMixer {
public:
    explicit ExpertMixer(const LayerTools& tools);

    // Chooses each row's experts, and waits for the device. Returns the logit of the shared expert's gate, if it has
    // one.
    Rows route(const Model::Layer& weights, Rows in);
    // Adds the chosen experts' weighted outputs to the F32 sums, or if it `clears`, to zeros.
    void mix(const Model::Layer& weights, Rows in, const LinearPrecision& precision, Rows sums, bool clears);

private:
    void sortChoices(int rows);
    void runBatch(const Model::Layer& weights, int firstExpert, int endExpert, Rows in,
                  const LinearPrecision& precision);

    const LayerTools& m_tools;
    const Routing& m_routing;
    int m_batchRows;  // the most sorted rows that are at work at once
    DeviceRows m_logits;
    DeviceArray<ExpertChoice> m_choices;  // once sorted, their indices are places among the sorted rows
    DeviceArray<int32_t> m_sources;       // of each sorted row
    std::vector<int> m_starts;            // each expert's first sorted row, and the end of all
    DeviceRows m_inputs;
    DeviceRows m_gateUp;
    DeviceRows m_gated;
    DeviceRows m_outputs;
};

}  // namespace kvscope
