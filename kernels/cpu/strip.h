#pragma once

#include "kernels/page_layout.h"

namespace kvscope::cpu {

constexpr int blockTokens = 128;
// Floats between the rows of an expanded block. Not a power of two, which would crowd the rows into few cache sets.
constexpr int blockStride = blockTokens + fullTileTokens;
// A group of channels that share a scale ends only at the middle or the end of a strip, or with the head.
constexpr int stripChannels = 32;
constexpr int halfStrip = stripChannels / 2;

// Two blocks of 2-bit codes share their nibbles.
constexpr int codesPerWordOf(Element element) {
    return 32 / greater(packedBitsOf(element), 4);
}

// An e4m3 code moved into the fields of a half is this many times too small, for their exponents' biases differ.
constexpr float levelUnitOf(Element element) {
    return element == Element::E4m3 ? 1 << (Half::bias - E4m3::bias) : 1;
}

// Some channels of K or V for a block of tokens, still packed, but with tokens innermost: a vector's lanes are then
// tokens, a vector of scales is one load, and a channel is a shift and a mask.
struct Strip {
    uint32_t codes[stripChannels][blockStride];  // the first rows, with codesPerWordOf channels each
    uint32_t topBits[blockStride];
    // For each half of the channels. They apply to unsigned integers, and to floats in units of levelUnitOf.
    float scales[2][blockStride];
    float offsets[2][blockStride];
};

struct BlockTile {
    const std::byte* bytes;
    const std::byte* upcoming;  // the tile in its place in the next block, to prefetch; or else itself
};

}  // namespace kvscope::cpu
