#pragma once

#include "kernels/cpu/workers.h"

// The parts of a linear layer that oneDNN does not do. All run on the calling thread.
namespace kvscope::cpu {

// sums = in * weights^T, dense. `in` is F32; the weights are of any type and are read once.
void multiplyFewRows(Rows in, Rows weights, float* sums);

// Dense sums in the shape of the rows that they go to, and the bias of each column, not yet added.
struct BiasedSums {
    const float* sums;
    const float* bias;
};

void writeSums(BiasedSums from, Rows out);
void addSums(BiasedSums from, Rows residual);
void writeGated(BiasedSums gate, BiasedSums up, Rows out, Scratch& scratch);

}  // namespace kvscope::cpu
