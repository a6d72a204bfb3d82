#pragma once

#include <optional>

#include "engine/checkpoint/checkpoint.h"
#include "engine/forward/layer_stream.h"
#include "kernels/device_array.h"

namespace kvscope {

// A checkpoint's weights, ready on a back end.
class Model {
public:
    struct Expert {
        std::unique_ptr<Matrix> gateUp;
        std::unique_ptr<Matrix> down;
    };

    struct LatentHead {
        std::unique_ptr<Matrix> keys;
        std::unique_ptr<Matrix> values;
    };

    struct Layer {
        std::map<VectorRole, DeviceArray<float>> vectors;
        std::map<MatrixRole, std::unique_ptr<Matrix>> matrices;
        std::vector<Expert> experts;
        std::vector<LatentHead> latentHeads;
        float streamScale = 1;

        // Null if the layer has none.
        const float* operator[](VectorRole role) const;
        const Matrix& operator[](MatrixRole role) const { return *matrices.at(role); }
    };

    struct InputTables {
        std::unique_ptr<Matrix> table;
        std::unique_ptr<Matrix> projection;
        DeviceArray<float> norm;
    };

    // The layers past the resident ones are streamed. `loaded` hears the share that is done, and may throw to stop.
    Model(Backend& backend, Checkpoint checkpoint, int residentLayers, const std::function<void(double)>& loaded);

    const ModelDescription& description() const { return m_checkpoint.description; }
    // Valid until another layer is asked for.
    const Layer& layer(int index) const;
    // What the device must keep free for the streamed layers.
    double streamingBytes() const;
    const Matrix& embeddings() const { return *m_embeddings; }
    const Matrix& head() const { return m_head ? *m_head : *m_embeddings; }
    const std::optional<InputTables>& layerInputs() const { return m_layerInputs; }
    std::span<const GivenScales> cacheScales() const { return m_checkpoint.cacheScales; }
    // Caches read them whenever they are reset.
    std::span<GivenScales> editCacheScales() { return m_checkpoint.cacheScales; }
    const float* finalNorm() const { return m_finalNorm.data(); }

private:
    Layer load(int index) const;

    Backend& m_backend;
    Checkpoint m_checkpoint;
    std::unique_ptr<Matrix> m_embeddings;
    std::unique_ptr<Matrix> m_head;  // null if tied
    DeviceArray<float> m_finalNorm;
    std::optional<InputTables> m_layerInputs;
    std::vector<Layer> m_layers;  // the resident ones
    mutable std::optional<Layer> m_streamed;
    mutable int m_streamedIndex = -1;
    mutable ReadAhead m_readAhead;
};

// Of its matrices.
WeightSizes weightSizesOf(const Checkpoint& checkpoint);
// With what the device rounds their allocations up by.
WeightSizes weightSizesOn(const DeviceInfo& device, const Checkpoint& checkpoint);

}  // namespace kvscope
