#pragma once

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
    // Nanoseconds by section; all NaN if records were dropped or another profiler holds CUPTI.
    std::vector<double> take(const Gpu& gpu);

private:
    size_t m_sections = 0;
    bool m_recording = false;
};

}  // namespace kvscope::cuda
