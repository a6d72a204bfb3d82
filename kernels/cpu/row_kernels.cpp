#include "kernels/cpu/row_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/head_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

void convertRows(Rows from, Rows to) {
    constexpr int piece = 512;
    float values[piece];
    for (int row = 0; row < from.count; ++row) {
        if (to.type == Scalar::F32) {
            widen(from.type, from.row(row), from.width, reinterpret_cast<float*>(to.row(row)));
            continue;
        }
        for (int first = 0; first < from.width; first += piece) {
            const int count = std::min(piece, from.width - first);
            widen(from.type, from.columns(first, count).row(row), count, values);
            narrow(values, count, to.type, to.columns(first, count).row(row));
        }
    }
}

void normRows(Rows in, const float* weight, float epsilon, Rows out, Scratch& scratch) {
    auto* values = scratch.take<float>(in.width);
    for (int row = 0; row < in.count; ++row) {
        normalizeValues(reinterpret_cast<const float*>(in.row(row)), in.width, weight, epsilon, values);
        narrow(values, in.width, out.type, out.row(row));
    }
}

void rotateRows(const RotateCall& call, int first, int end, Scratch& scratch) {
    const Rows& heads = call.heads;
    const int pairs = call.headDim / 2;
    auto* values = scratch.take<float>(heads.width);
    for (int row = first; row < end; ++row) {
        prefetchAhead(heads, row);
        widen(heads.type, heads.row(row), heads.width, values);
        const float* angles = call.angles + static_cast<ptrdiff_t>(row % call.tokens) * call.headDim;
        for (int column = 0; column < heads.width; column += call.headDim) {
            float* head = values + column;
            const float* norm = column < call.queryHeads * call.headDim ? call.queryNorm : call.keyNorm;
            if (norm != nullptr) normalizeValues(head, call.headDim, norm, call.normEpsilon, head);
            rotatePairs(head, head + pairs, angles, pairs);
        }
        narrow(values, heads.width, heads.type, heads.row(row));
    }
}

// Sums by column first, which vectorizes without reordering, and in f64, where the square of any float is finite.
void addErrors(Rows reference, Rows other, ErrorSums& sums, Scratch& scratch) {
    double* HWY_RESTRICT signal = scratch.take<double>(reference.width);
    double* HWY_RESTRICT noise = scratch.take<double>(reference.width);
    std::fill_n(signal, reference.width, 0);
    std::fill_n(noise, reference.width, 0);
    for (int row = 0; row < reference.count; ++row) {
        prefetchAhead(reference, row);
        prefetchAhead(other, row);
        const auto* expected = reinterpret_cast<const float*>(reference.row(row));
        const auto* actual = reinterpret_cast<const float*>(other.row(row));
        for (int column = 0; column < reference.width; ++column) {
            const double value = expected[column];
            const double error = actual[column] - value;
            signal[column] += value * value;
            noise[column] += error * error;
        }
    }
    for (int column = 0; column < reference.width; ++column) {
        sums.signal += signal[column];
        sums.noise += noise[column];
    }
}

// Several streams at once keep more reads in flight than one does.
void readWords(const uint32_t* data, size_t count) {
    constexpr size_t streams = 4;
    const size_t length = count / (streams * lanes) * lanes;
    Words seen = hn::Zero(words);
    for (size_t index = 0; index < length; index += lanes) {
        for (size_t stream = 0; stream < streams; ++stream) seen ^= hn::LoadU(words, data + stream * length + index);
    }
    uint32_t total = hn::GetLane(hn::SumOfLanes(words, seen));
    for (size_t index = streams * length; index < count; ++index) total ^= data[index];
    [[maybe_unused]] const volatile uint32_t keepsTheReads = total;
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(convertRows);
HWY_EXPORT(normRows);
HWY_EXPORT(rotateRows);
HWY_EXPORT(addErrors);
HWY_EXPORT(readWords);

void convertRows(Rows from, Rows to) {
    HWY_DYNAMIC_DISPATCH(convertRows)(from, to);
}

void rmsNorm(Workers& workers, Rows in, const float* weight, float epsilon, Rows out) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(normRows);
    workers.runRows(in.count, in.width, [&](int first, int end, Scratch& scratch) {
        kernel(in.slice(first, end - first), weight, epsilon, out.slice(first, end - first), scratch);
    });
}

void rotate(Workers& workers, const RotateCall& call) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(rotateRows);
    workers.runRows(call.heads.count, call.heads.width,
                    [&](int first, int end, Scratch& scratch) { kernel(call, first, end, scratch); });
}

void sumErrors(Workers& workers, Rows reference, Rows other, int groups, ErrorSums* sums) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(addErrors);
    const int width = reference.width / groups;
    workers.run(groups, static_cast<size_t>(reference.count) * reference.width, [&](int group, Worker& worker) {
        kernel(reference.columns(group * width, width), other.columns(group * width, width), sums[group],
               worker.scratch);
    });
}

void readThrough(Workers& workers, const std::byte* data, size_t bytes) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(readWords);
    const size_t count = bytes / sizeof(uint32_t);
    const auto share = roundUp<size_t>(divideUp<size_t>(count, workers.count()), cacheLineBytes);
    workers.run(workers.count(), count, [&](int task, Worker&) {
        const size_t first = std::min(count, task * share);
        kernel(reinterpret_cast<const uint32_t*>(data) + first, std::min(share, count - first));
    });
}

}  // namespace kvscope::cpu
#endif
