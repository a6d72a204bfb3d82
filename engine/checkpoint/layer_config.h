#pragma once

#include "engine/checkpoint/families.h"

// Reads a config's layers. All throw InputError.
namespace kvscope {

constexpr int largestIntermediateSize = 1 << 20;
constexpr int largestVocabulary = 1 << 22;
constexpr int largestLayerInput = 4096;

int readHeadDim(const ConfigFields& fields, const char* key, int fallback);
int readKvHeads(const ConfigFields& fields, const char* key, int queryHeads, int fallback);
Routing readRouting(const ConfigFields& config, const char* countKey, const char* chosenKey);

// Each layer's heads and window, or its recurrent shape, and the size of its MLP.
std::vector<LayerDescription> readLayers(const ConfigFields& config, const Family& family,
                                         const ModelDescription& model);

// Refuses a window that the family would not apply, if it is shorter than the model's context.
void refuseStrayWindow(const ConfigFields& config, const Family& family, int positions);

}  // namespace kvscope
