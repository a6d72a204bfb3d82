// The online softmax of a panel of queries over one expanded block of K and V.
//
// Each lane is a query (one head of one row), so the softmax needs nothing across lanes, and both products broadcast
// single entries of K and V, whatever their order in memory.
#if defined(KV_PREFILL_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KV_PREFILL_PANEL_INL
#undef KV_PREFILL_PANEL_INL
#else
#define KV_PREFILL_PANEL_INL
#endif

#include <algorithm>

#include "kernels/cpu/token_block.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

constexpr int panelVectors = 3;
constexpr int panelQueries = panelVectors * lanes;
constexpr int tileHeight = has32Registers ? 8 : 4;
using PanelTile = SumTile<tileHeight, panelVectors>;

// How the factors of the two products are held: `perWord` of them in the place of a float.
struct F32Factors {
    static constexpr int perWord = 1;
    static constexpr int degree = f32Degree;

    static HWY_INLINE Floats addProducts(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
    static HWY_INLINE Floats pack(const Floats (&values)[1]) { return values[0]; }
    static HWY_INLINE Floats packInOrder(const Floats (&values)[1]) { return values[0]; }
};

#if HWY_TARGET == HWY_AVX3
// Highway has no target with AVX512-BF16, and the compiler gives intrinsics only to functions of their target.
struct Bf16Factors {
    static constexpr int perWord = 2;
    static constexpr int degree = bf16Degree;

    static HWY_INLINE Floats addProducts(Floats a, Floats b, Floats sum) {
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
        return sum;
    }

    // Each word has the same lane of both vectors.
    static HWY_INLINE Floats pack(const Floats (&values)[2]) {
        const Words order = hn::Iota(words, 0) * hn::Set(words, 0x10001) + hn::Set(words, lanes << 16);
        return hn::BitCast(floats,
                           Words{_mm512_permutexvar_epi16(order.raw, hn::BitCast(words, packInOrder(values)).raw)});
    }

    // Each word has two lanes that follow each other.
    static HWY_INLINE Floats packInOrder(const Floats (&values)[2]) {
        Floats packed;
        asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(packed.raw) : "v"(values[0].raw), "v"(values[1].raw));
        return packed;
    }
};
#endif

// One float for each query of a panel.
struct PanelRow {
    float at[panelQueries];

    HWY_INLINE Floats get(ptrdiff_t vector) const { return load(at + vector * lanes); }
    HWY_INLINE void set(ptrdiff_t vector, Floats values) { store(values, at + vector * lanes); }
};

struct alignas(cacheLineBytes) Panel {
    PanelRow peak;
    PanelRow total;
    int32_t firstVisible[panelQueries];
    int32_t endVisible[panelQueries];
    Span seenByAny;
    Span seenByAll;
    PanelRow* queries;  // [headDim / perWord]
    PanelRow* sums;     // [headDim]
};

struct ExpandedBlock {
    float* keys;    // [headDim / perWord][blockStride]
    float* values;  // [headDim][blockStride], of which the first tokens / perWord count
    int headDim;
    int firstPosition;
};

// tile[row] += a[row * RowStep + step * DepthStep] * b[step], for each step below `depth`.
template <typename Factors, ptrdiff_t RowStep, ptrdiff_t DepthStep>
HWY_INLINE void addOuterProducts(const float* a, const PanelRow* b, int depth, PanelTile& tile) {
    const PanelRow* end = b + depth;
    do {
        tile.forEach([&](Floats& sum, int row, int vector) KV_INLINE_LAMBDA {
            sum = Factors::addProducts(splat(a[row * RowStep]), b->get(vector), sum);
        });
        a += DepthStep;
    } while (++b != end);
}

