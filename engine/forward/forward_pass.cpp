#include "engine/forward/forward_pass.h"

#include <algorithm>

#include "engine/forward/shared_prompt.h"

namespace kvscope {
namespace {

size_t stepRows(const PassPlan& plan) {
    return static_cast<size_t>(plan.laneCount()) * plan.stepTokens;
}

}  // namespace

ForwardPass::ForwardPass(Backend& backend, const Model& model, PassPlan plan)
    : m_backend(backend),
      m_model(model),
      m_shape(model.description()),
      m_plan(std::move(plan)),
      m_workspace(backend),
      m_tokens(backend, stepRows(m_plan)),
      m_residual(backend, Scalar::F32, stepRows(m_plan), m_shape.hiddenSize),
      m_normed(backend, m_plan.compute, stepRows(m_plan), m_shape.hiddenSize),
      m_heads(backend, m_plan.compute, stepRows(m_plan), m_plan.queryWidth + 2 * m_plan.kvWidth),
      m_attended(backend, m_plan.compute, stepRows(m_plan), m_plan.queryWidth),
      m_gated(backend, m_plan.compute, stepRows(m_plan), m_shape.intermediateSize),
      m_logits(backend, Scalar::F32, m_plan.lanes.size() * m_plan.logitPositions, m_shape.vocabularySize) {
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        const CachePlan& own = m_plan.lanes[lane];
        m_caches.emplace_back(backend, own, m_workspace, model.cacheScales().subspan(firstCachedLayer(lane)));
        m_alwaysShared.push_back(lane == 0 ? -1 : sharedLayers(own.shape, m_plan.lanes.front().shape));
        m_partingOrder.push_back(lane);
    }
    m_sharedLayers = m_alwaysShared;
    m_laneRows.resize(m_caches.size());
    for (const Rope& rope : m_shape.ropes) {
        m_angles.emplace_back(backend, 2 * rope.inverseFrequencies.size() * stepRows(m_plan));
    }
}

Sequence ForwardPass::restart() {
    Sequence sequence = 0;
    for (KvCache& cache : m_caches) {
        cache.reset();
        sequence = cache.open();
    }
    return sequence;
}

int ForwardPass::layersSharedIn(std::span<const Feed> feeds, int lane) const {
    const auto readsAlike = [&](const Feed& feed) { return readAlikeThrough(feed, m_caches[lane], m_caches.front()); };
    return lane > 0 && std::ranges::all_of(feeds, readsAlike) ? static_cast<int>(m_shape.layers.size())
                                                              : m_alwaysShared[lane];
}

int ForwardPass::stepTokensOf(Feed rest) const {
    const int most = std::min(rest.tokens, m_plan.stepTokens);
    rest.tokens = std::min(most, rest.promptEnd - m_caches.front().length(rest.sequence));
    for (int lane = 0; lane < m_plan.laneCount() && rest.tokens > 0; ++lane) {
        if (layersSharedIn({&rest, 1}, lane) > m_alwaysShared[lane]) return rest.tokens;
    }
    return most;
}

void ForwardPass::step(const LaneStep& all, int firstOutput, StepObserver& observer) {
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) m_sharedLayers[lane] = layersSharedIn(all.feeds, lane);
    std::ranges::sort(m_partingOrder, {}, [&](int lane) { return std::pair(m_sharedLayers[lane], lane); });
    runLayers(std::vector(m_caches.size(), &all), true, firstOutput, observer);
}

void ForwardPass::stepApart(std::span<const LaneStep> lanes, StepObserver& observer) {
    std::vector<const LaneStep*> each;
    for (const LaneStep& lane : lanes) each.push_back(&lane);
    runLayers(each, false, 0, observer);
}

