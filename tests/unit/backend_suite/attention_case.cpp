#include "tests/unit/backend_suite/attention_case.h"

namespace kvscope::testing {
namespace {

int sequencesOf(const AttentionShape& shape) {
    return static_cast<int>(shape.lengths.size());
}

int longestOf(const AttentionShape& shape) {
    return std::max(1, std::ranges::max(shape.lengths));
}

int pagesPerSequence(const AttentionShape& shape) {
    return divideUp(longestOf(shape), shape.pageTokens);
}

float scaleOf(const AttentionShape& shape) {
    return 1 / std::sqrt(static_cast<float>(shape.headDim));
}

}  // namespace

AttentionCase::AttentionCase(const TestFormat& format, AttentionShape shape, std::mt19937& engine)
    : cache(format, shape.kvHeads, shape.headDim, shape.pageTokens, sequencesOf(shape) * pagesPerSequence(shape),
            shape.options, engine),
      queries(Table::random(sequencesOf(shape) * shape.rows, shape.kvHeads * shape.group * shape.headDim, Scalar::Bf16,
                            engine)),
      m_shape(std::move(shape)),
      m_tableStride(pagesPerSequence(m_shape)),
      m_blockTables(shuffledNumbers(sequencesOf(m_shape) * m_tableStride, engine)) {
    const int width = m_shape.kvHeads * m_shape.headDim;
    for (int sequence = 0; sequence < sequencesOf(m_shape); ++sequence) {
        const int length = m_shape.lengths[sequence];
        SideTables tokens{Table::random(length, width, Scalar::F32, engine),
                          Table::random(length, width, Scalar::F32, engine)};
        for (double& value : tokens[Values].values) value = static_cast<float>(value + m_shape.valueMean);
        cache.store(tokens, slotsOf(sequence));
        for (int after = m_shape.rows - 1; after >= 0; --after) {
            const int end = std::max(0, length - after * m_shape.rowStep);
            m_firstVisible.push_back(std::max(m_shape.begin, m_shape.window > 0 ? end - m_shape.window : 0));
            m_lastVisible.push_back(std::min({roundUp(end, m_shape.block), length, m_shape.end}) - 1);
        }
    }
}

std::vector<int32_t> AttentionCase::slotsOf(int sequence) const {
    std::vector<int32_t> slots(m_shape.lengths[sequence]);
    for (int position = 0; position < std::ssize(slots); ++position) {
        slots[position] = slotOf(&m_blockTables[size_t{1} * sequence * m_tableStride], position, m_shape.pageTokens);
    }
    return slots;
}

bool AttentionCase::sees(int row, int position) const {
    return m_firstVisible[row] <= position && position <= m_lastVisible[row];
}

std::vector<int32_t> AttentionCase::blockTablesWithHoles() const {
    std::vector<int32_t> tables(m_blockTables.size(), -1);
    for (int sequence = 0; sequence < sequencesOf(m_shape); ++sequence) {
        const int firstRow = sequence * m_shape.rows;
        for (int position = m_firstVisible[firstRow]; position <= m_lastVisible[firstRow + m_shape.rows - 1];
             ++position) {
            const int entry = sequence * m_tableStride + position / m_shape.pageTokens;
            tables[entry] = m_blockTables[entry];
        }
    }
    return tables;
}

Attended AttentionCase::attendOn(Backend& backend, Scalar queryType, Scalar outputType) const {
    const int queryHeads = m_shape.kvHeads * m_shape.group;
    int mostVisible = 0;
    for (int row = 0; row < queries.rows; ++row)
        mostVisible = std::max(mostVisible, m_lastVisible[row] + 1 - m_firstVisible[row]);
    Table weights(outputType == Scalar::F32 ? queries.rows : 0, queryHeads);
    const DeviceArray<float> logWeights(backend, std::vector(weights.values.size(), NAN));
    const DeviceCache pages(backend, cache);
    const TestRows in(backend, queryType, queries);
    const TestRows out(backend, outputType, queries.rows, queries.columns);
    const DeviceArray<int32_t> firstVisible(backend, m_firstVisible);
    const DeviceArray<int32_t> lastVisible(backend, m_lastVisible);
    const DeviceArray<int32_t> blockTables(backend, blockTablesWithHoles());
    backend.attend({.cache = pages.view(),
                    .queries = in.view(),
                    .output = out.view(),
                    .queryHeads = queryHeads,
                    .scale = scaleOf(m_shape),
                    .sequences = sequencesOf(m_shape),
                    .firstVisible = firstVisible.data(),
                    .lastVisible = lastVisible.data(),
                    .blockTables = blockTables.data(),
                    .tableStride = m_tableStride,
                    .mostVisible = mostVisible,
                    .logWeights = logWeights.data()});
    std::ranges::copy(logWeights.download(0, weights.values.size()), weights.values.begin());
    return {out.download(), weights};
}

Attended AttentionCase::expected() {
    constexpr auto exact = ReferenceCache::Reading::Exact;
    Attended out{{queries.rows, queries.columns}, {queries.rows, m_shape.kvHeads * m_shape.group}};
    for (int sequence = 0; sequence < sequencesOf(m_shape); ++sequence) {
        const SideTables tokens{cache.read(Keys, slotsOf(sequence), exact),
                                cache.read(Values, slotsOf(sequence), exact)};
        for (int row = sequence * m_shape.rows; row < (sequence + 1) * m_shape.rows; ++row) {
            for (int head = 0; head < m_shape.kvHeads * m_shape.group; ++head) attendHead(row, head, tokens, out);
        }
    }
    return out;
}

void AttentionCase::attendHead(int row, int head, const SideTables& tokens, Attended& out) const {
    const int headDim = m_shape.headDim;
    const int queryAt = head * headDim;
    const int tokenAt = head / m_shape.group * headDim;
    std::vector<std::pair<int, double>> scores;
    double peak = -INFINITY;
    for (int position = 0; position < tokens[Keys].rows; ++position) {
        if (!sees(row, position)) continue;
        double dot = 0;
        for (int channel = 0; channel < headDim; ++channel) {
            dot += queries.at(row, queryAt + channel) * tokens[Keys].at(position, tokenAt + channel);
        }
        peak = std::max(peak, scores.emplace_back(position, dot * scaleOf(m_shape)).second);
    }
    double total = 0;
    for (auto& [position, score] : scores) total += score = std::exp(score - peak);
    out.logWeights.at(row, head) = peak / std::log(2) + std::log2(total);
    for (const auto& [position, weight] : scores) {
        const double share = weight / total;
        for (int channel = 0; channel < headDim; ++channel) {
            out.output.at(row, queryAt + channel) += share * tokens[Values].at(position, tokenAt + channel);
        }
    }
}

}  // namespace kvscope::testing
