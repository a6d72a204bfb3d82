#pragma once

#include "engine/checkpoint/tensor_stock.h"

// Hashes that read a sample of each tensor, so that they are quick at any size. docs/reports.md defines them.
namespace kvscope {

// SHA-256, in hexadecimal, of `start` and the tensors.
std::string sampledHashOf(std::string start, const std::map<std::string, StoredTensor>& tensors);
// It is the same however the weights are cut into files.
std::string modelHashOf(const TensorStock& stock);

}  // namespace kvscope
