#pragma once

#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace kvscope {

// A row whose relative error is not below this has failed its check.
constexpr double benchErrorLimit = 0.005;

// What the device said of itself while it was timed. Clocks are zero if it does not tell them.
struct BenchConditions {
    int lowestClockMhz = 0;
    int highestClockMhz = 0;
    int memoryClockMhz = 0;  // the lowest
    std::set<std::string> throttledBy;
    size_t droppedRecords = 0;  // the samples that they belonged to were taken again

    void add(const BenchConditions& other);
};

// The rest of a row of the kernel "model", whose call is one decoding step of the whole model.
struct ModelStep {
    double attentionMicroseconds = 0;  // both are kernel times, over all layers
    double storeMicroseconds = 0;
    double eagerWallMicroseconds = 0;  // without a graph, even if the row has one
};

struct BenchRow {
    std::string kernel;
    std::string format;
    std::array<int, 3> heads{};  // query heads, KV heads, head size
    int batch = 0;
    int ctx = 0;
    int samples = 0;
    double microseconds = 0;  // the median, over the samples, of the sum of a call's kernels
    double spread = 0;        // their interquartile range, as a share of the median
    double bytes = 0;
    double operations = 0;
    double ceilingMicroseconds = NAN;       // the median time to only read as many bytes
    double relativeError = NAN;             // against the reference, as docs/profiler.md has it
    std::map<std::string, double> parts{};  // median microseconds of a call's kernels, by name
    bool graph = false;
    double wallMicroseconds = NAN;  // of a call among others, with the host's work and the gaps between kernels
    double wallSpread = NAN;
    size_t scratchBytes = 0;
    BenchConditions conditions{};
    std::optional<ModelStep> step{};

    bool passed() const { return relativeError < benchErrorLimit; }
};

struct BenchResults {
    std::string device;
    std::string timer;
    std::string compute;
    int pageTokens = 0;
    std::vector<std::string> notes;
    std::vector<BenchRow> rows;  // of a model, the first is the reference's
    bool ragged = false;
    int window = 0;
    std::string cutShortBy{};  // the message of a stop or a failure

    bool partial() const { return !cutShortBy.empty(); }
    // Unless it is there already.
    void note(const std::string& text);
    BenchConditions conditions() const;
    size_t failedRows() const;
};

// Of a model's row over the reference's at the same batch and context: above 1 is faster.
struct ModelGains {
    double attention = NAN;  // in kernel time
    double model = NAN;      // in wall time
};

ModelGains gainsOf(const BenchResults& results, const BenchRow& row);
double tokensPerSecondOf(const BenchRow& row);

// Where a format's wall time falls to the reference's, and stays there or below at all longer contexts measured.
struct BreakEven {
    std::string format;
    int batch = 0;
    std::optional<int> lastBehind;  // none if it is behind at no measured context
    std::optional<int> firstAhead;  // none if it is behind at the longest
    double interpolatedCtx = NAN;   // linearly, if there are both
};

// A loss is the format's time minus the reference's.
BreakEven breakEvenOfLosses(const std::string& format, int batch, const std::map<int, double>& lossByCtx);
std::vector<BreakEven> breakEvensOf(const BenchResults& results);

}  // namespace kvscope
