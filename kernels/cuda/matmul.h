#pragma once

#include <cublasLt.h>

#include "kernels/cuda/weight_uploader.h"
#include "kernels/host_matrix.h"

namespace kvscope::cuda {

// Weights stay as the checkpoint stores them, so that passes in bf16 and in f32 can share them.
class DeviceMatrix final : public Matrix {
public:
    DeviceMatrix(WeightUploader& uploader, std::span<const HostMatrix> hostParts, std::span<const float> hostBias);

    // A packed part, or a run of plain parts of one type.
    const std::vector<PackedWeights>& segments() const { return m_segments; }
    const float* bias() const { return m_bias; }
    const GroupRounding& declaredInputs() const { return m_declaredInputs; }
    int outputs() const { return m_outputs; }

private:
    Buffer m_buffer;
    std::vector<PackedWeights> m_segments;
    const float* m_bias = nullptr;
    GroupRounding m_declaredInputs;
    int m_outputs = 0;
};

class Multiplier {
public:
    explicit Multiplier(const Gpu& gpu);

    // out = in * matrix^T + bias, added to what is there if `adds`.
    void project(Rows in, const Linear& linear, Rows out, bool adds);
    void embed(const DeviceMatrix& table, const int32_t* tokens, Rows out);

private:
    struct DestroyHandle {
        void operator()(cublasLtHandle_t handle) const noexcept { cublasLtDestroy(handle); }
    };

    Rows expanded(const PackedWeights& weights, const GroupRounding& rounding, Scalar type);
    void multiply(Rows in, Rows weights, Rows out, bool adds);

    const Gpu& m_gpu;
    std::unique_ptr<cublasLtContext, DestroyHandle> m_handle;
    Scratch m_workspace;
    Scratch m_converted;
    Scratch m_unrounded;
    Scratch m_roundedInputs;
};

}  // namespace kvscope::cuda
