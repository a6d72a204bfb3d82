#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/layer_kernels.h"

namespace kvscope::cuda {

class CudaLayerKernels final : public LayerKernels {
public:
    explicit CudaLayerKernels(const Gpu& gpu) : m_gpu(gpu) {}

    // gates.cu
    void normalize(const NormCall& call) override;
    void gate(const GateCall& call) override;
    void scale(Rows rows, float factor, float cap) override;
    void rotatePart(const PartRotation& call) override;

    // experts.cu
    void chooseExperts(const ChoiceCall& call) override;
    void pickRows(Rows from, const int32_t* indices, Rows to) override;
    void addExperts(const ExpertSum& call) override;

    // delta.cu
    void convolve(const DeltaCall& call) override;
    void applyDeltaRule(const DeltaCall& call) override;

private:
    const Gpu& m_gpu;
};

}  // namespace kvscope::cuda
