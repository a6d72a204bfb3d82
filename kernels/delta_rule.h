#pragma once

#include <type_traits>

#include "kernels/activations.h"
#include "kernels/layer_kernels.h"

namespace kvscope {

// One row: the convolution's input at a position of the run, or before it, from the state.
KV_PORTABLE Rows convolutionInput(const DeltaCall& call, const DeltaRun& run, int position) {
    if (position >= 0) return call.inputs.slice(run.firstRow + position, 1);
    const int width = call.shape.convolvedWidth();
    float* kept = run.state + call.shape.matrixValues() + static_cast<size_t>(call.shape.taps - 1 + position) * width;
    return {reinterpret_cast<std::byte*>(kept), Scalar::F32, 1, width, width};
}

// The gated delta rule of one value head, `Tokens` tokens at a time. Token by token it is
//     S = decay * S;  u = strength * (v - k S);  S += k^T u;  output = q S.
// Within a chunk each u follows from the chunk's first S and the earlier u through the products of the keys, so the
// state is read by matrix products and written once. Its columns are independent. `Columns` is a float or a SIMD
// vector of them, and the Team (see expert_choice.h) shares them out.
template <typename Columns, int Tokens>
class DeltaChunk {
public:
    KV_PORTABLE static constexpr int roomFor(int keyDim) { return Tokens * (2 * keyDim + 2 * Tokens + 5); }

    // The room is the team's own.
    KV_PORTABLE DeltaChunk(const DeltaCall& call, int head, float* room)
        : m_call(call),
          m_head(head),
          m_keys(room),
          m_queries(m_keys + Tokens * call.shape.keyDim),
          m_keyMix(m_queries + Tokens * call.shape.keyDim),
          m_queryMix(m_keyMix + Tokens * Tokens),
          m_strengths(m_queryMix + Tokens * Tokens),
          m_steps(m_strengths + Tokens),
          m_logDecays(m_steps + Tokens),
          m_sinceStart(m_logDecays + Tokens),
          m_untilEnd(m_sinceStart + Tokens) {}

    template <typename Team>
    KV_PORTABLE void run(const DeltaRun& own, const Team& team) const {
        const DeltaShape& shape = m_call.shape;
        float* state = own.state + static_cast<size_t>(m_head) * shape.keyDim * shape.valueDim;
        for (int first = 0; first < own.rows; first += Tokens) {
            const int firstRow = own.firstRow + first;
            const int tokens = lesser(Tokens, own.rows - first);
            load(firstRow, tokens, team);
            team.sync();
            multiplyKeys(team);
            team.sync();
            applyDecays(team);
            team.sync();
            const Rows values = m_call.convolved.slice(firstRow, tokens)
                                    .columns(2 * shape.keyWidth() + m_head * shape.valueDim, shape.valueDim);
            for (int column = team.index() * width; column < shape.valueDim; column += team.size() * width) {
                advance(state + column, values.columns(column, width));
            }
            team.sync();
        }
    }

private:
    static constexpr int width = sizeof(Columns) / sizeof(float);

    template <typename T>
    KV_PORTABLE static void read(T& to, const float* from) {
        if constexpr (std::is_same_v<T, float>) {
            to = *from;
        } else {
            memcpy(&to, from, sizeof to);
        }
    }

    template <typename T>
    KV_PORTABLE static void write(float* to, const T& from) {
        if constexpr (std::is_same_v<T, float>) {
            *to = from;
        } else {
            memcpy(to, &from, sizeof from);
        }
    }

    template <typename T>
    KV_PORTABLE static void addProduct(T& sum, float factor, const T& value) {
#ifdef __CUDA_ARCH__
        sum = fmaf(factor, value, sum);
#else
        sum += factor * value;
#endif
    }

    // sums[t] = the sum over the key's channels c of factors[c][t] * matrix[c].
    template <typename T>
    KV_PORTABLE void multiply(T (&sums)[Tokens], const float* factors, const float* matrix, int stride) const {
        KV_UNROLL
        for (int token = 0; token < Tokens; ++token) sums[token] = T{};
        for (int channel = 0; channel < m_call.shape.keyDim; ++channel, factors += Tokens, matrix += stride) {
            T row;
            read(row, matrix);
            KV_UNROLL
            for (int token = 0; token < Tokens; ++token) addProduct(sums[token], factors[token], row);
        }
    }

    // Tokens past the end neither decay the state nor write to it.
    template <typename Team>
    KV_PORTABLE void load(int firstRow, int tokens, const Team& team) const {
        const DeltaShape& shape = m_call.shape;
        const int firstChannel = shape.keyHeadOf(m_head) * shape.keyDim;
        const float* queries = reinterpret_cast<const float*>(m_call.convolved.row(firstRow)) + firstChannel;
        const float* keys = queries + shape.keyWidth();
        const ptrdiff_t stride = m_call.convolved.stride;
        for (int channel = team.index(); channel < shape.keyDim; channel += team.size()) {
            KV_UNROLL
            for (int token = 0; token < Tokens; ++token) {
                m_queries[channel * Tokens + token] = token < tokens ? queries[token * stride + channel] : 0;
                m_keys[channel * Tokens + token] = token < tokens ? keys[token * stride + channel] : 0;
            }
        }
        for (int token = team.index(); token < Tokens; token += team.size()) {
            m_strengths[token] = m_steps[token] = 0;
            if (token >= tokens) continue;
            const std::byte* rates = m_call.rates.row(firstRow + token);
            const float step = loadScalar(m_call.rates.type, rates, shape.valueHeads + m_head);
            m_strengths[token] = sigmoid(loadScalar(m_call.rates.type, rates, m_head));
            m_steps[token] = m_call.decayRates[m_head] * softplus(step + m_call.stepBiases[m_head]);
        }
    }

