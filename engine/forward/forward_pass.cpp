#include "engine/forward/forward_pass.h"

#include <numeric>

namespace kvscope {
namespace {

size_t stepRows(const PassPlan& plan) {
    return static_cast<size_t>(plan.laneCount()) * plan.stepTokens;
}

std::vector<int32_t> countUpTo(int end) {
    std::vector<int32_t> numbers(end);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

}  // namespace

ForwardPass::ForwardPass(Backend& backend, const Model& model, PassPlan plan)
    : m_backend(backend),
      m_model(model),
      m_shape(model.description()),
      m_plan(std::move(plan)),
      m_positions(backend, countUpTo(m_plan.tokens)),
      m_tokens(backend, stepRows(m_plan)),
      m_residual(backend, Scalar::F32, stepRows(m_plan), m_shape.hiddenSize),
      m_normed(backend, m_plan.compute, stepRows(m_plan), m_shape.hiddenSize),
      m_heads(backend, m_plan.compute, stepRows(m_plan), m_plan.queryWidth + 2 * m_plan.kvWidth),
      m_attended(backend, m_plan.compute, stepRows(m_plan), m_plan.queryWidth),
      m_gated(backend, m_plan.compute, stepRows(m_plan), m_shape.intermediateSize),
      m_logits(backend, Scalar::F32, m_plan.lanes.size() * m_plan.logitPositions, m_shape.vocabularySize) {
    for (const auto& layouts : m_plan.lanes) m_lanes.emplace_back(backend, layouts, m_plan.pages);
    for (const Rope& rope : m_shape.ropes) {
        m_angles.emplace_back(backend, 2 * rope.inverseFrequencies.size() * m_plan.stepTokens);
    }
}

void ForwardPass::clear() {
    for (Lane& lane : m_lanes) lane.clear();
}

void ForwardPass::step(std::span<const int32_t> tokens, int firstOutput, StepObserver& observer) {
    std::vector<int32_t> rowTokens;
    for (int lane = 0; lane < m_plan.laneCount(); ++lane)
        rowTokens.insert(rowTokens.end(), tokens.begin(), tokens.end());
    runLayers(rowTokens, true, firstOutput, observer);
}

void ForwardPass::stepApart(std::span<const int32_t> laneTokens, StepObserver& observer) {
    runLayers(laneTokens, false, 0, observer);
}

void ForwardPass::runLayers(std::span<const int32_t> rowTokens, bool lanesAgree, int firstOutput,
                            StepObserver& observer) {
    const auto rows = static_cast<int>(rowTokens.size());
    m_stepTokens = rows / m_plan.laneCount();
    prepareAngles(length());
    for (Lane& lane : m_lanes) lane.extend(m_stepTokens);
    m_tokens.upload(rowTokens);
    m_backend.embed(m_model.embeddings(), m_tokens.data(), residual(0, rows));

    const auto layers = static_cast<int>(m_shape.layers.size());
    for (int layer = 0; layer < layers; ++layer) {
        // Lanes part ways only once they have read their caches, so one lane's first projection serves all.
        const Rows heads = projectHeads(layer, layer == 0 && lanesAgree ? m_stepTokens : rows);
        // A token without logits needs nothing past the last layer's K and V.
        const int firstNeeded = layer + 1 == layers ? firstOutput : 0;
        attend(layer, heads, firstNeeded, observer);
        if (firstNeeded == 0) {
            finishLayer(layer, 0, rows);
        } else if (firstNeeded < m_stepTokens) {
            for (int row = firstNeeded; row < rows; row += m_stepTokens) {
                finishLayer(layer, row, m_stepTokens - firstNeeded);
            }
        }
    }
}

// The angle is an f32 product, as in transformers: at long contexts its rounding is part of the model.
void ForwardPass::prepareAngles(int firstPosition) {
    if (m_anglePositions == std::pair(firstPosition, m_stepTokens)) return;
    m_anglePositions = {firstPosition, m_stepTokens};
    for (size_t index = 0; index < m_angles.size(); ++index) {
        const Rope& rope = m_shape.ropes[index];
        const size_t half = rope.inverseFrequencies.size();
        std::vector<float> table(2 * half * m_stepTokens);
        for (int token = 0; token < m_stepTokens; ++token) {
            float* cosines = &table[2 * half * token];
            for (size_t pair = 0; pair < half; ++pair) {
                const float angle = static_cast<float>(firstPosition + token) * rope.inverseFrequencies[pair];
                cosines[pair] = std::cos(angle) * rope.amplitude;
                cosines[half + pair] = std::sin(angle) * rope.amplitude;
            }
        }
        m_angles[index].upload(table);
    }
}

Rows ForwardPass::projectHeads(int layer, int rows) {
    const LayerDescription& shape = m_shape.layers[layer];
    const Model::Layer& weights = m_model.layer(layer);
    const Rows normed = m_normed.view(rows, m_shape.hiddenSize);
    const Rows heads = m_heads.view(rows, (shape.queryHeads + 2 * shape.kvHeads) * shape.headDim);
    m_backend.rmsNorm(residual(0, rows), weights.attentionNorm.data(), m_shape.normEpsilon, normed);
    m_backend.project(normed, *weights.queryKeyValue, heads);
    m_backend.rotate({.heads = heads.columns(0, (shape.queryHeads + shape.kvHeads) * shape.headDim),
                      .queryHeads = shape.queryHeads,
                      .headDim = shape.headDim,
                      .queryNorm = weights.queryNorm.data(),
                      .keyNorm = weights.keyNorm.data(),
                      .normEpsilon = m_shape.normEpsilon,
                      .angles = m_angles[shape.rope].data(),
                      .tokens = m_stepTokens});
    return heads;
}

void ForwardPass::attend(int layer, Rows heads, int firstNeeded, StepObserver& observer) {
    const LayerDescription& shape = m_shape.layers[layer];
    const int queryWidth = shape.queryHeads * shape.headDim;
    const int kvWidth = shape.kvHeads * shape.headDim;
    const int firstPosition = length() - m_stepTokens;
    const int needed = m_stepTokens - firstNeeded;
    const Rows attended = m_attended.view(m_plan.laneCount() * m_stepTokens, queryWidth);

    std::vector<CacheWork> works;
    for (int index = 0; index < m_plan.laneCount(); ++index) {
        const Lane& lane = m_lanes[index];
        const Rows own = heads.slice(index * m_stepTokens % heads.count, m_stepTokens);
        const Rows queries = own.columns(0, queryWidth);
        const AttentionCall call =
            attentionCallFor(shape, lane.cache().layer(layer), queries.slice(firstNeeded, needed),
                             attended.slice(index * m_stepTokens + firstNeeded, needed));
        works.push_back({.lane = index,
                         .layer = layer,
                         .firstPosition = firstPosition,
                         .queries = queries,
                         .tokens = {{own.columns(queryWidth, kvWidth), own.columns(queryWidth + kvWidth, kvWidth)},
                                    lane.slotsFrom(firstPosition)},
                         .attention = lane.over(call, positionsFrom(firstPosition + firstNeeded))});
        observer.store(m_backend, works.back());
        if (needed > 0) observer.attend(m_backend, works.back());
    }
    observer.afterAttention(works);
}

void ForwardPass::finishLayer(int layer, int firstRow, int rows) {
    const LayerDescription& shape = m_shape.layers[layer];
    const Model::Layer& weights = m_model.layer(layer);
    const Rows stream = residual(firstRow, rows);
    const Rows attended = m_attended.view(0, shape.queryHeads * shape.headDim).slice(firstRow, rows);
    const Rows normed = m_normed.view(rows, m_shape.hiddenSize);
    const Rows gated = m_gated.view(rows, m_shape.intermediateSize);
    m_backend.projectAndAdd(attended, *weights.output, stream);
    m_backend.rmsNorm(stream, weights.mlpNorm.data(), m_shape.normEpsilon, normed);
    m_backend.projectGated(normed, *weights.gateUp, gated);
    m_backend.projectAndAdd(gated, *weights.down, stream);
}

Rows ForwardPass::logits(int firstToken, int count) {
    const Rows normed = m_normed.view(m_plan.laneCount() * count, m_shape.hiddenSize);
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        m_backend.rmsNorm(residual(lane * m_stepTokens + firstToken, count), m_model.finalNorm(), m_shape.normEpsilon,
                          normed.slice(lane * count, count));
    }
    const Rows logits = m_logits.view(normed.count, m_shape.vocabularySize);
    m_backend.project(normed, m_model.head(), logits);
    return logits;
}

Rows ForwardPass::residual(int firstRow, int rows) const {
    return m_residual.view(0, m_shape.hiddenSize).slice(firstRow, rows);
}

}  // namespace kvscope
