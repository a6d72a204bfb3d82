#include "engine/jobs/bench_cache.h"

#include <numeric>

namespace kvscope {
namespace {

constexpr int gatheredTokens = 8192;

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
    const TokenRows out{{m_activations.gathered(layer, Keys, rows), m_activations.gathered(layer, Values, rows)},
                        m_gatheredSlots.data()};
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

double BenchCache::relativeError(int queriesOfEach) {
    const int dim = m_layer.headDim;
    const int kvWidth = m_layer.kvHeads * dim;
    const int groupWidth = m_layer.queryHeads / m_layer.kvHeads * dim;
    const int rowCount = rowsFor(queriesOfEach);
    const int length = m_lengths.back();
    const auto lastGroup = [&](Rows rows) {
        return downloadRows(m_backend, rows.slice(rows.count - 1, 1).columns(rows.width - groupWidth, groupWidth));
    };
    const std::vector<float> queries = lastGroup(m_activations.queries(rowCount));
    std::vector<double> sums(groupWidth);
    std::vector<double> weights(groupWidth / dim);

    const size_t slabRows = size_t{sideCount} * std::min(length, gatheredTokens);
    const DeviceRows room(m_backend, Scalar::F32, slabRows, kvWidth);
    std::vector<float> slab(slabRows * kvWidth);
    const int window = m_layer.window;
    for (int first = window > 0 ? std::max(0, length - window) : 0; first < length; first += gatheredTokens) {
        const int count = std::min(gatheredTokens, length - first);
        const Rows keys = room.view(count, kvWidth);
        for (const Side side : {Keys, Values}) {
            m_cache.readBack(timedLayer, m_sequences.back(), side, first, keys.slice(side * count, count));
        }
        m_backend.download(slab.data(), keys.data, sizeof(float) * sideCount * count * kvWidth);
        for (size_t token = 0; token < static_cast<size_t>(count); ++token) {
            const float* key = &slab[(token + 1) * kvWidth - dim];
            const float* value = key + static_cast<size_t>(count) * kvWidth;
            for (size_t head = 0; head < weights.size(); ++head) {
                // Scores of normal data are small, so f64 needs no running maximum.
                const double weight =
                    std::exp(std::inner_product(key, key + dim, &queries[head * dim], 0.0) / std::sqrt(dim));
                weights[head] += weight;
                for (int channel = 0; channel < dim; ++channel) sums[head * dim + channel] += weight * value[channel];
            }
        }
    }
    const std::vector<float> output = lastGroup(m_activations.output(rowCount));
    std::array<ErrorSums, 2> errors{};
    for (size_t index = 0; index < output.size(); ++index) {
        const double expected = sums[index] / weights[index / dim];
        ErrorSums& error = errors[hasMean(static_cast<int>(index)) ? 1 : 0];
        error.signal += expected * expected;
        error.noise += (output[index] - expected) * (output[index] - expected);
    }
    return std::sqrt(std::max(errors[0].noise / errors[0].signal, errors[1].noise / errors[1].signal));
}

}  // namespace kvscope
