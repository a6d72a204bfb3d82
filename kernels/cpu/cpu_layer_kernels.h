#pragma once

#include "kernels/cpu/workers.h"
#include "kernels/layer_kernels.h"

namespace kvscope::cpu {

class CpuLayerKernels final : public LayerKernels {
public:
    explicit CpuLayerKernels(Workers& workers) : m_workers(workers) {}

    // gate_kernels.cpp
    void normalize(const NormCall& call) override;
    void gate(const GateCall& call) override;
    void scale(Rows rows, float factor, float cap) override;
    void rotatePart(const PartRotation& call) override;

    // expert_kernels.cpp
    void chooseExperts(const ChoiceCall& call) override;
    void pickRows(Rows from, const int32_t* indices, Rows to) override;
    void addExperts(const ExpertSum& call) override;

    // delta_kernels.cpp
    void convolve(const DeltaCall& call) override;
    void applyDeltaRule(const DeltaCall& call) override;

private:
    Workers& m_workers;
};

// The Team of the portable kernels: a task has one thread.
struct LoneThread {
    KV_PORTABLE static int index() { return 0; }
    KV_PORTABLE static int size() { return 1; }
    KV_PORTABLE static void sync() {}

    template <typename T, typename Combine>
    KV_PORTABLE static T combine(T value, const Combine& /*how*/) {
        return value;
    }
};

}  // namespace kvscope::cpu
