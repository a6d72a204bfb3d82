#include "engine/forward/layer_inputs.h"

#include <algorithm>
#include <numbers>

namespace kvscope {

LayerInputs::LayerInputs(const LayerTools& tools)
    : m_tools(tools),
      m_inputs(tools.backend, Scalar::F32, tools.mostRows, tools.widths.layerInputs),
      m_projected(tools.backend, tools.compute, tools.mostRows, tools.widths.layerInputs) {}

void LayerInputs::prepare(const Model::InputTables& tables, const int32_t* tokens, Rows embedded) {
    const ModelDescription& model = m_tools.model;
    m_tokens = embedded.count;
    const Rows inputs = m_inputs.view(m_tokens, m_tools.widths.layerInputs);
    const Rows projected = m_projected.view(m_tokens, inputs.width);
    const Rows rounded = m_tools.roomForNormed(m_tokens);
    m_tools.backend.embed(*tables.table, tokens, inputs);
    m_tools.kernels.scale(inputs, roundTo(m_tools.compute, std::sqrt(static_cast<float>(model.layerInputSize))), 0);
    m_tools.kernels.pickRows(embedded, nullptr, rounded);
    m_tools.backend.project(rounded, *tables.projection, projected);
    // The model divides the projection by sqrt(hiddenSize), which only the norm's epsilon notices.
    m_tools.kernels.normalize({.in = projected,
                               .out = inputs,
                               .groupWidth = model.layerInputSize,
                               .weight = tables.norm.data(),
                               .epsilon = model.normEpsilon * static_cast<float>(model.hiddenSize),
                               .scale = 1 / std::numbers::sqrt2_v<float>,
                               .added = inputs});
}

void LayerInputs::addTo(Rows stream, int firstRow, int layer, const Model::Layer& weights) const {
    const int size = m_tools.model.layerInputSize;
    const Rows inputs = m_inputs.view(m_tokens, m_tools.widths.layerInputs).columns(layer * size, size);
    const Rows rounded = m_tools.roomForNormed(stream.count);
    const Rows gates = m_projected.view(stream.count, size);
    m_tools.kernels.pickRows(stream, nullptr, rounded);
    m_tools.backend.project(rounded, weights[MatrixRole::LayerInputGate], gates);
    for (int row = 0, rows = 0; row < stream.count; row += rows) {
        const int token = (firstRow + row) % m_tokens;
        rows = std::min(stream.count - row, m_tokens - token);
        const Rows own = gates.slice(row, rows);
        m_tools.kernels.gate({m_tools.model.gating, own, inputs.slice(token, rows), own});
    }
    m_tools.projectOnto(stream, gates, weights[MatrixRole::LayerInputOutput], weights[VectorRole::LayerInputNorm]);
}

}  // namespace kvscope
