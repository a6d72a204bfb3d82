#include "kernels/cpu/measure_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/measure_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

void findRowPeaks(Rows rows, int heads, float* peaks, Scratch& scratch) {
    const int headDim = rows.width / heads;
    auto* values = scratch.take<float>(rows.width);
    for (int row = 0; row < rows.count; ++row) {
        prefetchAhead(rows, row);
        widen(rows.type, rows.row(row), rows.width, values);
        for (const float* head = values; head < values + rows.width; head += headDim) {
            uint32_t peakBits = 0;  // magnitudes are ordered as their bits are, with NaN above all
            for (int channel = 0; channel < headDim; ++channel) {
                peakBits = greater(peakBits, bitCast<uint32_t>(head[channel]) & f32Magnitude);
            }
            *peaks++ = bitCast<float>(peakBits);
        }
    }
}

void averageColumns(Rows rows, float* means) {
    std::vector<double> sums(rows.width);
    for (int row = 0; row < rows.count; ++row) {
        prefetchAhead(rows, row);
        widen(rows.type, rows.row(row), rows.width, means);
        for (int column = 0; column < rows.width; ++column) sums[column] += means[column];
    }
    for (int column = 0; column < rows.width; ++column) means[column] = static_cast<float>(sums[column] / rows.count);
}

void addGroupErrors(const Quantizer& quantizer, const float* values, size_t groups, double* errors) {
    for (size_t group = 0; group < groups; ++group)
        addRefitErrors(quantizer, values + group * quantizer.groupSize, errors);
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {
namespace {

// Fixed, so that the order of the sums does not depend on the number of threads.
constexpr size_t groupsPerTask = 128;

}  // namespace

HWY_EXPORT(findRowPeaks);
HWY_EXPORT(averageColumns);
HWY_EXPORT(addGroupErrors);

void findPeaks(Workers& workers, Rows rows, int heads, float* peaks) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(findRowPeaks);
    workers.runRows(rows.count, rows.width, [&](int first, int end, Scratch& scratch) {
        kernel(rows.slice(first, end - first), heads, peaks + ptrdiff_t{first} * heads, scratch);
    });
}

void averageColumns(Rows rows, float* means) {
    HWY_DYNAMIC_DISPATCH(averageColumns)(rows, means);
}

void measureRefit(Workers& workers, const Quantizer& quantizer, Rows rows, double* errors) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(addGroupErrors);
    const size_t values = static_cast<size_t>(rows.count) * rows.width;
    const size_t groups = values / quantizer.groupSize;
    std::vector<std::array<double, mostRefitRounds>> parts(divideUp(groups, groupsPerTask));
    workers.run(static_cast<int>(parts.size()), values * mostRefitRounds, [&](int task, Worker&) {
        const size_t first = task * groupsPerTask;
        kernel(quantizer, reinterpret_cast<const float*>(rows.data) + first * quantizer.groupSize,
               std::min(groupsPerTask, groups - first), parts[task].data());
    });
    std::fill_n(errors, mostRefitRounds, 0.0);
    for (const auto& part : parts) {
        for (int round = 0; round < mostRefitRounds; ++round) errors[round] += part[round];
    }
}

}  // namespace kvscope::cpu
#endif
