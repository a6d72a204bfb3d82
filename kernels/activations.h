#pragma once

#include "kernels/layer_shapes.h"

namespace kvscope {

// e^x. On the host it is a series that vectorizes; what would come near the subnormals, which are slow, is zero there,
// and the result stops growing at the same distance from 1. NaN stays NaN.
KV_PORTABLE float exponential(float x) {
#ifdef __CUDA_ARCH__
    return expf(x);
#else
    constexpr float reach = 60;
    // The sum rounds x / ln 2 to a whole number and has that number's biased exponent in its low bits.
    constexpr float anchor = 0x1.8p23F + 127;
    const float bounded = lesser(greater(x, -reach), reach);
    const float anchored = bounded * 1.44269504F + anchor;
    const float twos = anchored - anchor;
    const float rest = bounded - twos * 0.693359375F + twos * 2.12194440e-4F;
    float series = 1;
    KV_UNROLL
    for (int power = 7; power > 0; --power) series = 1 + series * (rest * (1.0F / static_cast<float>(power)));
    return x < -reach ? 0 : series * bitCast<float>(bitCast<uint32_t>(anchored) << 23);
#endif
}

KV_PORTABLE float sigmoid(float x) {
    return 1 / (1 + exponential(-x));
}

KV_PORTABLE float silu(float x) {
    return x * sigmoid(x);
}

KV_PORTABLE float softplus(float x) {
    return x > 20 ? x : log1pf(exponential(x));
}

// cap * tanh(x / cap)
KV_PORTABLE float softCapped(float x, float cap) {
    return cap * (2 * sigmoid(x * (2 / cap)) - 1);
}

KV_PORTABLE float gated(const Gating& gating, float gate, float up) {
    switch (gating.activation) {
    case Activation::Silu:
        return silu(gate) * up;
    case Activation::Gelu:
        // (1 + tanh(y)) / 2 is sigmoid(2 y), and y = sqrt(2 / pi) * (x + 0.044715 x^3).
        return gate * sigmoid(1.59576912F * (gate + 0.044715F * gate * gate * gate)) * up;
    case Activation::Sigmoid:
        return sigmoid(gate) * up;
    case Activation::ClampedSilu:
        break;
    }
    const float clamped = lesser(gate, gating.limit);
    return clamped * sigmoid(gating.steepness * clamped) * (lesser(greater(up, -gating.limit), gating.limit) + 1);
}

}  // namespace kvscope
