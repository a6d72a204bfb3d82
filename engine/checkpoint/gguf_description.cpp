#include "engine/checkpoint/gguf_description.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/gguf_stock.h"
#include "engine/gguf/model_config.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

// Llama 3's scaling, and the pairs that Gemma 4 leaves unturned, come as a divisor for each frequency of the layers
// that see everything.
void divideFrequencies(ModelDescription& model, const GgufTensor& stored) {
    const auto seesAll = [](const LayerDescription& layer) { return !layer.isRecurrent() && layer.window == 0; };
    const auto first = std::ranges::find_if(model.layers, seesAll);
    if (first == model.layers.end()) return;
    Rope rope = model.ropes[first->rope];
    const size_t pairs = rope.inverseFrequencies.size();
    const bool fits = stored.shape == std::vector{static_cast<int64_t>(pairs)};
    const std::vector<float> divisors = fits ? valuesOfVector(stored) : std::vector<float>();
    if (!fits || !std::ranges::all_of(divisors, [](float divisor) { return divisor > 0; })) {
        throw InputError("The tensor rope_freqs.weight in {} must be {} numbers above 0. {}", stored.file.string(),
                         pairs, adviceToReplace(stored.file, "Download or convert the model again."));
    }
    for (size_t pair = 0; pair < pairs; ++pair) rope.inverseFrequencies[pair] /= divisors[pair];
    for (LayerDescription& layer : model.layers) {
        if (seesAll(layer)) layer.rope = static_cast<int>(model.ropes.size());
    }
    model.ropes.push_back(std::move(rope));
}

double bytesPerWeightOf(const GgufTensors& tensors) {
    double bytes = 0;
    double values = 0;
    for (const auto& [name, tensor] : tensors) {
        bytes += static_cast<double>(tensor.bytes);
        values += static_cast<double>(tensor.bytes) / tensor.type.blockBytes() * tensor.type.blockValues();
    }
    return bytes / values;
}

}  // namespace

ModelDescription describeGgufModel(const GgufHeader& header) {
    ModelDescription model = describeModel(ConfigFields(configOf(header), header.metadata.source()));
    model.bytesPerWeight = bytesPerWeightOf(header.tensors);
    // The converter gives every family's tensors one form. Only its first files of Qwen3-Next keep their own.
    model.normsFromOne = false;
    if (!header.tensors.contains("blk.0.ssm_in.weight")) model.layout = TensorLayout::Usual;
    for (LayerDescription& layer : model.layers)
        layer.delta.valuesCycle = architectureOf(header.metadata).starts_with("qwen35");
    // The converter reorders Llama's rows of Q and K. They stay so, since the order decides what shares a block's
    // scale.
    for (Rope& rope : model.ropes) rope.pairsNeighbours = architectureOf(header.metadata) == "llama";
    const auto divisors = header.tensors.find("rope_freqs.weight");
    if (divisors != header.tensors.end() && divisors->second.data != nullptr)
        divideFrequencies(model, divisors->second);
    return model;
}

}  // namespace kvscope
