#include "kernels/cpu/cpu_backend.h"

#include <hwy/targets.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <utility>

#include "kernels/cpu/cache_kernels.h"
#include "kernels/cpu/cpu_layer_kernels.h"
#include "kernels/cpu/decode_attention.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cpu/map_kernels.h"
#include "kernels/cpu/measure_kernels.h"
#include "kernels/cpu/prefill_attention.h"
#include "kernels/cpu/projector.h"
#include "kernels/cpu/regroup_kernel.h"
#include "kernels/cpu/row_kernels.h"
#include "kernels/cpu/score_kernel.h"
#include "kernels/cpu/tally_kernels.h"

namespace kvscope {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int preferredRows = 1536;
constexpr size_t usualCacheBytes = size_t{32} << 20;
// With fewer queries to a KV head, most lanes of a panel would idle.
constexpr int fewestPanelQueries = 16;

std::string processorName() {
    std::ifstream file("/proc/cpuinfo");
    for (std::string line; std::getline(file, line);) {
        const size_t colon = line.find(": ");
        if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
    }
    return "CPU";
}

DeviceInfo describe(int threads) {
    const long cacheBytes = std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), sysconf(_SC_LEVEL3_CACHE_SIZE));
    return {.name = processorName() + ", " + std::to_string(threads) + (threads == 1 ? " thread" : " threads"),
            .timer = "steady_clock",
            .hasBf16 = cpu::hasBf16Instructions(),
            .copiesWeights = false,
            .cacheBytes = cacheBytes > 0 ? static_cast<size_t>(cacheBytes) : usualCacheBytes,
            .preferredRows = preferredRows};
}

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(int threads) : m_workers(threads), m_projector(m_workers), m_info(describe(m_workers.count())) {
        // Otherwise the first kernel that runs would choose, on all threads at once.
        hwy::GetChosenTarget().Update(hwy::SupportedTargets());
    }

    const DeviceInfo& info() const override { return m_info; }
    size_t freeBytes() const override { return cpu::availableBytes(); }

    Buffer allocate(size_t bytes) override { return cpu::allocateZeroed(bytes); }
    void upload(void* to, const void* hostFrom, size_t bytes) override { copy(to, hostFrom, bytes); }
    void download(void* hostTo, const void* from, size_t bytes) override { copy(hostTo, from, bytes); }
    void copy(void* to, const void* from, size_t bytes) override { memcpy(to, from, bytes); }

    std::unique_ptr<Matrix> loadMatrix(std::span<const HostMatrix> hostParts,
                                       std::span<const float> hostBias) override {
        return std::make_unique<cpu::MappedMatrix>(hostParts, hostBias);
    }

    void embed(const Matrix& table, const int32_t* tokens, Rows out) override { m_projector.embed(table, tokens, out); }

    void rmsNorm(Rows in, const float* weight, float epsilon, Rows out) override {
        cpu::rmsNorm(m_workers, in, weight, epsilon, out);
    }

    void project(Rows in, const Linear& linear, Rows out) override {
        m_projector.project(cpu::Projection::Plain, in, linear, out);
    }

    void projectAndAdd(Rows in, const Linear& linear, Rows residual) override {
        m_projector.project(cpu::Projection::Added, in, linear, residual);
    }

    void projectGated(Rows in, const Linear& linear, Rows out) override {
        m_projector.project(cpu::Projection::Gated, in, linear, out);
    }

    void rotate(const RotateCall& call) override { cpu::rotate(m_workers, call); }
    LayerKernels& layerKernels() override { return m_layerKernels; }
    void store(const CacheView& cache, const TokenRows& tokens) override { cpu::store(m_workers, cache, tokens); }
    void gather(const CacheView& cache, const TokenRows& tokens) override { cpu::gather(m_workers, cache, tokens); }

    void attend(const AttentionCall& call) override {
        const int rows = call.queries.count / call.sequences;
        if (rows > 1 && rows * (call.queryHeads / call.cache.layout.heads) >= fewestPanelQueries) {
            cpu::attendInPanels(m_workers, call, m_info.hasBf16 && call.queries.type == Scalar::Bf16);
        } else if (rows > 0) {
            cpu::attendRowByRow(m_workers, call);
        }
    }

    void blend(const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out) override {
        cpu::blend(m_workers, sum, added, queryHeads, out);
    }

    void addSinks(const SinkCall& call) override { cpu::addSinks(m_workers, call); }

    void turn(const TurnCall& call) override { cpu::turn(m_workers, call); }

    void regroup(const Regrouping& regrouping, Rows original, Rows stored, bool restores) override {
        cpu::regroup(m_workers, regrouping, original, stored, restores);
    }

    void findPeaks(Rows rows, int heads, float* peaks) override { cpu::findPeaks(m_workers, rows, heads, peaks); }
    void averageColumns(Rows rows, float* means) override { cpu::averageColumns(rows, means); }

    void measureRefit(const Quantizer& quantizer, Rows rows, double* errors) override {
        cpu::measureRefit(m_workers, quantizer, rows, errors);
    }

    void score(Rows logits, int lanes, const int32_t* targets, TokenScore* scores) override {
        cpu::score(m_workers, logits, lanes, targets, scores);
    }

    void tallyValues(const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies) override {
        cpu::tallyValues(m_workers, tokens, heads, binning, tallies);
    }

    void tallyCodes(const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                    CodeTally* tallies) override {
        cpu::tallyCodes(m_workers, cache, originals, binning, tallies);
    }

    void sumErrors(Rows reference, Rows other, int groups, ErrorSums* sums) override {
        cpu::sumErrors(m_workers, reference, other, groups, sums);
    }

    void readThrough(const std::byte* data, size_t bytes) override { cpu::readThrough(m_workers, data, bytes); }
    void beginSection() override { m_sectionStart = Clock::now(); }

    void endSection() override {
        const auto since = [](Clock::time_point start, Clock::time_point end) {
            return std::chrono::duration<double, std::nano>(end - start).count();
        };
        const double nanoseconds = since(m_sectionStart, Clock::now());
        m_timeline.kernels.push_back(
            {"", static_cast<int>(m_timeline.sectionNanoseconds.size()), since(m_opened, m_sectionStart), nanoseconds});
        m_timeline.sectionNanoseconds.push_back(nanoseconds);
    }

    Timeline takeTimeline() override { return std::exchange(m_timeline, {}); }
    DeviceState state() override { return {}; }
    std::function<void()> recordGraph(const std::function<void()>& /*work*/) override { return {}; }

private:
    cpu::Workers m_workers;
    cpu::Projector m_projector;
    cpu::CpuLayerKernels m_layerKernels{m_workers};
    DeviceInfo m_info;
    Clock::time_point m_sectionStart;
    Clock::time_point m_opened = Clock::now();
    Timeline m_timeline;
};

}  // namespace

std::unique_ptr<Backend> openCpuBackend(int threads) {
    return std::make_unique<CpuBackend>(threads);
}

}  // namespace kvscope
