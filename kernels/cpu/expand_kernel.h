#pragma once

#include "kernels/cpu/token_block.h"

namespace kvscope::cpu {

// Dequantizes a strip of channels of full tiles into `out`, which is [stripChannels][blockStride].
void expandStrip(std::span<const BlockTile> tiles, const SideLayout& side, int firstChannel, float* out);

}  // namespace kvscope::cpu
