#include "engine/forward/model.h"

#include <array>
#include <ranges>
#include <set>

namespace kvscope {
namespace {

bool isTied(const Checkpoint& checkpoint) {
    return checkpoint.head.isSameView(checkpoint.embeddings);
}

std::vector<HostMatrix> partsOf(const LayerWeights& layer) {
    std::vector<HostMatrix> parts;
    for (const LinearWeights& linear : layer.matrices | std::views::values) parts.append_range(linear.parts);
    for (const ExpertWeights& expert : layer.experts) {
        parts.append_range(expert.gateUp.parts);
        parts.append_range(expert.down.parts);
    }
    for (const auto& [keys, values] : layer.latentHeads) parts.append_range(std::array{keys, values});
    return parts;
}

// Experts may be slices of one tensor, which counts once.
MappedRuns matricesOf(const LayerWeights& layer) {
    MappedRuns runs;
    std::set<std::pair<const std::byte*, size_t>> seen;
    for (const HostMatrix& part : partsOf(layer)) {
        for (const std::span<const std::byte> run : part.tensors()) {
            if (seen.emplace(run.data(), run.size()).second) runs.push_back(run);
        }
    }
    return runs;
}

// A GPU gives an allocation of more than half a granule whole granules, which adds up over thousands of experts.
size_t roundingOf(const LinearWeights& linear) {
    constexpr size_t granuleBytes = size_t{2} << 20;
    size_t bytes = 0;
    for (const HostMatrix& part : linear.parts) bytes += part.bytes();
    return bytes > granuleBytes / 2 ? roundUp(bytes, granuleBytes) - bytes : 0;
}

}  // namespace

Model::Model(Backend& backend, Checkpoint checkpoint, int residentLayers, const std::function<void(double)>& loaded)
    : m_backend(backend),
      m_checkpoint(std::move(checkpoint)),
      m_embeddings(backend.loadMatrix({&m_checkpoint.embeddings, 1}, {})),
      m_head(isTied(m_checkpoint) ? nullptr : backend.loadMatrix({&m_checkpoint.head, 1}, {})),
      m_finalNorm(backend, m_checkpoint.finalNorm) {
    if (const auto& inputs = m_checkpoint.layerInputs) {
        m_layerInputs = {.table = backend.loadMatrix({&inputs->table, 1}, {}),
                         .projection = backend.loadMatrix({&inputs->projection, 1}, {}),
                         .norm = {backend, inputs->norm}};
    }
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

double Model::streamingBytes() const {
    WeightSizes passing{0, weightSizesOn(m_backend.info(), m_checkpoint).layers};
    passing.layers.erase(passing.layers.begin(), passing.layers.begin() + std::ssize(m_layers));
    return static_cast<double>(passing.heldWith(0));
}

Model::Layer Model::load(int index) const {
    const auto onDevice = [&](const LinearWeights& linear) { return m_backend.loadMatrix(linear.parts, linear.bias); };
    const LayerWeights& weights = m_checkpoint.layers[index];
    Layer layer;
    layer.streamScale = weights.streamScale;
    for (const auto& [role, values] : weights.vectors) layer.vectors.try_emplace(role, m_backend, values);
    for (const auto& [role, linear] : weights.matrices) layer.matrices.emplace(role, onDevice(linear));
    for (const auto& [gateUp, down] : weights.experts) layer.experts.emplace_back(onDevice(gateUp), onDevice(down));
    for (const auto& [keys, values] : weights.latentHeads)
        layer.latentHeads.emplace_back(onDevice({{keys}}), onDevice({{values}}));
    return layer;
}

const float* Model::Layer::operator[](VectorRole role) const {
    const auto found = vectors.find(role);
    return found == vectors.end() ? nullptr : found->second.data();
}

WeightSizes weightSizesOf(const Checkpoint& checkpoint) {
    WeightSizes sizes;
    sizes.outsideLayers = checkpoint.embeddings.bytes() + (isTied(checkpoint) ? 0 : checkpoint.head.bytes());
    if (const auto& inputs = checkpoint.layerInputs)
        sizes.outsideLayers += inputs->table.bytes() + inputs->projection.bytes();
    for (const LayerWeights& layer : checkpoint.layers) sizes.layers.push_back(bytesIn(matricesOf(layer)));
    return sizes;
}

WeightSizes weightSizesOn(const DeviceInfo& device, const Checkpoint& checkpoint) {
    WeightSizes sizes = weightSizesOf(checkpoint);
    if (!device.copiesWeights) return sizes;
    for (auto&& [bytes, layer] : std::views::zip(sizes.layers, checkpoint.layers)) {
        for (const LinearWeights& linear : layer.matrices | std::views::values) bytes += roundingOf(linear);
        for (const auto& [gateUp, down] : layer.experts) bytes += roundingOf(gateUp) + roundingOf(down);
    }
    return sizes;
}

}  // namespace kvscope
