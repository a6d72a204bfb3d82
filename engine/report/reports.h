#pragma once

#include <string>

#include "engine/records/run_results.h"

// Both need a run that has started.
namespace kvscope {

std::string jsonReport(const RunResults& results);

// The conditions, the ranked table and what it means, for a terminal.
std::string textReport(const RunResults& results);

}  // namespace kvscope
