#pragma once

#include "kernels/cpu/workers.h"

// Kernels that treat each row of activations apart. Backend says what they compute.
namespace kvscope::cpu {

// On the calling thread. `to` is F32 or Bf16; `from` may also be F16.
void convertRows(Rows from, Rows to);

void rmsNorm(Workers& workers, Rows in, const float* weight, float epsilon, Rows out);
void rotate(Workers& workers, const RotateCall& call);
void sumErrors(Workers& workers, Rows reference, Rows other, int groups, ErrorSums* sums);
void readThrough(Workers& workers, const std::byte* data, size_t bytes);

}  // namespace kvscope::cpu
