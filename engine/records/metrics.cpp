#include "engine/records/metrics.h"

#include <bit>
#include <cmath>
#include <format>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr int mostTalliedCodeBits = 8;

double ratio(double part, double whole) {
    return whole > 0 ? part / whole : NAN;
}

// Noise over signal, in power.
double noiseRatio(const ErrorSums& sums) {
    if (!std::isfinite(sums.signal)) return NAN;
    return std::isfinite(sums.noise) ? ratio(sums.noise, sums.signal) : INFINITY;
}

double attentionError(const HeadStats& head, const SideInfos& /*sides*/) {
    return relativeError(head.attentionError);
}

template <Side S>
double sqnr(const HeadStats& head, const SideInfos& /*sides*/) {
    return -10 * std::log10(noiseRatio(head.sides[S].error));
}

template <Side S, uint64_t SideStats::* Count>
double share(const HeadStats& head, const SideInfos& /*sides*/) {
    return ratio(static_cast<double>(head.sides[S].*Count), static_cast<double>(head.sides[S].values));
}

template <Side S>
double codesUsed(const HeadStats& head, const SideInfos& sides) {
    const int bits = sides[S].codeBits;
    if (bits == 0 || bits > mostTalliedCodeBits || head.sides[S].values == 0) return NAN;
    int used = 0;
    for (const uint32_t word : head.sides[S].codesUsed) used += std::popcount(word);
    return std::ldexp(used, -bits);
}

std::string significant(double value) {
    if (value == 0) return "0";
    const double magnitude = std::abs(value);
    if (magnitude < 1e-4 || magnitude >= 1e7) return std::format("{:.2e}", value);
    // The factor lets 9.996 count as 10.0.
    const int decimals = 2 - static_cast<int>(std::floor(std::log10(magnitude * 1.0005)));
    return std::format("{:.{}f}", value, std::max(decimals, 0));
}

constexpr std::string_view sqnrText =
    "Signal to quantization noise: the reference's values over their error after passing through the format.";
constexpr std::string_view saturatedText = "Share of the values that lay beyond the format's range and were clipped.";
constexpr std::string_view flushedText = "Share of the values that were not zero and read back as zero.";
constexpr std::string_view codesText = "Share of the format's codes that occur in the cache, for up to 8 bits.";
constexpr std::string_view nonFiniteText = "Share of the values that were, or read back as, NaN or infinity.";

}  // namespace

std::string Metric::format(double value) const {
    if (std::isnan(value)) return "-";
    if (std::isinf(value)) return notation == Notation::Decibels && value > 0 ? "lossless" : "not finite";
    switch (notation) {
    case Notation::Significant:
        break;
    case Notation::Perplexity:
        return value < 1000 ? std::format("{:.3f}", value) : significant(value);
    case Notation::Percent:
        // Rounding must not turn "nearly all" into "all".
        return significant(value < 1 ? std::min(100 * value, 99.9) : 100 * value) + "%";
    case Notation::Decibels:
        return std::format("{:.1f} dB", value);
    case Notation::Bytes:
        return formatBytes(value);
    case Notation::Microseconds:
    case Notation::GigabytesPerSecond:
    case Notation::TeraflopsPerSecond:
        return std::format("{} {}", significant(value), unit);
    case Notation::Ratio:
        return significant(value) + "x";
    }
    return significant(value);
}

double relativeError(const ErrorSums& sums) {
    return std::sqrt(noiseRatio(sums));
}

std::span<const HeadMetric> headMetrics() {
    using enum Notation;
    static constexpr auto table = std::to_array<HeadMetric>({
        {{"attention_error", "Attention error", "",
          "Relative L2 error of the attention output when the reference's queries meet its own K and V passed through "
          "the format, on a sample of the scored positions.",
          Percent},
         attentionError},
        {{"k_sqnr_db", "SQNR of K", "dB", sqnrText, Decibels, true}, sqnr<Keys>},
        {{"v_sqnr_db", "SQNR of V", "dB", sqnrText, Decibels, true}, sqnr<Values>},
        {{"k_saturated", "K saturated", "", saturatedText, Percent}, share<Keys, &SideStats::saturated>},
        {{"v_saturated", "V saturated", "", saturatedText, Percent}, share<Values, &SideStats::saturated>},
        {{"k_flushed", "K flushed to zero", "", flushedText, Percent}, share<Keys, &SideStats::flushed>},
        {{"v_flushed", "V flushed to zero", "", flushedText, Percent}, share<Values, &SideStats::flushed>},
        {{"k_codes_used", "K codes used", "", codesText, Percent, true}, codesUsed<Keys>},
        {{"v_codes_used", "V codes used", "", codesText, Percent, true}, codesUsed<Values>},
        {{"k_non_finite", "K not finite", "", nonFiniteText, Percent}, share<Keys, &SideStats::nonFinite>},
        {{"v_non_finite", "V not finite", "", nonFiniteText, Percent}, share<Values, &SideStats::nonFinite>},
    });
    return table;
}

