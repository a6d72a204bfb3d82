#include "kernels/cpu/decode_kernel.h"

#include <algorithm>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decode_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

// Each lane is a token. A strip of K or V is expanded once, within the first cache level, for all the query heads that
// share it. The sums of V stay apart by lane until the end, so nothing is summed across a vector for each token.
HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int headsAtOnce = has32Registers ? 4 : 2;
constexpr int tileWidth = 4;

// scores[head][token] += queries[head][channel] * strip[channel][token]
template <int Heads>
HWY_NOINLINE void addScores(const float* queries, ptrdiff_t headDim, const float* strip, int channels, int tokens,
                            float* scores) {
    for (int token = 0; token < tokens; token += tileWidth * lanes) {
        const auto place = [&](int head, int column) { return &scores[head * blockStride + token + column * lanes]; };
        SumTile<Heads, tileWidth> tile;
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { sum = load(place(head, column)); });
        const float* keys = strip + token;
        for (int channel = 0; channel < channels; ++channel, keys += blockStride) {
            tile.addOuterProduct([&](int head) KV_INLINE_LAMBDA { return splat(queries[head * headDim + channel]); },
                                 [&](ptrdiff_t column) KV_INLINE_LAMBDA { return load(keys + column * lanes); });
        }
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { store(sum, place(head, column)); });
    }
}

// sums[head][channel][lane] = kept[head] * sums + weights[head][token] * strip[channel][token]
template <int Heads>
HWY_NOINLINE void addValues(const float* weights, const float* kept, const float* strip, int channels, int tokens,
                            ptrdiff_t headDim, float* sums) {
    for (int channel = 0; channel < channels; channel += tileWidth, strip += ptrdiff_t{tileWidth} * blockStride) {
        const auto place = [&](int head, int column) { return sums + (head * headDim + channel + column) * lanes; };
        SumTile<Heads, tileWidth> tile;
        tile.forEach([&](Floats& sum, int head, int column)
                         KV_INLINE_LAMBDA { sum = load(place(head, column)) * splat(kept[head]); });
        for (int token = 0; token < tokens; token += lanes) {
            tile.addOuterProduct(
                [&](ptrdiff_t head) KV_INLINE_LAMBDA { return load(weights + head * blockStride + token); },
                [&](ptrdiff_t column) KV_INLINE_LAMBDA { return load(strip + column * blockStride + token); });
        }
        tile.forEach([&](Floats& sum, int head, int column) KV_INLINE_LAMBDA { store(sum, place(head, column)); });
    }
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
    auto* strip = scratch.take<float>(size_t{blockStride} * stripChannels);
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
        for (int channel = 0; channel < headDim; channel += stripChannels) {
            block.expand(Keys, channel, strip);
            inRunsOf<headsAtOnce>(task.queryHeads, [&](ptrdiff_t head, auto heads) KV_INLINE_LAMBDA {
                addScores<heads>(queries + head * headDim + channel, headDim, strip,
                                 std::min(stripChannels, headDim - channel), tokens, scores + head * blockStride);
            });
        }
        const Span visible = Span{task.tokens.first - first, task.tokens.end - first}.within({0, tokens});
        float kept[mostDecodeHeads];
        for (ptrdiff_t head = 0; head < task.queryHeads; ++head) {
            kept[head] = weigh(scores + head * blockStride, tokens, visible, parts[head]);
        }
        for (int channel = 0; channel < headDim; channel += stripChannels) {
            block.expand(Values, channel, strip);
            inRunsOf<headsAtOnce>(task.queryHeads, [&](ptrdiff_t head, auto heads) KV_INLINE_LAMBDA {
                addValues<heads>(scores + head * blockStride, kept + head, strip,
                                 std::min(stripChannels, headDim - channel), tokens, headDim,
                                 sums + (head * headDim + channel) * lanes);
            });
        }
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
