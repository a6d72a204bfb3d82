#pragma once

#include "engine/forward/layer_tools.h"

namespace kvscope {

// DeepSeek's latent attention as attention over one head, [latent | rotated key], which is both K and V. Each head's
// keys are a linear map of the latent, so its transpose is applied to the query instead; the map that gives its values
// is applied to the output.
class LatentHeads {
public:
    explicit LatentHeads(const LayerTools& tools);

    // Fills the queries and K, all but RoPE.
    void project(Rows in, int queryHeads, const Model::Layer& weights, const LinearPrecision& precision,
                 Rows heads) const;
    // What the output projection takes, until the next call.
    Rows valuesOf(Rows attended, int queryHeads, const Model::Layer& weights) const;

private:
    const LayerTools& m_tools;
    const LatentShape& m_shape;
    DeviceRows m_compressed;
    DeviceRows m_perHead;
};

}  // namespace kvscope
