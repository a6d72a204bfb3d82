#pragma once

#include "kernels/layer_shapes.h"
#include "kernels/rows.h"

namespace kvscope {

// out = (rmsNorm(in) * weight * silu(gate) + added) * scale, for each run of `groupWidth` columns apart. What is not
// given is left out. The rows may have any types, and `out` may be one of the others.
struct NormCall {
    Rows in;
    Rows out;
    int groupWidth = 0;
    const float* weight = nullptr;  // [groupWidth]
    float epsilon = 0;
    float scale = 1;
    Rows gate{};
    Rows added{};
};

// `out` may be `up`. A gate of one column serves all of them.
struct GateCall {
    Gating gating;
    Rows gate;
    Rows up;
    Rows out;
};

// RoPE on the first 2 * pairs channels of each head, in place.
struct PartRotation {
    Rows rows;
    int heads = 0;
    int headStride = 0;
    int pairs = 0;
    const float* angles = nullptr;  // [tokens][pairs cosines, then as many sines]
    int tokens = 0;                 // row r takes the angles of token r % tokens
    bool pairsNeighbours = false;   // else a channel of the first half pairs with one of the second

    KV_PORTABLE int lowChannel(int pair) const { return pairsNeighbours ? 2 * pair : pair; }
    KV_PORTABLE int highChannel(int pair) const { return pairsNeighbours ? 2 * pair + 1 : pairs + pair; }
};

struct ExpertChoice {
    int32_t index = 0;
    float weight = 0;
};

struct ChoiceCall {
    Routing routing;
    Rows logits;                          // F32; they are overwritten
    const float* choiceBias = nullptr;    // [experts], if any
    const float* expertScales = nullptr;  // the same; they multiply the final weights
    ExpertChoice* choices = nullptr;      // [rows][chosen], the best first. Even NaN logits give different experts.
};

// Adds to each row of `sums` those of its choices whose index, less `firstIndex`, is a row of `outputs`. Both are F32.
struct ExpertSum {
    Rows outputs;
    int firstIndex = 0;
    const ExpertChoice* choices = nullptr;  // [rows of sums][chosen]
    int chosen = 0;
    Rows sums;
    bool clears = false;  // the sums start from 0
};

constexpr int deltaDimMultiple = 16;
constexpr int largestDeltaDim = 512;

// The next tokens of one sequence, one or more.
struct DeltaRun {
    float* state = nullptr;  // as DeltaShape lays it out
    int firstRow = 0;
    int rows = 0;
};

struct DeltaCall {
    DeltaShape shape;
    Rows inputs;                        // queries, keys and values
    Rows convolved;                     // the same after the convolution, F32
    Rows rates;                         // for each value head the logit of the write's strength, then for each its step
    const float* filters = nullptr;     // [taps][convolvedWidth], the oldest token's first
    const float* decayRates = nullptr;  // [valueHeads]; the state decays by exp(rate * softplus(step + bias))
    const float* stepBiases = nullptr;
    const DeltaRun* runs = nullptr;
    int runCount = 0;
    int longestRun = 0;
};

// A back end's kernels for gates, experts and recurrent layers, under the rules of Backend.
class LayerKernels {
public:
    virtual ~LayerKernels() = default;

    virtual void normalize(const NormCall& call) = 0;
    virtual void gate(const GateCall& call) = 0;
    // F32 rows are multiplied in place, and then softly capped unless `cap` is 0.
    virtual void scale(Rows rows, float factor, float cap) = 0;
    virtual void rotatePart(const PartRotation& call) = 0;

    virtual void chooseExperts(const ChoiceCall& call) = 0;
    // Row r of `to` becomes row indices[r] of `from`, or row r if there are no indices.
    virtual void pickRows(Rows from, const int32_t* indices, Rows to) = 0;
    virtual void addExperts(const ExpertSum& call) = 0;

    // Fills `convolved` with the SiLU of the causal convolution, and keeps each run's last inputs in its state.
    virtual void convolve(const DeltaCall& call) = 0;
    // The gated delta rule over `convolved`, whose values it replaces with the outputs.
    virtual void applyDeltaRule(const DeltaCall& call) = 0;
};

}  // namespace kvscope
