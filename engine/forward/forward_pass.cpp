#include "engine/forward/forward_pass.h"

#include <algorithm>
#include <ranges>
#include <utility>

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
      m_tools(backend, m_shape, m_plan.compute, stepRows(m_plan)),
      m_rotator(m_tools),
      m_delta(m_tools),
      m_latent(m_tools),
      m_mlp(m_tools),
      m_layerInputs(m_tools),
      m_residual(backend, Scalar::F32, stepRows(m_plan), m_shape.hiddenSize),
      m_heads(backend, m_plan.compute, stepRows(m_plan), m_tools.widths.heads),
      m_mixed(backend, m_plan.compute, stepRows(m_plan), m_tools.widths.mixed),
      m_logits(backend, Scalar::F32, m_plan.lanes.size() * m_plan.logitPositions, m_shape.vocabularySize) {
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        const CachePlan& own = m_plan.lanes[lane];
        m_caches.emplace_back(backend, own, m_workspace, model.cacheScales().subspan(firstCachedLayer(lane)));
        const CacheShape& first = m_plan.lanes.front().shape;
        m_alwaysShared.push_back(lane == 0 || own.shape.weights != first.weights ? -1 : sharedLayers(own.shape, first));
        m_partingOrder.push_back(lane);
    }
    m_sharedLayers = m_alwaysShared;
    m_laneRows.resize(m_caches.size());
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
        for (const Draft& draft : lanes[lane]->drafts)
            positions.append_range(std::views::iota(draft.position, draft.position + m_shape.diffusionBlock));
    }
    auto ownRows = static_cast<int>(tokens.size());
    m_rotator.prepare(std::move(positions));
    for (size_t lane = 0; lane < lanes.size(); ++lane)
        m_caches[lane].beginStep(lanes[lane]->feeds, lanes[lane]->drafts);
    m_draftedRows = static_cast<int>(lanes.front()->drafts.size()) * m_shape.diffusionBlock;
    embed(tokens);
    ownRows = partLanesAt(-1, ownRows);

    // A token without logits needs nothing past the last layer that keeps something of it.
    const auto layers = static_cast<int>(m_shape.layers.size());
    int lastKeeping = layers - 1;
    while (m_shape.layers[lastKeeping].kvSource >= 0) --lastKeeping;
    for (int layer = 0; layer < layers; ++layer) {
        const int firstNeeded = layer >= lastKeeping ? firstOutput : 0;
        for (const auto& [own, weights] : neededRows(layer > lastKeeping ? firstOutput : 0, ownRows))
            projectHeads(layer, own, weights.precisionOf(weights.attention));
        ownRows =
            m_shape.layers[layer].isRecurrent() ? recur(layer, ownRows) : attend(layer, ownRows, firstNeeded, observer);
        for (const auto& [own, weights] : neededRows(firstNeeded, ownRows)) finishLayer(layer, own, weights);
    }
    partLanesAt(layers, ownRows);
    for (KvCache& cache : m_caches) cache.endStep();
}

void ForwardPass::embed(std::span<const int32_t> tokens) {
    const Rows embedded = residual(0, static_cast<int>(tokens.size()));
    m_tokens.upload(tokens);
    m_backend.embed(m_model.embeddings(), m_tokens.data(), embedded);
    // Engines hold the factor in the type that they compute in.
    if (m_shape.embeddingScale != 1)
        m_tools.kernels.scale(embedded, roundTo(m_plan.compute, m_shape.embeddingScale), 0);
    if (const auto& tables = m_model.layerInputs()) m_layerInputs.prepare(*tables, m_tokens.data(), embedded);
}

