#pragma once

#include "engine/records/summary.h"

// Which format to use. `lanes` is what summarize() gave for the run. A lane with other weights than the reference is
// graded, but never chosen.
namespace kvscope {

enum class Grade : uint8_t {
    None,       // the reference, or a lane that has quantized nothing
    Passes,     // its 95% interval lies under the limit
    Undecided,  // the interval includes the limit, or there is none yet
    Fails,      // it lies over the limit, or the logits were not finite
};

Grade gradeOf(const LaneSummary& lane, double klLimit = defaultKlLimit);
// "passes", "undecided" or "fails"; empty for None.
std::string_view gradeName(Grade grade);

struct Recommendation {
    enum class Kind : uint8_t { NothingToJudge, Use, NotEnoughTokens, NonePasses };

    Kind kind = Kind::NothingToJudge;
    int lane = -1;  // with Use, the smallest that passes
    double klLimit = defaultKlLimit;
    std::string headline;           // such as "Use q8_0"
    std::string reason;             // a few sentences, which name the limit
    std::vector<int> contenders{};  // the undecided lanes that more text could make the choice
};

Recommendation recommend(const RunResults& results, std::span<const LaneSummary> lanes,
                         double klLimit = defaultKlLimit);

enum class LaneCost : uint8_t { Memory, DecodeTime };

// Held bytes a token, or microseconds a decoding call; NaN if it was not measured.
double costOf(const LaneSummary& lane, LaneCost cost);
// The lanes that no other beats in both cost and mean KL, the cheapest first. The reference counts with a KL of 0.
std::vector<int> paretoFront(std::span<const LaneSummary> lanes, LaneCost cost);

}  // namespace kvscope
