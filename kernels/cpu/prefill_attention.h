#pragma once

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Attention for many rows of a sequence, which share the work of expanding its codes. With `inBf16`, which needs
// AVX512-BF16, the factors of both products are rounded to bf16. A value that is not finite may spoil the whole head
// of a row that sees it.
void attendInPanels(Workers& workers, const AttentionCall& call, bool inBf16);

}  // namespace kvscope::cpu
