#pragma once

#include "kernels/cpu/workers.h"
#include "kernels/packed_weights.h"

namespace kvscope::cpu {

// A copy of the codes of these rows, in their order and row after row. Read where they lie, the codes of one row would
// take a cache line for every few columns. The plane's order is not PlaneOrder::Rows.
WeightPlane straightCodes(const PackedWeights& weights, Scratch& scratch);

}  // namespace kvscope::cpu
