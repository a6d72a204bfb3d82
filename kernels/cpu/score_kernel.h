#pragma once

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// As Backend::score.
void score(Workers& workers, Rows logits, int laneCount, const int32_t* targets, TokenScore* scores);

}  // namespace kvscope::cpu
