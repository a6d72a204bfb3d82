#pragma once

#include <string_view>

#include "engine/format/axes.h"

namespace kvscope {

// Throws InputError, with the reason, for a combination of axes that the cache or the kernels rule out.
void requireSound(const LayerFormat& layer, std::string_view formatName);

}  // namespace kvscope
