#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/tile_scales.cuh"

namespace kvscope::cuda {

constexpr int rowsPerRowTile = 8;

// One warp's online softmax for 8 * RowTiles rows, over tiles of 16 tokens and 32 * Blocks channels.
//
// The cache is the wide operand of both products, so that the few rows of a decoding step waste little. A lane has the
// scores of two tokens for two rows of each row tile. K's scales multiply the scores, and V's the weights. A method
// that stayed a call would move the state from registers to memory.
template <int Blocks, int RowTiles, typename Known>
class WarpAttention {
public:
    KV_INLINED WarpAttention(const AttentionCall& call, const BlockWork& work, const TileSide (&sides)[sideCount],
                             Span rows, DecodedScales decoded)
        : m_work(work),
          m_sides(sides),
          m_rows(rows),
          m_decoded(decoded),
          m_scoreScale(work.scoreScale()),
          m_levels(laneLevels(sides)) {
        loadQueries(call.queries);
        if (operandType(Known::elementOf(sides[Keys])) == Scalar::F16) convertQueries();
#pragma unroll
        for (auto& exponents : m_exponents) exponents[0] = exponents[1] = noExponent;
    }

    // `masks` must be set unless every row sees every token of the tile.
    KV_INLINED void add(const std::byte* tile, int firstPosition, bool masks) {
        Sums scores[RowTiles];
        const TileSide& keys = m_sides[Keys];
        if (isDecoded(Known::scalingOf(keys))) m_decoded.fill(tile, keys);
        Known::visit(keys, [&](auto codes) { scoreKeys<decltype(codes)>(tile, scores); });
        if (Known::scalingOf(keys) == Scaling::Token) scaleByToken(scores, loadTokenScales(tile, keys));
        if (__builtin_expect(masks, 0)) mask(scores, firstPosition);

        const TileSide& values = m_sides[Values];
        const Scaling scaling = Known::scalingOf(values);
        TokenPair scales[Blocks];
        TokenPair largest{{1, 1}};
        scales[0] = largest;
        if (scaling == Scaling::Token) {
            scales[0] = loadTokenScales(tile, values);
            largest = larger({{leastScale, leastScale}}, scales[0]);
        } else if (isDecoded(scaling)) {
            largest = larger({{leastScale, leastScale}}, m_decoded.fill(tile, values));
        } else if (scaling != Scaling::None) {
            largest = {{leastScale, leastScale}};
#pragma unroll
            for (int block = 0; block < Blocks; ++block) {
                scales[block] = loadHalves(tile + values.scalesAt[block]);
                largest = larger(largest, scales[block]);
            }
        }
        Sums weights[RowTiles];
        if (__builtin_expect(!weigh(scores, largest, weights), 0)) {
            raiseExponents(scores, largest);
            weigh(scores, largest, weights);
        }
        forEachScore([&](int rowTile, int half, int column) {
            m_weights[rowTile][column] += weights[rowTile].at[half][column];
        });
        Known::visit(values, [&](auto codes) { sumValues<decltype(codes)>(tile, weights, scales); });
    }

    // Writes 8 * RowTiles partial rows of 32 * Blocks channels.
    KV_INLINED void save(float* rows) const {
        constexpr int width = Blocks * blockChannels;
        const int fields = codesPerUnit(Known::elementOf(m_sides[Values]));
#pragma unroll
        for (int rowTile = 0; rowTile < RowTiles; ++rowTile) {
#pragma unroll
            for (int column = 0; column < 2; ++column) {
                float* row =
                    rows + (rowTile * rowsPerRowTile + laneColumn() + column) * (width + PartialRow::extraFloats);
#pragma unroll
                for (int index = 0; index < Blocks * blockRegisters; ++index) {
                    row[channelInHead(fields, index, laneRow())] = m_outputs[index / 2][rowTile].at[index % 2][column];
                }
                const float weight = acrossLanes<quadLanes>(m_weights[rowTile][column], Sum{});
                if (laneRow() > 0) continue;
                row[width] = m_exponents[rowTile][column];
                row[width + 1] = weight;
            }
        }
    }

private:
    // The exponent of a row is not its highest score. It keeps the row's largest weight, times that token's largest
    // scale, high in the range of f16, and it moves only when a product nears the top: most tiles rescale nothing.
    static constexpr float settledExponent = 6;
    static constexpr float weightLimit = 0x1p15F;
    static constexpr float leastScale = 0x1p-40F;

    template <typename Visitor>
    KV_INLINED static void forEachScore(const Visitor& visit) {
#pragma unroll
        for (int index = 0; index < RowTiles * 4; ++index) visit(index / 4, index / 2 % 2, index % 2);
    }

    KV_INLINED static TokenPair larger(const TokenPair& largest, const TokenPair& scales) {
        return {{fmaxf(largest.of[0], fabsf(scales.of[0])), fmaxf(largest.of[1], fabsf(scales.of[1]))}};
    }

    KV_INLINED static void scaleByToken(Sums (&scores)[RowTiles], const TokenPair& scales) {
        forEachScore([&](int rowTile, int half, int column) { scores[rowTile].at[half][column] *= scales.of[half]; });
    }

