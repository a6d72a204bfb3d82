#include "kernels/cpu/decode_kernel.h"

#include <algorithm>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decode_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/strip_values-inl.h"

// Each lane is a token. Codes become values in registers, once for several query heads: a round trip through memory
// would cost more than the bytes that a narrow format saves. The sums of V stay apart by lane until the end, so nothing
// is summed across a vector for each token.
HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int headsAtOnce = has32Registers ? 8 : greater(lanes / 2, 1);
constexpr int tileWidth = 2;

struct StripWork {
    const Quantizer& quantizer;
    const Strip& strip;
    int channels;
    int tokens;
    ptrdiff_t headDim;
};

// scores[head][token] += queries[head][channel] * strip[channel][token]
template <Element E, int Heads>
HWY_NOINLINE void addScores(StripWork work, const float* queries, float* scores) {
    constexpr int perWord = codesPerWordOf(E);
    for (int token = 0; token < work.tokens; token += tileWidth * lanes) {
        const auto sumAt = [&](int head, int column) { return &scores[head * blockStride + token + column * lanes]; };
        SumTile<Heads, tileWidth> tile;
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { sum = load(sumAt(head, column)); });
        for (int word = 0; word < work.channels / perWord; ++word) {
            LaneCodes<E> codes[tileWidth];
            for (int column = 0; column < tileWidth; ++column)
                codes[column].read(work.strip, word, token + column * lanes);
            const float* query = queries + ptrdiff_t{word} * perWord;
#pragma GCC unroll 8
            for (int place = 0; place < perWord; ++place) {
                tile.addOuterProduct(
                    [&](int head) KV_INLINE_LAMBDA { return splat(query[head * work.headDim + place]); },
                    [&](int column) KV_INLINE_LAMBDA { return codes[column].valuesAt(work.quantizer, place); });
            }
        }
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { store(sum, sumAt(head, column)); });
    }
}

// sums[head][channel][lane] = kept[head] * sums + weights[head][token] * strip[channel][token]
template <Element E, int Heads>
HWY_NOINLINE void addValues(StripWork work, const float* weights, const float* kept, float* sums) {
    constexpr int perWord = codesPerWordOf(E);
    constexpr int width = lesser(perWord, tileWidth);
    // A tile takes the same place of a word's two halves, which 8-bit floats unpack together.
    constexpr int apart = perWord / width;
    for (int turn = 0; turn < work.channels / width; ++turn) {
        const int word = turn / apart;
        const int place = turn % apart;
        const auto sumAt = [&](int head, int column) {
            return sums + (head * work.headDim + (word * perWord + place + column * apart)) * lanes;
        };
        SumTile<Heads, width> tile;
        tile.forEach([&](Floats& sum, int head, int column)
                         KV_INLINE_LAMBDA { sum = load(sumAt(head, column)) * splat(kept[head]); });
        for (int token = 0; token < work.tokens; token += lanes) {
            LaneCodes<E> codes;
            codes.read(work.strip, word, token, place);
            tile.addOuterProduct(
                [&](ptrdiff_t head) KV_INLINE_LAMBDA { return load(weights + head * blockStride + token); },
                [&](int column) KV_INLINE_LAMBDA { return codes.valuesAt(work.quantizer, column * apart); });
        }
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { store(sum, sumAt(head, column)); });
    }
}

// Calls visit(the strip, its first channel, a first head, and as constants the element and the number of heads).
template <typename Visitor>
HWY_INLINE void forEachStrip(const TokenBlock& block, const PageLayout& layout, Side side, int queryHeads,
                             const Visitor& visit) {
    const Quantizer& quantizer = layout.sides[side].quantizer;
    withElement(quantizer.element, [&](auto element) HWY_ATTR {
        for (int channel = 0; channel < layout.headDim; channel += stripChannels) {
            const StripWork work{quantizer, block.strip(side, channel),
                                 std::min(stripChannels, layout.headDim - channel), block.tokens(), layout.headDim};
            inRunsOf<headsAtOnce>(queryHeads, [&](ptrdiff_t head, auto heads)
                                                  KV_INLINE_LAMBDA { visit(work, channel, head, element, heads); });
        }
    });
}

