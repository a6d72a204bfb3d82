#include "kernels/cpu/weight_kernels.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/straight_codes.h"
#include "kernels/weight_values.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/weight_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

template <CellType Type>
HWY_INLINE void widenBytes(const uint8_t* HWY_RESTRICT codes, int count, float* HWY_RESTRICT values) {
    for (int index = 0; index < count; ++index) values[index] = cellValue(Type, codes[index]);
}

template <CellType Type>
HWY_INLINE void widenNibbles(const uint8_t* HWY_RESTRICT codes, int count, float* HWY_RESTRICT values) {
    for (ptrdiff_t pair = 0; pair < count / 2; ++pair) {
        values[2 * pair] = cellValue(Type, codes[pair] & 15);
        values[2 * pair + 1] = cellValue(Type, codes[pair] >> 4);
    }
    if (count % 2 != 0) values[count - 1] = cellValue(Type, codes[count / 2] & 15);
}

// The first cells of a row. Each common type has a loop that vectorizes.
HWY_NOINLINE void widenCells(const WeightPlane& plane, int row, int count, float* values) {
    const CellType type = plane.type;
    if (plane.order == PlaneOrder::Rows) {
        const std::byte* line = plane.data + row * plane.lineBytes;
        const auto* bytes = reinterpret_cast<const uint8_t*>(line);
        if (type <= CellType::Bf16) return widen(static_cast<Scalar>(type), line, count, values);
        if (type == CellType::E4m3) return widenBytes<CellType::E4m3>(bytes, count, values);
        if (type == CellType::E5m2) return widenBytes<CellType::E5m2>(bytes, count, values);
        if (type == CellType::E8m0) return widenBytes<CellType::E8m0>(bytes, count, values);
        if (type == CellType::Signed) return widenBytes<CellType::Signed>(bytes, count, values);
        if (type == CellType::E2m1) return widenNibbles<CellType::E2m1>(bytes, count, values);
        if (plane.bits == 8) return widenBytes<CellType::Unsigned>(bytes, count, values);
        if (plane.bits == 4) return widenNibbles<CellType::Unsigned>(bytes, count, values);
    }
    for (int column = 0; column < count; ++column) values[column] = cellValue(type, cellBits(plane, row, column));
}

// The scales of the row at hand, which rows of one block share.
class RowScales {
public:
    RowScales(const PackedWeights& weights, Scratch& scratch)
        : m_weights(weights),
          m_count(divideUp(weights.columns, weights.scales.columnsPerCell)),
          m_scales(scratch.take<WeightScale>(m_count)) {}

    HWY_NOINLINE void apply(int storedRow, float* HWY_RESTRICT values) {
        const int cellRow = storedRow / m_weights.scales.rowsPerCell;
        const WeightScale* scales = m_scales;
        if (std::exchange(m_cellRow, cellRow) != cellRow) {
            for (int group = 0; group < m_count; ++group) m_scales[group] = scaleOfGroup(m_weights, cellRow, group);
        }
        const int columns = m_weights.columns;
        if (const int32_t* groups = m_weights.groups) {
            for (int column = 0; column < columns; ++column)
                values[column] = scales[groups[column]].weightOf(values[column]);
            return;
        }
        for (int group = 0, column = 0; group < m_count; ++group) {
            const WeightScale scale = scales[group];
            const int end = column + std::min(m_weights.scales.columnsPerCell, columns - column);
            for (; column < end; ++column) values[column] = scale.weightOf(values[column]);
        }
    }

private:
    const PackedWeights& m_weights;
    int m_count;
    WeightScale* m_scales;
    int m_cellRow = -1;
};

HWY_NOINLINE void expandBlocks(const PackedWeights& weights, int storedRow, float* values) {
    const std::byte* blocks = weights.codes.data + storedRow * weights.codes.lineBytes;
    const GgmlType type = weights.ggmlType;
    const int runs = weights.columns / weightRun;
    for (int run = 0; run < runs; ++run) decodeGgmlRun(type, blocks, run, values + ptrdiff_t{run} * weightRun);
}

HWY_INLINE float peakOf(const float* values, int count) {
    Floats peaks = hn::Zero(floats);
    int index = 0;
    for (; index + lanes <= count; index += lanes) peaks = hn::Max(peaks, hn::Abs(load(values + index)));
    float peak = maxOf(peaks);
    for (; index < count; ++index) peak = greater(peak, std::abs(values[index]));
    return peak;
}

HWY_NOINLINE void roundGroups(const GroupRounding& rounding, float* values, int width) {
    const RoundedType type = rounding.type;
    if (type == RoundedType::Kept) return;
    const int group = rounding.group > 0 ? rounding.group : width;
    for (int first = 0; first < width; first += group, values += group) {
        const int count = std::min(group, width - first);
        const float scale = roundingScale(rounding, peakOf(values, count));
        if (type == RoundedType::Fp8) {
            for (int at = 0; at < count; ++at) values[at] = roundedValue(RoundedType::Fp8, values[at], scale);
        } else {
            for (int at = 0; at < count; ++at) values[at] = roundedValue(type, values[at], scale);
        }
    }
}

}  // namespace

void expandWeights(const PackedWeights& weights, const GroupRounding& rounding, Scalar type, int rowsAtOnce,
                   Scratch& scratch, const ExpandedRowsUser& use) {
    const int columns = weights.columns;
    const bool liesByRow = weights.codes.order == PlaneOrder::Rows;
    const WeightPlane codes = liesByRow ? weights.codes : straightCodes(weights, scratch);
    const Rows out{scratch.take<std::byte>(static_cast<size_t>(rowsAtOnce) * columns * bytesOf(type)), type, rowsAtOnce,
                   columns, columns};
    auto* spareRow = scratch.take<float>(columns);
    RowScales scales(weights, scratch);
    for (int row = 0; row < weights.rows; ++row) {
        const int stored = weights.storedRow(row);
        const int place = row % rowsAtOnce;
        float* values = type == Scalar::F32 ? reinterpret_cast<float*>(out.row(place)) : spareRow;
        if (codes.type == CellType::Ggml) {
            expandBlocks(weights, stored, values);
        } else {
            widenCells(codes, liesByRow ? stored : row, columns, values);
        }
        if (weights.scales.data != nullptr) scales.apply(stored, values);
        roundGroups(rounding, values, columns);
        if (type != Scalar::F32) narrow(values, columns, type, out.row(place));
        if (place + 1 == rowsAtOnce || row + 1 == weights.rows) use(out.slice(0, place + 1), row - place);
    }
}

void roundRows(Rows from, const GroupRounding& rounding, Rows to, Scratch& scratch) {
    auto* values = scratch.take<float>(from.width);
    for (int row = 0; row < from.count; ++row) {
        widen(from.type, from.row(row), from.width, values);
        roundGroups(rounding, values, from.width);
        narrow(values, from.width, to.type, to.row(row));
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(expandWeights);
HWY_EXPORT(roundRows);

void expandWeights(const PackedWeights& weights, const GroupRounding& rounding, Scalar type, int rowsAtOnce,
                   Scratch& scratch, const ExpandedRowsUser& use) {
    HWY_DYNAMIC_DISPATCH(expandWeights)(weights, rounding, type, rowsAtOnce, scratch, use);
}

void roundRows(Rows from, const GroupRounding& rounding, Rows to, Scratch& scratch) {
    HWY_DYNAMIC_DISPATCH(roundRows)(from, rounding, to, scratch);
}

}  // namespace kvscope::cpu
#endif
