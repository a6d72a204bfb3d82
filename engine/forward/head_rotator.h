#pragma once

#include "engine/forward/layer_tools.h"

namespace kvscope {

// What happens to an attention layer's heads after their projection: norms and RoPE.
class HeadRotator {
public:
    explicit HeadRotator(const LayerTools& tools);

    // Row r of the step is at positions[r % their number].
    void prepare(std::vector<int> positions);
    // The rows, from `firstRow` of the step, are those of whole lanes or of a part of one.
    void apply(const LayerDescription& shape, const Model::Layer& weights, int firstRow, Rows heads) const;

private:
    const LayerTools& m_tools;
    std::vector<DeviceArray<float>> m_angles;  // by RoPE
    std::vector<int> m_positions;
};

}  // namespace kvscope
