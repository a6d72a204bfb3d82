#pragma once

#include "kernels/cpu/workers.h"
#include "kernels/linear_precision.h"
#include "kernels/packed_weights.h"

// Both run on the calling thread.
namespace kvscope::cpu {

using ExpandedRowsUser = std::function<void(Rows expanded, int firstRow)>;

// Expands and rounds the weights to dense rows of F32 or Bf16, `rowsAtOnce` at a time into the same memory.
void expandWeights(const PackedWeights& weights, const GroupRounding& rounding, Scalar type, int rowsAtOnce,
                   Scratch& scratch, const ExpandedRowsUser& use);

void roundRows(Rows from, const GroupRounding& rounding, Rows to, Scratch& scratch);

}  // namespace kvscope::cpu
