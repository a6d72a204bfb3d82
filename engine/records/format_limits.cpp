#include "engine/records/format_limits.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kvscope {
namespace {

constexpr int shortestFitExponent = 7;
constexpr int longestFitExponent = 20;

// The middle of the bin that holds the median.
double medianOf(const Histogram& histogram) {
    const uint64_t half = std::accumulate(histogram.counts.begin(), histogram.counts.end(), uint64_t{0}) / 2;
    int bin = histogram.firstBin;
    for (uint64_t below = 0; const uint64_t count : histogram.counts) {
        if ((below += count) > half) break;
        ++bin;
    }
    return std::exp2(lowestBinExponent + (bin + 0.5) / binsPerOctave);
}

std::string rangeNote(const SideInfo& side, bool oneScale) {
    std::string note = oneScale ? "One range serves all of the head's values: those above it are clipped, and those "
                                  "below it read as zero."
                       : side.followsValues
                           ? "Each group's range follows its own values; this is the range at the median scale."
                           : "The range moves with the head's scale; this is the range at the median scale.";
    if (side.shifted) note += " It is a distance from the group's offset or the channel's mean, not from zero.";
    if (side.rotated) note += " It applies to the values after their rotation, which evens them out.";
    return note;
}

}  // namespace

std::optional<FormatRange> formatRange(const RunResults& run, int lane, int layer, int head, Side side) {
    const SideInfo& info = run.start.value().lanes[lane].sidesIn(layer)[side];
    const std::vector<HeadStats>& heads = run.stats[lane][layer].heads;
    if (info.skipped || info.largestLevel == 0 || head >= std::ssize(heads)) return std::nullopt;
    const SideStats& stats = heads[head].sides[side];
    Fold scales;
    for (const Fold& bin : stats.scalesByPosition) scales.merge(bin);
    if (!info.scaled) scales = {1, 1, 1, 1};
    if (scales.count == 0 || !(scales.lowest <= scales.highest)) return std::nullopt;
    const double median = std::clamp<double>(medianOf(stats.scales), scales.lowest, scales.highest);
    // Half of the least level still rounds to it.
    const double flushed = info.shifted ? 0 : info.smallestLevel / 2.0;
    const double largest = info.largestLevel;
    return FormatRange{.flushedBelow = flushed * median,
                       .clippedAbove = largest * median,
                       .lowest = flushed * scales.lowest,
                       .highest = largest * scales.highest,
                       .followsValues = info.followsValues,
                       .note = rangeNote(info, scales.lowest == scales.highest)};
}

std::vector<FitAtContext> tokensThatFit(const RunResults& run, int lane, double budgetBytes) {
    const std::vector<int64_t>& planned = run.start.value().lanes[lane].sequenceBytes;
    const double perToken = run.memory[lane].empty() ? 0 : run.memory[lane].back().bytesPerToken;
    std::vector<FitAtContext> fits;
    for (int exponent = shortestFitExponent; exponent <= longestFitExponent; ++exponent) {
        const int ctx = 1 << exponent;
        // A run from before the plan was recorded has only the size of a quantized token.
        const double bytes = exponent < std::ssize(planned) ? static_cast<double>(planned[exponent]) : perToken * ctx;
        if (bytes <= 0) return {};
        const auto sequences = static_cast<int64_t>(std::clamp(budgetBytes / bytes, 0.0, 0x1p40));
        fits.push_back({ctx, sequences, sequences * ctx});
    }
    return fits;
}

}  // namespace kvscope
