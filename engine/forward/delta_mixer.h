#pragma once

#include "engine/forward/layer_tools.h"

namespace kvscope {

// A Gated DeltaNet layer between its two projections.
class DeltaMixer {
public:
    explicit DeltaMixer(const LayerTools& tools);

    // The runs cover the rows of `heads`, which is what the input projection gave.
    void mix(const DeltaShape& shape, const Model::Layer& weights, std::span<const DeltaRun> runs, Rows heads,
             Rows out);

private:
    const LayerTools& m_tools;
    DeviceRows m_convolved;
    DeviceArray<DeltaRun> m_runs;
};

}  // namespace kvscope
