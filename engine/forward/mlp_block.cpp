#include "engine/forward/mlp_block.h"

namespace kvscope {

MlpBlock::MlpBlock(const LayerTools& tools)
    : m_tools(tools),
      m_backendGates(tools.model.gating.activation == Activation::Silu),
      m_gateUp(tools.backend, tools.compute, m_backendGates ? 0 : tools.mostRows, size_t{2} * tools.widths.mlp),
      m_gated(tools.backend, tools.compute, tools.mostRows, tools.widths.mlp),
      m_expertSums(tools.backend, Scalar::F32,
                   tools.model.experts.shared == SharedExpert::NormedApart ? tools.mostRows : 0,
                   tools.model.hiddenSize) {
    if (tools.widths.expert > 0) m_experts.emplace(tools);
}

void MlpBlock::addTo(Rows stream, const LayerDescription& shape, const Model::Layer& weights,
                     const LinearPrecision& precision) {
    const Rows in = m_tools.normed(stream, weights[VectorRole::MlpNorm]);
    const Rows gated =
        shape.mlpSize > 0 ? openGates(in, shape.mlpSize, {weights[MatrixRole::GateUp], precision}) : Rows{};
    if (shape.hasExperts) {
        if (m_tools.model.experts.shared == SharedExpert::NormedApart)
            return addNormedApart(stream, gated, weights, precision);
        // The projection down is linear, so the shared expert's gate may come before it.
        if (const Rows sharedGate = m_experts->route(weights, in); sharedGate.width > 0)
            m_tools.kernels.gate({{Activation::Sigmoid}, sharedGate, gated, gated});
        m_experts->mix(weights, in, precision, stream, false);
    }
    if (shape.mlpSize > 0)
        m_tools.projectOnto(stream, gated, {weights[MatrixRole::Down], precision}, weights[VectorRole::MlpOutputNorm]);
}

Rows MlpBlock::openGates(Rows in, int size, const Linear& gateUp) const {
    const Rows gated = m_gated.view(in.count, size);
    if (m_backendGates) {
        m_tools.backend.projectGated(in, gateUp, gated);
    } else {
        const Rows both = m_gateUp.view(in.count, 2 * size);
        m_tools.backend.project(in, gateUp, both);
        m_tools.kernels.gate({m_tools.model.gating, both.columns(0, size), both.columns(size, size), gated});
    }
    return gated;
}

void MlpBlock::addNormedApart(Rows stream, Rows gated, const Model::Layer& weights, const LinearPrecision& precision) {
    using enum VectorRole;
    const Rows sum = m_tools.update(stream.count);
    const Rows ofExperts = m_expertSums.view(stream.count, stream.width);
    m_tools.backend.project(gated, {weights[MatrixRole::Down], precision}, sum);
    m_tools.kernels.normalize({sum, sum, sum.width, weights[SharedOutputNorm], m_tools.model.normEpsilon});
    m_experts->route(weights, m_tools.normed(stream, weights[RouterNorm]));
    m_experts->mix(weights, m_tools.normed(stream, weights[ExpertsNorm]), precision, ofExperts, true);
    m_tools.addNormed(ofExperts, weights[ExpertsOutputNorm], sum);
    m_tools.addNormed(sum, weights[MlpOutputNorm], stream);
}

}  // namespace kvscope
