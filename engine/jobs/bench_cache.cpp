#include "engine/jobs/bench_cache.h"

#include "engine/jobs/bench_checks.h"

namespace kvscope {

BenchCache::BenchCache(Backend& backend, const CachePlan& plan, const BenchActivations& activations, bool ragged)
    : m_backend(backend),
      m_layer(plan.shape.layers.front().shape),
      m_activations(activations),
      m_lengths(seededLengths(plan.demand.sequences, plan.demand.longestSequence, ragged)),
      m_tokens(backend, activations.queries(0).type, plan.demand.longestSequence, m_layer.kvHeads * m_layer.headDim),
      m_workspace(backend),
      m_cache(backend, plan, m_workspace, {}),
      m_gatheredSlots(backend, activations.count()) {
    m_cache.shuffleFreePages(1);
    for (const int length : m_lengths) {
        m_tokens.fill(m_cache, m_sequences.emplace_back(m_cache.open()), {0, length},
                      activations.queries(activations.count()));
    }
}

void BenchCache::attend(int queries, int block, CacheObserver& observer, int layer) {
    const int rows = rowsFor(queries);
    m_cache.attend(layer, m_sequences, m_activations.queries(rows), m_activations.output(rows), block, observer);
}

double BenchCache::relativeError(int queriesOfEach, int block) {
    const int rows = rowsFor(queriesOfEach);
    return attentionError(m_cache,
                          {timedLayer, m_sequences, m_activations.queries(rows), m_activations.output(rows), block});
}

double BenchCache::checkAttention(int queries, int block, const Launcher& launch) {
    CacheObserver unobserved;
    spoilRows(m_backend, m_activations.output(rowsFor(queries)));
    launch([&] { attend(queries, block, unobserved); });
    return relativeError(queries, block);
}

void BenchCache::cut(int tokens) {
    m_lastTokens = tokens;
    std::vector<Feed> feeds;
    for (size_t index = 0; index < m_sequences.size(); ++index) {
        m_cache.trim(m_sequences[index], m_lengths[index] - tokens);
        feeds.push_back({m_sequences[index], tokens, m_lengths[index], true});
    }
    m_cache.beginStep(feeds);
}

void BenchCache::store(CacheObserver& observer, int layer) {
    m_cache.runLayer(layer, m_activations.tokens(layer, rowsFor(m_lastTokens)), observer);
    if (layer == timedLayer) m_cache.endStep();
}

double BenchCache::checkStore(const Launcher& launch) {
    refill();  // or the pages would be right already
    CacheObserver unobserved;
    StoreSample sample(m_backend, m_layer.kvHeads * m_layer.headDim);
    cut(m_lastTokens);
    store(unobserved, warmingLayer);
    launch([&] { store(sample, timedLayer); });
    const LayerStep given = m_activations.tokens(timedLayer, rowsFor(m_lastTokens));
    double error = 0;
    for (const Side side : {Keys, Values}) {
        if (side == Values && m_layer.isLatent) continue;
        error = worseError(error, sample.has(side) ? sample.error(side) : differenceFromCache(side, given.sides[side]));
    }
    refill();
    return error;
}

void BenchCache::refill() {
    for (size_t index = 0; index < m_sequences.size(); ++index) {
        const Range tokens{m_lengths[index] - m_lastTokens, m_lengths[index]};
        m_cache.trim(m_sequences[index], tokens.begin);
        m_tokens.fill(m_cache, m_sequences[index], tokens, m_activations.queries(m_activations.count()));
    }
}

void BenchCache::chooseGathered(int tokens) {
    m_lastTokens = tokens;
    const LayerStore& store = m_cache.store(timedLayer);
    if (store.layer().rawIndex >= 0) return;
    std::vector<int32_t> slots;
    for (size_t index = 0; index < m_sequences.size(); ++index) {
        store.pool(false).appendSlots(m_sequences[index], {m_lengths[index] - tokens, m_lengths[index]}, slots);
    }
    m_gatheredSlots.upload(slots);
}

void BenchCache::gather(CacheObserver& observer, int layer) {
    const LayerStore& store = m_cache.store(layer);
    const int rows = rowsFor(m_lastTokens);
    const TokenRows out = gatheredRows(layer, rows);
    observer.begin(Phase::Attend);
    KernelCost cost;
    for (const Side side : {Keys, Values}) {
        const Rows& own = out.sides[side];
        cost.bytes += rows * (store.bytesPerToken(side, false) + own.width * bytesOf(own.type));
        // Tokens that may be raw or regrouped come by way of f32.
        for (int index = 0; store.layer().rawIndex >= 0 && index < std::ssize(m_sequences); ++index) {
            const Rows wide = m_workspace.rows(Workspace::Use::Sum, Scalar::F32, m_lastTokens, own.width);
            m_cache.readBack(layer, m_sequences[index], side, m_lengths[index] - m_lastTokens, wide);
            m_backend.turn({.in = wide,
                            .out = own.slice(index * m_lastTokens, m_lastTokens),
                            .headDim = m_layer.headDim,
                            .rotation = {}});
        }
    }
    if (store.layer().rawIndex < 0) m_backend.gather(store.view(false), out);
    observer.end(Phase::Attend, cost);
}

double BenchCache::checkGather(const Launcher& launch) {
    const LayerStore& store = m_cache.store(timedLayer);
    TokenRows gathered = gatheredRows(timedLayer, rowsFor(m_lastTokens));
    CacheObserver unobserved;
    for (const Rows& rows : gathered.sides) spoilRows(m_backend, rows);
    launch([&] { gather(unobserved, timedLayer); });
    if (store.layer().rawIndex < 0) return gatherError(m_backend, store.view(false), gathered);

    // The host cannot tell where each token came from, so it checks the kernel on the codes apart from the rest.
    const double rest = worseError(differenceFromCache(Keys, gathered.sides[Keys]),
                                   differenceFromCache(Values, gathered.sides[Values]));
    std::vector<int32_t> slots;
    const int coded = m_cache.codedTokens(m_sequences.back());
    store.pool(false).appendSlots(m_sequences.back(), {std::max(0, coded - m_lastTokens), coded}, slots);
    m_gatheredSlots.upload(slots);
    gathered = gatheredRows(timedLayer, static_cast<int>(slots.size()));
    if (!slots.empty()) m_backend.gather(store.view(false), gathered);
    return worseError(rest, gatherError(m_backend, store.view(false), gathered));
}

TokenRows BenchCache::gatheredRows(int layer, int rows) const {
    return {{m_activations.gathered(layer, Keys, rows), m_activations.gathered(layer, Values, rows)},
            m_gatheredSlots.data()};
}

double BenchCache::differenceFromCache(Side side, Rows rows) {
    const Rows held = m_workspace.rows(Workspace::Use::Sum, Scalar::F32, 1, rows.width);
    m_cache.readBack(timedLayer, m_sequences.back(), side, m_lengths.back() - 1, held);
    return relativeDifference(downloadRows(m_backend, held), downloadRows(m_backend, rows.slice(rows.count - 1, 1)));
}

}  // namespace kvscope
