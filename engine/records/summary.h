#pragma once

#include <cmath>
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
    Pending,      // nothing that it quantized is scored yet
    WithinNoise,  // its KL is under three times the noise floor, so it is not ranked by KL
    Ranked,
    Unquantized,  // it quantized nothing, so its figures say nothing of the format
    Failed,       // its logits were not finite
};

struct Site {
    int layer = 0;
    int head = 0;
    Side side = Keys;
};

struct LaneSummary {
    int lane = 0;
    std::string name;
    Standing standing = Standing::Pending;
    std::optional<Quality> quality;      // none if pending or failed
    std::optional<MemoryUse> memory;     // at its fullest
    std::optional<KernelTime> decode;    // summed over the windows; none if it quantized nothing
    int rank = 0;                        // from 1; lanes within the noise share the first; 0 if it has none
    bool tiedWithPrevious = false;       // the paired difference to the lane ranked just above may be zero
    double heldPerToken = NAN;           // bytes, at its fullest
    double compression = NAN;            // of those, against the reference's
    HeadStats pooled;                    // the counts and errors of all its heads
    std::optional<Site> firstNonFinite;  // in the lowest layer that has one, since later layers inherit them

    bool hasOtherWeights = false;  // than the reference, so that its KL is not its cache's alone

    bool quantizedNothing() const { return standing == Standing::Unquantized; }
    // Its quality, if that tells something about the format.
    std::optional<Quality> verdict() const { return quantizedNothing() ? std::nullopt : quality; }
};

// Of one lane, over all windows.
int64_t scoredPositions(const RunResults& results);

// One entry for each of a lane's kernels, summed over the windows.
std::vector<KernelTime> kernelTotals(const RunResults& results, int lane);

// Where the reference's K or V has been zero at every position.
std::vector<Site> zeroHeads(const RunResults& results);

// In lane order.
std::vector<LaneSummary> summarize(const RunResults& results);

// Whether any lane holds other than its bytes per token: unquantized tokens, states, or only a sliding window.
bool heldDiffersFromPages(std::span<const LaneSummary> lanes);

// The reference, then the best lane first; lanes within the noise by size; those without a rank last.
std::vector<LaneSummary> inRankOrder(std::vector<LaneSummary> lanes);

}  // namespace kvscope
