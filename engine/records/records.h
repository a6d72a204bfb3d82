#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernels/tallies.h"

// What a comparison reports while it runs. The live window, the saved run and the reports all read this one stream.
// Lane 0 is the reference. Statistics are increments: records of the same lane and layer add up.
namespace kvscope {

struct LayerInfo {
    int queryHeads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int window = 0;
};

struct SideInfo {
    int codeBits = 0;
    bool scaled = false;   // false for a plain cast, which has no scales to show
    bool skipped = false;  // the format leaves it in the model's type
};

using SideInfos = std::array<SideInfo, sideCount>;

struct LaneInfo {
    std::string name;
    SideInfos sides;                  // of the layers that are not skipped; codeBits is 0 if theirs differ
    double bitsPerValue = 0;          // codes and scales, over K and V
    std::vector<SideInfos> layers{};  // empty if all are alike
    std::string about{};              // of a preset, in one line
    std::string flag{};               // what asks for it in its engine
    int pageTokens = 0;               // 0 for the run's
    bool unpaged = false;             // its one page takes a whole window
    int residualTokens = 0;           // the most that it keeps unquantized between calls

    const SideInfos& sidesIn(int layer) const { return layers.empty() ? sides : layers[layer]; }
    bool skips(int layer) const { return sidesIn(layer)[Keys].skipped && sidesIn(layer)[Values].skipped; }
};

// Comes once, after the input has been checked and before all records but Progress.
struct RunStart {
    std::string version;
    std::string model;  // the hub name, or the folder's last component
    std::string family;
    std::string text;  // the file's name without its folder, or "built-in text"
    std::vector<LayerInfo> layers;
    std::vector<LaneInfo> lanes;
    int ctx = 0;
    int windows = 0;
    int pageTokens = 0;
    int positionsPerBin = 0;   // of the folded series
    int attentionSamples = 0;  // scored positions of each window on which the attention error is measured
    std::string device;
    std::string compute;             // "bf16" or "f32"
    std::string timer;               // "cupti" or "steady_clock"
    std::vector<std::string> notes;  // for the user, such as why no GPU was used
};

// Not kept in a saved run.
struct Progress {
    std::string activity;
    double fraction = 0;
    double secondsLeft = -1;  // an estimate; negative while there is none
};

// counts[i] is bin firstBin + i of the log scale in kernels/tallies.h.
struct Histogram {
    int firstBin = 0;
    std::vector<uint64_t> counts;
};

// K or V of one head as the reference computed them.
struct ValueStats {
    Histogram magnitudes;
    std::vector<float> channelPeaks;
    std::vector<Fold> tokenPeaks;  // by position bin
};

struct LayerValues {
    int layer = 0;
    std::vector<std::array<ValueStats, sideCount>> heads;
};

struct SideStats {
    // From the lane's own cache.
    uint64_t values = 0;
    uint64_t saturated = 0;
    uint64_t flushed = 0;
    uint64_t nonFinite = 0;
    std::array<uint32_t, 8> codesUsed{};  // a bit for each code; all clear above 8 bits
    Histogram scales;                     // of their magnitudes; empty for a plain cast
    std::vector<Fold> scalesByPosition;   // by position bin; empty for a plain cast
    // Local: the reference's K or V passed through this format.
    ErrorSums error;
};

struct HeadStats {
    std::array<SideStats, sideCount> sides;
    ErrorSums attentionError;  // local: the reference's queries over those K and V
};

// The reference's errors are empty sums.
struct LayerStats {
    int lane = 0;
    int layer = 0;
    std::vector<HeadStats> heads;
};

// One entry a position. Both floats are NaN where the lane's logits were not finite.
struct LaneScores {
    std::vector<float> kl;
    std::vector<float> targetLogProbability;
    std::vector<uint8_t> agrees;  // whether its likeliest token is the reference's
    // candidateCount entries a position; they give the text away, so a run saved without text has none.
    std::vector<int32_t> candidates;
    std::vector<float> candidateLogProbabilities;
};

// Consecutive scored positions of one window, in order.
struct Scores {
    int window = 0;
    int firstPosition = 0;
    std::vector<LaneScores> lanes;
};

// The user's text, left out of a run saved without it.
struct WindowTokens {
    int window = 0;
    std::vector<int32_t> tokens;
};

// A lane's cache at one moment.
struct MemoryUse {
    int lane = 0;
    int64_t tokens = 0;
    int64_t codeBytes = 0;
    int64_t scaleBytes = 0;
    int64_t paddingBytes = 0;
    int64_t unfilledBytes = 0;  // the empty slots of pages in use
    int64_t freeBytes = 0;      // pages not in use
    double bytesPerToken = 0;   // of a full page, over all layers
    int64_t residualBytes = 0;  // beside the pool: pages of the tokens that the format keeps unquantized
};

// Sums over some calls of one kernel in one window. Not sent if the timer gave no time.
struct KernelTime {
    int lane = 0;
    int window = 0;
    // "store"; "prefill", attention for many tokens; "decode", attention for one token over the window's full cache.
    std::string kernel;
    int64_t calls = 0;
    double nanoseconds = 0;
    double bytes = 0;               // the least that the calls must move
    double operations = 0;          // floating-point operations of attention; 0 for store
    double ceilingNanoseconds = 0;  // measured for only reading the same bytes; 0 if not measured (all but decode)
};

struct NoiseFloor {
    double kl = 0;  // NaN if either pass gave logits that are not finite
    int positions = 0;
};

enum class Outcome : uint8_t { Finished, Stopped, Failed, Refused };

// The last record, unless the worker died. Refused means bad input, and comes without a RunStart.
struct RunEnd {
    Outcome outcome = Outcome::Finished;
    std::string message;  // the cause, for Failed and Refused
    double seconds = 0;   // since RunStart
};

// A record's place in this list is its kind in a stream: only ever append.
using Record = std::variant<RunStart, Progress, LayerValues, LayerStats, Scores, WindowTokens, MemoryUse, KernelTime,
                            NoiseFloor, RunEnd>;

}  // namespace kvscope
