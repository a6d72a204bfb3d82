#include "kernels/cpu/prefill_attention.h"

#include <algorithm>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/prefill_attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/prefill_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

// The queries of one sequence and KV head are counted by row, then by query head.
class QuerySet {
public:
    QuerySet(const AttentionCall& call, int sequence, int head)
        : m_group(call.queryHeads / call.cache.layout.heads),
          m_headDim(call.cache.layout.headDim),
          m_firstRow(sequence * (call.queries.count / call.sequences)),
          m_firstHead(head * m_group) {}

    int rowOf(int query) const { return m_firstRow + query / m_group; }
    int headOf(int query) const { return m_firstHead + query % m_group; }

    std::byte* placeIn(const Rows& rows, int query) const {
        return rows.columns(headOf(query) * m_headDim, m_headDim).row(rowOf(query));
    }

private:
    int m_group;
    int m_headDim;
    int m_firstRow;
    int m_firstHead;
};

// Lanes past the last query repeat it.
template <typename Factors>
void openPanel(const AttentionCall& call, const QuerySet& set, Span queries, Panel& panel) {
    const int headDim = call.cache.layout.headDim;
    HWY_ALIGN float factors[latentHeadDim];
    for (int lane = 0; lane < panelQueries; ++lane) {
        const int query = std::min(queries.first + lane, queries.end - 1);
        const Span visible = visibleTo(call, set.rowOf(query));
        panel.firstVisible[lane] = visible.first;
        panel.endVisible[lane] = visible.end;
        // Two bf16 queries are a packed word as they lie.
        widen(Factors::perWord == 1 ? call.queries.type : Scalar::F32, set.placeIn(call.queries, query),
              headDim / Factors::perWord, factors);
        for (int word = 0; word < headDim / Factors::perWord; ++word) panel.queries[word].at[lane] = factors[word];
    }
    panel.seenByAny = {panel.firstVisible[0], panel.endVisible[panelQueries - 1]};
    panel.seenByAll = {panel.firstVisible[panelQueries - 1], panel.endVisible[0]};
    std::ranges::fill(panel.peak.at, -FLT_MAX);
    panel.total = {};
    std::fill_n(panel.sums, headDim, PanelRow{});
}

void closePanel(const AttentionCall& call, const QuerySet& set, Span queries, const Panel& panel, float valueScale) {
    const int headDim = call.cache.layout.headDim;
    HWY_ALIGN float output[latentHeadDim];
    for (int lane = 0; lane < queries.end - queries.first; ++lane) {
        const float total = panel.total.at[lane];
        const float factor = total == 0 ? 0 : valueScale / total;
        for (int channel = 0; channel < headDim; ++channel) output[channel] = panel.sums[channel].at[lane] * factor;
        const int query = queries.first + lane;
        narrow(output, headDim, call.output.type, set.placeIn(call.output, query));
        setLogWeight(call, set.rowOf(query), set.headOf(query), panel.peak.at[lane], total);
    }
}

// A weight of zero cannot hide a value that is not finite from a row that must not see it. So the value becomes zero
// and the token's key NaN, which the mask does hide.
void moveNonFiniteValuesToKeys(const ExpandedBlock& block, int tokens) {
    for (int token = 0; token < tokens; token += lanes) {
        Floats key = load(block.keys + token);
        for (ptrdiff_t channel = 0; channel < block.headDim; ++channel) {
            float* place = block.values + channel * blockStride + token;
            const auto finite = hn::Abs(load(place)) <= splat(BrainFloat::largest());
            if (hn::AllTrue(floats, finite)) continue;
            store(hn::IfThenElseZero(finite, load(place)), place);
            key = hn::IfThenElse(finite, key, splat(NAN));
        }
        store(key, block.keys + token);
    }
}

// In place: keys by pairs of channels and values by pairs of tokens, which is what each product sums over.
template <typename Factors>
void packBlock(const ExpandedBlock& block, int tokens) {
    for (ptrdiff_t word = 0; word < block.headDim / 2; ++word) {
        const float* even = block.keys + 2 * word * blockStride;
        for (int token = 0; token < tokens; token += lanes) {
            store(Factors::pack({load(even + token), load(even + blockStride + token)}),
                  block.keys + word * blockStride + token);
        }
    }
    for (ptrdiff_t channel = 0; channel < block.headDim; ++channel) {
        float* values = block.values + channel * blockStride;
        for (int token = 0; token < tokens; token += 2 * lanes) {
            store(Factors::packInOrder({load(values + token), load(values + token + lanes)}), values + token / 2);
        }
    }
}

