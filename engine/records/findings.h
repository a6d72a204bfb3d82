#pragma once

#include "engine/records/summary.h"

namespace kvscope {

// A fault that the statistics show, with its place. What it lacks of a place is unset.
struct Finding {
    // "non_finite", "saturation", "flushing", "key_outliers", "head_error" or "layer_error"
    std::string kind;
    int lane = 0;
    std::optional<Side> side{};
    std::optional<int> layer{};
    std::optional<int> head{};
    std::optional<int> channel{};
    std::optional<int> position{};  // in a window
    std::string text{};             // the place and the evidence, without the format's name
    std::string fix{};
    double attentionError = 0;  // at that place; infinite if it is not finite
};

// Of all lanes, the greatest effect on attention first. `lanes` is what summarize() gave for the run.
std::vector<Finding> findingsOf(const RunResults& results, std::span<const LaneSummary> lanes);

}  // namespace kvscope
