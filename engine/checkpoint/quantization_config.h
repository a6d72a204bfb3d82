#pragma once

#include "engine/checkpoint/config_fields.h"

namespace kvscope {

// Throws InputError for a config that quantizes anything but the KV cache and the queries.
void refuseQuantizedWeights(const ConfigFields& config);

}  // namespace kvscope
