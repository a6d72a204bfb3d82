#include "kernels/cuda/graph_recorder.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kvscope::cuda {
namespace {

constexpr size_t pinnedBlockBytes = size_t{1} << 20;
constexpr size_t pinnedAlignment = 64;

}  // namespace

struct GraphRecorder::Graph {
    explicit Graph(cudaStream_t ownStream) : stream(ownStream) {}
    Graph(const Graph&) = delete;
    Graph& operator=(const Graph&) = delete;

    ~Graph() {
        cudaStreamSynchronize(stream);  // a launch may still be reading the uploads
        if (executable != nullptr) cudaGraphExecDestroy(executable);
    }

    cudaStream_t stream;
    cudaGraphExec_t executable = nullptr;
    std::vector<Buffer> uploads;
    std::span<std::byte> unused;  // of the last of them
};

std::function<void()> GraphRecorder::record(const std::function<void()>& work) {
    const auto graph = std::make_shared<Graph>(m_stream);
    check(cudaStreamBeginCapture(m_stream, cudaStreamCaptureModeThreadLocal));
    m_recording = graph.get();
    m_givenUpWith = cudaSuccess;
    try {
        work();
    } catch (...) {
        if (m_recording == nullptr || finish(*graph) != cudaErrorStreamCaptureInvalidated) throw;
        return {};
    }
    if (m_recording == nullptr) {
        check(m_givenUpWith);
        return {};
    }
    check(finish(*graph));
    return [graph] { check(cudaGraphLaunch(graph->executable, graph->stream)); };
}

const void* GraphRecorder::keep(const void* host, size_t bytes) {
    if (m_recording == nullptr || bytes == 0) return host;
    std::span<std::byte>& unused = m_recording->unused;
    const size_t taken = roundUp(bytes, pinnedAlignment);
    if (taken > unused.size()) {
        const size_t blockBytes = std::max(taken, pinnedBlockBytes);
        unused = {m_recording->uploads.emplace_back(allocatePinned(blockBytes)).get(), blockBytes};
    }
    return std::memcpy(std::exchange(unused, unused.subspan(taken)).data(), host, bytes);
}

void GraphRecorder::giveUp() noexcept {
    if (m_recording == nullptr) return;
    Graph& graph = *m_recording;
    m_givenUpWith = finish(graph);
    if (m_givenUpWith == cudaSuccess) m_givenUpWith = cudaGraphLaunch(graph.executable, m_stream);
}

cudaError_t GraphRecorder::finish(Graph& graph) noexcept {
    m_recording = nullptr;
    cudaGraph_t captured = nullptr;
    cudaError_t status = cudaStreamEndCapture(m_stream, &captured);
    if (status == cudaSuccess) {
        status = cudaGraphInstantiateWithFlags(&graph.executable, captured, 0);
        cudaGraphDestroy(captured);
    }
    if (status != cudaSuccess) cudaGetLastError();  // or the next launch would report it
    return status;
}

}  // namespace kvscope::cuda
