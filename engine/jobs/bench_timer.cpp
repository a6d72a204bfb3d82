#include "engine/jobs/bench_timer.h"

#include <algorithm>

#include "engine/jobs/kernel_profile.h"

namespace kvscope {
namespace {

constexpr int samplesPerRound = 5;
constexpr int mostSamples = 40;
constexpr double secondsPerMeasurement = 0.25;
constexpr size_t evictionFactor = 4;
constexpr int mostAttempts = 3;
constexpr int fewestWallSamples = 3;
// A run of calls is as long as a model has layers, unless they are so long that no gap between them matters.
constexpr double mostPairsInARun = 16;
constexpr double microsecondsPerRun = 2000;

}  // namespace

double Samples::quartile(size_t which) const {
    std::vector<double> sorted = m_values;
    std::ranges::sort(sorted);
    return sorted.at(sorted.size() * which / 4);
}

Sections::Taken timeRound(Backend& backend, Sections& sections, const std::function<void()>& round,
                          BenchConditions& conditions) {
    for (int attempt = 0; attempt < mostAttempts; ++attempt) {
        round();
        sections.end();
        const DeviceState state = backend.state();
        Sections::Taken taken = sections.take();
        conditions.add({state.clockMhz,
                        state.clockMhz,
                        state.memoryClockMhz,
                        {state.throttledBy.begin(), state.throttledBy.end()},
                        taken.timeline.droppedRecords});
        if (!taken.timeline.kernels.empty()) return taken;
    }
    throw std::runtime_error("CUPTI gave no kernel times. Close any other profiler and try again.");
}

Samples timeWall(Backend& backend, const std::function<void()>& work, int most) {
    const auto wait = [&] { backend.takeTimeline(); };
    Samples samples;
    wait();
    const Stopwatch all;
    while (samples.count() < most && (samples.count() < fewestWallSamples || all.seconds() < secondsPerMeasurement)) {
        const Stopwatch one;
        work();
        wait();
        samples.add(1e6 * one.seconds());
    }
    return samples;
}

bool hasGraphs(Backend& backend) {
    const Buffer some = backend.allocate(chunkBytes);
    return static_cast<bool>(backend.recordGraph([&] { backend.readThrough(some.get(), chunkBytes); }));
}

std::function<void()> runAsGraph(Backend& backend, const std::function<void()>& work) {
    bool begun = false;
    std::function<void()> graph = backend.recordGraph([&] {
        begun = true;
        work();
    });
    if (graph) graph();
    if (!begun) work();
    return graph;
}

ColdTimer::ColdTimer(Backend& backend, size_t largestRead, Trace* trace)
    : m_backend(backend),
      m_sections(backend, trace),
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

bool ColdTimer::measure(const TimedCall& call, int lane, BenchRow& row) {
    CacheObserver unobserved;
    CostCounter cost;
    call.prepare();
    call.run(warmingLayer, unobserved);
    call.run(timedLayer, cost);
    row.bytes = cost.total.bytes;
    row.operations = cost.total.operations;
    if (row.graph) {
        std::array<std::function<void()>, benchLayers> graphs;
        call.prepare();
        for (const int layer : {warmingLayer, timedLayer}) {
            graphs[layer] = runAsGraph(m_backend, [&] { call.run(layer, unobserved); });
        }
        if (!graphs[warmingLayer] || !graphs[timedLayer]) return false;
        measureKernels({[] {}, [&](int layer, CacheObserver&) { graphs[layer](); }}, lane, row);
    } else {
        measureKernels(call, lane, row);
    }
    return measureWall(call, row);
}

// The call and its ceiling take turns, so that both meet the same conditions.
void ColdTimer::measureKernels(const TimedCall& call, int lane, BenchRow& row) {
    const size_t ceilingBytes = std::min(static_cast<size_t>(row.bytes), m_largestRead) / chunkBytes * chunkBytes;
    const auto readCeiling = [&](int layer) {
        if (layer == timedLayer) return m_backend.readThrough(m_memory.get() + m_evictionBytes, ceilingBytes);
        m_backend.readThrough(m_memory.get(), std::min(ceilingBytes, m_evictionBytes));
    };
    const auto round = [&] {
        CacheObserver unobserved;
        for (int sample = 0; sample < samplesPerRound; ++sample) {
            call.prepare();
            timeCold({lane, timedLayer, row.kernel + (row.graph ? " in a graph" : ""), row.batch, row.ctx},
                     [&](int layer) { call.run(layer, unobserved); });
            timeCold({.phase = "ceiling"}, readCeiling);
        }
    };
    Samples calls;
    Samples ceilings;
    std::map<std::string, Samples> parts;
    const Stopwatch stopwatch;
    do {
        const Timeline timeline = timeRound(m_backend, m_sections, round, row.conditions).timeline;
        std::map<std::pair<std::string, int>, double> byNameAndSection;
        for (const TimedKernel& kernel : timeline.kernels) {
            if (kernel.section % 2 == 0 && !kernel.name.empty())
                byNameAndSection[{kernel.name, kernel.section}] += kernel.nanoseconds;
        }
        for (const auto& [key, nanoseconds] : byNameAndSection) parts[key.first].add(nanoseconds / 1000);
        size_t turn = 0;
        for (const double nanoseconds : timeline.sectionNanoseconds) {
            if (std::isnan(nanoseconds)) throw std::runtime_error("CUPTI gave no time for a kernel. Try again.");
            (turn++ % 2 == 0 ? calls : ceilings).add(nanoseconds / 1000);
        }
    } while (calls.count() < mostSamples && stopwatch.seconds() < secondsPerMeasurement);

    row.samples = calls.count();
    row.microseconds = calls.median();
    row.spread = calls.spread();
    row.ceilingMicroseconds = ceilings.median();
    for (const auto& [name, times] : parts) row.parts[name] = times.median();
}

bool ColdTimer::measureWall(const TimedCall& call, BenchRow& row) {
    const auto pairs = static_cast<int>(std::clamp(microsecondsPerRun / row.microseconds, 1.0, mostPairsInARun));
    std::function<void()> run = [&] {
        CacheObserver unobserved;
        for (int pair = 0; pair < pairs; ++pair) {
            call.prepare();
            for (const int layer : {warmingLayer, timedLayer}) call.run(layer, unobserved);
        }
    };
    if (row.graph) run = runAsGraph(m_backend, run);
    if (!run) return false;
    const Samples samples = timeWall(m_backend, run, samplesPerRound);
    row.wallMicroseconds = samples.median() / (pairs * benchLayers);
    row.wallSpread = samples.spread();
    return true;
}

void ColdTimer::timeCold(const WorkLabel& label, const std::function<void(int layer)>& call) {
    m_backend.readThrough(m_memory.get(), m_evictionBytes);
    call(warmingLayer);
    m_sections.begin(label);
    call(timedLayer);
    m_sections.end();
}

}  // namespace kvscope
