#include "kernels/cpu/panel_product.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel_product.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

// A panel is [input][panelOutputs] of f32 weights, which streams from the second cache level. The rows are read where
// they lie.
HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int panelVectors = 2;
constexpr int panelOutputs = panelVectors * lanes;
constexpr int panelsAtOnce = 4;
constexpr int deepestPanel = 768;
constexpr int tileHeight = 6;
constexpr int turnedInputs = 32;

// Outputs past the last are those of the last again.
void packPanel(const Rows& weights, int firstOutput, float* HWY_RESTRICT panel) {
    float block[panelOutputs][turnedInputs] = {};
    for (int first = 0; first < weights.width; first += turnedInputs) {
        const Rows part = weights.columns(first, std::min(turnedInputs, weights.width - first));
        for (int output = 0; output < panelOutputs; ++output)
            widen(part.type, part.row(std::min(firstOutput + output, part.count - 1)), part.width, block[output]);
        float* HWY_RESTRICT to = panel + ptrdiff_t{first} * panelOutputs;
        for (int input = 0; input < turnedInputs; ++input) {
#pragma GCC unroll 32
            for (int output = 0; output < panelOutputs; ++output)
                to[input * panelOutputs + output] = block[output][input];
        }
    }
}

template <int Height>
HWY_NOINLINE void multiplyTile(const Rows& in, const float* panel, float* sums, ptrdiff_t sumStride, bool adds) {
    const auto* values = reinterpret_cast<const float*>(in.data);
    const ptrdiff_t stride = in.stride;
    const ptrdiff_t depth = in.width;
    const auto placeOf = [&](ptrdiff_t row, ptrdiff_t column)
                             KV_INLINE_LAMBDA { return sums + row * sumStride + column * lanes; };
    SumTile<Height, panelVectors> tile;
    tile.clear();
    if (adds)
        tile.forEach([&](Floats& sum, int row, int column) KV_INLINE_LAMBDA { sum = load(placeOf(row, column)); });
#pragma GCC unroll 4
    for (ptrdiff_t input = 0; input < depth; ++input) {
        tile.addOuterProduct([&](int row) KV_INLINE_LAMBDA { return splat(values[row * stride + input]); },
                             [&](int column)
                                 KV_INLINE_LAMBDA { return load(panel + (input * panelVectors + column) * lanes); });
    }
    tile.forEach([&](Floats& sum, int row, int column) KV_INLINE_LAMBDA { store(sum, placeOf(row, column)); });
}

}  // namespace

void multiplyInPanels(Rows in, Rows weights, float* sums, Scratch& scratch) {
    const int depth = roundUp(divideUp(in.width, divideUp(in.width, deepestPanel)), turnedInputs);
    const ptrdiff_t panelValues = ptrdiff_t{depth} * panelOutputs;
    auto* panels = scratch.take<float>(panelsAtOnce * panelValues);
    const ptrdiff_t padded = roundUp(weights.count, panelOutputs);
    float* whole = padded == weights.count ? sums : scratch.take<float>(in.count * padded);

    for (int first = 0; first < in.width; first += depth) {
        const Rows inputs = in.columns(first, std::min(depth, in.width - first));
        for (int output = 0; output < weights.count; output += panelsAtOnce * panelOutputs) {
            const int count = std::min(panelsAtOnce, divideUp(weights.count - output, panelOutputs));
            for (int panel = 0; panel < count; ++panel)
                packPanel(weights.columns(first, inputs.width), output + panel * panelOutputs,
                          panels + panel * panelValues);
            inRunsOf<tileHeight>(in.count, [&](int row, auto height) KV_INLINE_LAMBDA {
                for (ptrdiff_t panel = 0; panel < count; ++panel) {
                    multiplyTile<height>(inputs.slice(row, height), panels + panel * panelValues,
                                         whole + row * padded + output + panel * panelOutputs, padded, first > 0);
                }
            });
        }
    }
    for (ptrdiff_t row = 0; row < in.count && whole != sums; ++row)
        std::copy_n(whole + row * padded, weights.count, sums + row * weights.count);
}

bool panelsAreFaster() {
    return HWY_TARGET != HWY_AVX3;
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(multiplyInPanels);
HWY_EXPORT(panelsAreFaster);

void multiplyInPanels(Rows in, Rows weights, float* sums, Scratch& scratch) {
    HWY_DYNAMIC_DISPATCH(multiplyInPanels)(in, weights, sums, scratch);
}

bool panelsAreFaster() {
    return HWY_DYNAMIC_DISPATCH(panelsAreFaster)();
}

}  // namespace kvscope::cpu
#endif
