#include "engine/jobs/bench_data.h"

#include <random>
#include <utility>

#include "engine/jobs/bench_timer.h"

namespace kvscope {
namespace {

constexpr float valueMean = 1.5F;
// Activations repeat after this many rows, a prime so that no tile or page sees the same ones twice in a row.
constexpr int distinctRows = 509;
// Each side of each layer of a sequence starts at one of so many rows.
constexpr int startingRows = 8191;

int rowWidth(const LayerDescription& layer) {
    return (layer.queryHeads + 2 * layer.kvHeads) * layer.headDim;
}

// They differ, so that no head has another's pairs of K and V.
int strideOf(Side side) {
    return headDimMultiple * (1 + side);
}

template <typename IsValue>
std::vector<std::byte> normalNumbers(Scalar type, size_t count, uint32_t seed, const IsValue& isValue) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    std::vector<std::byte> numbers(count * bytesOf(type));
    for (size_t index = 0; index < count; ++index) {
        const bool shifted = isValue(index) && hasMean(static_cast<int>(index % headDimMultiple));
        storeScalar(type, numbers.data(), index, normal(random) + (shifted ? valueMean : 0));
    }
    return numbers;
}

}  // namespace

std::vector<float> downloadRows(Backend& backend, Rows rows) {
    std::vector<std::byte> bytes((static_cast<size_t>(rows.count - 1) * rows.stride + rows.width) * bytesOf(rows.type));
    backend.download(bytes.data(), rows.data, bytes.size());
    rows.data = bytes.data();
    std::vector<float> values(static_cast<size_t>(rows.count) * rows.width);
    auto next = values.begin();
    for (int row = 0; row < rows.count; ++row) {
        for (int column = 0; column < rows.width; ++column) *next++ = loadScalar(rows.type, rows.row(row), column);
    }
    return values;
}

void spoilRows(Backend& backend, Rows rows) {
    const std::vector bytes(static_cast<size_t>(rows.count) * rows.width * bytesOf(rows.type), std::byte{0xff});
    backend.upload(rows.data, bytes.data(), bytes.size());
}

std::vector<int> seededLengths(int batch, int ctx, bool ragged) {
    std::mt19937 random(1);
    std::uniform_int_distribution<int> length(ragged ? std::max(1, ctx / 8) : ctx, ctx);
    std::vector<int> lengths(batch);
    for (int& each : lengths) each = length(random);
    return lengths;
}

SeededTokens::SeededTokens(Backend& backend, Scalar type, int longestSequence, int widestRow) {
    for (const Side side : {Keys, Values}) {
        const size_t count = (static_cast<size_t>(longestSequence) + startingRows) * strideOf(side) + widestRow;
        const auto numbers = normalNumbers(type, count, 2 + side, [&](size_t) { return side == Values; });
        backend.upload(m_numbers.emplace_back(backend, type, 1, count).view(0, 0).data, numbers.data(), numbers.size());
    }
}

double SeededTokens::bytesFor(int longestSequence) {
    return 4.0 * (longestSequence + startingRows) * (strideOf(Keys) + strideOf(Values));
}

Rows SeededTokens::rowsOf(Side side, int layer, Sequence sequence, Range tokens, int width) const {
    std::seed_seq key{static_cast<int>(side), layer, sequence};
    std::array<uint32_t, 1> hash{};
    key.generate(hash.begin(), hash.end());
    const int start = static_cast<int>(hash[0] % startingRows);
    return m_numbers[side].view(0, strideOf(side)).slice(start + tokens.begin, tokens.size()).columns(0, width);
}

void SeededTokens::fill(KvCache& cache, Sequence sequence, Range tokens, Rows queries) const {
    CacheObserver unobserved;
    const std::vector<CacheLayer>& layers = cache.plan().shape.layers;
    for (int first = tokens.begin; first < tokens.end; first += queries.count) {
        const Range step{first, std::min(first + queries.count, tokens.end)};
        cache.beginStep(std::array{Feed{sequence, step.size(), tokens.end, true}});
        for (int layer = 0; layer < std::ssize(layers); ++layer) {
            const LayerDescription& shape = layers[layer].shape;
            if (!shape.ownsCache()) continue;
            const auto rows = [&](Side side) {
                return rowsOf(side, layer, sequence, step, shape.kvHeads * shape.headDim);
            };
            const Rows own = queries.slice(0, step.size()).columns(0, shape.queryHeads * shape.headDim);
            cache.runLayer(layer, {{rows(Keys), rows(Values)}, own, own.slice(0, 0), {}}, unobserved);
        }
        cache.endStep();
    }
}

BenchActivations::BenchActivations(Backend& backend, const LayerDescription& layer, Scalar type, int count)
    : m_count(count),
      m_queryWidth(layer.queryHeads * layer.headDim),
      m_kvWidth(layer.kvHeads * layer.headDim),
      m_room(backend, type, size_t{benchLayers} * count, rowWidth(layer)),
      m_output(backend, type, count, m_queryWidth),
      m_gathered(backend, type, size_t{benchLayers} * sideCount * count, m_kvWidth),
      m_rows(m_room.view(benchLayers * count, rowWidth(layer))) {
    const size_t width = m_rows.width;
    auto block = normalNumbers(type, std::min(distinctRows, m_rows.count) * width, 1,
                               [&](size_t index) { return index % width >= width - m_kvWidth; });
    // Scores have a variance of 1 whatever the layer's scale, or the checks would see one token only.
    const float shrink = 1 / (layer.scoreScale() * std::sqrt(static_cast<float>(layer.headDim)));
    for (size_t index = 0; layer.scale > 0 && index < block.size() / bytesOf(type); ++index) {
        if (std::cmp_less(index % width, m_queryWidth))
            storeScalar(type, block.data(), index, loadScalar(type, block.data(), index) * shrink);
    }
    for (int first = 0; first < m_rows.count; first += distinctRows) {
        backend.upload(m_rows.row(first), block.data(),
                       std::min(distinctRows, m_rows.count - first) * width * bytesOf(type));
    }
}

double BenchActivations::bytesFor(const LayerDescription& layer, int count) {
    const int ofEachLayer = rowWidth(layer) + sideCount * layer.kvHeads * layer.headDim;
    return 4.0 * count * (benchLayers * ofEachLayer + layer.queryHeads * layer.headDim);
}

LayerStep BenchActivations::tokens(int layer, int count) const {
    const Rows rows = m_rows.slice(layer * m_count, count);
    return {{rows.columns(m_queryWidth, m_kvWidth), rows.columns(m_queryWidth + m_kvWidth, m_kvWidth)},
            queries(count),
            output(0),
            {}};
}

Rows BenchActivations::gathered(int layer, Side side, int count) const {
    return m_gathered.view(0, m_kvWidth).slice((layer * sideCount + side) * m_count, count);
}

}  // namespace kvscope
