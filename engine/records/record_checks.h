#pragma once

#include "engine/records/run_results.h"

namespace kvscope {

// Throws InputError unless the record can be the run's next. What passes can be indexed by the shape in RunStart:
// heads, channels, position bins, a window's tokens, and each lane's scores.
void requireFit(const Record& record, const RunResults& run);

}  // namespace kvscope
