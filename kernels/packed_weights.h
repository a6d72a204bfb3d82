#pragma once

#include "kernels/rows.h"

// Where the numbers of a weight matrix lie, as a checkpoint stores them. kernels/weight_values.h reads them.
namespace kvscope {

enum class GgmlType : uint8_t;

// The first three are those of Scalar.
enum class CellType : uint8_t { F32, F16, Bf16, E4m3, E5m2, E8m0, E2m1, Signed, Unsigned, Ggml };

// Cells narrower than a byte or a word fill it from its lowest bit up.
enum class PlaneOrder : uint8_t {
    Rows,        // a line is a row
    Columns,     // a line is a column
    AwqColumns,  // the same, but each word holds its eight rows in the order 0, 2, 4, 6, 1, 3, 5, 7
    RowWords,    // each row is packed into 32-bit words, and line n holds every row's word n
    ColumnWords  // each column is, and line n holds every column's word n
};

// One tensor of a matrix: its codes, scales or zero points. It is aligned to its cells, or to words if it has any.
struct WeightPlane {
    const std::byte* data = nullptr;
    CellType type = CellType::F32;
    PlaneOrder order = PlaneOrder::Rows;
    int bits = 0;  // of a cell
    int lines = 0;
    size_t lineBytes = 0;
    // A cell serves a block of so many weights.
    int rowsPerCell = 1;
    int columnsPerCell = 1;

    KV_PORTABLE size_t bytes() const { return lines * lineBytes; }
};

// A weight is (code - (zero point + zeroOffset)) * (scale * factor). Without scales it is its code.
struct PackedWeights {
    int rows = 0;
    int columns = 0;
    WeightPlane codes{};
    WeightPlane scales{};
    WeightPlane zeros{};
    int zeroOffset = 0;  // its sum with a stored zero point wraps around, as the cell would
    float factor = 1;
    const int32_t* groups = nullptr;  // if set, each column's cell among the scales and zero points
    GgmlType ggmlType{};

    // Row r is stored as row firstRow + r, or as the row that rowOrder has there.
    int firstRow = 0;
    const int32_t* rowOrder = nullptr;
    int storedRows = 0;

    KV_PORTABLE int storedRow(int row) const { return rowOrder != nullptr ? rowOrder[firstRow + row] : firstRow + row; }

    KV_PORTABLE PackedWeights slice(int first, int count) const {
        PackedWeights part = *this;
        part.firstRow += first;
        part.rows = count;
        return part;
    }

    // Whether they are plain floats, row after row, which need no expanding.
    bool isDense() const {
        return codes.type <= CellType::Bf16 && codes.order == PlaneOrder::Rows && scales.data == nullptr &&
               rowOrder == nullptr;
    }

    // Only if they are. The rows must not be written.
    Rows dense() const {
        return {const_cast<std::byte*>(codes.data) + firstRow * codes.lineBytes, static_cast<Scalar>(codes.type), rows,
                columns, columns};
    }
};

}  // namespace kvscope
