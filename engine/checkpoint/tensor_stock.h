#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "engine/checkpoint/safetensors.h"
#include "kernels/host_matrix.h"

namespace kvscope {

// How a tensor of three dimensions holds its matrices.
enum class Stacking : uint8_t { OutputsByInputs, InputsByOutputs };

// A model's tensors by their Hugging Face names, whatever files hold them. It hands out each once, and knows which
// nobody asked for. A packed matrix goes by the name and shape of the floats that it stands for, such as
// "model.layers.0.mlp.up_proj.weight". Matrices last as long as the stock. A tensor that is missing or has another
// shape is an InputError.
class TensorStock {
public:
    virtual ~TensorStock() = default;

    virtual bool has(const std::string& name) const = 0;
    virtual HostMatrix takeMatrix(const std::string& name, int outputs, int inputs) = 0;
    // The experts of one tensor.
    virtual std::vector<HostMatrix> takeMatrices(const std::string& name, int count, int outputs, int inputs,
                                                 Stacking stacking) = 0;
    virtual std::vector<float> takeValues(const std::string& name, const std::vector<int64_t>& shape) = 0;
    std::vector<float> takeVector(const std::string& name, int size) { return takeValues(name, {size}); }
    // A scale of the KV cache, of any shape, if there is one. A zero point comes back without values.
    virtual std::optional<std::vector<float>> takeScale(const std::string& name) = 0;
    // Passes over every tensor whose name starts so, such as those of a vision tower.
    virtual void discard(std::string_view prefix) = 0;
    // For a model that stores its norms less one. Otherwise a norm of zeros is taken for a broken download.
    virtual void allowZeroNorms() {}
    // Whether the matrices taken so far say how to round their inputs.
    virtual bool declaresInputs() const { return false; }
    // Refuses leftovers and damaged weights. Returns what the user should know of the weights, if anything.
    virtual std::string finish() = 0;

    // These two identify the model: the bytes of its config, and every tensor as its file names and stores it.
    virtual std::string settings() const = 0;
    virtual std::map<std::string, StoredTensor> stored() const = 0;
};

// Throws InputError.
std::unique_ptr<TensorStock> openTensorStock(const std::filesystem::path& model);

}  // namespace kvscope
