#pragma once

#include "engine/checkpoint/tensor_stock.h"

namespace kvscope {

// Of a folder with config.json and safetensors files. Throws InputError.
std::unique_ptr<TensorStock> openSafetensorsStock(const std::filesystem::path& folder);

}  // namespace kvscope