    // Rows past the last repeat it.
    KV_INLINED int rowAt(int index) const { return min(m_rows.begin + index, m_rows.end - 1); }

    KV_INLINED void loadQueries(const Rows& queries) {
#pragma unroll
        for (int rowTile = 0; rowTile < RowTiles; ++rowTile) {
            loadQuery<Blocks>(
                m_work.headOf(queries, rowAt(rowTile * rowsPerRowTile + laneRow())), Known::elementOf(m_sides[Keys]),
                [&](int index, uint32_t pair) { m_queries[index / 2][rowTile].halves[index % 2] = pair; });
        }
    }

    template <typename Visitor>
    KV_INLINED void forEachQueryPair(const Visitor& visit) {
#pragma unroll
        for (int index = 0; index < Blocks * blockRegisters * RowTiles; ++index) {
            uint32_t& pair = m_queries[index / 2 / RowTiles][index / 2 % RowTiles].halves[index % 2];
            visit(pair, BrainFloat::decode(pair), BrainFloat::decode(pair >> 16));
        }
    }

    // Moved by a power of two to the top of f16's range, bf16 queries convert exactly down to 2^-31 of the largest.
    KV_INLINED void convertQueries() {
        float largest = 0x1p-60F;
        forEachQueryPair([&](uint32_t& /*pair*/, float low, float high) {
            largest = fmaxf(largest, fmaxf(fabsf(low), fabsf(high)));
        });
        const uint32_t exponentBits =
            __reduce_max_sync(allLanes, bitCast<uint32_t>(fminf(largest, 0x1p100F))) & f32Infinity;
        const float factor = bitCast<float>(((2U * 127 + 14) << 23) - exponentBits);
        forEachQueryPair(
            [&](uint32_t& pair, float low, float high) { pair = packPair<Scalar::F16>(low * factor, high * factor); });
        m_scoreScale *= bitCast<float>(exponentBits) * 0x1p-14F;
    }

    template <typename Kind>
    KV_INLINED void scoreKeys(const std::byte* tile, Sums (&scores)[RowTiles]) const {
        constexpr Element E = Kind::element;
        constexpr Scaling S = Kind::scaling;
        constexpr Scalar type = operandType(E);
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
            WideOperand keys[2];
            loadBlock<E, Keys>(tile, m_sides[Keys], block, m_levels, keys);
            const auto multiply = [&](Sums& sums, const WideOperand& first, const WideOperand& second, int rowTile) {
                multiplyAdd<type>(sums, first, m_queries[2 * block][rowTile]);
                multiplyAdd<type>(sums, second, m_queries[2 * block + 1][rowTile]);
            };
            const auto addScaled = [&](const WideOperand& first, const WideOperand& second, const TokenPair& scales) {
                Sums products[RowTiles];
#pragma unroll
                for (int rowTile = 0; rowTile < RowTiles; ++rowTile)
                    multiply(products[rowTile], first, second, rowTile);
                forEachScore([&](int rowTile, int half, int column) {
                    float& score = scores[rowTile].at[half][column];
                    score = fmaf(products[rowTile].at[half][column], scales.of[half], score);
                });
            };
            if constexpr (S == Scaling::None) {
#pragma unroll
                for (int rowTile = 0; rowTile < RowTiles; ++rowTile)
                    multiply(scores[rowTile], keys[0], keys[1], rowTile);
            } else if constexpr (isDecoded(S)) {
                forEachGroup<Kind, Keys>(m_sides[Keys], block, keys, packPair<type>(1, 1),
                                         [&](int group, const auto& own, const auto& ones) {
                                             const ScalesAndCentres decoded = m_decoded.of(group);
                                             addScaled(own[0], own[1], decoded.scales);
                                             if (isInteger(E) && m_sides[Keys].hasCentres)
                                                 addScaled(ones[0], ones[1], decoded.centres);
                                         });
            } else {
                const TokenPair scales = loadHalves(tile + m_sides[Keys].scalesAt[block]);
                addScaled(keys[0], keys[1], scales);
                if constexpr (S == Scaling::BlocksWithOffsets) {
                    addScaled(allOnes<type>(), allOnes<type>(), loadCentres<E>(tile, m_sides[Keys], block, scales));
                }
            }
        }
    }