namespace metrics {

const Metric klMean{"kl_mean", "KL", "nats",
                    "Mean KL divergence of the format's next-token distribution from the reference's, over the scored "
                    "positions. 0 means the same predictions."};
const Metric klP99{"kl_p99", "KL p99", "nats", "The KL divergence that one scored position in a hundred exceeds."};
const Metric top1Agreement{
    "top1_agreement",  "Top-1", "", "Share of the scored positions at which the likeliest token is the reference's.",
    Notation::Percent, true};
const Metric perplexity{"perplexity", "Perplexity", "",
                        "Perplexity of the true next tokens at the scored positions, the second half of each window.",
                        Notation::Perplexity};
const Metric noiseFloor{
    "noise_floor_kl", "Noise floor", "nats",
    "KL between an unquantized and an all-f32 pass on a short sample: what rounding costs already."};
const Metric scale{"scale", "Scale", "", "Magnitude of the factor that turns a group's stored codes into values."};

const Metric bitsPerValue{"bits_per_value", "Bits", "bits", "Bits of codes and scales for each value of K and V."};
const Metric bytesPerToken{"bytes_per_token", "Per token", "bytes",
                           "Bytes that a quantized token takes in a full page, over all layers: codes, scales and "
                           "padding.",
                           Notation::Bytes};
const Metric heldPerToken{
    "held_bytes_per_token", "Held", "bytes",
    "Bytes that the cache held for each token at the end of a window, with the tokens that it "
    "keeps unquantized and any recurrent states, and without empty slots or tokens behind a sliding window.",
    Notation::Bytes};
const Metric compression{"compression",
                         "Smaller",
                         "",
                         "The bytes that the reference held at the end of a window over those that this format held.",
                         Notation::Ratio,
                         true};

const Metric microseconds{"microseconds", "Time", "\u00b5s",
                          "Time of one call of the kernel, which is one layer's work.", Notation::Microseconds};
const Metric bandwidth{
    "gigabytes_per_second",       "Bandwidth", "GB/s", "The least bytes that the kernel must move, over its time.",
    Notation::GigabytesPerSecond, true};
const Metric arithmeticRate{"teraflops",
                            "Arithmetic",
                            "TFLOP/s",
                            "Floating-point operations of attention, over its time.",
                            Notation::TeraflopsPerSecond,
                            true};
const Metric ceilingShare{"ceiling_share",
                          "Of ceiling",
                          "",
                          "The time to only read as many bytes, measured in the same run, over the kernel's time.",
                          Notation::Percent,
                          true};

}  // namespace metrics

std::span<const MemoryPart> memoryParts() {
    using enum Notation;
    static constexpr auto table = std::to_array<MemoryPart>({
        {{"code_bytes", "Codes", "bytes", "The stored values.", Bytes}, &MemoryUse::codeBytes},
        {{"scale_bytes", "Scales", "bytes", "Their scales and offsets.", Bytes}, &MemoryUse::scaleBytes},
        {{"padding_bytes", "Padding", "bytes", "Bytes that only align blocks.", Bytes}, &MemoryUse::paddingBytes},
        {{"residual_bytes", "Unquantized", "bytes", "Pages of the tokens that stay in the model's type.", Bytes},
         &MemoryUse::residualBytes},
        {{"state_bytes", "Recurrent states", "bytes", "What recurrent layers hold at any length, in f32.", Bytes},
         &MemoryUse::stateBytes},
        {{"unfilled_bytes", "Unfilled slots", "bytes", "Empty slots of pages in use.", Bytes},
         &MemoryUse::unfilledBytes},
        {{"free_bytes", "Free pages", "bytes", "Pages of the pool that are not in use.", Bytes}, &MemoryUse::freeBytes},
    });
    return table;
}

int64_t allocatedBytes(const MemoryUse& use) {
    int64_t total = 0;
    for (const MemoryPart& part : memoryParts()) total += use.*part.bytes;
    return total;
}

double heldBytesPerToken(const MemoryUse& use) {
    return ratio(static_cast<double>(allocatedBytes(use) - use.unfilledBytes - use.freeBytes - use.expiredBytes),
                 static_cast<double>(use.tokens));
}

std::span<const Fault> faults() {
    using enum Notation;
    static constexpr auto table = std::to_array<Fault>({
        {{"saturated", "Saturated", "", saturatedText, Percent}, &SideStats::saturated},
        {{"flushed", "Flushed to zero", "", flushedText, Percent}, &SideStats::flushed},
        {{"non_finite", "NaN or infinite", "", nonFiniteText, Percent}, &SideStats::nonFinite},
    });
    return table;
}

uint64_t countOf(const HeadStats& stats, uint64_t SideStats::* count) {
    return stats.sides[Keys].*count + stats.sides[Values].*count;
}

double Fault::shareOf(const HeadStats& stats) const {
    return ratio(static_cast<double>(countOf(stats, count)), static_cast<double>(countOf(stats, &SideStats::values)));
}

double microsecondsPerCall(const KernelTime& time) {
    return ratio(time.nanoseconds / 1000, static_cast<double>(time.calls));
}

double bandwidthOf(const KernelTime& time) {
    return ratio(time.bytes, time.nanoseconds);
}

double arithmeticRateOf(const KernelTime& time) {
    return time.operations > 0 ? ratio(time.operations / 1000, time.nanoseconds) : NAN;
}

double ceilingShareOf(const KernelTime& time) {
    return time.ceilingNanoseconds > 0 ? ratio(time.ceilingNanoseconds, time.nanoseconds) : NAN;
}

std::string timerLabel(std::string_view timer) {
    if (timer == "cupti") return "CUPTI activity records";
    return timer == "steady_clock" ? "the CPU's steady clock" : std::string(timer);
}

}  // namespace kvscope
