#pragma once

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/model_description.h"

namespace kvscope {

constexpr int mostPositions = 1 << 30;

struct ScaledRope {
    Rope rope;
    int positions = 0;  // the longest context that it is made for
};

// Reads rope_parameters, or the older rope_theta and rope_scaling. `positions` is max_position_embeddings. In a family
// whose RoPE `isPartial`, partial_rotary_factor says how much of a head turns. Both throw InputError.
ScaledRope readRope(const ConfigFields& config, bool isPartial, int headDim, int positions);
// Gemma's, which has parameters for its sliding and for its global layers.
ScaledRope readRopeOfLayerType(const ConfigFields& config, bool slides, int headDim, int positions);
// With YaRN, DeepSeek also multiplies the whole of each score by this.
double latentScoreGain(const ConfigFields& config);

}  // namespace kvscope
