#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/records/merging.h"

// Each metric, defined once for tables, tooltips and exports.
namespace kvscope {

enum class Notation : uint8_t {
    Significant,  // "0.00123", "1.23e-05", "123"
    Perplexity,   // "12.345"
    Percent,      // of a share: "12.3%", "0.00123%"
    Decibels,     // "31.2 dB"
    Bytes,        // "23.4 MiB"
    Microseconds,
    GigabytesPerSecond,
    TeraflopsPerSecond,
    Ratio,  // "1.88x"
};

struct Metric {
    std::string_view key;    // in exports
    std::string_view label;  // fits a column's head
    std::string_view unit;   // of the value as computed and exported; empty for a share or a pure number
    std::string_view description;
    Notation notation = Notation::Significant;
    bool higherIsBetter = false;

    // With its unit, unless that is a word such as "nats". NaN, which means "not measured", gives "-".
    std::string format(double value) const;
};

// A metric of one KV head of one lane, or of several heads pooled with addCounts.
struct HeadMetric : Metric {
    // NaN where it was not measured or does not apply, as for the reference's errors. Infinite for the SQNR of a side
    // stored without loss (positive), and for an error that is not finite (positive error, negative SQNR).
    double (*of)(const HeadStats& head, const SideInfos& sides) = nullptr;
};

// In L2. NaN if nothing was measured, and infinite for an error that is not finite.
double relativeError(const ErrorSums& sums);

// The attention error comes first and is the default; the others are pairs, K then V.
std::span<const HeadMetric> headMetrics();

namespace metrics {

extern const Metric klMean;
extern const Metric klP99;
extern const Metric top1Agreement;
extern const Metric perplexity;
extern const Metric noiseFloor;
extern const Metric scale;

extern const Metric bitsPerValue;
extern const Metric bytesPerToken;
extern const Metric heldPerToken;
extern const Metric compression;

// Of a KernelTime or a BenchRow.
extern const Metric microseconds;
extern const Metric bandwidth;
extern const Metric arithmeticRate;
extern const Metric ceilingShare;

}  // namespace metrics

// The parts of a cache: all of its pool, and the pages of unquantized tokens beside it.
struct MemoryPart : Metric {
    int64_t MemoryUse::* bytes = nullptr;
};

std::span<const MemoryPart> memoryParts();
int64_t allocatedBytes(const MemoryUse& use);
// NaN for an empty cache.
double heldBytesPerToken(const MemoryUse& use);

// A way in which a cache loses a value.
struct Fault : Metric {
    uint64_t SideStats::* count = nullptr;

    // Over K and V; NaN if nothing was stored.
    double shareOf(const HeadStats& stats) const;
};

std::span<const Fault> faults();
// Over K and V.
uint64_t countOf(const HeadStats& stats, uint64_t SideStats::* count);

// In the units of the four kernel metrics; NaN where nothing was measured.
double microsecondsPerCall(const KernelTime& time);
double bandwidthOf(const KernelTime& time);
double arithmeticRateOf(const KernelTime& time);
double ceilingShareOf(const KernelTime& time);

// "CUPTI activity records" or "the CPU's steady clock", for RunStart::timer.
std::string timerLabel(std::string_view timer);

// Belongs beside every kernel time.
constexpr std::string_view kernelCaveat =
    "These are KVScope's kernels: they show what a format can reach, not what another engine's kernels do reach.";

}  // namespace kvscope