// Of each lane with rows of its own, those from `firstNeeded` on. Neighbours with the same weights make one run.
std::vector<ForwardPass::RowRun> ForwardPass::neededRows(int firstNeeded, int ownRows) const {
    std::vector<RowRun> ofLanes;
    for (const auto& [own, lane] : std::views::zip(m_laneRows, m_plan.lanes)) {
        if (own.begin < ownRows && own.size() > firstNeeded)
            ofLanes.push_back({{own.begin + firstNeeded, own.end}, lane.shape.weights});
    }
    std::ranges::sort(ofLanes, {}, [](const RowRun& run) { return run.rows.begin; });
    std::vector<RowRun> runs;
    for (const RowRun& next : ofLanes) {
        if (!runs.empty() && runs.back().rows.end == next.rows.begin && runs.back().weights == next.weights) {
            runs.back().rows.end = next.rows.end;
        } else {
            runs.push_back(next);
        }
    }
    return runs;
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

void ForwardPass::projectHeads(int layer, Range rows, const LinearPrecision& precision) {
    const LayerDescription& shape = m_shape.layers[layer];
    const Model::Layer& weights = m_model.layer(layer);
    const Rows heads = headsOf(layer, rows);
    const Rows in = m_tools.normed(residual(rows.begin, rows.size()), weights[VectorRole::InputNorm]);
    if (shape.isLatent) {
        m_latent.project(in, shape.queryHeads, weights, precision, heads);
    } else {
        const int derivedWidth = shape.keysAreValues && shape.ownsCache() ? shape.kvHeads * shape.headDim : 0;
        m_backend.project(in, {weights[MatrixRole::Input], precision}, heads.columns(0, heads.width - derivedWidth));
    }
    if (!shape.isRecurrent()) m_rotator.apply(shape, weights, rows.begin, heads);
}

// Returns the rows in use afterwards, as recur() does.
int ForwardPass::attend(int layer, int ownRows, int firstNeeded, StepObserver& observer) {
    const LayerDescription& shape = m_shape.layers[layer];
    const int queryWidth = shape.queryHeads * shape.headDim;
    const int kvWidth = shape.kvHeads * shape.headDim;
    const auto headsFor = [&](Range rows) {
        return headsOf(layer, rows.begin < ownRows ? rows : Range{0, rows.size()});
    };
    const auto stepOf = [&](Range rows) {
        const Rows own = headsFor(rows);
        LayerStep step{.sides = {},
                       .queries = own.columns(0, queryWidth),
                       .output = mixedOf(layer, {rows.begin + firstNeeded, rows.end}),
                       .positions = {}};
        if (!shape.ownsCache()) return step;
        step.sides[Keys] = own.columns(queryWidth, kvWidth);
        step.sides[Values] = shape.isLatent ? step.sides[Keys] : own.columns(queryWidth + kvWidth, kvWidth);
        return step;
    };
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        if (layer < firstCachedLayer(lane)) continue;
        observer.enter(lane, layer);
        m_caches[lane].runLayer(layer - firstCachedLayer(lane), stepOf(m_laneRows[lane]), observer);
    }
    if (shape.ownsCache())
        observer.afterAttention(layer,
                                stepOf(m_laneRows.front()).slice({0, m_laneRows.front().size() - m_draftedRows}));

    // Lanes part ways only once they have read their caches, so that layer's projection still serves them.
    const int partedRows = partLanesAt(layer, ownRows);
    for (const Range& own : m_laneRows) {
        if (!m_shape.gatedAttention || own.begin >= partedRows) continue;
        const Rows output = stepOf(own).output;
        const Rows heads = headsFor(own).slice(firstNeeded, output.count);
        m_tools.kernels.gate(
            {{Activation::Sigmoid}, heads.columns(heads.width - queryWidth, queryWidth), output, output});
    }
    return partedRows;
}

