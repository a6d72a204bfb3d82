#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/linear_precision.h"
#include "kernels/packed_weights.h"

namespace kvscope::cuda {

// Row r of `out` becomes row `indices[r]` of the weights, or row r if there are no indices.
void expandWeights(const Gpu& gpu, const PackedWeights& weights, const int32_t* indices, Rows out);
// The rounding's type is not Kept.
void roundRows(const Gpu& gpu, Rows from, GroupRounding rounding, Rows to);

}  // namespace kvscope::cuda