    template <typename Team>
    KV_PORTABLE void multiplyKeys(const Team& team) const {
        using Piece = std::conditional_t<Tokens % width == 0, Columns, float>;
        constexpr int pieceWidth = Tokens % width == 0 ? width : 1;
        for (int at = team.index() * pieceWidth; at < 2 * Tokens; at += team.size() * pieceWidth) {
            Piece sums[Tokens];
            multiply(sums, at < Tokens ? m_keys : m_queries, m_keys + at % Tokens, Tokens);
            float* mix = (at < Tokens ? m_keyMix : m_queryMix) + at % Tokens;
            KV_UNROLL
            for (int token = 0; token < Tokens; ++token) write(mix + token * Tokens, sums[token]);
        }
        for (int token = team.index(); token < Tokens; token += team.size()) {
            float sum = 0;
            for (int earlier = 0; earlier <= token; ++earlier) sum += m_steps[earlier];
            m_logDecays[token] = sum;
        }
    }

    // Only the entries of the mixes whose second token is not the later one are ever read.
    template <typename Team>
    KV_PORTABLE void applyDecays(const Team& team) const {
        for (int token = 0; token < Tokens; ++token) {
            const float logDecay = m_logDecays[token];
            for (int earlier = team.index(); earlier < Tokens; earlier += team.size()) {
                const float decay = exponential(lesser(logDecay - m_logDecays[earlier], 0.0F));
                m_keyMix[token * Tokens + earlier] *= -decay;
                m_queryMix[token * Tokens + earlier] *= decay;
            }
        }
        for (int token = team.index(); token < Tokens; token += team.size()) {
            m_sinceStart[token] = exponential(m_logDecays[token]);
            m_untilEnd[token] = exponential(m_logDecays[Tokens - 1] - m_logDecays[token]);
        }
    }

    KV_PORTABLE void advance(float* state, const Rows& values) const {
        const int stride = m_call.shape.valueDim;
        Columns writes[Tokens];
        multiply(writes, m_keys, state, stride);
        KV_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            Columns sum{};
            if (token < values.count) read(sum, reinterpret_cast<const float*>(values.row(token)));
            addProduct(sum, -m_sinceStart[token], writes[token]);
            KV_UNROLL
            for (int earlier = 0; earlier < token; ++earlier)
                addProduct(sum, m_keyMix[token * Tokens + earlier], writes[earlier]);
            writes[token] = m_strengths[token] * sum;
        }

        Columns outputs[Tokens];
        multiply(outputs, m_queries, state, stride);
        KV_UNROLL
        for (int token = 0; token < Tokens; ++token) {
            Columns sum = m_sinceStart[token] * outputs[token];
            KV_UNROLL
            for (int earlier = 0; earlier <= token; ++earlier)
                addProduct(sum, m_queryMix[token * Tokens + earlier], writes[earlier]);
            if (token < values.count) write(reinterpret_cast<float*>(values.row(token)), sum);
        }

        KV_UNROLL
        for (int token = 0; token < Tokens; ++token) writes[token] *= m_untilEnd[token];
        addToState(state, writes);
    }

    KV_PORTABLE void addToState(float* state, const Columns (&writes)[Tokens]) const {
        constexpr int rows = 4;  // whose sums do not wait for each other
        static_assert(deltaDimMultiple % rows == 0 && deltaDimMultiple % width == 0);
        const ptrdiff_t stride = m_call.shape.valueDim;
        const float decay = m_sinceStart[Tokens - 1];
        for (int channel = 0; channel < m_call.shape.keyDim; channel += rows) {
            Columns sums[rows];
            KV_UNROLL
            for (int row = 0; row < rows; ++row) {
                read(sums[row], state + (channel + row) * stride);
                sums[row] *= decay;
                KV_UNROLL
                for (int token = 0; token < Tokens; ++token)
                    addProduct(sums[row], m_keys[(channel + row) * Tokens + token], writes[token]);
            }
            KV_UNROLL
            for (int row = 0; row < rows; ++row) write(state + (channel + row) * stride, sums[row]);
        }
    }

    DeltaCall m_call;
    int m_head;
    float* m_keys;  // both [keyDim][Tokens]
    float* m_queries;
    float* m_keyMix;  // both [Tokens][Tokens]: products with the keys, times the decay between the two tokens
    float* m_queryMix;
    float* m_strengths;  // the rest are [Tokens]
    float* m_steps;      // the logarithm of each token's decay
    float* m_logDecays;  // their running sum
    float* m_sinceStart;
    float* m_untilEnd;
};

}  // namespace kvscope
