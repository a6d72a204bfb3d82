#include "engine/jobs/bench_timer.h"

#include <algorithm>

#include "engine/jobs/kernel_profile.h"

namespace kvscope {
namespace {

constexpr int samplesPerRound = 5;
constexpr size_t mostSamples = 40;
constexpr double secondsPerMeasurement = 0.25;
constexpr size_t evictionFactor = 4;

double quartile(std::vector<double> values, size_t which) {
    std::ranges::sort(values);
    return values[values.size() * which / 4];
}

}  // namespace

ColdTimer::ColdTimer(Backend& backend, size_t largestRead)
    : m_backend(backend),
      m_evictionBytes(evictionBytes(backend)),
      m_largestRead(largestRead),
      m_memory(backend.allocate(m_evictionBytes + largestRead)) {
    // Untouched pages of a CPU all map to one page of zeros, which would be read from the cache.
    const std::vector<std::byte> filler(size_t{16} << 20, std::byte{0x5a});
    const size_t bytes = m_evictionBytes + largestRead;
    for (size_t at = 0; at < bytes; at += filler.size()) {
        backend.upload(m_memory.get() + at, filler.data(), std::min(filler.size(), bytes - at));
    }
}

size_t ColdTimer::evictionBytes(const Backend& backend) {
    return roundUp<size_t>(evictionFactor * backend.info().cacheBytes, 1 << 20);
}

void ColdTimer::measure(const TimedCall& call, BenchRow& row) {
    CacheObserver unobserved;
    CostCounter cost;
    call.prepare();
    call.run(warmingLayer, unobserved);
    call.run(timedLayer, cost);
    row.bytes = cost.total.bytes;
    row.operations = cost.total.operations;
    const size_t ceilingBytes = std::min(static_cast<size_t>(row.bytes), m_largestRead) / chunkBytes * chunkBytes;
    const auto readCeiling = [&](int layer) {
        if (layer == timedLayer) return m_backend.readThrough(m_memory.get() + m_evictionBytes, ceilingBytes);
        m_backend.readThrough(m_memory.get(), std::min(ceilingBytes, m_evictionBytes));
    };
    std::array<std::vector<double>, 2> microseconds;
    std::map<std::string, std::vector<double>> parts;
    const Stopwatch stopwatch;
    do {
        for (int sample = 0; sample < samplesPerRound; ++sample) {
            call.prepare();
            timeCold([&](int layer) { call.run(layer, unobserved); });
            timeCold(readCeiling);
        }
        const Timeline timeline = m_backend.takeTimeline();
        const size_t earlier = microseconds[0].size();
        size_t turn = 0;
        for (const double nanoseconds : timeline.sectionNanoseconds) {
            if (std::isnan(nanoseconds)) {
                throw std::runtime_error("CUPTI gave no kernel times. Close any other profiler and try again.");
            }
            microseconds[turn++ % 2].push_back(nanoseconds / 1000);
        }
        for (const TimedKernel& kernel : timeline.kernels) {
            if (kernel.section % 2 != 0) continue;
            parts[kernel.name].resize(microseconds[0].size());
            parts[kernel.name][earlier + kernel.section / 2] += kernel.nanoseconds / 1000;
        }
    } while (microseconds[0].size() < mostSamples && stopwatch.seconds() < secondsPerMeasurement);

    row.samples = static_cast<int>(microseconds[0].size());
    row.microseconds = quartile(microseconds[0], 2);
    row.spread = (quartile(microseconds[0], 3) - quartile(microseconds[0], 1)) / row.microseconds;
    row.ceilingMicroseconds = quartile(microseconds[1], 2);
    for (const auto& [name, times] : parts) row.parts[name] = quartile(times, 2);
}

void ColdTimer::timeCold(const std::function<void(int layer)>& call) {
    m_backend.readThrough(m_memory.get(), m_evictionBytes);
    call(warmingLayer);
    m_backend.beginSection();
    call(timedLayer);
    m_backend.endSection();
}

}  // namespace kvscope
