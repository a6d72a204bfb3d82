#include "engine/checkpoint/model_description.h"

#include <algorithm>
#include <map>

#include "engine/checkpoint/gguf_description.h"
#include "engine/checkpoint/layer_config.h"
#include "engine/checkpoint/packed_size.h"
#include "engine/checkpoint/rope.h"
#include "engine/gguf/gguf_file.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr int largestHiddenSize = 1 << 17;
constexpr int smallestVocabulary = 5;  // the five likeliest tokens are kept for each position
constexpr double defaultNormEpsilon = 1e-6;
constexpr const char* endTokenKey = "eos_token_id";

Scalar readType(const ConfigFields& config) {
    const std::string name = lowerCase(config.text("dtype", config.text("torch_dtype", "bfloat16")));
    if (name.ends_with("float32")) return Scalar::F32;
    return name == "float16" || name == "torch.float16" ? Scalar::F16 : Scalar::Bf16;
}

Activation readActivation(const ConfigFields& config, const char* key) {
    const std::string name = lowerCase(config.text(key, "silu"));
    if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::Gelu;
    if (name != "silu" && name != "swish")
        config.refuseOption(key, R"(Use a model with "silu" or "gelu_pytorch_tanh".)");
    return Activation::Silu;
}

// Layers that differ in neither their kind nor their head size share one.
void readRopes(const ConfigFields& config, const Family& family, ModelDescription& model) {
    const int positions = config.whole("max_position_embeddings", 1, mostPositions);
    std::map<std::pair<bool, int>, int> known;
    for (LayerDescription& layer : model.layers) {
        if (layer.isRecurrent()) continue;
        const bool slides = family.ropeByLayerType && layer.window > 0;
        const auto [entry, isNew] = known.emplace(std::pair(slides, layer.headDim), model.ropes.size());
        layer.rope = entry->second;
        if (!isNew) continue;
        const int channels = layer.isLatent ? model.latent.rotatedDim : layer.headDim;
        ScaledRope scaled = family.ropeByLayerType ? readRopeOfLayerType(config, slides, channels, positions)
                                                   : readRope(config, family.partialRope, channels, positions);
        model.trainedPositions = std::max(model.trainedPositions, scaled.positions);
        scaled.rope.pairsNeighbours = layer.isLatent && model.latent.interleavedRope;
        model.ropes.push_back(std::move(scaled.rope));
    }
}

}  // namespace

ModelDescription describeModel(const ConfigFields& file) {
    const auto [family, config] = textModelOf(file);
    ModelDescription model;
    model.family = family.name;
    model.hiddenSize = config.whole("hidden_size", 1, largestHiddenSize);
    model.intermediateSize = config.whole("intermediate_size", 1, largestIntermediateSize);
    model.vocabularySize = config.whole("vocab_size", smallestVocabulary, largestVocabulary);
    model.normEpsilon = static_cast<float>(config.number("rms_norm_eps", 0, 1, defaultNormEpsilon));
    model.qkvBias = family.qkvBias.isOn(config);
    model.outputBias = family.outputBias.isOn(config);
    model.mlpBias = family.mlpBias.isOn(config);
    model.headNorms = family.headNorms;
    model.gating.activation = readActivation(config, family.activationKey);
    // A multimodal model may give these for all of its parts.
    model.tiedEmbeddings = file.flag("tie_word_embeddings", false) || config.flag("tie_word_embeddings", false);
    model.type = readType(file.has("dtype") || file.has("torch_dtype") ? file : config);
    model.endTokens = (file.has(endTokenKey) ? file : config).wholes(endTokenKey);

    model.layers = readLayers(config, family, model);
    if (family.readTraits != nullptr) family.readTraits(config, model);
    model.intermediateSize =
        std::max(model.experts.size, std::ranges::max(model.layers, {}, &LayerDescription::mlpSize).mlpSize);
    readRopes(config, family, model);
    refuseStrayWindow(config, family, model.trainedPositions);
    model.bytesPerWeight = estimateBytesPerWeight(model, readWeightQuantization(file));
    return model;
}

ModelDescription readModelDescription(const std::filesystem::path& folder) {
    if (isGgufFile(folder)) return describeGgufModel(GgufFile(folder).header());
    ModelDescription model = describeModel(ConfigFields(folder / "config.json"));
    if (const auto path = folder / "generation_config.json"; std::filesystem::exists(path)) {
        const ConfigFields generation(path);
        if (generation.has(endTokenKey)) model.endTokens = generation.wholes(endTokenKey);
    }
    return model;
}

}  // namespace kvscope
