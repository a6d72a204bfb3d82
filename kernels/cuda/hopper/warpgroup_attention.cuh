#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/hopper/expanded_steps.cuh"

namespace kvscope::cuda {

constexpr int warpRows = 16;

// One warp's online softmax for 16 rows, as part of its warpgroup's products. A lane has two rows, eight apart.
template <int Blocks>
class WarpgroupAttention {
public:
    static constexpr int width = Blocks * blockChannels;
    static constexpr int partialFloats = width + PartialRow::extraFloats;

    // Rows past the block's last repeat it.
    KV_INLINED WarpgroupAttention(const AttentionCall& call, const BlockWork& work, int firstRow)
        : m_scoreScale(work.scoreScale()) {
        const auto rowAt = [&](int index) { return min(firstRow + index, work.rows.end - 1); };
        m_seenByAll = work.tokensSeenByAll({rowAt(0), rowAt(warpRows - 1) + 1});
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int row = rowAt(half * 8 + laneRow());
            m_seen[half] = work.tokensSeenBy(row);
            loadQuery<Blocks>(
                work.headOf(call.queries, row), call.cache.layout.sides[Keys].quantizer.element,
                [&](int index, uint32_t pair) { m_queries[index / 2].quarters[quarterOf<Keys>(index, half)] = pair; });
        }
    }

    // The softmax of one step runs while the tensor cores sum the values of the step before.
    KV_INLINED void run(const StepQueue& queue, int firstPosition, int steps) {
        Sums scores[scoreTiles];
        WideOperand weights[warpgroupWarps];
        float factors[2];
        queue.awaitFilled(0);
        startScores(queue.addressOf(0), scores);
        awaitProducts<0>(scores);
        weigh(scores, firstPosition, factors);
        pack(scores, weights);
#pragma unroll 1
        for (int step = 1; step < steps; ++step) {
            queue.awaitFilled(step);
            startScores(queue.addressOf(step), scores);
            startOutputs(queue.addressOf(step - 1), weights);
            awaitProducts<1>(scores);
            const bool raised = weigh(scores, firstPosition + step * stepTokens, factors);
            pin(scores);
            awaitProducts<0>(m_outputs);
            queue.markDrained(step - 1);
            if (raised) forEach(m_outputs, [&](float& output, int half, int /*column*/) { output *= factors[half]; });
            pack(scores, weights);
        }
        startOutputs(queue.addressOf(steps - 1), weights);
        awaitProducts<0>(m_outputs);
    }

    // Writes warpRows partial rows.
    KV_INLINED void save(float* rows, int valueFields) {
        forEach(m_outputs, [&](float output, int half, int column) {
            rows[(half * 8 + laneRow()) * partialFloats +
                 channelInHead(valueFields, column / 8, laneColumn() + column % 2)] = output;
        });
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const float2 totals{m_exponents[half], acrossLanes<1, quadLanes>(m_weights[half], Sum{})};
            if (laneColumn() == 0)
                *reinterpret_cast<float2*>(rows + (half * 8 + laneRow()) * partialFloats + width) = totals;
        }
    }

private:
    using Step = ExpandedStep<Blocks>;
    static constexpr int scoreTiles = stepTokens / 8;
    // A row's exponent trails its highest score by up to this much, so that most steps rescale nothing.
    static constexpr float exponentSlack = 8;

    // Calls visit(value, half, column), with columns counted from the lane's first.
    template <int N, typename Visitor>
    KV_INLINED static void forEach(Sums (&sums)[N], const Visitor& visit) {
#pragma unroll
        for (int index = 0; index < 4 * N; ++index)
            visit(sums[index / 4].at[index / 2 % 2][index % 2], index / 2 % 2, index / 4 * 8 + index % 2);
    }

    KV_INLINED void startScores(uint32_t step, Sums (&scores)[scoreTiles]) const {
        const uint64_t keys = describeOperand(step, coreMatrixBytes, Step::eightTokensBytes);
        beginProducts();
#pragma unroll
        for (int index = 0; index < Step::operands; ++index)
            startProduct<false>(scores, m_queries[index], advanced(keys, index * 2 * coreMatrixBytes), index > 0);
        endProducts();
    }

    KV_INLINED void startOutputs(uint32_t step, const WideOperand (&weights)[warpgroupWarps]) {
        const uint64_t values = describeOperand(step + Step::sideBytes, Step::eightTokensBytes, coreMatrixBytes);
        pin(m_outputs);
        beginProducts();
#pragma unroll
        for (int tile = 0; tile < warpgroupWarps; ++tile)
            startProduct<true>(m_outputs, weights[tile], advanced(values, tile * Step::tileBytes), true);
        endProducts();
    }

    // Turns scores into weights. Returns whether the exponents rose, which leaves the outputs to be scaled by
    // `factors`.
    KV_INLINED bool weigh(Sums (&scores)[scoreTiles], int firstPosition, float (&factors)[2]) {
        if (!m_seenByAll.holds(Span{firstPosition, firstPosition + stepTokens})) {
            forEach(scores, [&](float& score, int half, int column) {
                if (!m_seen[half].holds(firstPosition + laneColumn() + column)) score = -INFINITY;
            });
        }
        float highest[2][2] = {{-INFINITY, -INFINITY}, {-INFINITY, -INFINITY}};
        forEach(scores, [&](float score, int half, int column) {
            highest[half][column % 2] = fmaxf(highest[half][column % 2], score);
        });
        const auto topOf = [&](int half) { return fmaxf(highest[half][0], highest[half][1]) * m_scoreScale; };
        const bool raises =
            __any_sync(allLanes, fmaxf(topOf(0) - m_exponents[0], topOf(1) - m_exponents[1]) > exponentSlack) != 0;
        if (raises) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const float exponent = fmaxf(m_exponents[half], acrossLanes<1, quadLanes>(topOf(half), Max{}));
                factors[half] = twoToThe(m_exponents[half] - exponent);
                m_exponents[half] = exponent;
                m_weights[half] *= factors[half];
            }
        }
        forEach(scores, [&](float& score, int half, int /*column*/) {
            score = twoToThe(fmaf(score, m_scoreScale, -m_exponents[half]));
            m_weights[half] += score;
        });
        return raises;
    }

    KV_INLINED static void pack(const Sums (&scores)[scoreTiles], WideOperand (&weights)[warpgroupWarps]) {
#pragma unroll
        for (int index = 0; index < 2 * scoreTiles; ++index) {
            const float (&pair)[2] = scores[index / 2].at[index % 2];
            weights[index / 4].quarters[index % 4] = packPair<Scalar::Bf16>(pair[0], pair[1]);
        }
    }

    float m_scoreScale;
    Span m_seen[2];
    Span m_seenByAll;
    WideOperand m_queries[Step::operands];
    Sums m_outputs[Blocks * blockRegisters];
    float m_exponents[2] = {noExponent, noExponent};
    float m_weights[2] = {};  // of this lane's tokens
};

}  // namespace kvscope::cuda
