#include "engine/jobs/bench_cache.h"

#include <numeric>
#include <random>

namespace kvscope {
namespace {

// Rows repeat after this many, a prime so that no tile or page sees the same ones twice in a row.
constexpr int distinctRows = 509;
constexpr int gatheredTokens = 8192;

int rowWidth(const LayerDescription& layer) {
    return (layer.queryHeads + 2 * layer.kvHeads) * layer.headDim;
}

std::vector<double> downloadRow(Backend& backend, Rows row) {
    std::vector<std::byte> bytes(static_cast<size_t>(row.width) * bytesOf(row.type));
    backend.download(bytes.data(), row.data, bytes.size());
    std::vector<double> values(row.width);
    for (size_t index = 0; index < values.size(); ++index) values[index] = loadScalar(row.type, bytes.data(), index);
    return values;
}

}  // namespace

BenchActivations::BenchActivations(Backend& backend, const LayerDescription& layer, Scalar type, int count)
    : m_queryWidth(layer.queryHeads * layer.headDim),
      m_kvWidth(layer.kvHeads * layer.headDim),
      m_room(backend, type, count, rowWidth(layer)),
      m_output(backend, type, count, m_queryWidth),
      m_rows(m_room.view(count, rowWidth(layer))) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    const size_t bytesPerRow = static_cast<size_t>(m_rows.width) * bytesOf(type);
    std::vector<std::byte> block(distinctRows * bytesPerRow);
    for (size_t index = 0; index < block.size() / bytesOf(type); ++index) {
        storeScalar(type, block.data(), index, normal(random));
    }
    for (int first = 0; first < count; first += distinctRows) {
        backend.upload(m_rows.row(first), block.data(), std::min(distinctRows, count - first) * bytesPerRow);
    }
}

double BenchActivations::bytesFor(const LayerDescription& layer, int count) {
    return 4.0 * count * (rowWidth(layer) + layer.queryHeads * layer.headDim);
}

LayerStep BenchActivations::tokens(int count) const {
    const Rows rows = m_rows.slice(0, count);
    return {{rows.columns(m_queryWidth, m_kvWidth), rows.columns(m_queryWidth + m_kvWidth, m_kvWidth)},
            queries(count),
            output(0),
            {}};
}

BenchCache::BenchCache(Backend& backend, const CachePlan& plan, const BenchActivations& activations)
    : m_backend(backend),
      m_layer(plan.shape.layers.front().shape),
      m_activations(activations),
      m_ctx(plan.demand.longestSequence),
      m_workspace(backend),
      m_cache(backend, plan, m_workspace, {}) {
    m_cache.shuffleFreePages(1);
    CacheObserver unobserved;
    while (std::ssize(m_sequences) < plan.demand.sequences) {
        const Sequence sequence = m_sequences.emplace_back(m_cache.open());
        for (int first = 0; first < m_ctx; first += activations.count()) {
            const int count = std::min(activations.count(), m_ctx - first);
            m_cache.beginStep(std::array{Feed{sequence, count, m_ctx, true}});
            m_cache.runLayer(0, activations.tokens(count), unobserved);
            m_cache.endStep();
        }
    }
}

void BenchCache::attend(int queries, int block, CacheObserver& observer) {
    const int rows = static_cast<int>(m_sequences.size()) * queries;
    m_cache.attend(0, m_sequences, m_activations.queries(rows), m_activations.output(rows), block, observer);
}

void BenchCache::cut(int tokens) {
    m_cutTokens = tokens;
    for (const Sequence sequence : m_sequences) m_cache.trim(sequence, m_ctx - tokens);
    std::vector<Feed> feeds;
    for (const Sequence sequence : m_sequences) feeds.push_back({sequence, tokens, m_ctx, true});
    m_cache.beginStep(feeds);
}

void BenchCache::store(CacheObserver& observer) {
    m_cache.runLayer(0, m_activations.tokens(static_cast<int>(m_sequences.size()) * m_cutTokens), observer);
    m_cache.endStep();
}

double BenchCache::relativeError(int queriesOfEach) {
    const int dim = m_layer.headDim;
    const int kvWidth = m_layer.kvHeads * dim;
    const int groupWidth = m_layer.queryHeads / m_layer.kvHeads * dim;
    const int rowCount = static_cast<int>(m_sequences.size()) * queriesOfEach;
    const auto lastGroup = [&](Rows rows) {
        return downloadRow(m_backend, rows.slice(rows.count - 1, 1).columns(rows.width - groupWidth, groupWidth));
    };
    const std::vector<double> queries = lastGroup(m_activations.queries(rowCount));
    std::vector<double> sums(groupWidth);
    std::vector<double> weights(groupWidth / dim);

    const size_t slabRows = size_t{sideCount} * std::min(m_ctx, gatheredTokens);
    const DeviceRows room(m_backend, Scalar::F32, slabRows, kvWidth);
    std::vector<float> slab(slabRows * kvWidth);
    const int window = m_layer.window;
    for (int first = window > 0 ? std::max(0, m_ctx - window) : 0; first < m_ctx; first += gatheredTokens) {
        const int count = std::min(gatheredTokens, m_ctx - first);
        const Rows keys = room.view(count, kvWidth);
        for (const Side side : {Keys, Values}) {
            m_cache.readBack(0, m_sequences.back(), side, first, keys.slice(side * count, count));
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
    const std::vector<double> output = lastGroup(m_activations.output(rowCount));
    ErrorSums error;
    for (size_t index = 0; index < output.size(); ++index) {
        const double expected = sums[index] / weights[index / dim];
        error.signal += expected * expected;
        error.noise += (output[index] - expected) * (output[index] - expected);
    }
    return std::sqrt(error.noise / error.signal);
}

}  // namespace kvscope
