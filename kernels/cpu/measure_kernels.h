#pragma once

#include "kernels/cpu/workers.h"

// What a cache must know of rows before it quantizes them. Backend says what these compute.
namespace kvscope::cpu {

void findPeaks(Workers& workers, Rows rows, int heads, float* peaks);
// On the calling thread.
void averageColumns(Rows rows, float* means);
void measureRefit(Workers& workers, const Quantizer& quantizer, Rows rows, double* errors);

}  // namespace kvscope::cpu
