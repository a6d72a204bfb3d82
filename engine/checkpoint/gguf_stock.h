#pragma once

#include "engine/checkpoint/tensor_stock.h"
#include "engine/gguf/gguf_header.h"

namespace kvscope {

// Its norms' weights are the factors themselves, and each expert has tensors of its own. Throws InputError.
std::unique_ptr<TensorStock> openGgufStock(const std::filesystem::path& file);

// The first row of a tensor of a decodable type.
std::vector<float> valuesOfVector(const GgufTensor& tensor);

}  // namespace kvscope
