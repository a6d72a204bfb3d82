#pragma once

#include <optional>

#include "engine/forward/expert_mixer.h"

namespace kvscope {

// The second half of a layer: a dense MLP, experts, or both.
class MlpBlock {
public:
    explicit MlpBlock(const LayerTools& tools);

    void addTo(Rows stream, const LayerDescription& shape, const Model::Layer& weights,
               const LinearPrecision& precision);

private:
    Rows openGates(Rows in, int size, const Linear& gateUp) const;
    void addNormedApart(Rows stream, Rows gated, const Model::Layer& weights, const LinearPrecision& precision);

    const LayerTools& m_tools;
    bool m_backendGates;
    DeviceRows m_gateUp;
    DeviceRows m_gated;
    DeviceRows m_expertSums;
    std::optional<ExpertMixer> m_experts;
};

}  // namespace kvscope
