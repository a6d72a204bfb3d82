#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/faults.h"
#include "engine/records/lane_wording.h"

namespace kvscope {
namespace {

constexpr float leastShrinkage = 0.5;
constexpr float mostShrinkage = 0.9;  // beyond it, all values lose one share: their scale is off
// Beyond these, values shrink because they are clipped or flushed.
constexpr double mostClippedByTruncation = 0.01;
constexpr double mostErrorOfTruncation = 0.5;

bool truncates(const RunResults& results, int lane, int layer, Side side) {
    const std::vector<HeadStats>& heads = results.stats[lane][layer].heads;
    const SideInfo& format = results.start.value().lanes[lane].sidesIn(layer)[side];
    if (heads.empty() || !format.followsValues) return false;
    // Less than this is no half step, but the rounding of a scale that equal values share.
    const double leastError = std::ldexp(1, -format.codeBits);
    return std::ranges::all_of(std::views::iota(0, static_cast<int>(heads.size())), [&](int head) {
        const SideStats& stats = heads[head].sides[side];
        const double error = relativeError(stats.error);
        const float shrinkage = results.cluesOf(lane, layer, head).shrinkage[side];
        return shrinkage >= leastShrinkage && shrinkage <= mostShrinkage && error >= leastError &&
               error < mostErrorOfTruncation &&
               static_cast<double>(stats.saturated) < mostClippedByTruncation * static_cast<double>(stats.values);
    });
}

// With its attention error, which is 0 if nothing was measured.
std::pair<int, double> worstHeadOf(const LayerStats& layer) {
    std::pair worst{0, 0.0};
    for (const auto& [head, stats] : std::views::enumerate(layer.heads)) {
        if (const double error = relativeError(stats.attentionError); error > worst.second)
            worst = {static_cast<int>(head), error};
    }
    return worst;
}

std::string gapText(const ScaleGap& gap) {
    if (!gap.tensor.empty()) {
        return std::format("This format's loader passes over the checkpoint's {} in layer {}, and uses {:.4g}.",
                           gap.tensor, gap.layer, gap.used);
    }
    if (gap.side < 0) return std::format("The checkpoint has scales, but none for layer {}, which uses 1.", gap.layer);
    return std::format("The checkpoint has no scale for {} in layer {}, which uses the other side's, {:.4g}.",
                       "KV"[gap.side], gap.layer, gap.used);
}

}  // namespace

void addScaleGaps(std::vector<Finding>& findings, const RunResults& results, int lane) {
    for (const ScaleGap& gap : results.start.value().lanes[lane].scaleGaps) {
        const std::optional<Side> side = gap.side < 0 ? std::nullopt : std::optional(static_cast<Side>(gap.side));
        const auto isExplained = [&](const Finding& finding) {
            return finding.layer == gap.layer && finding.side && finding.side == side.value_or(*finding.side) &&
                   std::ranges::contains(finding.cures, Cure::CalibratedScales);
        };
        const auto blame = [&](Finding& finding) {
            const bool isMisnamed = !gap.tensor.empty();
            finding.kind = isMisnamed ? "misnamed_scale" : "missing_scale";
            finding.text = gapText(gap) + ' ' + finding.text;
            finding.fix = isMisnamed ? "Store one scale each as self_attn.k_scale and self_attn.v_scale, or update "
                                       "the engine."
                                     : "Calibrate the checkpoint again.";
        };
        if (std::ranges::none_of(findings, isExplained)) {
            const double error = worstHeadOf(results.stats[lane][gap.layer]).second;
            blame(findings.emplace_back(
                Finding{.kind = {},
                        .lane = lane,
                        .side = side,
                        .layer = gap.layer,
                        .text = std::format("Attention error is {} in that layer's worst head.", shareText(error)),
                        .attentionError = error,
                        .cures = {Cure::CalibratedScales, Cure::LayersSkipped}}));
        } else {
            std::ranges::for_each(findings | std::views::filter(isExplained), blame);
        }
    }
}

std::optional<Finding> truncationFault(const RunResults& results, int lane) {
    std::optional<Finding> worst;
    std::array<int, sideCount> layers{};
    for (const LayerStats& layer : results.stats[lane]) {
        for (const Side side : {Keys, Values}) {
            if (!truncates(results, lane, layer.layer, side)) continue;
            ++layers[side];
            const auto [head, error] = worstHeadOf(layer);
            if (!worst || error > worst->attentionError)
                worst = {"truncation", lane, side, layer.layer, head, {}, {}, {}, {}, error, {Cure::Rounding}};
        }
    }
    if (!worst) return std::nullopt;
    const Site site{worst->layer.value(), worst->head.value(), worst->side.value()};
    worst->text = std::format(
        "The cast rounds toward zero: magnitudes shrink by about half a step (in K of {} and V of {} layers, of {}). "
        "In {}, the loss has a correlation of {:.2f} with the values, where rounding has none, and attention error is "
        "{}.",
        layers[Keys], layers[Values], cachedLayerCount(results.start.value()), siteText(site),
        results.cluesOf(lane, site.layer, site.head).shrinkage[site.side], shareText(worst->attentionError));
    worst->fix = "Round to nearest, which halves the error: update the engine.";
    if (layers[Keys] > 0 && layers[Values] > 0) worst->side.reset();
    return worst;
}

std::optional<Finding> nonFiniteFault(const RunResults& results, const LaneSummary& lane) {
    if (!lane.firstNonFinite && lane.standing != Standing::Failed) return std::nullopt;
    Finding finding{.kind = "non_finite", .lane = lane.lane, .attentionError = INFINITY};
    finding.fix = lane.lane == 0 ? "Use a reference with a wider range, such as bf16 or fp32, and check the weights."
                                 : "Use a format that saturates or has a wider range, or calibrate its scale.";
    if (lane.lane == 0 && results.start.value().isDump())
        finding.fix = "Check the weights and the engine's compute type.";
    finding.text = "The logits are NaN or infinite, though no stored value is.";
    if (const std::optional<Site>& site = lane.firstNonFinite) {
        const uint64_t count = results.stats[lane.lane][site->layer].heads[site->head].sides[site->side].nonFinite;
        finding.side = site->side;
        finding.layer = site->layer;
        finding.head = site->head;
        finding.text =
            std::format("NaN or infinity first appears in {}, in {} of its values.", siteText(*site), countText(count));
        const SideInfo& format = results.start.value().lanes[lane.lane].sidesIn(site->layer)[site->side];
        const bool takesAScale = format.codeBits <= 8 && !format.followsValues;
        if (lane.lane > 0)
            finding.cures = {takesAScale ? Cure::CalibratedScales : Cure::WiderRange, Cure::LayersSkipped};
    }
    return finding;
}

}  // namespace kvscope
