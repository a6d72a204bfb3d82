#pragma once

#include <span>

#include "kernels/cpu/strip.h"

namespace kvscope::cpu {

// From full tiles.
void readStrip(std::span<const BlockTile> tiles, const SideLayout& layout, int firstChannel, Strip& strip);

// `out` is [channels][blockStride].
void expandStrip(const Quantizer& quantizer, const Strip& strip, int channels, int tokens, float* out);

}  // namespace kvscope::cpu
