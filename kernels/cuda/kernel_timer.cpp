#include "kernels/cuda/kernel_timer.h"

#include <cupti_activity.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "kernels/cuda/kernel_names.h"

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

struct Launched {
    uint32_t launch = 0;  // the correlation id, which all kernels of a graph share with its launch
    std::string mangledName;
    uint64_t start = 0;
    uint64_t end = 0;
};

struct Activity {
    std::unordered_map<uint32_t, uint64_t> sections;  // by launch
    std::vector<Launched> kernels;
    size_t dropped = 0;
    bool whole = true;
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
            activity.kernels.push_back(
                {kernel->correlationId, kernel->name == nullptr ? "" : kernel->name, kernel->start, kernel->end});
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
    inbox().activity.dropped = dropped;
    inbox().activity.whole = whole;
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
    if (uint64_t now = 0; m_recording && m_origin == 0 && cuptiGetTimestamp(&now) == CUPTI_SUCCESS) {
        m_origin = now - std::chrono::nanoseconds(std::chrono::steady_clock::now() - m_opened).count();
    }
    if (m_recording) cuptiActivityPushExternalCorrelationId(sectionKind, m_sections);
    ++m_sections;
}

void KernelTimer::end() const {
    if (m_recording) cuptiActivityPopExternalCorrelationId(sectionKind, nullptr);
}

Timeline KernelTimer::take(const Gpu& gpu) {
    check(cudaStreamSynchronize(gpu.stream()));
    Timeline timeline;
    std::vector<double>& times = timeline.sectionNanoseconds;
    times.assign(std::exchange(m_sections, 0), NAN);
    if (!std::exchange(m_recording, false)) return timeline;
    Activity activity = stopRecording();
    timeline.droppedRecords = activity.dropped;
    if (!activity.whole) return timeline;

    std::ranges::stable_sort(activity.kernels, {}, &Launched::start);
    std::vector<bool> seen(times.size());
    for (const Launched& kernel : activity.kernels) {
        const bool timed = kernel.start != 0 && kernel.end >= kernel.start;
        const double nanoseconds = timed ? static_cast<double>(kernel.end - kernel.start) : NAN;
        int section = TimedKernel::noSection;
        if (const auto found = activity.sections.find(kernel.launch); found != activity.sections.end()) {
            section = static_cast<int>(found->second);
            times.at(section) = nanoseconds + (seen.at(section) ? times[section] : 0);
            seen[section] = true;
        }
        if (!timed) continue;
        std::string& name = m_shortNames[kernel.mangledName];
        if (name.empty()) name = shortName(kernel.mangledName);
        const auto sinceOpened = static_cast<int64_t>(kernel.start - m_origin);
        timeline.kernels.push_back({name, section, static_cast<double>(sinceOpened), nanoseconds});
    }
    return timeline;
}

}  // namespace kvscope::cuda
