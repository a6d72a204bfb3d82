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

AttentionCase::AttentionCase(const std::string& format, AttentionShape shape, std::mt19937& engine)
    : cache(layoutOf(parseFormat(format), shape.kvHeads, shape.headDim, shape.pageTokens),
            sequencesOf(shape) * pagesPerSequence(shape)),
      queries(Table::random(sequencesOf(shape) * shape.rows, shape.kvHeads * shape.group * shape.headDim, Scalar::Bf16,
                            engine)),
      m_shape(std::move(shape)),
      m_tableStride(pagesPerSequence(m_shape)),
      m_blockTables(shuffledNumbers(sequencesOf(m_shape) * m_tableStride, engine)) {
    const int width = m_shape.kvHeads * m_shape.headDim;
    for (int sequence = 0; sequence < sequencesOf(m_shape); ++sequence) {
        const int length = m_shape.lengths[sequence];
        cache.store(
            {Table::random(length, width, Scalar::F32, engine), Table::random(length, width, Scalar::F32, engine)},
            slotsOf(sequence));
        for (int after = m_shape.rows - 1; after >= 0; --after) {
            m_lastVisible.push_back(std::max(-1, length - 1 - after * m_shape.rowStep));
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
    const int distance = m_lastVisible[row] - position;
    return distance >= 0 && (m_shape.window == 0 || distance < m_shape.window);
}

Table AttentionCase::attendOn(Backend& backend, Scalar queryType, Scalar outputType) const {
    const DeviceCache pages(backend, cache);
    const TestRows in(backend, queryType, queries);
    const TestRows out(backend, outputType, queries.rows, queries.columns);
    const DeviceArray<int32_t> lastVisible(backend, m_lastVisible);
    const DeviceArray<int32_t> blockTables(backend, m_blockTables);
    backend.attend({.cache = pages.view(),
                    .queries = in.view(),
                    .output = out.view(),
                    .queryHeads = m_shape.kvHeads * m_shape.group,
                    .scale = scaleOf(m_shape),
                    .window = m_shape.window,
                    .sequences = sequencesOf(m_shape),
                    .lastVisible = lastVisible.data(),
                    .blockTables = blockTables.data(),
                    .tableStride = m_tableStride,
                    .longestSequence = longestOf(m_shape)});
    return out.download();
}

Table AttentionCase::expected() {
    Table out(queries.rows, queries.columns);
    for (int sequence = 0; sequence < sequencesOf(m_shape); ++sequence) {
        const SideTables tokens{cache.gather(Keys, slotsOf(sequence)), cache.gather(Values, slotsOf(sequence))};
        for (int row = sequence * m_shape.rows; row < (sequence + 1) * m_shape.rows; ++row) {
            for (int head = 0; head < m_shape.kvHeads * m_shape.group; ++head) attendHead(row, head, tokens, out);
        }
    }
    return out;
}

void AttentionCase::attendHead(int row, int head, const SideTables& tokens, Table& out) const {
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
    for (const auto& [position, weight] : scores) {
        const double share = weight / total;
        for (int channel = 0; channel < headDim; ++channel) {
            out.at(row, queryAt + channel) += share * tokens[Values].at(position, tokenAt + channel);
        }
    }
}

}  // namespace kvscope::testing
