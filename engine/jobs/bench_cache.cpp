#include "engine/jobs/bench_cache.h"

#include <numeric>
#include <random>

#include "engine/forward/lane.h"

namespace kvscope {
namespace {

// Rows repeat after this many, a prime so that no tile or page sees the same ones twice in a row.
constexpr int distinctRows = 509;
constexpr int gatheredTokens = 1024;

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

TokenRows BenchActivations::tokens(int first, int count, const int32_t* slots) const {
    const Rows rows = m_rows.slice(first, count);
    return {{rows.columns(m_queryWidth, m_kvWidth), rows.columns(m_queryWidth + m_kvWidth, m_kvWidth)}, slots};
}

BenchCache::BenchCache(Backend& backend, const LayerDescription& layer, const PageLayout& layout,
                       const BenchActivations& activations, int batch, int ctx)
    : m_backend(backend),
      m_layer(layer),
      m_activations(activations),
      m_batch(batch),
      m_ctx(ctx),
      m_tableStride(divideUp(ctx, layout.pageTokens)),
      m_cache(backend, {layout}, batch * m_tableStride),
      m_slots(backend, static_cast<size_t>(batch) * ctx),
      m_blockTables(backend, static_cast<size_t>(batch) * m_tableStride),
      m_lastVisible(backend, activations.count()) {
    m_cache.shuffleFreePages(1);
    for (size_t index = 0; index < static_cast<size_t>(batch); ++index) {
        const PagedCache::Sequence sequence = m_cache.open();
        m_slots.upload(m_cache.append(sequence, ctx), index * ctx);
        m_blockTables.upload(m_cache.blockTable(sequence), index * m_tableStride);
    }
    for (int first = 0; first < batch * ctx; first += activations.count()) {
        backend.store(view(),
                      activations.tokens(0, std::min(activations.count(), batch * ctx - first), slots() + first));
    }
}

AttentionCall BenchCache::attention(int queries) {
    std::vector<int32_t> lastVisible(static_cast<size_t>(m_batch) * queries);
    for (size_t row = 0; row < lastVisible.size(); ++row) {
        lastVisible[row] = m_ctx - queries + static_cast<int>(row % queries);
    }
    m_lastVisible.upload(lastVisible);
    const int rows = m_batch * queries;
    AttentionCall call = attentionCallFor(m_layer, view(), m_activations.queries(rows), m_activations.output(rows));
    call.sequences = m_batch;
    call.lastVisible = m_lastVisible.data();
    call.blockTables = m_blockTables.data();
    call.tableStride = m_tableStride;
    call.longestSequence = m_ctx;
    return call;
}

double BenchCache::relativeError(const AttentionCall& call) const {
    const int dim = m_layer.headDim;
    const int kvWidth = m_layer.kvHeads * dim;
    const int groupWidth = call.queries.width / m_layer.kvHeads;
    const auto lastGroup = [&](Rows rows) {
        return downloadRow(m_backend, rows.slice(rows.count - 1, 1).columns(rows.width - groupWidth, groupWidth));
    };
    const std::vector<double> queries = lastGroup(call.queries);
    std::vector<double> sums(groupWidth);
    std::vector<double> weights(groupWidth / dim);

    const DeviceRows room(m_backend, Scalar::F32, size_t{sideCount} * gatheredTokens, kvWidth);
    std::vector<float> slab(size_t{sideCount} * gatheredTokens * kvWidth);
    for (int first = call.window > 0 ? std::max(0, m_ctx - call.window) : 0; first < m_ctx; first += gatheredTokens) {
        const int count = std::min(gatheredTokens, m_ctx - first);
        const Rows keys = room.view(count, kvWidth);
        m_backend.gather(view(), {{keys, keys.slice(count, count)}, slots() + ptrdiff_t{m_batch - 1} * m_ctx + first});
        m_backend.download(slab.data(), keys.data, sizeof(float) * sideCount * count * kvWidth);
        for (size_t token = 0; token < static_cast<size_t>(count); ++token) {
            const float* key = &slab[(token + 1) * kvWidth - dim];
            const float* value = key + static_cast<size_t>(count) * kvWidth;
            for (size_t head = 0; head < weights.size(); ++head) {
                // Scores of normal data are small, so f64 needs no running maximum.
                const double weight =
                    std::exp(call.scale * std::inner_product(key, key + dim, &queries[head * dim], 0.0));
                weights[head] += weight;
                for (int channel = 0; channel < dim; ++channel) sums[head * dim + channel] += weight * value[channel];
            }
        }
    }
    const std::vector<double> output = lastGroup(call.output);
    ErrorSums error;
    for (size_t index = 0; index < output.size(); ++index) {
        const double expected = sums[index] / weights[index / dim];
        error.signal += expected * expected;
        error.noise += (output[index] - expected) * (output[index] - expected);
    }
    return std::sqrt(error.noise / error.signal);
}

}  // namespace kvscope
