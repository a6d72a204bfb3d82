#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/tensor_stock.h"

namespace kvscope {

enum class VectorRole : uint8_t {
    InputNorm,
    QueryNorm,
    KeyNorm,
    Filters,  // these four of a recurrent layer, as DeltaCall takes them
    DecayRates,
    StepBiases,
    DeltaNorm,
    OutputNorm,
    MlpNorm,
    MlpOutputNorm,
    ChoiceBias,
    ExpertScales,
    RouterNorm,  // these four for SharedExpert::NormedApart
    ExpertsNorm,
    ExpertsOutputNorm,
    SharedOutputNorm,
    LayerInputNorm,
};

enum class MatrixRole : uint8_t {
    // Of attention: queries, keys, values and gates, as far as the layer has them. Of a recurrent layer: queries, keys,
    // values, gates, strengths and steps.
    Input,
    QueryUp,  // latent attention's Input gives the latent, the rotated key, and the queries or what this makes them of
    Output,
    GateUp,
    Down,
    Router,  // after the experts' rows, that of a gated shared expert
    LayerInputGate,
    LayerInputOutput,
};

// The parts' rows are stacked.
struct LinearWeights {
    std::vector<HostMatrix> parts;
    std::vector<float> bias{};  // empty if the model has none
};

struct ExpertWeights {
    LinearWeights gateUp;
    LinearWeights down;
};

// One head's share of the projection up from the latent.
struct LatentHeadWeights {
    HostMatrix keys;  // transposed: [kvRank, plainDim]
    HostMatrix values;
};

// What a layer does not have is absent. Norms hold the factors themselves, however the checkpoint stores them.
struct LayerWeights {
    std::map<VectorRole, std::vector<float>> vectors;
    std::map<MatrixRole, LinearWeights> matrices;
    std::vector<ExpertWeights> experts;
    std::vector<LatentHeadWeights> latentHeads;
    float streamScale = 1;
};

// Both throw InputError. The names of the layer's tensors start with `prefix`.
std::vector<float> takeNorm(TensorStock& stock, const ModelDescription& model, const std::string& name, int size);
LayerWeights takeLayer(TensorStock& stock, const std::string& prefix, const ModelDescription& model,
                       const LayerDescription& layer);

}  // namespace kvscope
