#pragma once

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Backend says what this computes.
void regroup(Workers& workers, const Regrouping& regrouping, Rows original, Rows stored, bool restores);

}  // namespace kvscope::cpu
