#pragma once

#include <map>

#include "tests/unit/cache/dense_rows.h"

namespace kvscope::testing {

// One call of an engine, for one sequence.
struct Call {
    Sequence sequence = 0;
    Tokens tokens;
    bool isPrompt = false;
};

// One layer of a cache as the engines have it: plain lists, no pages, and one call after another.
class DenseLayer {
public:
    struct Stored {
        TokenList raw;
        TokenList coded;  // of the first tokens
    };
    using Sides = std::array<Stored, sideCount>;

    DenseLayer(Backend& backend, const CacheShape& shape, int layer, const GivenScales& given)
        : m_backend(backend),
          m_layer(layer),
          m_shape(shape.layers[layer].shape),
          m_format(shape.layers[layer].format),
          m_type(shape.modelType) {
        const auto starting = [&](const HeadScale& rule, const Row& loaded) {
            return rule.source == ScaleSource::Checkpoint
                       ? loaded
                       : Row(m_shape.kvHeads, rule.source == ScaleSource::Given ? rule.given : 1);
        };
        for (const Side side : {Keys, Values})
            m_scales[side] = starting(m_format.sides[side].headScale, given.sides[side]);
        if (m_format.queries) m_queryScales = starting(m_format.queries->headScale, given.queries);
    }

    std::map<Sequence, Sides> sequences;

    // The calls are one batch. Gives the attention output of each.
    std::vector<Table> run(std::span<const Call> calls) {
        if (!std::exchange(m_called, true)) learnFromFirst(calls.front().tokens[m_layer]);
        std::array<TokenList, sideCount> seen;
        for (const Call& call : calls) {
            for (const Side side : {Keys, Values}) {
                TokenList& raw = sequences.at(call.sequence)[side].raw;
                const Table& given = call.tokens[m_layer].sides[side];
                for (int token = 0; token < given.rows; ++token) {
                    raw.push_back(turned(side, rowOf(given, token)));
                    if (std::ssize(raw) > m_format.sinks) seen[side].push_back(raw.back());
                }
            }
        }
        if (!seen[Keys].empty()) moveScales(seen);
        std::vector<Table> outputs;
        for (const Call& call : calls) {
            Sides& sides = sequences.at(call.sequence);
            const Table& queries = call.tokens[m_layer].queries;
            const bool isFirst = std::ssize(sides[Keys].raw) == queries.rows;
            const RawCalls rawCalls = m_format.rawCalls;
            const bool readsRaw = rawCalls == RawCalls::All || (rawCalls == RawCalls::First && isFirst) ||
                                  (rawCalls == RawCalls::Prompts && call.isPrompt);
            for (const Side side : {Keys, Values}) {
                const auto [moment, start] = m_format.sides[side].timing;
                if (!readsRaw && moment == Moment::OnWrite && (start == 0 || !sides[side].coded.empty()))
                    codeUpTo(side, sides[side], std::ssize(sides[side].raw));
            }
            outputs.push_back(attend(call.sequence, queries, 1, call.isPrompt));
            for (const Side side : {Keys, Values}) endCall(side, sides[side], isFirst);
        }
        return outputs;
    }

    // For the last tokens of the sequence.
    Table attend(Sequence sequence, const Table& queries, int block, bool isPrompt) const {
        const TokenList keys = asRead(Keys, sequences.at(sequence)[Keys]);
        const TokenList values = asRead(Values, sequences.at(sequence)[Values]);
        const int first = static_cast<int>(keys.size()) - queries.rows;
        Table output(queries.rows, queries.columns);
        for (int row = 0; row < queries.rows; ++row) {
            const Row query = preparedQuery(rowOf(queries, row), isPrompt);
            const int begin = m_shape.window > 0 ? std::max(0, first + row + 1 - m_shape.window) : 0;
            const int end = first + std::min(queries.rows, (row / block + 1) * block);
            const Row result = plainAttention(query, keys, values, {begin, end}, m_shape);
            std::ranges::copy(turnedBack(Values, result), &output.at(row, 0));
        }
        return output;
    }

    void trim(Sequence sequence, size_t length) {
        for (const Side side : {Keys, Values}) {
            Stored& stored = sequences.at(sequence)[side];
            const SideFormat& format = m_format.sides[side];
            const size_t unit = format.grouping == Grouping::Tokens ? format.quantizer.groupSize : 1;
            const size_t kept = std::min(stored.coded.size(), length / unit * unit);
            const TokenList read = asRead(side, stored);
            for (size_t token = kept; token < length; ++token) stored.raw[token] = rounded(read[token]);
            stored.raw.resize(length);
            stored.coded.resize(kept);
        }
    }

    void storeAsPrefix(Sequence sequence) {
        for (const Side side : {Keys, Values}) {
            Stored& stored = sequences.at(sequence)[side];
            const auto [moment, least] = m_format.sides[side].timing;
            const bool grew = stored.raw.size() > stored.coded.size();
            if (moment == Moment::PrefixStore && std::ssize(stored.raw) >= least && grew) codeAllAgain(side, stored);
        }
    }

    void fetchAsPrefix(Sequence sequence) {
        for (const Side side : {Keys, Values}) {
            if (m_format.sides[side].timing.moment != Moment::PrefixStore) continue;
            Stored& stored = sequences.at(sequence)[side];
            stored.raw = asRead(side, stored);
            for (Row& row : stored.raw) row = rounded(row);
            stored.coded.clear();
        }
    }

    Table contents(Sequence sequence, Side side) const {
        const TokenList read = asRead(side, sequences.at(sequence)[side]);
        Table table(static_cast<int>(read.size()), m_shape.kvHeads * m_shape.headDim);
        for (int row = 0; row < table.rows; ++row) std::ranges::copy(turnedBack(side, read[row]), &table.at(row, 0));
        return table;
    }

private:
    Row rounded(Row row) const {
        for (float& value : row) value = roundTo(m_type, value);
        return row;
    }

