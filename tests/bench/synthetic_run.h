#pragma once

#include <functional>

#include "engine/records/records.h"

namespace kvscope::testing {

// Seeded records, in a worker's order, of a run that is larger than most: 80 layers, 8 KV heads of 128 channels, 12
// formats beside the reference, and two windows of 131,072 tokens, of which 131,070 are scored. Every format has
// scales.
void makeSyntheticRun(const std::function<void(const Record&)>& send);

}  // namespace kvscope::testing
