#pragma once

#include "kernels/ggml_blocks.h"
#include "kernels/linear_precision.h"
#include "kernels/packed_weights.h"

// The arithmetic of packed weights, and of rounding a linear layer's factors.
namespace kvscope {

using E2m1 = SmallFloat<2, 1, 7, false, true>;

// Weights are expanded in runs of this many columns.
constexpr int weightRun = ggmlRunValues;

// The place of a row among the 4-bit cells of an AWQ word.
KV_PORTABLE int awqPlaceOf(int row) {
    return (row & ~7) | (row & 1) << 2 | (row & 7) >> 1;
}

KV_PORTABLE uint32_t cellBits(const WeightPlane& plane, int row, int column) {
    const bool alongRows = plane.order == PlaneOrder::Rows || plane.order == PlaneOrder::RowWords;
    const bool inWords = plane.order == PlaneOrder::RowWords || plane.order == PlaneOrder::ColumnWords;
    const size_t across = alongRows ? row : column;
    const size_t along = alongRows ? column : plane.order == PlaneOrder::AwqColumns ? awqPlaceOf(row) : row;
    const auto* bytes = reinterpret_cast<const uint8_t*>(plane.data) + across * (inWords ? 4 : plane.lineBytes);
    if (plane.bits == 32) return reinterpret_cast<const uint32_t*>(bytes)[along];
    if (plane.bits == 16) return reinterpret_cast<const uint16_t*>(bytes)[along];
    const size_t byte = along * plane.bits / 8;
    const int shift = static_cast<int>(along * plane.bits % 8);
    const size_t wordStep = inWords ? plane.lineBytes : 4;
    uint32_t bits = bytes[byte / 4 * wordStep + byte % 4];
    if (shift + plane.bits > 8) bits |= uint32_t{bytes[(byte + 1) / 4 * wordStep + (byte + 1) % 4]} << 8;
    return bits >> shift & ((1U << plane.bits) - 1);
}

KV_PORTABLE float cellValue(CellType type, uint32_t bits) {
    switch (type) {
    case CellType::F32:
        return Single::decode(bits);
    case CellType::F16:
        return Half::decode(bits);
    case CellType::Bf16:
        return BrainFloat::decode(bits);
    case CellType::E4m3:
        return E4m3::decode(bits);
    case CellType::E5m2:
        return E5m2::decode(bits);
    case CellType::E8m0:
        return E8m0::decode(bits);
    case CellType::E2m1:
        return E2m1::decode(bits);
    case CellType::Signed:
        return static_cast<float>(static_cast<int8_t>(bits));
    default:
        return static_cast<float>(static_cast<int32_t>(bits));
    }
}

// What the codes of one group of a row share.
struct WeightScale {
    float zero = 0;
    float step = 1;

    KV_PORTABLE float weightOf(float code) const { return (code - zero) * step; }
};

KV_PORTABLE int groupOf(const PackedWeights& weights, int column) {
    return weights.groups != nullptr ? weights.groups[column] : column / weights.scales.columnsPerCell;
}

// The weights have scales. `cellRow` is the stored row over the scales' rowsPerCell.
KV_PORTABLE WeightScale scaleOfGroup(const PackedWeights& weights, int cellRow, int group) {
    const WeightPlane& zeros = weights.zeros;
    auto zero = static_cast<float>(weights.zeroOffset);
    if (zeros.data != nullptr) {
        zero = cellValue(zeros.type, (cellBits(zeros, cellRow, group) + weights.zeroOffset) & ((1U << zeros.bits) - 1));
    }
    return {zero, cellValue(weights.scales.type, cellBits(weights.scales, cellRow, group)) * weights.factor};
}

// The weights of a row from column weightRun * `run` on. Past the row's end they are zero.
KV_PORTABLE void expandRun(const PackedWeights& weights, int row, int run, float* values) {
    const int stored = weights.storedRow(row);
    if (weights.codes.type == CellType::Ggml) {
        return decodeGgmlRun(weights.ggmlType, weights.codes.data + stored * weights.codes.lineBytes, run, values);
    }
    const int cellRow = stored / weights.scales.rowsPerCell;
    WeightScale scale;
    int group = -1;
    for (int index = 0; index < weightRun; ++index) {
        const int column = run * weightRun + index;
        values[index] = 0;
        if (column >= weights.columns) continue;
        if (weights.scales.data != nullptr && groupOf(weights, column) != group) {
            group = groupOf(weights, column);
            scale = scaleOfGroup(weights, cellRow, group);
        }
        values[index] = scale.weightOf(cellValue(weights.codes.type, cellBits(weights.codes, stored, column)));
    }
}

// As compressed-tensors chooses it: the peak lies half the codes' range from zero.
KV_PORTABLE float roundingScale(const GroupRounding& rounding, float peak) {
    if (rounding.fixedScale > 0) return rounding.fixedScale;
    const float halfRange = rounding.type == RoundedType::Int8   ? 127.5F
                            : rounding.type == RoundedType::Int4 ? 7.5F
                                                                 : 448;
    return peak / halfRange > 0 ? peak / halfRange : 1;
}

// NaN stays NaN.
KV_PORTABLE float roundedValue(RoundedType type, float value, float scale) {
    if (type == RoundedType::Fp8) return E4m3::decode(E4m3::encode(value / scale)) * scale;
    const float top = type == RoundedType::Int8 ? 127 : 7;
    return greater(lesser(rintf(value / scale), top), -top - 1) * scale;
}

}  // namespace kvscope
