#pragma once

#include <cublasLt.h>

#include "kernels/cuda/weight_uploader.h"

namespace kvscope::cuda {

// Weights stay in the checkpoint's type, so that passes in bf16 and in f32 can share them.
class DeviceMatrix final : public Matrix {
public:
    DeviceMatrix(WeightUploader& uploader, std::span<const HostTensor> hostParts, std::span<const float> hostBias);

    // Runs of parts of one type.
    const std::vector<Rows>& segments() const { return m_segments; }
    const float* bias() const { return reinterpret_cast<const float*>(m_bias.get()); }
    int outputs() const { return m_outputs; }

private:
    std::vector<Buffer> m_buffers;
    std::vector<Rows> m_segments;
    Buffer m_bias;
    int m_outputs = 0;
};

class Multiplier {
public:
    explicit Multiplier(const Gpu& gpu);

    // out = in * matrix^T + bias, added to what is there if `adds`.
    void project(Rows in, const DeviceMatrix& matrix, Rows out, bool adds);

private:
    struct DestroyHandle {
        void operator()(cublasLtHandle_t handle) const noexcept { cublasLtDestroy(handle); }
    };

    void multiply(Rows in, Rows weights, Rows out, bool adds);

    const Gpu& m_gpu;
    std::unique_ptr<cublasLtContext, DestroyHandle> m_handle;
    Scratch m_workspace;
    Scratch m_converted;
};

}  // namespace kvscope::cuda
