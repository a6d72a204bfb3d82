#pragma once

#include <span>

#include "views/scene.h"

namespace kvscope {

struct KernelKind {
    std::string_view key;  // as in KernelTime
    const char* label;
    const char* about;
    // Prefill is bound by arithmetic, the others by memory.
    const Metric* rate;
    double (*rateOf)(const KernelTime& time);
};

// Decode comes first and is the default.
std::span<const KernelKind> kernelKinds();

Figure kernelTimeFigure(const Scene& scene, const KernelKind& kind);
Figure kernelRateFigure(const Scene& scene, const KernelKind& kind);
Figure kernelWindowsFigure(const Scene& scene, const KernelKind& kind);

// The device, the timer and whose kernels these are.
QString kernelConditions(const RunSnapshot& run);

}  // namespace kvscope
