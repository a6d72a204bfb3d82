#include "kernels/cpu/map_kernels.h"

#include <algorithm>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

// Of each run of `size` among `count` values, which fill whole vectors.
HWY_INLINE void applyHadamard(float* values, int count, int size) {
    int distance = 1;
    for (; distance < std::min(size, lanes); distance *= 2) {
        const Words bit = hn::Set(words, distance);
        const auto partners = hn::IndicesFromVec(floats, hn::Iota(words, 0) ^ bit);
        const auto isSecond = hn::RebindMask(floats, hn::TestBit(hn::Iota(words, 0), bit));
        const Floats negation = hn::IfThenElseZero(isSecond, splat(-0.0F));
        for (float* at = values; at < values + count; at += lanes) {
            store(hn::TableLookupLanes(load(at), partners) + hn::Xor(load(at), negation), at);
        }
    }
    for (; distance < size; distance *= 2) {
        for (float* run = values; run < values + count; run += ptrdiff_t{2} * distance) {
            for (float* at = run; at < run + distance; at += lanes) {
                const Floats first = load(at);
                const Floats second = load(at + distance);
                store(first + second, at);
                store(first - second, at + distance);
            }
        }
    }
}

template <Scalar Type>
HWY_INLINE void roundAll(float* values, int count) {
    for (int index = 0; index < count; ++index) values[index] = roundTo(Type, values[index]);
}

}  // namespace

void turnRows(const TurnCall& call, int first, int end, Scratch& scratch) {
    const int width = call.in.width;
    const int padded = roundUp(width, lanes);
    const float factor = call.rotation.factor;
    float* HWY_RESTRICT values = scratch.take<float>(padded);
    float* HWY_RESTRICT signs = scratch.take<float>(width);
    std::fill(values + width, values + padded, 0.0F);
    for (int channel = 0; channel < call.headDim; ++channel) signs[channel] = call.rotation.sign(channel);
    for (int column = call.headDim; column < width; column += call.headDim)
        std::copy_n(signs, call.headDim, signs + column);
    for (int row = first; row < end; ++row) {
        prefetchAhead(call.in, row);
        widen(call.in.type, call.in.row(row), width, values);
        if (call.inverse) {
            applyHadamard(values, padded, call.rotation.size);
            for (int column = 0; column < width; ++column) values[column] = values[column] * factor * signs[column];
            for (int column = 0; call.centre != nullptr && column < width; ++column)
                values[column] += call.centre[column];
        } else {
            for (int column = 0; call.centre != nullptr && column < width; ++column)
                values[column] -= call.centre[column];
            for (int column = 0; column < width; ++column) values[column] *= signs[column];
            applyHadamard(values, padded, call.rotation.size);
            for (int column = 0; column < width; ++column) values[column] *= factor;
        }
        if (call.roundedTo == Scalar::F16) roundAll<Scalar::F16>(values, width);
        if (call.roundedTo == Scalar::Bf16) roundAll<Scalar::Bf16>(values, width);
        narrow(values, width, call.out.type, call.out.row(row));
    }
}

void blendRows(const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out, int first, int end,
               Scratch& scratch) {
    const int headDim = out.width / queryHeads;
    float* HWY_RESTRICT values = scratch.take<float>(out.width);
    for (int row = first; row < end; ++row) {
        const auto* ofSum = reinterpret_cast<const float*>(sum.output.row(row));
        const auto* ofAdded = reinterpret_cast<const float*>(added.output.row(row));
        for (int head = 0; head < queryHeads; ++head) {
            const ptrdiff_t index = ptrdiff_t{row} * queryHeads + head;
            const float peak = greater(greater(-FLT_MAX, sum.logWeights[index]), added.logWeights[index]);
            const float sumWeight = std::exp2(sum.logWeights[index] - peak);
            const float addedWeight = std::exp2(added.logWeights[index] - peak);
            const float total = sumWeight + addedWeight;
            const float factor = total == 0 ? 0 : 1 / total;
            for (int column = head * headDim; column < (head + 1) * headDim; ++column) {
                values[column] = ofSum[column] * (sumWeight * factor) + ofAdded[column] * (addedWeight * factor);
            }
            sum.logWeights[index] = peak + std::log2(total);
        }
        narrow(values, out.width, out.type, out.row(row));
    }
}

void addSinksToRows(const SinkCall& call, int first, int end) {
    for (int row = first; row < end; ++row) {
        for (int head = 0; head < call.queryHeads; ++head) call.apply(row, head, 0, 1);
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(turnRows);
HWY_EXPORT(blendRows);
HWY_EXPORT(addSinksToRows);

void turn(Workers& workers, const TurnCall& call) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(turnRows);
    workers.runRows(call.in.count, call.in.width,
                    [&](int first, int end, Scratch& scratch) { kernel(call, first, end, scratch); });
}

void blend(Workers& workers, const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(blendRows);
    workers.runRows(out.count, out.width, [&](int first, int end, Scratch& scratch) {
        kernel(sum, added, queryHeads, out, first, end, scratch);
    });
}

void addSinks(Workers& workers, const SinkCall& call) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(addSinksToRows);
    workers.runRows(call.out.count, call.out.width, [&](int first, int end, Scratch&) { kernel(call, first, end); });
}

}  // namespace kvscope::cpu
#endif
