#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/rows.h"

namespace kvscope {

constexpr int mostLayers = 1024;
constexpr int mostHeads = 1024;

struct Rope {
    std::vector<float> inverseFrequencies;  // headDim / 2, with any llama3, linear or YaRN scaling applied
    float amplitude = 1;                    // multiplies cosines and sines
};

struct LayerDescription {
    int queryHeads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int window = 0;  // tokens that a query sees, itself included; 0 for all
    int rope = 0;    // index into ModelDescription::ropes
};

// All that the forward pass needs to know of a model's family and size.
struct ModelDescription {
    std::string family;
    Scalar type = Scalar::Bf16;  // as the config names it, which is what engines run it in
    int hiddenSize = 0;
    int intermediateSize = 0;
    int vocabularySize = 0;
    int trainedPositions = 0;  // the longest context that the model is made for, RoPE scaling included
    float normEpsilon = 0;
    bool tiedEmbeddings = false;
    bool qkvBias = false;
    bool outputBias = false;
    bool mlpBias = false;
    bool headNorms = false;  // an RMS norm on each query and key head, before RoPE
    std::vector<Rope> ropes;
    std::vector<LayerDescription> layers;
    std::vector<int32_t> endTokens;
};

// Reads config.json, and generation_config.json if there is one. Throws InputError.
ModelDescription readModelDescription(const std::filesystem::path& folder);

}  // namespace kvscope