    KV_INLINED void mask(Sums (&scores)[RowTiles], int firstPosition) const {
#pragma unroll
        for (int index = 0; index < RowTiles * 2; ++index) {
            const Span seen = m_work.tokensSeenBy(rowAt(index / 2 * rowsPerRowTile + laneColumn() + index % 2));
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                if (!seen.holds(firstPosition + half * 8 + laneRow()))
                    scores[index / 2].at[half][index % 2] = -INFINITY;
            }
        }
    }

    // Returns whether the weights, times their scales, fit f16.
    KV_INLINED bool weigh(const Sums (&scores)[RowTiles], const TokenPair& largestScales,
                          Sums (&weights)[RowTiles]) const {
        TokenPair largest{{0, 0}};
        forEachScore([&](int rowTile, int half, int column) {
            const float weight =
                twoToThe(fmaf(scores[rowTile].at[half][column], m_scoreScale, -m_exponents[rowTile][column]));
            weights[rowTile].at[half][column] = weight;
            largest.of[half] = fmaxf(largest.of[half], weight);
        });
        const float top = fmaxf(largest.of[0] * largestScales.of[0], largest.of[1] * largestScales.of[1]);
        return __any_sync(allLanes, top > weightLimit) == 0;
    }

    KV_INLINED void raiseExponents(const Sums (&scores)[RowTiles], const TokenPair& largestScales) {
        const TokenPair shifts{
            {__log2f(largestScales.of[0]) - settledExponent, __log2f(largestScales.of[1]) - settledExponent}};
#pragma unroll
        for (int index = 0; index < RowTiles * 2; ++index) {
            const int rowTile = index / 2;
            const int column = index % 2;
            const float own = fmaxf(fmaf(scores[rowTile].at[0][column], m_scoreScale, shifts.of[0]),
                                    fmaf(scores[rowTile].at[1][column], m_scoreScale, shifts.of[1]));
            const float exponent = fmaxf(m_exponents[rowTile][column], acrossLanes<quadLanes>(own, Max{}));
            const float factor = twoToThe(m_exponents[rowTile][column] - exponent);
            m_exponents[rowTile][column] = exponent;
            m_weights[rowTile][column] *= factor;
#pragma unroll
            for (auto& outputs : m_outputs) {
                outputs[rowTile].at[0][column] *= factor;
                outputs[rowTile].at[1][column] *= factor;
            }
        }
    }

    template <Scalar Type>
    KV_INLINED static void scaleWeights(const Sums (&weights)[RowTiles], const TokenPair& scales,
                                        NarrowOperand (&scaled)[RowTiles]) {
#pragma unroll
        for (int index = 0; index < RowTiles * 2; ++index) {
            const float (&pair)[2] = weights[index / 2].at[index % 2];
            const float scale = scales.of[index % 2];
            scaled[index / 2].halves[index % 2] = transposed(packPair<Type>(pair[0] * scale, pair[1] * scale));
        }
    }

    template <Scalar Type>
    KV_INLINED void addToBlock(int block, const WideOperand (&values)[2], const NarrowOperand (&weights)[RowTiles]) {
#pragma unroll
        for (int index = 0; index < 2 * RowTiles; ++index) {
            multiplyAdd<Type>(m_outputs[2 * block + index / RowTiles][index % RowTiles], values[index / RowTiles],
                              weights[index % RowTiles]);
        }
    }

    template <typename Kind>
    KV_INLINED void sumValues(const std::byte* tile, const Sums (&weights)[RowTiles],
                              const TokenPair (&scales)[Blocks]) {
        constexpr Element E = Kind::element;
        constexpr Scaling S = Kind::scaling;
        NarrowOperand scaled[RowTiles];
#pragma unroll
        for (int block = 0; block < Blocks; ++block) {
            WideOperand values[2];
            loadBlock<E, Values>(tile, m_sides[Values], block, m_levels >> 16, values);
            // Offsets can be far larger than scales, and so take the range of bf16.
            const auto addCentres = [&](const WideOperand(&ones)[2], const TokenPair& centres) {
                scaleWeights<Scalar::Bf16>(weights, centres, scaled);
                addToBlock<Scalar::Bf16>(block, ones, scaled);
            };
            if constexpr (isDecoded(S)) {
                forEachGroup<Kind, Values>(m_sides[Values], block, values, packPair<Scalar::Bf16>(1, 1),
                                           [&](int group, const auto& own, const auto& ones) {
                                               const ScalesAndCentres decoded = m_decoded.of(group);
                                               scaleWeights<operandType(E)>(weights, decoded.scales, scaled);
                                               addToBlock<operandType(E)>(block, own, scaled);
                                               if (isInteger(E) && m_sides[Values].hasCentres)
                                                   addCentres(ones, decoded.centres);
                                           });
            } else {
                if (block == 0 || S != Scaling::None) scaleWeights<operandType(E)>(weights, scales[block], scaled);
                addToBlock<operandType(E)>(block, values, scaled);
            }
            if constexpr (S == Scaling::BlocksWithOffsets) {
                addCentres({allOnes<Scalar::Bf16>(), allOnes<Scalar::Bf16>()},
                           loadCentres<E>(tile, m_sides[Values], block, scales[block]));
            }
        }
    }

    const BlockWork& m_work;
    const TileSide (&m_sides)[sideCount];
    Span m_rows;
    DecodedScales m_decoded;
    float m_scoreScale;
    uint32_t m_levels;  // this lane's entries of the tables of K and V
    NarrowOperand m_queries[2 * Blocks][RowTiles];
    Sums m_outputs[2 * Blocks][RowTiles];
    float m_exponents[RowTiles][2];
    float m_weights[RowTiles][2] = {};  // of this lane's tokens
};

}  // namespace kvscope::cuda