// Writes the scores of the block's `tokens`, in units of log 2, and raises `peaks` to them.
template <typename Factors>
HWY_NOINLINE void scoreTokens(const Panel& panel, const ExpandedBlock& block, Span tokens, float scale,
                              PanelRow* scores, PanelRow& peaks) {
    for (int token = tokens.first; token < tokens.end; token += tileHeight) {
        PanelTile tile;
        tile.clear();
        addOuterProducts<Factors, 1, blockStride>(block.keys + token, panel.queries, block.headDim / Factors::perWord,
                                                  tile);
        const Floats factor = splat(scale);
        tile.forEach([&](Floats& sum, int row, int vector)
                         KV_INLINE_LAMBDA { scores[token + row].set(vector, sum * factor); });
        const int position = block.firstPosition + token;
        const bool allVisible = panel.seenByAll.contains({position, position + tileHeight});
        for (ptrdiff_t vector = 0; vector < panelVectors; ++vector) {
            for (int row = 0; row < tileHeight && !allVisible; ++row) {
                const auto own = hn::Set(integers, position + row);
                const auto visible = hn::AndNot(own < hn::LoadU(integers, panel.firstVisible + vector * lanes),
                                                own < hn::LoadU(integers, panel.endVisible + vector * lanes));
                PanelRow& score = scores[token + row];
                score.set(vector, hn::IfThenElse(hn::RebindMask(floats, visible), score.get(vector), splat(-INFINITY)));
            }
            Floats peak = peaks.get(vector);
            for (int row = 0; row < tileHeight; ++row) peak = hn::Max(peak, scores[token + row].get(vector));
            peaks.set(vector, peak);
        }
    }
}

// Turns the scores into packed weights in place, and returns the factor for what was summed before.
template <typename Factors>
HWY_NOINLINE PanelRow weighScores(Panel& panel, Span tokens, const PanelRow& peaks, PanelRow* scores) {
    constexpr int perWord = Factors::perWord;
    Floats ones[perWord];
    std::ranges::fill(ones, splat(1));
    const Floats packedOnes = Factors::pack(ones);
    PanelRow kept;
    SumTile<1, panelVectors> totals;
    totals.forEach([&](Floats& total, int, int vector) KV_INLINE_LAMBDA {
        kept.set(vector, powerOfTwo(panel.peak.get(vector) - peaks.get(vector)));
        total = panel.total.get(vector) * kept.get(vector);
    });
    panel.peak = peaks;
    for (int word = tokens.first / perWord; word < tokens.end / perWord; ++word) {
        totals.forEach([&](Floats& total, int, int vector) KV_INLINE_LAMBDA {
            Floats weights[perWord];
            for (int part = 0; part < perWord; ++part) {
                weights[part] =
                    powerOfTwo<Factors::degree>(scores[word * perWord + part].get(vector) - peaks.get(vector));
            }
            // The total takes the weights as rounded, so that their rounding has no bias.
            const Floats packed = Factors::pack(weights);
            scores[word].set(vector, packed);
            total = Factors::addProducts(packed, packedOnes, total);
        });
    }
    totals.forEach([&](Floats& total, int, int vector) KV_INLINE_LAMBDA { panel.total.set(vector, total); });
    return kept;
}

template <typename Factors>
HWY_NOINLINE void addWeightedValues(const ExpandedBlock& block, Span tokens, const PanelRow* weights,
                                    const PanelRow& kept, PanelRow* sums) {
    const int firstWord = tokens.first / Factors::perWord;
    const int depth = tokens.end / Factors::perWord - firstWord;
    for (ptrdiff_t channel = 0; channel < block.headDim; channel += tileHeight, sums += tileHeight) {
        PanelTile tile;
        tile.forEach([&](Floats& sum, int row, int vector)
                         KV_INLINE_LAMBDA { sum = sums[row].get(vector) * kept.get(vector); });
        addOuterProducts<Factors, blockStride, 1>(block.values + channel * blockStride + firstWord, weights + firstWord,
                                                  depth, tile);
        tile.forEach([&](Floats& sum, int row, int vector) KV_INLINE_LAMBDA { sums[row].set(vector, sum); });
    }
}

// `scores` is room for blockTokens rows.
template <typename Factors>
HWY_INLINE void attendBlock(Panel& panel, const ExpandedBlock& block, float scale, PanelRow* scores) {
    const Span seen = panel.seenByAny.within({block.firstPosition, block.firstPosition + blockTokens});
    if (seen.empty()) return;
    const Span tokens{(seen.first - block.firstPosition) / tileHeight * tileHeight,
                      roundUp(seen.end - block.firstPosition, tileHeight)};
    PanelRow peaks = panel.peak;
    scoreTokens<Factors>(panel, block, tokens, scale * log2e, scores, peaks);
    const PanelRow kept = weighScores<Factors>(panel, tokens, peaks, scores);
    addWeightedValues<Factors>(block, tokens, scores, kept, panel.sums);
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
