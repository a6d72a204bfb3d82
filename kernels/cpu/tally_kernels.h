#pragma once

#include "kernels/cpu/workers.h"

// Statistics of K and V. Backend says what these compute. One task owns each tally and takes the tokens in order.
namespace kvscope::cpu {

void tallyValues(Workers& workers, const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies);
void tallyCodes(Workers& workers, const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                CodeTally* tallies);

}  // namespace kvscope::cpu
