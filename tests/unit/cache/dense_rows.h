#pragma once

#include <numeric>

#include "tests/unit/cache/cache_rig.h"

namespace kvscope::testing {

using Row = std::vector<float>;
using TokenList = std::vector<Row>;

inline Row rowOf(const Table& table, int index) {
    return table.slice(index, 1).floats();
}

inline TokenList rowsOf(const Table& table) {
    TokenList rows;
    for (int index = 0; index < table.rows; ++index) rows.push_back(rowOf(table, index));
    return rows;
}

inline Row plainAttention(const Row& query, const TokenList& keys, const TokenList& values, Range seen,
                          const LayerDescription& shape) {
    const int dim = shape.headDim;
    Row result(query.size());
    for (int head = 0; head < shape.queryHeads; ++head) {
        const int own = head * dim;
        const int shared = head / (shape.queryHeads / shape.kvHeads) * dim;
        std::vector<double> sum(dim);
        double total = 0;
        for (int token = seen.begin; token < seen.end; ++token) {
            const double score =
                std::inner_product(&query[own], &query[own] + dim, &keys[token][shared], 0.0) / std::sqrt(dim);
            const double weight = std::exp(score);
            total += weight;
            for (int channel = 0; channel < dim; ++channel) sum[channel] += weight * values[token][shared + channel];
        }
        for (int channel = 0; channel < dim; ++channel)
            result[own + channel] = static_cast<float>(sum[channel] / total);
    }
    return result;
}

inline void rotateRow(Row& row, const Hadamard& hadamard, int headDim, float factor, bool back) {
    const auto size = static_cast<size_t>(hadamard.size);
    if (size == 1) return;
    const auto flipSigns = [&] {
        for (size_t at = 0; at < row.size(); ++at) {
            if ((hadamard.negated[at % headDim / 32] >> (at % headDim % 32) & 1U) != 0) row[at] = -row[at];
        }
    };
    if (!back) flipSigns();
    for (size_t distance = 1; distance < size; distance *= 2) {
        for (size_t at = 0; at < row.size(); ++at) {
            if ((at & distance) != 0) continue;
            const float other = std::exchange(row[at + distance], row[at] - row[at + distance]);
            row[at] += other;
        }
    }
    for (float& value : row) value *= hadamard.normalized ? 1 / std::sqrt(static_cast<float>(size)) : factor;
    if (back) flipSigns();
}

// What the tokens' codes stand for under head scales of 1. Only the arithmetic of a group is the back end's.
inline TokenList quantized(Backend& backend, const SideFormat& format, int headDim, Row scales, TokenList tokens) {
    const auto count = static_cast<int>(tokens.size());
    const auto heads = static_cast<int>(scales.size());
    Quantizer quantizer = format.quantizer;
    const int size = quantizer.groupSize > 0 ? quantizer.groupSize : headDim;
    const int groups = count * headDim / size;  // of a head
    const auto member = [&](int group, int column) -> float& {
        const int head = column / size;
        const int index = column % size;
        if (format.grouping == Grouping::Tokens)
            return tokens[group / headDim * size + index][head * headDim + group % headDim];
        const int flat = format.grouping == Grouping::Strided ? (index * heads + head) * groups + group
                                                              : (head * groups + group) * size + index;
        return tokens[flat / headDim % count][flat / headDim / count * headDim + flat % headDim];
    };
    Table grouped(groups, heads * size);
    for (int group = 0; group < groups; ++group) {
        for (int column = 0; column < grouped.columns; ++column) grouped.at(group, column) = member(group, column);
    }
    DeviceArray<float> values(backend, grouped.floats());
    const Rows rows{reinterpret_cast<std::byte*>(values.data()), Scalar::F32, groups, heads * size, heads * size};
    if (quantizer.rule == ScaleRule::RefittedZero) {
        const DeviceArray<double> errors(backend, mostRefitRounds);
        backend.measureRefit(quantizer, rows, errors.data());
        quantizer.refitRounds = refitRoundsFor(errors.download(0, mostRefitRounds).data());
    }
    const PageLayout layout = makePageLayout(quantizer, quantizer, heads, size, roundUp(groups, fullTileTokens));
    std::vector<int32_t> counting(groups);
    std::iota(counting.begin(), counting.end(), 0);
    const DeviceArray<int32_t> slots(backend, counting);
    const DeviceArray<std::byte> page(backend, layout.pageBytes());
    scales.resize(sideCount * scales.size(), 1);
    const DeviceArray<float> headScales(backend, scales);
    const bool scaled = format.headScale.source != ScaleSource::None;
    backend.store({page.data(), layout, scaled ? headScales.data() : nullptr}, oneSide(Keys, rows, slots.data()));
    backend.gather({page.data(), layout}, oneSide(Keys, rows, slots.data()));
    const Row decoded = values.download(0, grouped.values.size());
    for (int at = 0; at < std::ssize(decoded); ++at) member(at / rows.width, at % rows.width) = decoded[at];
    return tokens;
}

}  // namespace kvscope::testing
