#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "engine/records/audit_record.h"
#include "engine/records/diagnosis_records.h"
#include "engine/records/input_records.h"
#include "engine/records/shard.h"
#include "engine/records/shared_list.h"
#include "engine/records/trace.h"
#include "engine/records/tuning_records.h"
#include "kernels/tallies.h"

// What a comparison reports while it runs. The live window, the saved run and the reports all read this one stream.
// Lane 0 is the reference. Statistics are increments: records of the same lane and layer add up.
namespace kvscope {

// A layer without a cache of its own has no KV heads, and a recurrent one has no query heads either.
struct LayerInfo {
    int queryHeads = 0;
    int kvHeads = 0;
    int headDim = 0;
    int window = 0;
    int kvSource = -1;  // the earlier layer whose cache it reads, if any
    bool isLatent = false;

    bool ownsCache() const { return kvHeads > 0; }
    bool isRecurrent() const { return queryHeads == 0; }
    bool operator==(const LayerInfo&) const = default;
};

struct SideInfo {
    int codeBits = 0;
    bool scaled = false;   // false for a plain cast, which has no scales to show
    bool skipped = false;  // the format leaves it in the model's type
    // Magnitudes at scale 1: the least above zero, and the greatest. Both are 0 where they are not known.
    float smallestLevel = 0;
    float largestLevel = 0;
    bool followsValues = false;  // each group's scale is chosen from that group's values
    bool shifted = false;        // its levels start at each group's offset, or at the channels' means
    bool rotated = false;
    bool perChannel = false;  // no two channels of a head share a scale
    SharedScale sharedScale = SharedScale::None;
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
    // Entry i is what one sequence of 2^i tokens needs between calls.
    std::vector<int64_t> sequenceBytes{};
    int mends = -1;        // the lane whose fault it was added to mend, if any
    bool expands = false;  // its format asks for the cache to be dequantized before attention
    // By layer, and empty in older runs.
    std::vector<float> tokenBytes{};   // in a full page
    std::vector<float> queryRanges{};  // the largest Q that a fixed scale holds; 0 if there is no such limit
    std::vector<ScaleGap> scaleGaps{};
    std::string weights{};  // how it rounds them; empty if it runs them as stored

    const SideInfos& sidesIn(int layer) const { return layers.empty() ? sides : layers[layer]; }
    bool skips(int layer) const { return sidesIn(layer)[Keys].skipped && sidesIn(layer)[Values].skipped; }
};

// What the user asked for, so that a worker can take the run up again. It is in no report. A path is absolute, with "~"
// for the home folder.
struct RunOrigin {
    std::string model;
    std::vector<std::string> lanes;
    std::string device;
    std::string compute;
    int threads = 0;
    // For resuming. With neither path, the built-in text.
    std::string textPath{};
    std::string tokensPath{};
    int chunk = 0;
    std::string textHash{};  // of all windows' tokens; empty if the run cannot be resumed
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
    RunOrigin origin{};
    int trainedPositions = 0;
    int64_t weightBytes = 0;
    int64_t deviceBytes = 0;  // free before the model loaded
    bool recording = false;   // it ships with KVScope, and says nothing of the machine that shows it
    std::string modelHash{};  // docs/reports.md says what it covers; of a dump, its tensors
    DumpSource dump{};
    bool standInQueries = false;  // the dump has no Q, so attention errors are those of seeded random queries
    Shard shard{};
    std::string textOfAllShards{};  // a hash of all their tokens; empty in a whole run

    bool isDump() const { return !dump.paths.empty(); }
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
    SharedList<Fold> tokenPeaks;  // by position bin
};

struct LayerValues {
    int layer = 0;
    std::vector<std::array<ValueStats, sideCount>> heads;
    int endWindow = 0;  // they reach up to the start of that window; 0 if they end inside the run's first
};

struct SideStats {
    // From the lane's own cache.
    uint64_t values = 0;
    uint64_t saturated = 0;
    uint64_t flushed = 0;
    uint64_t nonFinite = 0;
    std::array<uint32_t, 8> codesUsed{};  // a bit for each code; all clear above 8 bits
    Histogram scales;                     // of their magnitudes; empty for a plain cast
    SharedList<Fold> scalesByPosition;    // by position bin; empty for a plain cast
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
    int endWindow = 0;  // as in LayerValues
};

// One entry a position. Both floats are NaN where the lane's logits were not finite.
struct LaneScores {
    std::vector<float> kl;
    std::vector<float> targetLogProbability;
    std::vector<uint8_t> agrees;  // whether its likeliest token is the reference's
    // candidateCount entries a position; they give the text away, so a run saved without text has none.
    SharedList<int32_t> candidates;
    SharedList<float> candidateLogProbabilities;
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

// The bytes of tokens that have not been named before. A token may hold part of a character. It gives the text away.
struct TokenTexts {
    static constexpr size_t mostTokens = 1 << 14;

    std::vector<int32_t> tokens;
    std::vector<std::string> texts;
};

enum class PageState : uint8_t { Free, Used, Shared, Residual };

// Neighbouring pages in one state.
struct PageRun {
    PageState state = PageState::Free;
    int pages = 0;
};

// Both pools in the order of their addresses. Empty if it would take more than `mostRuns`, and in older runs.
struct PageMap {
    static constexpr size_t mostRuns = 1 << 12;