// Turns a block's scores into weights, and returns the factor for what was summed before.
HWY_INLINE float weigh(float* scores, int tokens, Span visible, PartialSoftmax& part) {
    std::fill(scores, scores + visible.first, -INFINITY);
    std::fill(scores + visible.end, scores + tokens, -INFINITY);
    Floats peaks = splat(part.peak);
    for (int token = 0; token < tokens; token += lanes) peaks = hn::Max(peaks, load(scores + token));
    const Floats peak = hn::MaxOfLanes(floats, peaks);
    Floats total = hn::Zero(floats);
    for (int token = 0; token < tokens; token += lanes) {
        const Floats weights = powerOfTwo(load(scores + token) - peak);
        store(weights, scores + token);
        total += weights;
    }
    const float kept = hn::GetLane(powerOfTwo(splat(part.peak) - peak));
    part.peak = hn::GetLane(peak);
    part.total = part.total * kept + sumOf(total);
    return kept;
}

}  // namespace

void attendSpan(const AttentionCall& call, const DecodeTask& task, PartialSoftmax* parts, Scratch& scratch) {
    const int headDim = call.cache.layout.headDim;
    const int width = task.queryHeads * headDim;
    TokenBlock block(call, task.row / (call.queries.count / call.sequences), task.kvHead, scratch);
    auto* queries = scratch.take<float>(width);
    auto* sums = scratch.take<float>(size_t{lanes} * width);
    auto* scores = scratch.take<float>(size_t{blockStride} * task.queryHeads);
    widen(call.queries.type, call.queries.columns(task.firstQueryHead * headDim, width).row(task.row), width, queries);
    const float factor = call.scale * log2e * call.cache.headScale(Keys, task.kvHead);
    for (int index = 0; index < width; ++index) queries[index] *= factor;
    std::fill_n(sums, lanes * width, 0.0F);
    for (PartialSoftmax& part : std::span(parts, task.queryHeads)) {
        part.peak = -FLT_MAX;
        part.total = 0;
    }

    for (int first = task.tokens.firstTilePosition(); first < task.tokens.end; first += blockTokens) {
        block.moveTo(first, task.tokens);
        const int tokens = block.tokens();
        std::fill_n(scores, blockStride * task.queryHeads, 0.0F);
        forEachStrip(block, call.cache.layout, Keys, task.queryHeads,
                     [&](const StripWork& work, int channel, ptrdiff_t head, auto element, auto heads) HWY_ATTR {
                         addScores<element.value, heads>(work, queries + head * headDim + channel,
                                                         scores + head * blockStride);
                     });
        const Span visible = Span{task.tokens.first - first, task.tokens.end - first}.within({0, tokens});
        float kept[mostDecodeHeads];
        for (ptrdiff_t head = 0; head < task.queryHeads; ++head) {
            kept[head] = weigh(scores + head * blockStride, tokens, visible, parts[head]);
        }
        forEachStrip(block, call.cache.layout, Values, task.queryHeads,
                     [&](const StripWork& work, int channel, ptrdiff_t head, auto element, auto heads) HWY_ATTR {
                         addValues<element.value, heads>(work, scores + head * blockStride, kept + head,
                                                         sums + (head * headDim + channel) * lanes);
                     });
    }
    for (PartialSoftmax& part : std::span(parts, task.queryHeads)) {
        for (int channel = 0; channel < headDim; ++channel, sums += lanes) part.sums[channel] = sumOf(load(sums));
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(attendSpan);

void attendSpan(const AttentionCall& call, const DecodeTask& task, PartialSoftmax* parts, Scratch& scratch) {
    HWY_DYNAMIC_DISPATCH(attendSpan)(call, task, parts, scratch);
}

}  // namespace kvscope::cpu
#endif
