#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "kernels/page_layout.h"

// Where a format's loss comes from, and what a search for better formats found.
namespace kvscope {

// A mean in nats and its 95% interval. NaN where the logits were not finite, or too little was scored for an interval.
struct MeasuredKl {
    double mean = NAN;
    double low = NAN;
    double high = NAN;
};

// Parts of one lane's format, each measured alone: in f32, against an f32 cache, on the run's first windows. A later
// one of the same lane replaces it.
struct Attribution {
    int lane = 0;
    int64_t positions = 0;
    MeasuredKl whole{};
    std::array<MeasuredKl, sideCount> sides{};  // with only K, or only V, quantized in every layer
    std::vector<MeasuredKl> layers{};           // with only that layer quantized; 0 if the format skips it

    double layerSum() const {
        double sum = 0;
        for (const MeasuredKl& layer : layers) sum += layer.mean;
        return sum;
    }
    double shareOf(int layer) const { return layers[layer].mean / layerSum(); }
};

// A format as it did on the text that the search did not see.
struct TunedChoice {
    enum class Role : uint8_t { Plan, BestUniform, Budget };

    Role role = Role::Plan;
    std::string name;          // as --format takes it; empty for a plan that only a file can give
    double bytesPerToken = 0;  // the most that a window's cache holds between calls, over its tokens
    double bitsPerValue = 0;   // the same, over the values of K and V
    MeasuredKl kl{};
    MeasuredKl excess{};  // the paired difference to the plan's KL
};

// A later one replaces it. It may also come without a run.
struct Tuning {
    std::string engine;      // empty if all axes were free
    double budgetBytes = 0;  // a token; 0 if the search was for the least memory under the limit
    double klLimit = 0;      // 0 if there was only a budget
    int ctx = 0;
    double referenceBytes = 0;  // a token
    int64_t searchPositions = 0;
    int64_t confirmPositions = 0;
    std::vector<TunedChoice> choices{};  // the plan first
    std::vector<std::string> layers{};   // the plan's format of each layer; empty for one without a cache of its own
    std::string plan{};                  // the text of its PLAN.json
    std::string flags{};                 // what asks the engine for it
    std::vector<std::string> notes{};
    std::string reference{};

    // Whether the plan's interval lies under the limit.
    bool passes() const { return choices.front().kl.high < klLimit; }
};

}  // namespace kvscope
