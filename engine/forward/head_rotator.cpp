#include "engine/forward/head_rotator.h"

namespace kvscope {

HeadRotator::HeadRotator(const LayerTools& tools) : m_tools(tools) {
    for (const Rope& rope : tools.model.ropes)
        m_angles.emplace_back(tools.backend, 2 * rope.inverseFrequencies.size() * tools.mostRows);
}

// The angle is an f32 product, as in transformers: at long contexts its rounding is part of the model.
void HeadRotator::prepare(std::vector<int> positions) {
    if (m_positions == positions) return;
    m_positions = std::move(positions);
    for (size_t index = 0; index < m_angles.size(); ++index) {
        const Rope& rope = m_tools.model.ropes[index];
        const size_t half = rope.inverseFrequencies.size();
        std::vector<float> table(2 * half * m_positions.size());
        float* cosines = table.data();
        for (const int position : m_positions) {
            for (size_t pair = 0; pair < half; ++pair) {
                const float angle = static_cast<float>(position) * rope.inverseFrequencies[pair];
                cosines[pair] = std::cos(angle) * rope.amplitude;
                cosines[half + pair] = std::sin(angle) * rope.amplitude;
            }
            cosines += 2 * half;
        }
        m_angles[index].upload(table);
    }
}

void HeadRotator::apply(const LayerDescription& shape, const Model::Layer& weights, int firstRow, Rows heads) const {
    if (heads.count == 0) return;
    const ModelDescription& model = m_tools.model;
    const auto norm = [&](Rows in, const float* weight, Rows out) {
        m_tools.kernels.normalize({in, out, shape.headDim, weight, model.normEpsilon});
    };
    const int keyHeads = shape.ownsCache() ? shape.kvHeads : 0;
    const Rows queries = heads.columns(0, shape.queryHeads * shape.headDim);
    const Rows keys = heads.columns(queries.width, keyHeads * shape.headDim);
    const Rows values = heads.columns(queries.width + keys.width, keys.width);
    if (model.valueNorms && keyHeads > 0) norm(shape.keysAreValues ? keys : values, nullptr, values);

    const Rows turned = heads.columns(0, queries.width + keys.width);
    const float* queryNorm = weights[VectorRole::QueryNorm];
    const float* keyNorm = keyHeads > 0 ? weights[VectorRole::KeyNorm] : queryNorm;
    const auto pairs = static_cast<int>(model.ropes[shape.rope].inverseFrequencies.size());
    const auto firstToken = static_cast<int>(firstRow % m_positions.size());
    const float* angles = m_angles[shape.rope].data() + ptrdiff_t{2} * pairs * firstToken;
    const int tokens = static_cast<int>(m_positions.size()) - firstToken;
    const bool pairsNeighbours = model.ropes[shape.rope].pairsNeighbours;
    if (2 * pairs == shape.headDim && !pairsNeighbours) {
        m_tools.backend.rotate({.heads = turned,
                                .queryHeads = shape.queryHeads,
                                .headDim = shape.headDim,
                                .queryNorm = queryNorm,
                                .keyNorm = keyNorm,
                                .normEpsilon = model.normEpsilon,
                                .angles = angles,
                                .tokens = tokens});
        return;
    }
    if (model.headNorms) {
        norm(queries, queryNorm, queries);
        norm(keys, keyNorm, keys);
    }
    // A latent comes before the channels that turn.
    m_tools.kernels.rotatePart({turned.columns(model.latent.kvRank, turned.width - model.latent.kvRank),
                                shape.queryHeads + keyHeads, shape.headDim, pairs, angles, tokens, pairsNeighbours});
}

}  // namespace kvscope