    Row turned(Side side, Row row) const {
        for (size_t at = 0; side == Keys && at < m_centre.size(); ++at) row[at] -= m_centre[at];
        rotateRow(row, m_format.sides[side].hadamard, m_shape.headDim, 1, false);
        return m_format.sides[side].hadamard.roundsToModel ? rounded(std::move(row)) : row;
    }

    Row turnedBack(Side side, Row row) const {
        const Hadamard& hadamard = m_format.sides[side].hadamard;
        rotateRow(row, hadamard, m_shape.headDim, 1.0F / static_cast<float>(hadamard.size), true);
        for (size_t at = 0; side == Keys && at < m_centre.size(); ++at) row[at] += m_centre[at];
        return row;
    }

    Row preparedQuery(Row query, bool isPrompt) const {
        const Hadamard& hadamard = m_format.sides[Keys].hadamard;
        rotateRow(query, hadamard, m_shape.headDim, 1.0F / static_cast<float>(hadamard.size), false);
        if (!m_format.queries || (isPrompt && !m_format.promptQueriesQuantized)) return query;
        Row scales;
        for (const float scale : m_queryScales)
            scales.insert(scales.end(), m_shape.queryHeads / m_shape.kvHeads, scale);
        return scaled(quantized(m_backend, *m_format.queries, m_shape.headDim, scales, {rounded(query)})[0], scales);
    }

    Row scaled(Row row, const Row& scales) const {
        auto value = row.begin();
        for (const float scale : scales) {
            for (int channel = 0; channel < m_shape.headDim; ++channel) *value++ *= scale;
        }
        return row;
    }

    TokenList asRead(Side side, const Stored& stored) const {
        TokenList read = stored.raw;
        for (size_t token = m_format.sinks; token < stored.coded.size(); ++token)
            read[token] = scaled(stored.coded[token], m_scales[side]);
        return read;
    }

    // By KV head.
    Row peaksOf(const TokenList& tokens, bool perHead) const {
        Row peaks(m_shape.kvHeads);
        for (const Row& row : tokens) {
            for (size_t at = 0; at < row.size(); ++at) {
                float& peak = peaks[at * peaks.size() / row.size()];
                peak = std::max(peak, std::abs(row[at]));
            }
        }
        return perHead ? peaks : Row(peaks.size(), std::ranges::max(peaks));
    }

    void learnFromFirst(const LayerTokens& tokens) {
        const Table& keys = tokens.sides[Keys];
        const int rows = std::min(keys.rows, centredTokens);
        for (int column = 0; m_format.sides[Keys].centred && column < keys.columns; ++column) {
            double sum = 0;
            for (int row = 0; row < rows; ++row) sum += keys.at(row, column);
            m_centre.push_back(static_cast<float>(sum / rows));
        }
        if (!m_format.queries || !m_format.queries->headScale.followsData()) return;
        const HeadScale& rule = m_format.queries->headScale;
        TokenList queries;
        for (int row = 0; row < keys.rows; ++row) queries.push_back(rowOf(tokens.queries, row));
        m_queryScales = peaksOf(queries, rule.perHead);
        for (float& scale : m_queryScales) scale = std::max(scale / rule.limit, rule.floor);
    }

    void moveScales(const std::array<TokenList, sideCount>& seen) {
        for (const Side side : {Keys, Values}) {
            const HeadScale& rule = m_format.sides[side].headScale;
            const bool runs = rule.source == ScaleSource::RunningMax;
            if (!runs && (rule.source != ScaleSource::FirstCall || m_frozen)) continue;
            const Row peaks = peaksOf(seen[side], rule.perHead);
            for (size_t head = 0; head < peaks.size(); ++head) {
                float& scale = m_scales[side][head];
                scale = std::max(std::max(runs ? scale * rule.limit : 0, peaks[head]) / rule.limit, rule.floor);
            }
        }
        m_frozen = true;
    }

    void codeUpTo(Side side, Stored& stored, ptrdiff_t end) const {
        if (end <= std::ssize(stored.coded)) return;
        const TokenList fresh(stored.raw.begin() + std::ssize(stored.coded), stored.raw.begin() + end);
        std::ranges::move(quantized(m_backend, m_format.sides[side], m_shape.headDim, m_scales[side], fresh),
                          std::back_inserter(stored.coded));
    }

    void codeAllAgain(Side side, Stored& stored) const {
        TokenList all = stored.raw;
        std::ranges::copy(stored.coded, all.begin());
        stored.coded = quantized(m_backend, m_format.sides[side], m_shape.headDim, m_scales[side], all);
    }

    void endCall(Side side, Stored& stored, bool isFirst) const {
        const auto [moment, window] = m_format.sides[side].timing;
        const ptrdiff_t length = std::ssize(stored.raw);
        if (moment == Moment::OnWrite && (length >= window || !stored.coded.empty())) codeUpTo(side, stored, length);
        if (moment == Moment::Blocks) codeUpTo(side, stored, length - length % window);
        if (moment == Moment::Sliding) codeUpTo(side, stored, length - window);
        if (moment == Moment::Redo && (isFirst || length - std::ssize(stored.coded) >= window))
            codeAllAgain(side, stored);
    }

    Backend& m_backend;
    int m_layer;
    LayerDescription m_shape;
    LayerFormat m_format;
    Scalar m_type;
    std::array<Row, sideCount> m_scales;
    Row m_queryScales;
    Row m_centre;
    bool m_called = false;
    bool m_frozen = false;
};

}  // namespace kvscope::testing
