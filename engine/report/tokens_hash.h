#pragma once

#include "engine/records/run_results.h"

namespace kvscope {

// SHA-256, in hexadecimal, of the windows' token ids as little-endian 32-bit integers. None if the run lacks them.
std::optional<std::string> tokensHash(const RunResults& results);

}  // namespace kvscope
