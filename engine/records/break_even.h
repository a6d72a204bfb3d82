#pragma once

#include "engine/records/bench_results.h"
#include "engine/records/records.h"

namespace kvscope {

// Where a lane's decoding kernel catches up with the baseline's. Its `format` is left empty.
BreakEven breakEvenOf(const DecodeSweep& sweep, int lane, int baselineLane, int batch);

// Such as "ahead from about 2,048 tokens" or "still behind at 32,768 tokens".
std::string breakEvenText(const BreakEven& even);

}  // namespace kvscope
