#pragma once

#include "engine/checkpoint/config_fields.h"
#include "kernels/linear_precision.h"

namespace kvscope {

// How a checkpoint wants the inputs of its quantized layers quantized.
struct InputScheme {
    std::string words;         // for the user; empty if it does not
    GroupRounding rounding{};  // Kept if KVScope cannot round so
    bool isStatic = false;     // each layer has a tensor with its scale

    bool operator==(const InputScheme&) const = default;
};

// What a config says of some quantized layers. Their tensors tell which rule is theirs.
struct PackingRule {
    int bits = 8;
    bool isFloat = true;
    bool hasZeroPoints = false;
    // The weights that share a scale; 0 for a whole side.
    int blockRows = 0;
    int blockColumns = 0;
    InputScheme inputs{};
};

struct WeightQuantization {
    enum class Method : uint8_t { None, Fp8, CompressedTensors, ModelOpt, Gptq, Awq, Mxfp4 };

    Method method = Method::None;
    std::string name;  // of the method, for the user
    std::vector<PackingRule> rules;
    int zeroOffset = 0;  // the first GPTQ format stores each zero point less one
};

// FP8 inputs with one scale for each layer.
InputScheme staticFp8Inputs();

// The method is None if the config quantizes only the KV cache and the queries, or nothing. Throws InputError for a
// scheme that KVScope cannot read.
WeightQuantization readWeightQuantization(const ConfigFields& config);

}  // namespace kvscope