void ForwardPass::runLayers(std::span<const LaneStep* const> lanes, bool lanesAgree, int firstOutput,
                            StepObserver& observer) {
    std::vector<int32_t> tokens;
    std::vector<int> positions;
    int rows = 0;
    for (int place = 0; place < std::ssize(lanes); ++place) {
        const int lane = lanesAgree ? m_partingOrder[place] : place;
        m_caches[lane].requireRoomFor(lanes[lane]->feeds);
        m_laneRows[lane] = {rows, rows + static_cast<int>(lanes[lane]->tokens.size())};
        rows = m_laneRows[lane].end;
        if (lanesAgree && lane > 0) continue;
        tokens.append_range(lanes[lane]->tokens);
        for (const Feed& feed : lanes[lane]->feeds) {
            const int length = m_caches[lane].length(feed.sequence);
            for (int token = 0; token < feed.tokens; ++token) positions.push_back(length + token);
        }
    }
    auto ownRows = static_cast<int>(tokens.size());
    prepareAngles(std::move(positions));
    for (size_t lane = 0; lane < lanes.size(); ++lane) m_caches[lane].beginStep(lanes[lane]->feeds);
    m_tokens.upload(tokens);
    m_backend.embed(m_model.embeddings(), m_tokens.data(), residual(0, ownRows));

    const auto layers = static_cast<int>(m_shape.layers.size());
    for (int layer = 0; layer < layers; ++layer) {
        // A token without logits needs nothing past the last layer's K and V.
        const int firstNeeded = layer + 1 == layers ? firstOutput : 0;
        attend(layer, projectHeads(layer, ownRows), firstNeeded, observer);
        // Lanes part ways only once they have read their caches, so that layer's projection still serves them.
        ownRows = partLanesAt(layer, ownRows);
        if (firstNeeded == 0) {
            finishLayer(layer, 0, ownRows);
            continue;
        }
        for (const Range& own : m_laneRows) {
            if (own.begin < ownRows && own.size() > firstNeeded)
                finishLayer(layer, own.begin + firstNeeded, own.size() - firstNeeded);
        }
    }
    partLanesAt(layers, ownRows);
    for (KvCache& cache : m_caches) cache.endStep();
}

// Gives the lanes that first differ in this layer a copy of the first lane's stream. Returns the rows then in use.
int ForwardPass::partLanesAt(int layer, int ownRows) {
    for (const int lane : m_partingOrder) {
        const Range own = m_laneRows[lane];
        if (m_sharedLayers[lane] != layer || own.end <= ownRows) continue;
        m_backend.copy(residual(own.begin, own.size()).data, residual(0, own.size()).data,
                       sizeof(float) * own.size() * m_shape.hiddenSize);
        ownRows = own.end;
    }
    return ownRows;
}

// The angle is an f32 product, as in transformers: at long contexts its rounding is part of the model.
void ForwardPass::prepareAngles(std::vector<int> positions) {
    if (m_anglePositions == positions) return;
    m_anglePositions = std::move(positions);
    for (size_t index = 0; index < m_angles.size(); ++index) {
        const Rope& rope = m_shape.ropes[index];
        const size_t half = rope.inverseFrequencies.size();
        std::vector<float> table(2 * half * m_anglePositions.size());
        float* cosines = table.data();
        for (const int position : m_anglePositions) {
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
                      .tokens = static_cast<int>(m_anglePositions.size())});
    return heads;
}

void ForwardPass::attend(int layer, Rows heads, int firstNeeded, StepObserver& observer) {
    const LayerDescription& shape = m_shape.layers[layer];
    const int queryWidth = shape.queryHeads * shape.headDim;
    const int kvWidth = shape.kvHeads * shape.headDim;
    const auto stepOf = [&](Range rows) {
        const Rows own = heads.slice(rows.begin < heads.count ? rows.begin : 0, rows.size());
        return LayerStep{
            .sides = {own.columns(queryWidth, kvWidth), own.columns(queryWidth + kvWidth, kvWidth)},
            .queries = own.columns(0, queryWidth),
            .output = m_attended.view(0, queryWidth).slice(rows.begin + firstNeeded, rows.size() - firstNeeded),
            .positions = {}};
    };
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        if (layer < firstCachedLayer(lane)) continue;
        observer.enter(lane, layer);
        m_caches[lane].runLayer(layer - firstCachedLayer(lane), stepOf(m_laneRows[lane]), observer);
    }
    observer.afterAttention(layer, stepOf(m_laneRows.front()));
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
    std::vector<int> firstRows;
    for (const Range& own : m_laneRows) firstRows.push_back(own.begin + firstToken);
    return logitsOfRuns(firstRows, count);
}

Rows ForwardPass::logitsOfRows(std::span<const int> rows) {
    return logitsOfRuns(rows, 1);
}

Rows ForwardPass::logitsOfRuns(std::span<const int> firstRows, int count) {
    const Rows normed = m_normed.view(static_cast<int>(firstRows.size()) * count, m_shape.hiddenSize);
    for (int run = 0; run < std::ssize(firstRows); ++run) {
        m_backend.rmsNorm(residual(firstRows[run], count), m_model.finalNorm(), m_shape.normEpsilon,
                          normed.slice(run * count, count));
    }
    const Rows logits = m_logits.view(normed.count, m_shape.vocabularySize);
    m_backend.project(normed, m_model.head(), logits);
    return logits;
}

Rows ForwardPass::residual(int firstRow, int rows) const {
    return m_residual.view(0, m_shape.hiddenSize).slice(firstRow, rows);
}

int ForwardPass::firstCachedLayer(int lane) const {
    return static_cast<int>(m_shape.layers.size() - m_plan.lanes[lane].shape.layers.size());
}

}  // namespace kvscope
