#pragma once

#include <filesystem>
#include <vector>

#include "engine/checkpoint/given_scales.h"
#include "engine/checkpoint/layer_weights.h"

namespace kvscope {

// What gives each layer an input of its own. Columns of the table and rows of the projection are [layer][channel].
struct LayerInputWeights {
    HostMatrix table;
    HostMatrix projection;
    std::vector<float> norm;
};

// A model's weights, each checked against its description. Matrices stay in the mapped files.
struct Checkpoint {
    ModelDescription description;
    std::unique_ptr<TensorStock> stock;
    HostMatrix embeddings;
    HostMatrix head;  // the same bytes as the embeddings if they are tied
    std::vector<float> finalNorm;
    std::optional<LayerInputWeights> layerInputs;
    std::vector<LayerWeights> layers;
    std::vector<GivenScales> cacheScales;  // one for each layer
    std::string warning;                   // what the user should know of the weights
};

// Throws InputError.
Checkpoint openCheckpoint(const std::filesystem::path& folder, ModelDescription description);

}  // namespace kvscope
