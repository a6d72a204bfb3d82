#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/records/resampling.h"
#include "engine/records/run_results.h"

// The figures of a run that the table in the window, the table in the terminal and the JSON all show.
namespace kvscope {

// A lane whose KL is under this many times the noise floor is not ranked by KL.
constexpr double noiseMargin = 3;

struct Quality {
    double klMean = 0;
    std::optional<Interval> klInterval;  // 95%; none if too few positions were scored
    double klP99 = 0;
    double top1Agreement = 0;
    double perplexity = 0;
};

enum class Standing : uint8_t {
    Reference,
    Pending,      // no position is scored yet
    WithinNoise,  // its KL is under three times the noise floor, so it is not ranked by KL
    Ranked,
    Failed,  // its logits were not finite
};

struct LaneSummary {
    int lane = 0;
    std::string name;
    Standing standing = Standing::Pending;
    std::optional<Quality> quality;    // none if pending or failed
    std::optional<MemoryUse> memory;   // at its fullest
    std::optional<KernelTime> decode;  // summed over the windows
    int rank = 0;                      // from 1; lanes within the noise share the first; 0 if it has none
    bool tiedWithPrevious = false;     // the paired difference to the lane ranked just above may be zero
};

// Of one lane, over all windows.
int64_t scoredPositions(const RunResults& results);

// One entry for each of a lane's kernels, summed over the windows.
std::vector<KernelTime> kernelTotals(const RunResults& results, int lane);

// In lane order.
std::vector<LaneSummary> summarize(const RunResults& results);

// The reference, then the best lane first; lanes within the noise by size; failed lanes last.
std::vector<LaneSummary> inRankOrder(std::vector<LaneSummary> lanes);

}  // namespace kvscope
