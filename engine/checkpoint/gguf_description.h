#pragma once

#include "engine/checkpoint/model_description.h"

namespace kvscope {

// Throws InputError.
ModelDescription describeGgufModel(const std::filesystem::path& path);

}  // namespace kvscope
