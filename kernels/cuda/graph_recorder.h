#pragma once

#include "kernels/cuda/gpu.h"

namespace kvscope::cuda {

// Makes graphs by capturing the stream. A graph keeps the addresses that its calls had, so it is good only until
// another call needs more scratch memory.
class GraphRecorder {
public:
    explicit GraphRecorder(const Gpu& gpu) : m_stream(gpu.stream()) {}

    // As Backend::recordGraph. Work that is given up runs to its end without a graph. Work that needs more scratch
    // memory than the back end has is cut short, and none of it runs.
    std::function<void()> record(const std::function<void()>& work);

    // While recording, a copy of the bytes that lives as long as the graph; otherwise the bytes themselves.
    const void* keep(const void* host, size_t bytes);
    // For a call that no graph can hold: runs what has been recorded, and ends the recording.
    void giveUp() noexcept;

private:
    struct Graph;

    cudaError_t finish(Graph& graph) noexcept;

    cudaStream_t m_stream;
    Graph* m_recording = nullptr;
    cudaError_t m_givenUpWith = cudaSuccess;
};

}  // namespace kvscope::cuda
