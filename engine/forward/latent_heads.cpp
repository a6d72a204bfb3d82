#include "engine/forward/latent_heads.h"

#include <utility>

namespace kvscope {
namespace {

constexpr float latentNormEpsilon = 1e-6F;  // whatever rms_norm_eps says

}  // namespace

LatentHeads::LatentHeads(const LayerTools& tools)
    : m_tools(tools),
      m_shape(tools.model.latent),
      m_compressed(tools.backend, tools.compute, tools.mostRows, tools.widths.latent),
      m_perHead(tools.backend, tools.compute, tools.mostRows, tools.widths.latent) {}

void LatentHeads::project(Rows in, int queryHeads, const Model::Layer& weights, const LinearPrecision& precision,
                          Rows heads) const {
    const auto [queryRank, kvRank, plainDim, rotatedDim, valueDim, isInterleaved] = m_shape;
    const int headDim = kvRank + rotatedDim;
    const int queryWidth = queryHeads * (plainDim + rotatedDim);
    const Rows compressed = m_compressed.view(in.count, headDim + (queryRank > 0 ? queryRank : queryWidth));
    m_tools.backend.project(in, {weights[MatrixRole::Input], precision}, compressed);

    const Rows key = heads.columns(queryHeads * headDim, headDim);
    m_tools.kernels.normalize({compressed.columns(0, kvRank), key.columns(0, kvRank), kvRank,
                               weights[VectorRole::KeyNorm], latentNormEpsilon});
    m_tools.kernels.pickRows(compressed.columns(kvRank, rotatedDim), nullptr, key.columns(kvRank, rotatedDim));

    Rows queries = compressed.columns(headDim, compressed.width - headDim);
    if (queryRank > 0) {
        const Rows low = std::exchange(queries, m_perHead.view(in.count, queryWidth));
        m_tools.kernels.normalize({low, low, queryRank, weights[VectorRole::QueryNorm], latentNormEpsilon});
        m_tools.backend.project(low, {weights[MatrixRole::QueryUp], precision}, queries);
    }
    for (int head = 0; head < queryHeads; ++head) {
        const Rows own = heads.columns(head * headDim, headDim);
        const int first = head * (plainDim + rotatedDim);
        m_tools.backend.project(queries.columns(first, plainDim), *weights.latentHeads[head].keys,
                                own.columns(0, kvRank));
        m_tools.kernels.pickRows(queries.columns(first + plainDim, rotatedDim), nullptr,
                                 own.columns(kvRank, rotatedDim));
    }
}

Rows LatentHeads::valuesOf(Rows attended, int queryHeads, const Model::Layer& weights) const {
    const Rows values = m_perHead.view(attended.count, queryHeads * m_shape.valueDim);
    for (int head = 0; head < queryHeads; ++head) {
        m_tools.backend.project(attended.columns(head * (attended.width / queryHeads), m_shape.kvRank),
                                *weights.latentHeads[head].values,
                                values.columns(head * m_shape.valueDim, m_shape.valueDim));
    }
    return values;
}

}  // namespace kvscope
