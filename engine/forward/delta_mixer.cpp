#include "engine/forward/delta_mixer.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr float unitNormEpsilon = 1e-6F;  // beside the sum of the squares; no config changes it

}  // namespace

DeltaMixer::DeltaMixer(const LayerTools& tools)
    : m_tools(tools),
      m_convolved(tools.backend, Scalar::F32, tools.mostRows, tools.widths.convolved),
      m_runs(tools.backend, tools.widths.convolved > 0 ? tools.mostRows : 0) {}

void DeltaMixer::mix(const DeltaShape& shape, const Model::Layer& weights, std::span<const DeltaRun> runs, Rows heads,
                     Rows out) {
    if (runs.empty()) return;
    m_runs.upload(runs);
    const int width = shape.convolvedWidth();
    const Rows convolved = m_convolved.view(heads.count, width);
    const DeltaCall call{.shape = shape,
                         .inputs = heads.columns(0, width),
                         .convolved = convolved,
                         .rates = heads.columns(width + shape.valueWidth(), 2 * shape.valueHeads),
                         .filters = weights[VectorRole::Filters],
                         .decayRates = weights[VectorRole::DecayRates],
                         .stepBiases = weights[VectorRole::StepBiases],
                         .runs = m_runs.data(),
                         .runCount = static_cast<int>(runs.size()),
                         .longestRun = std::ranges::max(runs, {}, &DeltaRun::rows).rows};
    LayerKernels& kernels = m_tools.kernels;
    kernels.convolve(call);

    // Keys get the length 1, and queries 1 / sqrt(keyDim). An RMS norm gives sqrt(keyDim).
    const auto keyDim = static_cast<float>(shape.keyDim);
    const Rows queries = convolved.columns(0, shape.keyWidth());
    const Rows keys = convolved.columns(shape.keyWidth(), shape.keyWidth());
    kernels.normalize({queries, queries, shape.keyDim, nullptr, unitNormEpsilon / keyDim, 1 / keyDim});
    kernels.normalize({keys, keys, shape.keyDim, nullptr, unitNormEpsilon / keyDim, 1 / std::sqrt(keyDim)});
    kernels.applyDeltaRule(call);
    kernels.normalize({.in = convolved.columns(2 * shape.keyWidth(), shape.valueWidth()),
                       .out = out,
                       .groupWidth = shape.valueDim,
                       .weight = weights[VectorRole::DeltaNorm],
                       .epsilon = m_tools.model.normEpsilon,
                       .gate = heads.columns(width, shape.valueWidth())});
}

}  // namespace kvscope
