#pragma once

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Attention for few rows: each row apart, with its tokens split among threads where rows and heads are too few.
void attendRowByRow(Workers& workers, const AttentionCall& call);

}  // namespace kvscope::cpu
