#include "kernels/cuda/clock_monitor.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>

namespace kvscope::cuda {
namespace {

// NVML's numbers.
constexpr int smClock = 1;
constexpr int memoryClock = 2;

struct Reason {
    unsigned long long bit;
    const char* name;
};

// The lowest bit only says that the device is idle.
constexpr std::array<Reason, 8> reasons{{{0x2, "application clocks"},
                                         {0x4, "power cap"},
                                         {0x8, "hardware slowdown"},
                                         {0x10, "sync boost"},
                                         {0x20, "temperature"},
                                         {0x40, "hardware thermal slowdown"},
                                         {0x80, "power brake"},
                                         {0x100, "display clocks"}}};

}  // namespace

template <typename... Arguments>
bool ClockMonitor::call(const char* function, Arguments... arguments) const {
    void* address = m_library == nullptr ? nullptr : dlsym(m_library, function);
    return address != nullptr && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == 0;
}

// CUDA and NVML may number the devices differently, but agree on the bus.
ClockMonitor::ClockMonitor() : m_library(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)) {
    std::array<char, 32> bus{};
    m_started = call("nvmlInit_v2");
    const bool found = m_started && cudaDeviceGetPCIBusId(bus.data(), bus.size(), 0) == cudaSuccess &&
                       call("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &m_device);
    if (!found) m_device = nullptr;
}

ClockMonitor::~ClockMonitor() {
    if (m_started) call("nvmlShutdown");
}

DeviceState ClockMonitor::state() const {
    if (m_device == nullptr) return {};
    const auto clock = [&](int which) {
        unsigned mhz = 0;
        return call("nvmlDeviceGetClockInfo", m_device, which, &mhz) ? static_cast<int>(mhz) : 0;
    };
    DeviceState state{clock(smClock), clock(memoryClock), {}};
    unsigned long long bits = 0;
    if (!call("nvmlDeviceGetCurrentClocksEventReasons", m_device, &bits) &&
        !call("nvmlDeviceGetCurrentClocksThrottleReasons", m_device, &bits)) {
        state.throttledBy.emplace_back("unknown");
    }
    for (const Reason& reason : reasons) {
        if ((bits & reason.bit) != 0) state.throttledBy.emplace_back(reason.name);
    }
    return state;
}

}  // namespace kvscope::cuda
