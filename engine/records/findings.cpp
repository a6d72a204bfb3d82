#include "engine/records/findings.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>

#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"

// docs/metrics.md gives the rules.
namespace kvscope {
namespace {

constexpr double leastHarmfulError = 0.1;  // of attention
constexpr double leastSideError = 0.08;    // above what any 8-bit format loses by rounding
constexpr double ruinousError = 0.5;
constexpr double outlierPeakRatio = 8;
constexpr double extremePeakRatio = 40;
constexpr double outlierErrorRatio = 2.5;
constexpr double standOutRatio = 5;
constexpr size_t mostFindingsOfAKind = 4;
constexpr size_t mostChannelsNamed = 4;

std::string percent(double share) {
    return headMetrics().front().format(share);
}

std::string magnitude(double value) {
    return metrics::scale.format(value);
}

// NaN is passed over, and is the answer if nothing else is there.
double medianOfKnown(std::vector<double> values) {
    std::erase_if(values, [](double value) { return std::isnan(value); });
    if (values.empty()) return NAN;
    const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
}

int indexOfGreatest(const auto& list, auto projection) {
    return static_cast<int>(std::ranges::max_element(list, {}, projection) - list.begin());
}

// One head of one lane, beside what is usual in that lane.
struct Suspect {
    int lane;
    int layer;
    int head;
    const HeadStats& stats;
    const std::array<ValueStats, sideCount>& values;
    const SideInfos& formats;
    int positionsPerBin;
    double usualError;

    double error() const { return relativeError(stats.attentionError); }

