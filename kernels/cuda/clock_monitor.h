#pragma once

#include "kernels/timeline.h"

namespace kvscope::cuda {

// Asks NVML, which comes with the driver and not with the toolkit, about the first visible device.
class ClockMonitor {
public:
    ClockMonitor();
    ClockMonitor(const ClockMonitor&) = delete;
    ClockMonitor& operator=(const ClockMonitor&) = delete;
    ~ClockMonitor();

    // Empty without NVML.
    DeviceState state() const;

private:
    // False if the library lacks the function, or if that fails.
    template <typename... Arguments>
    bool call(const char* function, Arguments... arguments) const;

    void* m_library;  // never closed: NVML leaves handlers for the process's exit
    bool m_started = false;
    void* m_device = nullptr;
};

}  // namespace kvscope::cuda
