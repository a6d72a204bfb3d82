#pragma once

#include "kernels/cpu/workers.h"

// Between rows of K and V and the pages of a cache. Backend says what these compute.
namespace kvscope::cpu {

void store(Workers& workers, const CacheView& cache, const TokenRows& tokens);
void gather(Workers& workers, const CacheView& cache, const TokenRows& tokens);

}  // namespace kvscope::cpu
