#pragma once

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/model_description.h"

namespace kvscope {

constexpr int mostPositions = 1 << 30;

struct ScaledRope {
    Rope rope;
    int positions = 0;  // the longest context that it is made for
};

// Reads rope_parameters, or the older rope_theta and rope_scaling. `positions` is max_position_embeddings.
// Throws InputError.
ScaledRope readRope(const ConfigFields& config, int headDim, int positions);

}  // namespace kvscope