    Finding finding(std::string kind, std::optional<Side> side, std::string_view evidence, std::string fix) const {
        const std::string place =
            std::format("Layer {}, head {}{}", layer, head, side ? std::format(", {}", "KV"[*side]) : "");
        return {.kind = std::move(kind),
                .lane = lane,
                .side = side,
                .layer = layer,
                .head = head,
                .text = std::format("{}: {} Attention error is {} there, and {} in the median head.", place, evidence,
                                    percent(error()), percent(usualError)),
                .fix = std::move(fix),
                .attentionError = error()};
    }
};

std::string scaleAdvice(const SideInfo& format, double peak) {
    if (format.followsValues) return "Use a format with wider scales, or leave this layer unquantized.";
    const std::string fitting =
        format.largestLevel > 0 ? std::format(" (about {} fits here)", magnitude(peak / format.largestLevel)) : "";
    return std::format("Calibrate the scale on real text{}, or use a format with a scale for each token.", fitting);
}

// A format whose scales follow its values clips and flushes some as a matter of course, so it takes far more.
std::optional<Finding> rangeFault(const Suspect& suspect, Side side) {
    const SideStats& stats = suspect.stats.sides[side];
    const SideInfo& format = suspect.formats[side];
    const double sideError = relativeError(stats.error);
    if (stats.values == 0 || !(sideError >= leastSideError)) return std::nullopt;
    const bool fixedRange = !format.followsValues && (format.largestLevel > 0 || !format.scaled);
    const double saturated = static_cast<double>(stats.saturated) / static_cast<double>(stats.values);
    const double flushed = static_cast<double>(stats.flushed) / static_cast<double>(stats.values);
    const ValueStats& values = suspect.values[side];
    const int channel = indexOfGreatest(values.channelPeaks, std::identity());
    const double peak = values.channelPeaks[channel];
    if (saturated > (fixedRange && format.codeBits >= 8 ? 0 : 0.05)) {
        Finding finding = suspect.finding("saturation", side,
                                          std::format("{} of the values are clipped; they reach {} in channel {}.",
                                                      percent(saturated), magnitude(peak), channel),
                                          scaleAdvice(format, peak));
        finding.channel = channel;
        finding.position = indexOfGreatest(values.tokenPeaks, &Fold::highest) * suspect.positionsPerBin;
        return finding;
    }
    const bool flushes = fixedRange && format.codeBits >= 8 ? flushed >= 0.05 : flushed >= 0.9 && sideError >= 0.9;
    if (!flushes) return std::nullopt;
    return suspect.finding(
        "flushing", side,
        std::format("{} of the values read back as zero; the largest is only {}.", percent(flushed), magnitude(peak)),
        scaleAdvice(format, peak));
}

// An offset is there at every token. RoPE may share it between two channels, which leaves at least 0.7 of it in one.
bool isOffset(const ValueStats& keys, double peak) {
    std::vector<double> lowest;
    for (const Fold& bin : keys.tokenPeaks) lowest.push_back(bin.count > 0 ? bin.lowest : NAN);
    return medianOfKnown(lowest) > 0.6 * peak;
}

std::string outlierAdvice(const SideInfo& format, bool offset) {
    std::string first = "Give";
    if (offset && !format.shifted) first = "Centre the keys (+k.centre), give";
    if (!offset && !format.rotated && !format.perChannel) first = "Rotate the keys (+k.rotate), give";
    return std::format("{} K more bits{}, or leave this layer unquantized.", first,
                       format.perChannel ? "" : " or a scale for each channel");
}

std::optional<Finding> keyOutliers(const Suspect& suspect) {
    const ValueStats& keys = suspect.values[Keys];
    const std::vector<float>& peaks = keys.channelPeaks;
    const double usualPeak = medianOfKnown({peaks.begin(), peaks.end()});
    const int channel = indexOfGreatest(peaks, std::identity());
    const double ratio = peaks[channel] / usualPeak;
    const bool standsOut = ratio >= outlierPeakRatio && suspect.error() >= outlierErrorRatio * suspect.usualError;
    // Where most heads have outliers, none stands out.
    const bool ruins = ratio >= extremePeakRatio && suspect.error() >= ruinousError;
    if (suspect.formats[Keys].skipped || !(usualPeak > 0) || !(standsOut || ruins)) return std::nullopt;

    std::vector<int> large;
    for (int index = 0; index < std::ssize(peaks); ++index) {
        if (peaks[index] >= std::max(outlierPeakRatio * usualPeak, peaks[channel] / 2.0)) large.push_back(index);
    }
    const std::string named = std::format("channel{} {}{}", large.size() > 1 ? "s" : "",
                                          joined(large | std::views::take(mostChannelsNamed), ", "),
                                          large.size() > mostChannelsNamed ? " and more" : "");
    const bool offset = isOffset(keys, peaks[channel]);
    const SideInfo& format = suspect.formats[Keys];
    const bool sharesScales = format.followsValues && !format.perChannel;
    Finding finding = suspect.finding("key_outliers", Keys,
                                      std::format("{} in {} up to {}, {:.0f} times the median channel's peak{}.",
                                                  offset ? "an offset" : "outliers", named, magnitude(peaks[channel]),
                                                  ratio, sharesScales ? ", which sets the step for the others" : ""),
                                      outlierAdvice(format, offset));
    finding.channel = channel;
    return finding;
}

// The likeliest cause of a head's error, if it has one worth naming.
std::optional<Finding> examine(const Suspect& suspect) {
    if (!(suspect.error() >= leastHarmfulError) || std::isinf(suspect.error())) return std::nullopt;
    for (const Side side : {Keys, Values}) {
        if (std::optional<Finding> fault = rangeFault(suspect, side)) return fault;
    }
    if (std::optional<Finding> outliers = keyOutliers(suspect)) return outliers;
    if (!(suspect.error() >= standOutRatio * suspect.usualError)) return std::nullopt;
    return suspect.finding("head_error", std::nullopt, "attention suffers far more than elsewhere.",
                           "Give this layer more bits, or leave it unquantized.");
}

// The worst head of each kind and side speaks for its layer.
std::vector<Finding> onePerLayer(std::vector<Finding> ofHeads, size_t heads) {
    std::ranges::stable_sort(ofHeads, std::greater(), &Finding::attentionError);
    std::map<std::pair<std::string, std::optional<Side>>, std::vector<Finding>> alike;
    for (Finding& finding : ofHeads) alike[{finding.kind, finding.side}].push_back(std::move(finding));
    std::vector<Finding> findings;
    for (std::vector<Finding>& group : alike | std::views::values) {
        Finding& worst = findings.emplace_back(std::move(group.front()));
        if (group.size() > 1)
            worst.text += std::format(" {} of the layer's {} heads have this fault.", group.size(), heads);
        if (worst.kind == "head_error" && group.size() > 1 && 2 * group.size() > heads) worst.kind = "layer_error";
    }
    return findings;
}

// A fault in every layer must not bury the others.
void keepWorstOfEachKind(std::vector<Finding>& findings) {
    std::ranges::stable_sort(findings, std::greater(), &Finding::attentionError);
    std::map<std::string, size_t> totals;
    for (const Finding& finding : findings) ++totals[finding.kind];
    std::map<std::string, size_t> seen;
    std::vector<Finding> kept;
    for (Finding& finding : findings) {
        const size_t place = ++seen[finding.kind];
        if (place == mostFindingsOfAKind && totals[finding.kind] > place)
            finding.text += std::format(" Lesser findings of this kind, not listed: {}.", totals[finding.kind] - place);
        if (place <= mostFindingsOfAKind) kept.push_back(std::move(finding));
    }
    findings = std::move(kept);
}

// Later layers only inherit it, so there is one a lane.
std::optional<Finding> nonFinite(const LaneSummary& lane, const RunResults& results) {
    if (!lane.firstNonFinite && lane.standing != Standing::Failed) return std::nullopt;
    Finding finding{.kind = "non_finite", .lane = lane.lane, .attentionError = INFINITY};
    finding.fix = lane.lane == 0 ? "Use a reference with a wider range, such as bf16 or fp32, and check the weights."
                                 : "Use a format that saturates or has a wider range, or calibrate its scale.";
    finding.text = "The logits are NaN or infinite, though no stored value is.";
    if (const std::optional<Site>& site = lane.firstNonFinite) {
        const uint64_t count = results.stats[lane.lane][site->layer].heads[site->head].sides[site->side].nonFinite;
        finding.side = site->side;
        finding.layer = site->layer;
        finding.head = site->head;
        finding.text =
            std::format("NaN or infinity first appears in {}, in {} of its values.", siteText(*site), countText(count));
    }
    return finding;
}

std::vector<Finding> findingsOfLane(const RunResults& results, int lane) {
    const RunStart& start = results.start.value();
    std::vector<double> errors;
    for (const LayerStats& layer : results.stats[lane]) {
        for (const HeadStats& head : layer.heads) {
            // A head that is stored without loss says nothing of the format.
            if (head.attentionError.noise > 0 && !start.lanes[lane].skips(layer.layer))
                errors.push_back(relativeError(head.attentionError));
        }
    }
    const double usualError = medianOfKnown(errors);
    std::vector<Finding> findings;
    for (const LayerStats& layer : results.stats[lane]) {
        const auto& values = results.values[layer.layer].heads;
        std::vector<Finding> ofHeads;
        for (int head = 0; head < std::min(std::ssize(layer.heads), std::ssize(values)); ++head) {
            const Suspect suspect{lane,
                                  layer.layer,
                                  head,
                                  layer.heads[head],
                                  values[head],
                                  start.lanes[lane].sidesIn(layer.layer),
                                  start.positionsPerBin,
                                  usualError};
            if (std::optional<Finding> finding = examine(suspect)) ofHeads.push_back(std::move(*finding));
        }
        findings.append_range(onePerLayer(std::move(ofHeads), layer.heads.size()));
    }
    keepWorstOfEachKind(findings);
    return findings;
}

}  // namespace

std::vector<Finding> findingsOf(const RunResults& results, std::span<const LaneSummary> lanes) {
    std::vector<Finding> findings;
    for (const LaneSummary& lane : lanes) {
        if (std::optional<Finding> finding = nonFinite(lane, results)) {
            findings.push_back(std::move(*finding));
            // Every other lane has failed with it.
            if (lane.lane == 0 && lane.standing == Standing::Failed) break;
        }
        if (lane.lane > 0 && !lane.quantizedNothing()) findings.append_range(findingsOfLane(results, lane.lane));
    }
    std::ranges::stable_sort(findings, std::greater(), &Finding::attentionError);
    return findings;
}

}  // namespace kvscope
