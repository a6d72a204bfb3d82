#include "engine/forward/model.h"

namespace kvscope {
namespace {

std::unique_ptr<Matrix> loadStacked(Backend& backend, std::initializer_list<const LinearWeights*> linears) {
    std::vector<HostTensor> parts;
    std::vector<float> bias;
    for (const LinearWeights* linear : linears) {
        parts.push_back(linear->weight);
        bias.insert(bias.end(), linear->bias.begin(), linear->bias.end());
    }
    return backend.loadMatrix(parts, bias);
}

bool isTied(const Checkpoint& checkpoint) {
    return checkpoint.head.data == checkpoint.embeddings.data;
}

MappedRuns matricesOf(const LayerWeights& layer) {
    MappedRuns runs;
    for (const LinearWeights* linear :
         {&layer.query, &layer.key, &layer.value, &layer.output, &layer.gate, &layer.up, &layer.down}) {
        runs.emplace_back(linear->weight.data, linear->weight.bytes());
    }
    return runs;
}

}  // namespace

Model::Model(Backend& backend, Checkpoint checkpoint, int residentLayers, const std::function<void(double)>& loaded)
    : m_backend(backend),
      m_checkpoint(std::move(checkpoint)),
      m_embeddings(backend.loadMatrix({&m_checkpoint.embeddings, 1}, {})),
      m_head(isTied(m_checkpoint) ? nullptr : backend.loadMatrix({&m_checkpoint.head, 1}, {})),
      m_finalNorm(backend, m_checkpoint.finalNorm) {
    for (int index = 0; index < residentLayers; ++index) {
        loaded(static_cast<double>(index) / residentLayers);
        m_layers.push_back(load(index));
    }
}

const Model::Layer& Model::layer(int index) const {
    const auto resident = static_cast<int>(m_layers.size());
    if (index < resident) return m_layers[index];
    if (m_streamed && index == m_streamedIndex) return *m_streamed;
    const auto& layers = m_checkpoint.layers;
    if (m_streamed && !m_backend.info().copiesWeights) markSpent(matricesOf(layers[m_streamedIndex]));
    // The layer before goes only after this one has come: freeing it waits for its kernels, which the copy overlaps.
    m_streamed = load(index);
    m_streamedIndex = index;
    m_readAhead.begin(matricesOf(layers[index + 1 < std::ssize(layers) ? index + 1 : resident]));
    return *m_streamed;
}

Model::Layer Model::load(int index) const {
    Backend& backend = m_backend;
    const LayerWeights& weights = m_checkpoint.layers[index];
    return {.attentionNorm = {backend, weights.attentionNorm},
            .queryKeyValue = loadStacked(backend, {&weights.query, &weights.key, &weights.value}),
            .queryNorm = {backend, weights.queryNorm},
            .keyNorm = {backend, weights.keyNorm},
            .output = loadStacked(backend, {&weights.output}),
            .mlpNorm = {backend, weights.mlpNorm},
            .gateUp = loadStacked(backend, {&weights.gate, &weights.up}),
            .down = loadStacked(backend, {&weights.down})};
}

WeightSizes weightSizesOf(const Checkpoint& checkpoint) {
    WeightSizes sizes;
    sizes.outsideLayers = checkpoint.embeddings.bytes() + (isTied(checkpoint) ? 0 : checkpoint.head.bytes());
    for (const LayerWeights& layer : checkpoint.layers) sizes.layers.push_back(bytesIn(matricesOf(layer)));
    return sizes;
}

}  // namespace kvscope
