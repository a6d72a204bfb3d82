#pragma once

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Whether multiplyInPanels beats oneDNN's f32 product, which before AVX-512 packs both operands in each call.
bool panelsAreFaster();

// sums = in * weights^T, dense. `in` is F32, and the weights are of any type.
void multiplyInPanels(Rows in, Rows weights, float* sums, Scratch& scratch);

}  // namespace kvscope::cpu
