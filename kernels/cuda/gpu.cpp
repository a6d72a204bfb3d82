#include "kernels/cuda/gpu.h"

#include <stdexcept>

#include "kernels/device_full.h"

namespace kvscope::cuda {
namespace {

constexpr int oldestMajorVersion = 8;

}  // namespace

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the next launch would report it again
    if (status == cudaErrorMemoryAllocation) throw DeviceFull();
    throw std::runtime_error(std::string("The GPU failed: ") + cudaGetErrorString(status) + ". Try --device cpu.");
}

Buffer allocateUncleared(size_t bytes) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes));
    return {static_cast<std::byte*>(data), [](std::byte* owned) { cudaFree(owned); }};
}

Buffer allocatePinned(size_t bytes) {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    void* data = nullptr;
    const cudaError_t status = cudaMallocHost(&data, bytes);
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    check(status);
    return {static_cast<std::byte*>(data), [](std::byte* owned) { cudaFreeHost(owned); }};
}

std::byte* Scratch::atLeast(size_t bytes) {
    if (bytes > m_bytes) {
        m_buffer.reset();
        m_bytes = 0;
        m_buffer = allocateUncleared(bytes);
        m_bytes = bytes;
    }
    return m_buffer.get();
}

Gpu::Gpu() {
    cudaStream_t stream = nullptr;
    cudaError_t status = cudaGetDeviceProperties(&m_properties, 0);
    if (status == cudaSuccess) status = cudaStreamCreate(&stream);
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
    m_stream.reset(stream);
    if (m_properties.major < oldestMajorVersion) {
        throw std::runtime_error(std::string(m_properties.name) + " is older than compute capability 8.0 (Ampere)");
    }
    m_counters = allocateUncleared(counterCount * sizeof(uint32_t));
    check(cudaMemsetAsync(counters(), 0, counterCount * sizeof(uint32_t), stream));
}

}  // namespace kvscope::cuda
