#include "engine/checkpoint/parameter_count.h"

namespace kvscope {
namespace {

int64_t mixerParameters(const ModelDescription& model, const LayerDescription& layer) {
    const int64_t hidden = model.hiddenSize;
    if (const DeltaShape& delta = layer.delta; layer.isRecurrent()) {
        return (hidden + delta.taps) * delta.convolvedWidth() + 2 * hidden * delta.valueWidth() +
               2 * (hidden + 1) * delta.valueHeads + delta.valueDim;
    }
    if (const LatentShape& latent = model.latent; layer.isLatent) {
        const int64_t heads = layer.queryHeads;
        const int64_t queries = heads * (latent.plainDim + latent.rotatedDim);
        return (latent.queryRank > 0 ? latent.queryRank * (hidden + 1 + queries) : hidden * queries) +
               hidden * (layer.headDim + heads * latent.valueDim) +
               latent.kvRank * (1 + heads * (latent.plainDim + latent.valueDim));
    }
    const int64_t queries = int64_t{layer.queryHeads} * layer.headDim;
    const int sides = layer.ownsCache() ? 2 - static_cast<int>(layer.keysAreValues) : 0;
    const int64_t projected = queries * (model.gatedAttention ? 2 : 1) + int64_t{sides} * layer.kvHeads * layer.headDim;
    const int norms = model.headNorms ? 1 + static_cast<int>(layer.ownsCache()) : 0;
    return hidden * (projected + queries) + (model.qkvBias ? projected : 0) + (model.outputBias ? hidden : 0) +
           int64_t{norms} * layer.headDim + (layer.hasSinks ? layer.queryHeads : 0);
}

int64_t mlpParameters(int64_t hidden, int64_t size, bool hasBias) {
    return size == 0 ? 0 : 3 * hidden * size + (hasBias ? 2 * size + hidden : 0);
}

// Matrices are split among the ranks. Norms, routers, the biases after a sum over ranks, and shared KV heads are
// copied.
int64_t layerParameters(const ModelDescription& model, const LayerDescription& layer, int ranks, int countedExperts) {
    const int64_t hidden = model.hiddenSize;
    int64_t values = hidden * (model.outputNorms ? 4 : 2) + mixerParameters(model, layer) +
                     mlpParameters(hidden, divideUp(layer.mlpSize, ranks), model.mlpBias);
    // Its gate, its output and its share of the model's projection, and a norm.
    if (model.layerInputSize > 0) values += hidden * (3 * model.layerInputSize + 1);
    if (!layer.hasExperts) return values;
    const ExpertsDescription& experts = model.experts;
    const int count = experts.routing.experts;
    values += countedExperts * mlpParameters(hidden, divideUp(experts.size, ranks), experts.biases);
    values += count * (hidden + (experts.biases || experts.choiceBias ? 1 : 0));
    if (experts.shared == SharedExpert::Gated) values += hidden;
    if (experts.shared == SharedExpert::NormedApart) values += 4 * hidden + count;
    return values;
}

}  // namespace

int64_t parameterCount(const ModelDescription& model, std::span<const LayerDescription> ownLayers, int ranks) {
    const int64_t hidden = model.hiddenSize;
    int64_t values = hidden * divideUp(model.vocabularySize, ranks) * (model.tiedEmbeddings ? 1 : 2) + hidden;
    values += model.layerInputSize * (std::ssize(ownLayers) * divideUp(model.layerInputVocabulary, ranks) + 1);
    for (const LayerDescription& layer : ownLayers)
        values += layerParameters(model, layer, ranks, model.experts.routing.experts);
    return values;
}

int64_t activeLayerParameters(const ModelDescription& model) {
    int64_t values = 0;
    for (const LayerDescription& layer : model.layers)
        values += layerParameters(model, layer, 1, model.experts.routing.chosen);
    return values;
}

}  // namespace kvscope
