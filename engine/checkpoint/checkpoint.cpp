#include "engine/checkpoint/checkpoint.h"

#include <format>

namespace kvscope {
namespace {

// A model saved without its head has no prefix, and multimodal ones have had several.
std::string rootOfTextModel(const TensorStock& stock) {
    for (const std::string root : {"", "model.language_model.", "language_model.model.", "language_model."}) {
        if (stock.has(root + "norm.weight")) return root;
    }
    return "model.";
}

// A text passes through none of these: the encoders of images and sound, and the layers that draft further tokens.
void discardOtherParts(TensorStock& stock) {
    for (const std::string part : {"visual.", "vision_tower.", "vision_embedder.", "embed_vision.", "audio_tower.",
                                   "embed_audio.", "multi_modal_projector.", "mtp."}) {
        stock.discard(part);
        stock.discard("model." + part);
    }
}

// As in transformers, a tied model may store either tensor or both, and two that differ are not tied after all.
void takeEmbeddings(Checkpoint& checkpoint, TensorStock& stock, const std::string& root) {
    const std::string embeddingsName = root + "embed_tokens.weight";
    const std::string headName = root == "language_model.model." ? "language_model.lm_head.weight" : "lm_head.weight";
    ModelDescription& model = checkpoint.description;
    const bool onlyHead = model.tiedEmbeddings && !stock.has(embeddingsName) && stock.has(headName);
    const HostMatrix embeddings =
        stock.takeMatrix(onlyHead ? headName : embeddingsName, model.vocabularySize, model.hiddenSize);
    checkpoint.embeddings = checkpoint.head = embeddings;
    if (model.tiedEmbeddings && !stock.has(headName)) return;
    const HostMatrix head = stock.takeMatrix(headName, model.vocabularySize, model.hiddenSize);
    model.tiedEmbeddings = model.tiedEmbeddings && head.hasSameBytes(embeddings);
    if (!model.tiedEmbeddings) checkpoint.head = head;
}

LayerInputWeights takeLayerInputs(TensorStock& stock, const std::string& root, const ModelDescription& model) {
    const int width = static_cast<int>(model.layers.size()) * model.layerInputSize;
    return {.table = stock.takeMatrix(root + "embed_tokens_per_layer.weight", model.layerInputVocabulary, width),
            .projection = stock.takeMatrix(root + "per_layer_model_projection.weight", width, model.hiddenSize),
            .norm = takeNorm(stock, model, root + "per_layer_projection_norm.weight", model.layerInputSize)};
}

GivenScales takeCacheInputs(TensorStock& stock, const std::string& prefix, const LayerDescription& layer) {
    if (layer.isRecurrent()) return {};
    GivenScales given = readGivenScales([&](const std::string& name) { return stock.takeScale(name); }, prefix, layer);
    if (layer.hasSinks) given.sinkLogits = stock.takeVector(prefix + "sinks", layer.queryHeads);
    return given;
}

}  // namespace

Checkpoint openCheckpoint(const std::filesystem::path& folder, ModelDescription description) {
    Checkpoint checkpoint;
    checkpoint.description = std::move(description);
    checkpoint.stock = openTensorStock(folder);
    const ModelDescription& model = checkpoint.description;
    TensorStock& stock = *checkpoint.stock;

    discardOtherParts(stock);
    if (model.normsFromOne) stock.allowZeroNorms();
    const std::string root = rootOfTextModel(stock);
    takeEmbeddings(checkpoint, stock, root);
    if (model.layerInputSize > 0) checkpoint.layerInputs = takeLayerInputs(stock, root, model);
    for (const LayerDescription& layer : model.layers) {
        const std::string prefix = std::format("{}layers.{}.", root, checkpoint.layers.size());
        checkpoint.layers.push_back(takeLayer(stock, prefix, model, layer));
        checkpoint.cacheScales.push_back(takeCacheInputs(stock, prefix + "self_attn.", layer));
    }
    // DeepSeek-V3 stores the layer that drafts a further token after its last.
    if (const std::string drafting = std::format("{}layers.{}.", root, model.layers.size());
        stock.has(drafting + "enorm.weight"))
        stock.discard(drafting);
    checkpoint.finalNorm = takeNorm(stock, model, root + "norm.weight", model.hiddenSize);
    checkpoint.warning = stock.finish();
    return checkpoint;
}

}  // namespace kvscope
