#pragma once

#include "engine/records/run_results.h"

// What a lane's format can hold: magnitudes in a head, and tokens in a budget.
namespace kvscope {

// On the axis of ValueStats::magnitudes. Where scales vary, each group has a range of its own.
struct FormatRange {
    // At the head's median scale. The first is 0 for a format with offsets, whose grid need not meet zero.
    double flushedBelow = 0;
    double clippedAbove = 0;
    // At its smallest and its largest scale: no group holds a value beyond these.
    double lowest = 0;
    double highest = 0;
    bool followsValues = false;  // so a value above `clippedAbove` lies in a group with a larger scale, and is kept
    std::string note;            // a sentence on how to read it
};

// None if that side is not measured yet or stays in the model's type, and for a run saved without levels.
std::optional<FormatRange> formatRange(const RunResults& run, int lane, int layer, int head, Side side);

struct FitAtContext {
    int ctx = 0;
    int64_t sequences = 0;  // whole ones
    int64_t tokens = 0;     // of those
};

// For contexts of 2^7 to 2^20, from the cache's own allocation plan. Empty if the run does not tell the lane's size.
std::vector<FitAtContext> tokensThatFit(const RunResults& run, int lane, double budgetBytes);

}  // namespace kvscope
