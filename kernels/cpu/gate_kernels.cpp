#include <algorithm>

#include "kernels/activations.h"
#include "kernels/cpu/cpu_layer_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gate_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/head_values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

// With the activation a constant, the loop vectorizes.
template <Activation Kind>
void openGatesAs(Gating gating, const float* HWY_RESTRICT gates, float* HWY_RESTRICT ups, int count) {
    gating.activation = Kind;
    for (int index = 0; index < count; ++index) ups[index] = gated(gating, gates[index], ups[index]);
}

void openGates(const Gating& gating, const float* gates, float* ups, int count) {
    switch (gating.activation) {
    case Activation::Silu:
        return openGatesAs<Activation::Silu>(gating, gates, ups, count);
    case Activation::Gelu:
        return openGatesAs<Activation::Gelu>(gating, gates, ups, count);
    case Activation::Sigmoid:
        return openGatesAs<Activation::Sigmoid>(gating, gates, ups, count);
    case Activation::ClampedSilu:
        return openGatesAs<Activation::ClampedSilu>(gating, gates, ups, count);
    }
}

}  // namespace

void normalizeGroups(const NormCall& call, int first, int end, Scratch& scratch) {
    const int width = call.in.width;
    float* HWY_RESTRICT values = scratch.take<float>(width);
    float* HWY_RESTRICT others = scratch.take<float>(width);
    for (int row = first; row < end; ++row) {
        widen(call.in.type, call.in.row(row), width, values);
        for (float* group = values; group < values + width; group += call.groupWidth) {
            normalizeValues(group, call.groupWidth, call.weight, call.epsilon, group);
        }
        if (call.gate.data != nullptr) {
            widen(call.gate.type, call.gate.row(row), width, others);
            openGates({}, others, values, width);
        }
        if (call.added.data != nullptr) {
            widen(call.added.type, call.added.row(row), width, others);
            for (int column = 0; column < width; ++column) values[column] += others[column];
        }
        if (const float factor = call.scale; factor != 1) {
            for (int column = 0; column < width; ++column) values[column] *= factor;
        }
        narrow(values, width, call.out.type, call.out.row(row));
    }
}

void gateRows(const GateCall& call, int first, int end, Scratch& scratch) {
    const int width = call.out.width;
    auto* gates = scratch.take<float>(width);
    auto* ups = scratch.take<float>(width);
    for (int row = first; row < end; ++row) {
        widen(call.gate.type, call.gate.row(row), call.gate.width, gates);
        std::fill(gates + call.gate.width, gates + width, gates[0]);
        widen(call.up.type, call.up.row(row), width, ups);
        openGates(call.gating, gates, ups, width);
        narrow(ups, width, call.out.type, call.out.row(row));
    }
}

void scaleRows(Rows rows, float factor, float cap) {
    for (int row = 0; row < rows.count; ++row) {
        auto* values = reinterpret_cast<float*>(rows.row(row));
        if (cap == 0) {
            for (int column = 0; column < rows.width; ++column) values[column] *= factor;
        } else {
            for (int column = 0; column < rows.width; ++column)
                values[column] = softCapped(values[column] * factor, cap);
        }
    }
}

void rotatePartOfRows(const PartRotation& call, int first, int end, Scratch& scratch) {
    const int width = 2 * call.pairs;
    auto* values = scratch.take<float>(width);
    for (int row = first; row < end; ++row) {
        const float* angles = call.angles + static_cast<ptrdiff_t>(row % call.tokens) * width;
        for (int head = 0; head < call.heads; ++head) {
            std::byte* part = call.rows.columns(head * call.headStride, width).row(row);
            widen(call.rows.type, part, width, values);
            rotatePairs(values, values + call.highChannel(0), angles, call.pairs, call.lowChannel(1));
            narrow(values, width, call.rows.type, part);
        }
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(normalizeGroups);
HWY_EXPORT(gateRows);
HWY_EXPORT(scaleRows);
HWY_EXPORT(rotatePartOfRows);

void CpuLayerKernels::normalize(const NormCall& call) {
    m_workers.runRows(call.in.count, call.in.width, std::bind_front(&HWY_DYNAMIC_DISPATCH(normalizeGroups), call));
}

void CpuLayerKernels::gate(const GateCall& call) {
    m_workers.runRows(call.out.count, call.out.width, std::bind_front(&HWY_DYNAMIC_DISPATCH(gateRows), call));
}

void CpuLayerKernels::scale(Rows rows, float factor, float cap) {
    const auto kernel = &HWY_DYNAMIC_DISPATCH(scaleRows);
    m_workers.runRows(rows.count, rows.width,
                      [&](int first, int end, Scratch&) { kernel(rows.slice(first, end - first), factor, cap); });
}

void CpuLayerKernels::rotatePart(const PartRotation& call) {
    m_workers.runRows(call.rows.count, size_t{2} * call.heads * call.pairs,
                      std::bind_front(&HWY_DYNAMIC_DISPATCH(rotatePartOfRows), call));
}

}  // namespace kvscope::cpu
#endif