int ForwardPass::recur(int layer, int ownRows) {
    const auto statesOf = [&](int lane) { return m_caches[lane].states(layer - firstCachedLayer(lane)); };
    std::vector<DeltaRun> runs;
    std::vector<int> followers;
    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        if (layer < firstCachedLayer(lane)) continue;
        int row = m_laneRows[lane].begin;
        if (row >= ownRows) {
            followers.push_back(lane);
            continue;
        }
        for (const HeldState& held : statesOf(lane))
            runs.push_back({held.values, std::exchange(row, row + held.tokens), held.tokens});
    }
    m_delta.mix(m_shape.layers[layer].delta, m_model.layer(layer), runs, headsOf(layer, {0, ownRows}),
                mixedOf(layer, {0, ownRows}));

    // A lane without rows of its own may have some in a later step, and then goes on from the first lane's state.
    const int partedRows = partLanesAt(layer, ownRows);
    for (const int lane : followers) {
        for (const auto& [own, first] : std::views::zip(statesOf(lane), statesOf(0)))
            m_backend.copy(own.values, first.values, own.floats * sizeof(float));
        if (const Range rows = m_laneRows[lane]; rows.begin < partedRows)
            m_tools.kernels.pickRows(mixedOf(layer, {0, rows.size()}), nullptr, mixedOf(layer, rows));
    }
    return partedRows;
}

void ForwardPass::finishLayer(int layer, Range rows, const WeightScheme& scheme) {
    const Model::Layer& weights = m_model.layer(layer);
    const Rows stream = residual(rows.begin, rows.size());
    const LayerDescription& shape = m_shape.layers[layer];
    const Rows mixed = mixedOf(layer, rows);
    m_tools.projectOnto(stream, shape.isLatent ? m_latent.valuesOf(mixed, shape.queryHeads, weights) : mixed,
                        {weights[MatrixRole::Output], scheme.precisionOf(scheme.attention)},
                        weights[VectorRole::OutputNorm]);
    m_mlp.addTo(stream, shape, weights, scheme.precisionOf(scheme.mlp));
    if (m_shape.layerInputSize > 0) m_layerInputs.addTo(stream, rows.begin, layer, weights);
    if (weights.streamScale != 1) m_tools.kernels.scale(stream, weights.streamScale, 0);
}

Rows ForwardPass::headsOf(int layer, Range rows) const {
    const int width = headsWidthOf(m_shape, m_shape.layers[layer]);
    return m_heads.view(0, alignedStride(width)).slice(rows.begin, rows.size()).columns(0, width);
}

Rows ForwardPass::mixedOf(int layer, Range rows) const {
    return m_mixed.view(0, mixedWidthOf(m_shape.layers[layer])).slice(rows.begin, rows.size());
}

Rows ForwardPass::logits(int firstToken, int count) {
    std::vector<int> firstRows;
    for (const Range& own : m_laneRows) firstRows.push_back(own.begin + firstToken);
    return logitsOfRuns(firstRows, count);
}

Rows ForwardPass::logitsOfRows(std::span<const int> rows) {
    return logitsOfRuns(rows, 1);
}

Rows ForwardPass::logitsOfTokens(std::span<const int> tokens) {
    std::vector<int> rows;
    for (const auto& [own, token] : std::views::cartesian_product(m_laneRows, tokens))
        rows.push_back(own.begin + token);
    return logitsOfRuns(rows, 1);
}

Rows ForwardPass::logitsOfRuns(std::span<const int> firstRows, int count) {
    const Rows normed = m_tools.roomForNormed(static_cast<int>(firstRows.size()) * count);
    for (int run = 0; run < std::ssize(firstRows); ++run) {
        m_backend.rmsNorm(residual(firstRows[run], count), m_model.finalNorm(), m_shape.normEpsilon,
                          normed.slice(run * count, count));
    }
    const Rows logits = m_logits.view(normed.count, m_shape.vocabularySize);
    m_backend.project(normed, m_model.head(), logits);
    if (m_shape.logitCap > 0) m_tools.kernels.scale(logits, 1, m_shape.logitCap);
    return logits;
}

Rows ForwardPass::residual(int firstRow, int rows) const {
    return m_residual.view(0, m_shape.hiddenSize).slice(firstRow, rows);
}

int ForwardPass::firstCachedLayer(int lane) const {
    return static_cast<int>(m_shape.layers.size() - m_plan.lanes[lane].shape.layers.size());
}

}  // namespace kvscope
