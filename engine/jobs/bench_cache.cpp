#include "engine/jobs/bench_cache.h"

#include "engine/jobs/bench_checks.h"

namespace kvscope {
namespace {

class StoreCheck : public CacheObserver {
public:
    explicit StoreCheck(Backend& backend) : m_backend(backend) {}

    void stored(const CacheView& cache, const TokenRows& originals, int /*firstPosition*/) override {
        if (originals.count() > 0) error = worseError(error.value_or(0), storeError(m_backend, cache, originals));
    }

    std::optional<double> error;  // none if all tokens stayed raw

private:
    Backend& m_backend;
};

}  // namespace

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

double BenchCache::checkStore() {
    refill();  // or the pages would be right already
    CacheObserver unobserved;
    StoreCheck check(m_backend);
    cut(m_lastTokens);
    store(unobserved, warmingLayer);
    store(check, timedLayer);
    const LayerStep given = m_activations.tokens(timedLayer, rowsFor(m_lastTokens));
    const double error = check.error ? *check.error
                                     : worseError(differenceFromCache(Keys, given.sides[Keys]),
                                                  differenceFromCache(Values, given.sides[Values]));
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

double BenchCache::checkGather() {
    const LayerStore& store = m_cache.store(timedLayer);
    TokenRows gathered = gatheredRows(timedLayer, rowsFor(m_lastTokens));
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
