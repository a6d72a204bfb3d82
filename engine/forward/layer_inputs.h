#pragma once

#include "engine/forward/layer_tools.h"

namespace kvscope {

// Gemma 4's per-layer inputs: a small embedding of each token for each layer, which gates an addition to the stream.
class LayerInputs {
public:
    explicit LayerInputs(const LayerTools& tools);

    void prepare(const Model::InputTables& tables, const int32_t* tokens, Rows embedded);
    // Row r of the step is of token r % the prepared ones.
    void addTo(Rows stream, int firstRow, int layer, const Model::Layer& weights) const;

private:
    const LayerTools& m_tools;
    DeviceRows m_inputs;
    DeviceRows m_projected;
    int m_tokens = 0;
};

}  // namespace kvscope
