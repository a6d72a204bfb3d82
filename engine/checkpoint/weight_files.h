#pragma once

#include "engine/checkpoint/safetensors.h"

namespace kvscope {

// The single file, or the shards that the index lists. Throws InputError.
std::vector<SafetensorsFile> openWeightFiles(const std::filesystem::path& folder);

std::vector<float> valuesOf(const HostTensor& tensor);

}  // namespace kvscope
