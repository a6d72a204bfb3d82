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
enum class TimelinePart : uint8_t { Layer, Decoding, All };

// A row for each lane and one for the rest, with a block for each kernel.
Figure timelineFigure(const Scene& scene, TimelinePart part);
// A panel for each batch: decoding speed against the baseline's, by context.
Figure sweepFigure(const Scene& scene);

constexpr auto kernelsCome = "Kernel times come as each window ends.";

}  // namespace kvscope
