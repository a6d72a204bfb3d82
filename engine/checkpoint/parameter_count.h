#pragma once

#include <span>

#include "engine/checkpoint/model_description.h"

namespace kvscope {

// What one of so many ranks holds of the text model. Its layers have only their share of the heads.
int64_t parameterCount(const ModelDescription& model, std::span<const LayerDescription> ownLayers, int ranks = 1);
// Those of the layers that one token uses: of the experts, only the chosen.
int64_t activeLayerParameters(const ModelDescription& model);

}  // namespace kvscope