template <typename Factors>
void attendWith(const AttentionCall& call, int sequence, int head, Span queries, Scratch& scratch) {
    const size_t headDim = call.cache.layout.headDim;
    const QuerySet set(call, sequence, head);
    const size_t panelCount = divideUp(queries.end - queries.first, panelQueries);
    const std::span panels(scratch.take<Panel>(panelCount), panelCount);
    const auto queriesOf = [&](size_t panel) {
        const int first = queries.first + static_cast<int>(panel) * panelQueries;
        return queries.within({first, first + panelQueries});
    };
    const size_t rowsPerPanel = headDim + headDim / Factors::perWord;
    auto* rows = scratch.take<PanelRow>(panelCount * rowsPerPanel);
    for (size_t index = 0; index < panelCount; ++index) {
        panels[index].sums = rows + index * rowsPerPanel;
        panels[index].queries = panels[index].sums + headDim;
        openPanel<Factors>(call, set, queriesOf(index), panels[index]);
    }
    const Span seenByAny{panels.front().seenByAny.first, panels.back().seenByAny.end};
    const Span seenByAll{panels.back().seenByAll.first, panels.front().seenByAll.end};

    TokenBlock packed(call, sequence, head, scratch);
    const size_t sideFloats = roundUp<size_t>(headDim, stripChannels) * blockStride;
    ExpandedBlock block{scratch.take<float>(sideFloats), scratch.take<float>(sideFloats), static_cast<int>(headDim), 0};
    auto* scores = scratch.take<PanelRow>(blockTokens);
    const float scoreScale = call.scale * call.cache.headScale(Keys, head);
    for (int first = seenByAny.firstTilePosition(); first < seenByAny.end; first += blockTokens) {
        packed.moveTo(first, seenByAny);
        block.firstPosition = first;
        for (int channel = 0; channel < block.headDim; channel += stripChannels) {
            packed.expand(Keys, channel, block.keys + ptrdiff_t{channel} * blockStride);
            packed.expand(Values, channel, block.values + ptrdiff_t{channel} * blockStride);
        }
        if (!seenByAll.contains({first, first + packed.tokens()})) moveNonFiniteValuesToKeys(block, packed.tokens());
        if constexpr (Factors::perWord == 2) packBlock<Factors>(block, packed.tokens());
        for (Panel& panel : panels) attendBlock<Factors>(panel, block, scoreScale, scores);
    }
    for (size_t index = 0; index < panelCount; ++index) {
        closePanel(call, set, queriesOf(index), panels[index], call.cache.headScale(Values, head));
    }
}

}  // namespace

void attendQueries(const AttentionCall& call, int sequence, int head, Span queries, [[maybe_unused]] bool inBf16,
                   Scratch& scratch) {
#if HWY_TARGET == HWY_AVX3
    if (inBf16) return attendWith<Bf16Factors>(call, sequence, head, queries, scratch);
#endif
    attendWith<F32Factors>(call, sequence, head, queries, scratch);
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {
namespace {

// Whole panels on every target.
constexpr int queryStep = 48;
// More queries to a task would expand the codes less often, but outgrow the second cache level.
constexpr int mostTaskQueries = 8 * queryStep;
constexpr int tasksPerThread = 3;

}  // namespace

HWY_EXPORT(attendQueries);

void attendInPanels(Workers& workers, const AttentionCall& call, bool inBf16) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(attendQueries);
    const int heads = call.cache.layout.heads;
    const int sets = call.sequences * heads;
    const int queries = call.queries.count / call.sequences * (call.queryHeads / heads);
    const int wantedCuts =
        std::max(divideUp(queries, mostTaskQueries), divideUp(tasksPerThread * workers.count(), sets));
    const int taskQueries = roundUp(divideUp(queries, wantedCuts), queryStep);
    const int cuts = divideUp(queries, taskQueries);
    const size_t scores = static_cast<size_t>(sets) * queries * call.mostVisible;
    // Later queries see more tokens, so they go first and the short tasks fill the end.
    workers.run(sets * cuts, scores, [&](int task, Worker& worker) {
        const int first = (cuts - 1 - task / sets) * taskQueries;
        const int set = task % sets;
        kernel(call, set / heads, set % heads, {first, std::min(queries, first + taskQueries)}, inBf16, worker.scratch);
    });
}

}  // namespace kvscope::cpu
#endif
