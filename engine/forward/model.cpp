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

}  // namespace

Model::Model(Backend& backend, Checkpoint checkpoint, const std::function<void(double)>& loaded)
    : m_checkpoint(std::move(checkpoint)),
      m_embeddings(backend.loadMatrix({&m_checkpoint.embeddings, 1}, {})),
      m_head(isTied(m_checkpoint) ? nullptr : backend.loadMatrix({&m_checkpoint.head, 1}, {})),
      m_finalNorm(backend, m_checkpoint.finalNorm) {
    for (const LayerWeights& weights : m_checkpoint.layers) {
        loaded(static_cast<double>(m_layers.size()) / static_cast<double>(m_checkpoint.layers.size()));
        m_layers.push_back({.attentionNorm = {backend, weights.attentionNorm},
                            .queryKeyValue = loadStacked(backend, {&weights.query, &weights.key, &weights.value}),
                            .queryNorm = {backend, weights.queryNorm},
                            .keyNorm = {backend, weights.keyNorm},
                            .output = loadStacked(backend, {&weights.output}),
                            .mlpNorm = {backend, weights.mlpNorm},
                            .gateUp = loadStacked(backend, {&weights.gate, &weights.up}),
                            .down = loadStacked(backend, {&weights.down})});
    }
}

size_t weightBytesOf(const Checkpoint& checkpoint) {
    size_t bytes = checkpoint.embeddings.bytes() + (isTied(checkpoint) ? 0 : checkpoint.head.bytes());
    for (const LayerWeights& layer : checkpoint.layers) {
        for (const LinearWeights* linear :
             {&layer.query, &layer.key, &layer.value, &layer.output, &layer.gate, &layer.up, &layer.down}) {
            bytes += linear->weight.bytes();
        }
    }
    return bytes;
}

}  // namespace kvscope