    std::vector<PageRun> codes;
    std::vector<PageRun> residual;  // the pool of unquantized tokens, whose pages in use are Residual or Shared
    int64_t codePageBytes = 0;      // over all layers
    int64_t residualPageBytes = 0;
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
    PageMap pages{};
    int64_t stateBytes = 0;  // beside the pool: of recurrent layers
    int64_t expiredBytes =
        0;  // among the codes, scales and padding: of tokens that their layer's window has left behind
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

// What took a run's kernel times. As a record, it comes only if that is not the run's own device.
struct KernelSource {
    std::string device;
    std::string timer;
    std::string compute;
    std::string note;  // how the times came about, if they are not those of the run's own work
};

// The kernels of a window's last step, then one decoding call for each lane and layer. A later one replaces it.
struct KernelTimeline {
    static constexpr size_t mostEvents = 20'000;

    int window = 0;
    int firstPosition = 0;  // of the step
    int tokens = 0;
    // By their start, from 0. Phases are "model", "store", "prefill", "decode" and "statistics".
    std::vector<TraceEvent> events;
    int64_t omittedEvents = 0;
};

// One decoding call of one layer, on seeded data that is in none of the device's caches.
struct SweepPoint {
    int lane = 0;
    int batch = 0;
    int ctx = 0;
    double microseconds = 0;
    double bytes = 0;
    double ceilingMicroseconds = 0;  // 0 if not measured
};

// A later one replaces it.
struct DecodeSweep {
    KernelSource source;
    std::vector<SweepPoint> points;  // by batch, then context, then lane
    std::vector<std::string> notes;
};

enum class TokenStorage : uint8_t {
    Coded,
    Raw,       // attention reads it unquantized, so it has no code
    Restored,  // it was a code and has been dequantized, so it has the error and no code
};

// The tokens of a HeadTensor, unless the window ends first. Stretches start at multiples of it.
constexpr int stretchTokens = 128;

// The reference's K or V of one head, and what a lane's format makes of them by the window's end: the data behind the
// local errors. It gives the text away. Lists are [token][channel].
struct HeadTensor {
    int lane = 0;
    int layer = 0;
    int head = 0;
    Side side = Keys;
    int window = 0;
    int firstPosition = 0;
    std::vector<TokenStorage> storage;  // [token]
    std::vector<float> originals;
    std::vector<float> dequantized;
    // What is stored in each place, which reads as level * scale + offset. See `direct`.
    std::vector<uint32_t> codes;
    std::vector<float> levels;
    std::vector<float> scales;   // empty for a plain cast
    std::vector<float> offsets;  // empty if the format has none
    // False if the format rotates or centres first: a code then stands for a value of the turned row.
    bool direct = true;
    std::string meaning;  // a sentence or two on what shares a scale and what a code stands for
    bool worst = false;   // it is one of its format's worst heads, which a run keeps however many others are fetched

    int tokens() const { return static_cast<int>(storage.size()); }
    int channels() const { return static_cast<int>(originals.size() / storage.size()); }
};

struct LaneReply {
    std::vector<int32_t> tokens;
    std::vector<std::string> pieces;  // [token], valid UTF-8: a character belongs to the token that completes it
    int retired = -1;                 // keeps the place of a field that older runs hold
    std::string ending;               // why it ends, in a few words
    int codedTokens = 0;              // of the prompt and the reply; 0 if the format has quantized nothing yet
    PageMap pages;                    // at its last step, when it shares the prompt with the prefix cache
};

// Greedy continuations of one prompt. It gives the user's text away.
struct PromptReplies {
    std::string prompt;
    int promptTokens = 0;
    std::string device;
    std::vector<LaneReply> lanes;
};

struct FoundDevice {
    std::string option;  // "cpu" or "cuda"
    std::string name;    // empty if it cannot be used
    std::string problem;
    int64_t freeBytes = 0;
    bool hasBf16 = false;
};

// Not part of a run.
struct DeviceList {
    std::vector<FoundDevice> devices;
};

struct MemoryNeed {
    std::string purpose;  // such as "the caches"
    double bytes = 0;
};

// What a comparison would take. Not part of a run.
struct RunEstimate {
    std::string device;
    int ctx = 0;
    int windows = 0;
    std::vector<MemoryNeed> needs;
    double neededBytes = 0;  // their sum
    double freeBytes = 0;
    double downloadBytes = 0;  // about that much, if the weights are not here yet
    double seconds = 0;        // an estimate, without download and loading; 0 if the run does not fit
    std::string basis;         // a sentence on how it was estimated
};

struct NoiseFloor {
    double kl = 0;  // NaN if either pass gave logits that are not finite
    int positions = 0;
};

// Joins the notes of the run's start, once.
struct RunNote {
    std::string text;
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
                            NoiseFloor, RunEnd, TokenTexts, HeadTensor, PromptReplies, KernelSource, KernelTimeline,
                            DecodeSweep, DeviceList, RunEstimate, EngineCheck, Recall, Attribution, Tuning, ScaleAudit,
                            LayerClues, VerdictCriteria, RunNote>;

}  // namespace kvscope
