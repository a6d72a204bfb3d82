#pragma once

#include "kernels/portable.h"

namespace kvscope {

// How a gate opens: each is a function of `gate` times `up`.
enum class Activation : uint8_t {
    Silu,
    Gelu,         // the tanh form
    Sigmoid,      // of gated attention
    ClampedSilu,  // gpt-oss: both are clamped, the sigmoid is steeper, and `up` is offset by 1
};

struct Gating {
    Activation activation = Activation::Silu;
    float steepness = 1;  // both only for ClampedSilu
    float limit = 0;
};

// A Gated DeltaNet layer. Each key head serves valueHeads / keyHeads neighbouring value heads.
struct DeltaShape {
    int keyHeads = 0;
    int valueHeads = 0;
    int keyDim = 0;
    int valueDim = 0;
    int taps = 0;              // of the causal convolution over queries, keys and values
    bool valuesCycle = false;  // the value heads take the key heads in turn instead, as in GGUF files

    KV_PORTABLE constexpr int keyHeadOf(int valueHead) const {
        return valuesCycle ? valueHead % keyHeads : valueHead / (valueHeads / keyHeads);
    }
    KV_PORTABLE constexpr int keyWidth() const { return keyHeads * keyDim; }
    KV_PORTABLE constexpr int valueWidth() const { return valueHeads * valueDim; }
    KV_PORTABLE constexpr int convolvedWidth() const { return 2 * keyWidth() + valueWidth(); }
    // What a sequence holds, in f32: [valueHeads][keyDim][valueDim], then the convolution's last taps - 1 inputs.
    KV_PORTABLE constexpr size_t matrixValues() const { return static_cast<size_t>(valueWidth()) * keyDim; }
    KV_PORTABLE constexpr size_t stateValues() const {
        return taps == 0 ? 0 : matrixValues() + static_cast<size_t>(taps - 1) * convolvedWidth();
    }
};

// How a token picks its experts from the router's logits.
struct Routing {
    int experts = 0;
    int chosen = 0;
    bool normalizes = true;  // the weights of the chosen sum to 1, before `scale`
    bool sigmoid = false;    // scores are sigmoids of the logits, not their softmax
    // Only the best `keptGroups` equal runs of experts may be chosen from. A run counts as the sum of its `groupBest`
    // highest scores.
    int groups = 1;
    int keptGroups = 1;
    int groupBest = 1;
    float scale = 1;
};

}  // namespace kvscope
