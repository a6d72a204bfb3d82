#pragma once

#include <cuda_runtime_api.h>

#include "kernels/backend.h"

namespace kvscope::cuda {

// Throws DeviceFull if the device is out of memory, and std::runtime_error for other failures.
void check(cudaError_t status);

Buffer allocateUncleared(size_t bytes);
// Host memory that the device reads by itself. Allowed while a graph is being recorded.
Buffer allocatePinned(size_t bytes);

struct DestroyStream {
    void operator()(cudaStream_t stream) const noexcept { cudaStreamDestroy(stream); }
};
using Stream = std::unique_ptr<CUstream_st, DestroyStream>;

// Room that lasts until it is asked for again.
class Scratch {
public:
    std::byte* atLeast(size_t bytes);

private:
    Buffer m_buffer;
    size_t m_bytes = 0;
};

// The first visible device, and the stream that all work goes to.
class Gpu {
public:
    Gpu();

    const cudaDeviceProp& properties() const { return m_properties; }
    cudaStream_t stream() const { return m_stream.get(); }

    // For the blocks of a kernel to meet at. They are zero between kernels.
    static constexpr int counterCount = 4096;
    uint32_t* counters() const { return reinterpret_cast<uint32_t*>(m_counters.get()); }

private:
    cudaDeviceProp m_properties{};
    Stream m_stream;
    Buffer m_counters;
};

}  // namespace kvscope::cuda
