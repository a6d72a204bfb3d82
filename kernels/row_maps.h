#pragma once

#include "kernels/page_layout.h"

// What happens to rows of Q, K and V on their way into and out of a cache, apart from quantization.
namespace kvscope {

// y = factor * W(signs * x) on each run of `size` channels of a head, with W the Sylvester Hadamard matrix of +1 and
// -1.
struct Rotation {
    int size = 1;  // a power of two that divides the head size; 1 leaves the row as it is
    float factor = 1;
    uint32_t negated[2 * largestHeadDim / 32] = {};  // a bit for each channel of a head, padded to a power of two

    KV_PORTABLE float sign(int channel) const {
        return (negated[channel / 32] >> (channel % 32) & 1U) != 0 ? -1.0F : 1.0F;
    }
};

// Forward: out = factor * W(signs * (in - centre)). Inverse: out = signs * (factor * W(in)) + centre, where the caller
// sets the factor that undoes the other.
//
// W is taken in f32 as butterflies (a, b) -> (a + b, a - b) at distances 1, 2, 4 ..., so all back ends agree exactly.
struct TurnCall {
    Rows in;
    Rows out;  // the same shape, of either type; it may be `in`
    int headDim = 0;
    Rotation rotation;
    bool inverse = false;
    const float* centre = nullptr;   // [in.width], or none
    Scalar roundedTo = Scalar::F32;  // the result passes through this type first
};

// Which values share a scale. The kernels only know groups of consecutive channels, so the other groupings store a
// permuted copy of the rows, in which their groups have become that.
enum class Grouping : uint8_t {
    Channels,  // consecutive channels of a token
    Tokens,    // consecutive tokens of a channel
    Strided,   // of N values flattened as [head][token][channel], those whose indices are equal modulo N / groupSize
};

struct Regrouping {
    Grouping grouping = Grouping::Channels;
    int groupSize = 0;  // divides headDim; for Tokens it divides `tokens` too
    int tokens = 0;
    int heads = 0;
    int headDim = 0;

    // Where in the original rows, as token * width + column, the value at this place of the stored rows comes from.
    KV_PORTABLE size_t originOf(int token, int column) const {
        const int head = column / headDim;
        const int channel = column % headDim;
        const size_t width = static_cast<size_t>(heads) * headDim;
        if (grouping == Grouping::Tokens) {
            const int place = token % groupSize * headDim + channel;
            const size_t originalToken = token - token % groupSize + place % groupSize;
            return originalToken * width + head * headDim + place / groupSize;
        }
        const size_t stored = token * width + column;
        if (grouping == Grouping::Channels) return stored;
        const size_t flat = channel % groupSize * (tokens * width / groupSize) + stored / groupSize;
        const size_t headRow = flat / headDim;
        return headRow % tokens * width + headRow / tokens * headDim + flat % headDim;
    }
};

}  // namespace kvscope
