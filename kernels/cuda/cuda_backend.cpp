#include <optional>

#include "kernels/cuda/clock_monitor.h"
#include "kernels/cuda/cuda_layer_kernels.h"
#include "kernels/cuda/cuda_module.h"
#include "kernels/cuda/graph_recorder.h"
#include "kernels/cuda/kernel_timer.h"
#include "kernels/cuda/launches.h"
#include "kernels/cuda/matmul.h"

namespace kvscope::cuda {
namespace {

// Two output tiles of 128 rows for each multiprocessor keep even a narrow projection busy.
constexpr int rowsPerMultiprocessor = 256;

const DeviceMatrix& onDevice(const Matrix& matrix) {
    return static_cast<const DeviceMatrix&>(matrix);
}

class CudaBackend final : public Backend {
public:
    CudaBackend()
        : m_info{.name = m_gpu.properties().name,
                 .timer = "cupti",
                 .hasBf16 = true,
                 .copiesWeights = true,
                 .cacheBytes = static_cast<size_t>(m_gpu.properties().l2CacheSize),
                 .preferredRows = rowsPerMultiprocessor * m_gpu.properties().multiProcessorCount},
          m_multiplier(m_gpu),
          m_graphs(m_gpu) {}

    const DeviceInfo& info() const override { return m_info; }

    size_t freeBytes() const override {
        size_t free = 0;
        size_t total = 0;
        check(cudaMemGetInfo(&free, &total));
        return free;
    }

    Buffer allocate(size_t bytes) override {
        m_graphs.giveUp();
        Buffer buffer = allocateUncleared(bytes);
        if (bytes > 0) check(cudaMemsetAsync(buffer.get(), 0, bytes, m_gpu.stream()));
        // Scratch memory that grows is freed first.
        const auto release = [this, deleter = buffer.get_deleter()](std::byte* owned) {
            m_graphs.giveUp();
            deleter(owned);
        };
        return {buffer.release(), release};
    }

    // From pageable memory, this returns once the source has been read.
    void upload(void* to, const void* hostFrom, size_t bytes) override {
        check(cudaMemcpyAsync(to, m_graphs.keep(hostFrom, bytes), bytes, cudaMemcpyHostToDevice, m_gpu.stream()));
    }

    void download(void* hostTo, const void* from, size_t bytes) override {
        m_graphs.giveUp();
        check(cudaMemcpyAsync(hostTo, from, bytes, cudaMemcpyDeviceToHost, m_gpu.stream()));
        check(cudaStreamSynchronize(m_gpu.stream()));
    }

    void copy(void* to, const void* from, size_t bytes) override {
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, m_gpu.stream()));
    }

    std::unique_ptr<Matrix> loadMatrix(std::span<const HostMatrix> hostParts,
                                       std::span<const float> hostBias) override {
        m_graphs.giveUp();
        return std::make_unique<DeviceMatrix>(m_uploader, hostParts, hostBias);
    }

    void embed(const Matrix& table, const int32_t* tokens, Rows out) override {
        m_multiplier.embed(onDevice(table), tokens, out);
    }

    void rmsNorm(Rows in, const float* weight, float epsilon, Rows out) override {
        cuda::rmsNorm(m_gpu, in, weight, epsilon, out);
    }

    void project(Rows in, const Linear& linear, Rows out) override { m_multiplier.project(in, linear, out, false); }

    void projectAndAdd(Rows in, const Linear& linear, Rows residual) override {
        m_multiplier.project(in, linear, residual, true);
    }

    void projectGated(Rows in, const Linear& linear, Rows out) override {
        const int width = onDevice(linear.matrix).outputs();
        const size_t bytes = static_cast<size_t>(in.count) * width * bytesOf(in.type);
        const Rows both{m_scratch.atLeast(bytes), in.type, in.count, width, width};
        project(in, linear, both);
        m_layerKernels.gate({{}, both.columns(0, out.width), both.columns(out.width, out.width), out});
    }

    void rotate(const RotateCall& call) override { cuda::rotate(m_gpu, call); }
    LayerKernels& layerKernels() override { return m_layerKernels; }
    void store(const CacheView& cache, const TokenRows& tokens) override { cuda::store(m_gpu, cache, tokens); }
    void gather(const CacheView& cache, const TokenRows& tokens) override { cuda::gather(m_gpu, cache, tokens); }
    void attend(const AttentionCall& call) override { cuda::attend(m_gpu, call, m_scratch); }

    void blend(const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out) override {
        cuda::blend(m_gpu, sum, added, queryHeads, out);
    }

    void addSinks(const SinkCall& call) override { cuda::addSinks(m_gpu, call); }

    void turn(const TurnCall& call) override { cuda::turn(m_gpu, call); }

    void regroup(const Regrouping& regrouping, Rows original, Rows stored, bool restores) override {
        cuda::regroup(m_gpu, regrouping, original, stored, restores);
    }

    void findPeaks(Rows rows, int heads, float* peaks) override { cuda::findPeaks(m_gpu, rows, heads, peaks); }
    void averageColumns(Rows rows, float* means) override { cuda::averageColumns(m_gpu, rows, means); }

    void measureRefit(const Quantizer& quantizer, Rows rows, double* errors) override {
        cuda::measureRefit(m_gpu, quantizer, rows, errors);
    }

    void score(Rows logits, int lanes, const int32_t* targets, TokenScore* scores) override {
        cuda::score(m_gpu, logits, lanes, targets, scores, m_scratch);
    }

    void tallyValues(const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies) override {
        cuda::tallyValues(m_gpu, tokens, heads, binning, tallies);
    }

    void tallyCodes(const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                    CodeTally* tallies) override {
        cuda::tallyCodes(m_gpu, cache, originals, binning, tallies);
    }

    void sumErrors(Rows reference, Rows other, int groups, ErrorSums* sums) override {
        cuda::sumErrors(m_gpu, reference, other, groups, sums);
    }

    void readThrough(const std::byte* data, size_t bytes) override { cuda::readThrough(m_gpu, data, bytes); }
    void beginSection() override { m_timer.begin(); }
    void endSection() override { m_timer.end(); }
    Timeline takeTimeline() override { return m_timer.take(m_gpu); }
    std::function<void()> recordGraph(const std::function<void()>& work) override { return m_graphs.record(work); }

    DeviceState state() override {
        if (!m_clocks) m_clocks.emplace();
        return m_clocks->state();
    }

private:
    Gpu m_gpu;
    DeviceInfo m_info;
    WeightUploader m_uploader;
    Multiplier m_multiplier;
    CudaLayerKernels m_layerKernels{m_gpu};
    Scratch m_scratch;
    KernelTimer m_timer;
    GraphRecorder m_graphs;
    std::optional<ClockMonitor> m_clocks;  // slow to start, so only once it is asked
};

}  // namespace
}  // namespace kvscope::cuda

kvscope::Backend* kvscope::kvscopeOpenCuda() {
    return new cuda::CudaBackend();
}
