#pragma once

#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/quantization_config.h"

namespace kvscope {

// ModelDescription::bytesPerWeight as far as the config tells: all layers are taken to be packed by its widest rule.
double estimateBytesPerWeight(const ModelDescription& model, const WeightQuantization& quantization);

}  // namespace kvscope
