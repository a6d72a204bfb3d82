#pragma once

#include <filesystem>
#include <vector>

#include "engine/checkpoint/given_scales.h"
#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/safetensors.h"

namespace kvscope {

struct LinearWeights {
    HostTensor weight;        // [outputs, inputs]
    std::vector<float> bias;  // empty if the model has none
};

struct LayerWeights {
    std::vector<float> attentionNorm;
    LinearWeights query;
    LinearWeights key;
    LinearWeights value;
    LinearWeights output;
    std::vector<float> queryNorm;  // both empty without head norms
    std::vector<float> keyNorm;
    std::vector<float> mlpNorm;
    LinearWeights gate;
    LinearWeights up;
    LinearWeights down;
};

// A model's weights, each checked against its description. Matrices stay in the mapped files.
struct Checkpoint {
    ModelDescription description;
    std::vector<SafetensorsFile> files;
    HostTensor embeddings;
    HostTensor head;  // the same bytes as the embeddings if they are tied
    std::vector<float> finalNorm;
    std::vector<LayerWeights> layers;
    std::vector<GivenScales> cacheScales;  // one for each layer
    std::string warning;                   // for the user, if the weights look damaged
};

// Throws InputError.
Checkpoint openCheckpoint(const std::filesystem::path& folder, ModelDescription description);

}  // namespace kvscope
