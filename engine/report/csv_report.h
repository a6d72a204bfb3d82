#pragma once

#include "engine/report/verdict.h"

namespace kvscope {

// One row a format, the reference first. The run must have started.
std::string csvReport(const RunResults& results, const VerdictCriteria& criteria);

}  // namespace kvscope
