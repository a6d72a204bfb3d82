#include "kernels/cuda/kernel_timer.h"

#include <cupti_activity.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

namespace kvscope::cuda {
namespace {

#if CUDART_VERSION >= 13000
using KernelRecord = CUpti_ActivityKernel10;
#else
using KernelRecord = CUpti_ActivityKernel9;
#endif

constexpr size_t bufferBytes = size_t{1} << 20;
constexpr auto sectionKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0;
// A section's id is recorded only along with the API call that launched the kernel.
constexpr std::array recordedKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                   CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER};

// Both are keyed by the correlation id of the launch.
struct Activity {
    std::unordered_map<uint32_t, uint64_t> sections;
    std::vector<std::pair<uint32_t, double>> nanoseconds;
    bool dropped = false;
};

// CUPTI's own thread fills it, and its callbacks take no argument of ours.
struct Inbox {
    std::mutex mutex;
    Activity activity;
};

Inbox& inbox() {
    static Inbox shared;
    return shared;
}

void CUPTIAPI provideBuffer(uint8_t** buffer, size_t* size, size_t* mostRecords) {
    *buffer = static_cast<uint8_t*>(std::malloc(bufferBytes));
    *size = *buffer == nullptr ? 0 : bufferBytes;
    *mostRecords = 0;
}

void CUPTIAPI readBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t filled) {
    const std::lock_guard lock(inbox().mutex);
    Activity& activity = inbox().activity;
    CUpti_Activity* record = nullptr;
    while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            const auto* kernel = reinterpret_cast<const KernelRecord*>(record);
            const bool timed = kernel->start != 0 && kernel->end >= kernel->start;
            activity.nanoseconds.emplace_back(kernel->correlationId,
                                              timed ? static_cast<double>(kernel->end - kernel->start) : NAN);
        } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
            const auto* link = reinterpret_cast<const CUpti_ActivityExternalCorrelation*>(record);
            activity.sections[link->correlationId] = link->externalId;
        }
    }
    std::free(buffer);
}

Activity stopRecording() {
    size_t dropped = 0;
    const bool whole = cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) == CUPTI_SUCCESS &&
                       cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped == 0;
    for (const auto kind : recordedKinds) cuptiActivityDisable(kind);
    const std::lock_guard lock(inbox().mutex);
    inbox().activity.dropped = !whole;
    return std::exchange(inbox().activity, {});
}

bool startRecording() {
    if (cuptiActivityRegisterCallbacks(provideBuffer, readBuffer) != CUPTI_SUCCESS) return false;
    if (std::ranges::all_of(recordedKinds, [](auto kind) { return cuptiActivityEnable(kind) == CUPTI_SUCCESS; }))
        return true;
    stopRecording();
    return false;
}

}  // namespace

KernelTimer::~KernelTimer() {
    if (m_recording) stopRecording();
}

void KernelTimer::begin() {
    if (m_sections == 0) m_recording = startRecording();
    if (m_recording) cuptiActivityPushExternalCorrelationId(sectionKind, m_sections);
    ++m_sections;
}

void KernelTimer::end() const {
    if (m_recording) cuptiActivityPopExternalCorrelationId(sectionKind, nullptr);
}

std::vector<double> KernelTimer::take(const Gpu& gpu) {
    check(cudaStreamSynchronize(gpu.stream()));
    std::vector<double> times(std::exchange(m_sections, 0), NAN);
    if (!std::exchange(m_recording, false)) return times;
    const Activity activity = stopRecording();
    if (activity.dropped) return times;

    std::vector<bool> seen(times.size());
    for (const auto& [launch, nanoseconds] : activity.nanoseconds) {
        const auto found = activity.sections.find(launch);
        if (found == activity.sections.end()) continue;
        double& time = times.at(found->second);
        time = nanoseconds + (seen[found->second] ? time : 0);
        seen[found->second] = true;
    }
    return times;
}

}  // namespace kvscope::cuda
