#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "kernels/layer_shapes.h"
#include "kernels/rows.h"

namespace kvscope {

constexpr int mostLayers = 1024;
constexpr int mostHeads = 1024;

struct Rope {
    std::vector<float> inverseFrequencies;  // one for each pair of a head's first channels, with any scaling applied
    float amplitude = 1;                    // multiplies cosines and sines
    bool pairsNeighbours = false;           // and not the channels of two halves
};

// A layer either attends over a cache of its own, attends over an earlier layer's, or is recurrent and has no heads.
struct LayerDescription {
    int queryHeads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int window = 0;         // tokens that a query sees, itself included; 0 for all
    int rope = 0;           // index into ModelDescription::ropes
    int kvSource = -1;      // the earlier layer, of the same heads and window, whose K and V it reads; -1 for its own
    float scale = 0;        // of the scores; 0 for 1 / sqrt(headDim)
    bool hasSinks = false;  // each query head has a learned logit that joins its softmax's denominator
    DeltaShape delta{};     // all 0 unless it is recurrent
    bool keysAreValues = false;  // one projection gives both, which then part ways at their norms and RoPE
    int mlpSize = 0;             // of the dense MLP or the shared expert; 0 for none
    bool hasExperts = false;
    bool isLatent = false;  // its one KV head is [latent | rotated key], and serves as both K and V

    bool isRecurrent() const { return delta.valueHeads > 0; }
    bool ownsCache() const { return !isRecurrent() && kvSource < 0; }
    size_t stateBytes() const { return delta.stateValues() * sizeof(float); }  // of one sequence, at any length
    float scoreScale() const { return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(headDim)); }
};

// DeepSeek's attention, whose cache holds a latent and one rotated key for all heads.
struct LatentShape {
    int queryRank = 0;  // 0 if the queries come straight from the stream
    int kvRank = 0;     // 0 if the model has no latent attention
    int plainDim = 0;   // a head's channels without RoPE
    int rotatedDim = 0;
    int valueDim = 0;
    bool interleavedRope = false;
};

// How the dense MLP of a layer with experts joins them.
enum class SharedExpert : uint8_t {
    Added,
    Gated,        // times the sigmoid of a projection of its input
    NormedApart,  // it, the experts and the router each have their own norms
};

struct ExpertsDescription {
    Routing routing{};
    int size = 0;  // of one expert's MLP
    SharedExpert shared = SharedExpert::Added;
    bool biases = false;      // on the router and on each expert
    bool choiceBias = false;  // added to the scores for choosing, but not for weighing
};

// How a family names and arranges its tensors, where that is not as in Llama.
enum class TensorLayout : uint8_t { Usual, Qwen3Next, Mixtral, GptOss };

// All that the forward pass needs to know of a model's family and size.
struct ModelDescription {
    std::string family;
    Scalar type = Scalar::Bf16;  // as the config names it, which is what engines run it in
    int hiddenSize = 0;
    int intermediateSize = 0;  // of the widest dense MLP or expert
    int vocabularySize = 0;
    int trainedPositions = 0;  // the longest context that the model is made for, RoPE scaling included
    float normEpsilon = 0;
    bool tiedEmbeddings = false;
    bool qkvBias = false;
    bool outputBias = false;
    bool mlpBias = false;
    bool headNorms = false;       // an RMS norm on each query and key head, before RoPE
    bool valueNorms = false;      // one without weights on each value head
    bool gatedAttention = false;  // each query head comes with a gate on its output
    bool normsFromOne = false;    // the checkpoint holds each norm's weights less 1, but for a recurrent layer's own
    bool outputNorms = false;     // attention and MLP are normed before they join the stream
    bool layerScales = false;     // a learned factor on the stream after each layer
    float embeddingScale = 1;
    float logitCap = 0;      // logits become logitCap * tanh(logit / logitCap); 0 for none
    int layerInputSize = 0;  // of the embedding that each layer gets for itself; 0 for none
    int layerInputVocabulary = 0;
    int diffusionBlock = 0;         // tokens that see each other and are generated together; 0 in a causal model
    int32_t maskToken = -1;         // of a diffusion model
    bool predictsOwnToken = false;  // a masked position's logits are for itself, not for the next
    Gating gating{};
    ExpertsDescription experts{};
    LatentShape latent{};
    TensorLayout layout = TensorLayout::Usual;
    std::vector<Rope> ropes;
    std::vector<LayerDescription> layers;
    std::vector<int32_t> endTokens;
    double bytesPerWeight = 0;  // the mean of packed weights; 0 if they have the model's type

    int64_t bytesOfWeights(int64_t count) const {
        return std::llround(static_cast<double>(count) * (bytesPerWeight > 0 ? bytesPerWeight : bytesOf(type)));
    }
};

class ConfigFields;

// Throws InputError.
ModelDescription describeModel(const ConfigFields& file);
// Reads a folder's config.json and generation_config.json, or a GGUF file's metadata. Throws InputError.
ModelDescription readModelDescription(const std::filesystem::path& folder);

}  // namespace kvscope
