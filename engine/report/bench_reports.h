#pragma once

#include <string>

#include "engine/records/bench_results.h"

namespace kvscope {

std::string jsonReport(const BenchResults& results);
std::string textReport(const BenchResults& results);

}  // namespace kvscope
