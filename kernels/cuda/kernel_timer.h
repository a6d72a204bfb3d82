#pragma once

#include <chrono>
#include <unordered_map>

#include "kernels/cuda/gpu.h"

namespace kvscope::cuda {

// Sums the durations that CUPTI's activity records give for the kernels launched in each section. CUPTI serves the
// whole process, so only one timer may have sections outstanding. It records from the first section until take().
class KernelTimer {
public:
    KernelTimer() = default;
    KernelTimer(const KernelTimer&) = delete;
    KernelTimer& operator=(const KernelTimer&) = delete;
    ~KernelTimer();

    void begin();
    void end() const;
    // It has no kernels, and all sections are NaN, if records were dropped or another profiler holds CUPTI.
    Timeline take(const Gpu& gpu);

private:
    size_t m_sections = 0;
    bool m_recording = false;
    std::chrono::steady_clock::time_point m_opened = std::chrono::steady_clock::now();
    uint64_t m_origin = 0;  // that moment on CUPTI's clock
    std::unordered_map<std::string, std::string> m_shortNames;
};

}  // namespace kvscope::cuda
