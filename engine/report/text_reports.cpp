#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/findings.h"
#include "engine/records/lane_wording.h"
#include "engine/records/recommendation.h"
#include "engine/report/report_parts.h"
#include "engine/report/reports.h"
#include "engine/report/terminal_text.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using Lanes = std::vector<LaneSummary>;

constexpr size_t mostFindingsPrinted = 8;

std::string label(const Metric& metric) {
    return std::string(metric.label);
}

std::string outcomeLine(const std::optional<RunEnd>& end) {
    if (!end) return "unfinished, so the results are partial";
    const std::string duration = formatDuration(end->seconds);
    if (end->outcome == Outcome::Finished) return "finished in " + duration;
    return std::format("{} after {}, so the results are partial",
                       end->outcome == Outcome::Stopped ? "stopped" : "failed", duration);
}

std::string conditionsText(const RunResults& results, const RunStart& start) {
    return table("<<", {{"Model", std::format("{} ({}, {} layers)", start.model, start.family, start.layers.size())},
                        {"Text", std::format("{}, {} x {} tokens, {} positions scored", start.text, start.windows,
                                             start.ctx, scoredPositions(results))},
                        {"Device", deviceLine(start.device, start.compute, start.pageTokens)},
                        {"Run", outcomeLine(results.end)}}) +
           notesText(start.notes);
}

std::string rankCell(const LaneSummary& lane) {
    if (lane.lane == 0) return "ref";
    if (lane.standing == Standing::WithinNoise) return std::format("{}~", lane.rank);
    return lane.rank == 0 ? "-" : std::format("{}{}", lane.rank, lane.tiedWithPrevious ? "=" : "");
}

TableRow qualityRow(const LaneSummary& lane) {
    using namespace metrics;
    if (lane.quantizedNothing()) return {rankCell(lane), lane.name, "-", std::string(quantizedNothingText)};
    if (!lane.quality) return {rankCell(lane), lane.name, lane.standing == Standing::Failed ? "failed" : "-"};
    const Quality& quality = *lane.quality;
    if (lane.lane == 0) return {rankCell(lane), lane.name, "", "", "", "", perplexity.format(quality.perplexity)};
    const std::optional<Interval>& interval = quality.klInterval;
    return {rankCell(lane),
            lane.name,
            klMean.format(quality.klMean),
            interval ? klMean.format(interval->low) + " to " + klMean.format(interval->high) : "-",
            klP99.format(quality.klP99),
            top1Agreement.format(quality.top1Agreement),
            perplexity.format(quality.perplexity)};
}

std::string noiseFloorText(const std::optional<NoiseFloor>& floor) {
    if (!floor) return "The noise floor was not measured.";
    if (!std::isfinite(floor->kl)) return "There is no noise floor: the logits of its sample were not finite.";
    return std::format("The noise floor is {}: the KL between an unquantized and an all-f32 pass, on {} positions.",
                       metrics::noiseFloor.format(floor->kl), floor->positions);
}

std::string legend(const Lanes& lanes, const RunStart& start) {
    std::string text;
    if (std::ranges::count(lanes, Standing::WithinNoise, &LaneSummary::standing) > 0) {
        text += paragraph(std::format("~ Within rounding noise (under {} times the floor), so listed by size. {}",
                                      noiseMargin,
                                      isExact(start) ? "" : "To rank by KL, use --compute f32 --reference fp32."));
    }
    if (std::ranges::any_of(lanes, &LaneSummary::tiedWithPrevious)) {
        text += paragraph("= Too little text was scored to tell its KL from that of the format above.");
    }
    for (const LaneSummary& lane : lanes) {
        if (const std::string warning = warningText(lane, start); !warning.empty()) text += paragraph(warning);
        // Every other lane is measured against it, and has failed with it.
        if (lane.lane == 0 && lane.standing == Standing::Failed)
            return text + paragraph(failedReferenceText(lane.name));
    }
    return text;
}

std::string qualityText(const RunResults& results, const RunStart& start, const Lanes& lanes) {
    using namespace metrics;
    std::vector<TableRow> rows{
        {"Rank", "Format", label(klMean), "95% interval", label(klP99), label(top1Agreement), label(perplexity)}};
    for (const LaneSummary& lane : lanes) rows.push_back(qualityRow(lane));
    return tableOfNames(1, "<<>>>>>", rows) + '\n' +
           paragraph(std::format("KL is in {}, against {}; lower is better. {}", klMean.unit, lanes.front().name,
                                 noiseFloorText(results.noiseFloor))) +
           legend(lanes, start);
}

std::string faultsText(const RunResults& results, const Lanes& lanes) {
    std::vector<TableRow> rows{{"Format", "Values stored"}};
    for (const Fault& fault : faults()) rows.front().push_back(label(fault));
    for (const LaneSummary& lane : lanes) {
        rows.push_back({lane.name, countText(countOf(lane.pooled, &SideStats::values))});
        for (const Fault& fault : faults()) rows.back().push_back(faultText(fault, lane.pooled));
    }
    const std::string zeros = zeroHeadsText(results);
    return tableOfNames(0, "<>>>>", rows) + (zeros.empty() ? "" : '\n' + paragraph(zeros));
}

std::string traitsOf(const RunStart& start, const Lanes& lanes) {
    std::string text;
    for (const LaneSummary& lane : lanes) {
        const std::string traits = traitsText(start.lanes[lane.lane], start);
        if (!traits.empty()) text += paragraph(lane.name + ": " + traits);
    }
    return text.empty() ? text : '\n' + text;
}

std::string costText(const RunStart& start, const KernelSource& kernels, const Lanes& lanes) {
    using namespace metrics;
    constexpr int heldColumn = 3;
    std::vector<TableRow> rows{{"Format", label(bitsPerValue), label(bytesPerToken), label(heldPerToken),
                                label(compression), "Decode", label(bandwidth), label(ceilingShare)}};
    for (const LaneSummary& lane : lanes) {
        const KernelTime decode = lane.decode.value_or(KernelTime{});
        rows.push_back({lane.name, bitsPerValue.format(start.lanes[lane.lane].bitsPerValue),
                        bytesPerToken.format(lane.memory ? lane.memory->bytesPerToken : NAN),
                        heldPerToken.format(lane.heldPerToken), compression.format(lane.compression),
                        microseconds.format(microsecondsPerCall(decode)), bandwidth.format(bandwidthOf(decode)),
                        ceilingShare.format(ceilingShareOf(decode))});
    }
    std::string heldNote;
    if (anyResidual(lanes)) {
        heldNote = paragraph(
            "Per token is a quantized token's size. Held is the mean at the end of a window, with the "
            "tokens that stay unquantized; Smaller compares that.");
    } else {
        for (TableRow& row : rows) row.erase(row.begin() + heldColumn);
    }
    return tableOfNames(0, '<' + std::string(rows.front().size() - 1, '>'), rows) + '\n' + heldNote +
           paragraph(std::format(
               "Decode is one layer's attention for one token at a context of {}, timed by {}. The "
               "ceiling is the speed of only reading as many bytes. {}",
               start.ctx, timerLabel(kernels.timer) + (kernels.device == start.device ? "" : " on " + kernels.device),
               kernelCaveat));
}

// The lanes are in their own order.
std::string adviceText(const RunResults& results, const Lanes& lanes) {
    const std::vector<Finding> findings = findingsOf(results, lanes);
    std::string text;
    for (const Finding& finding : findings | std::views::take(mostFindingsPrinted))
        text +=
            paragraph(std::format("Finding for {}: {} {}", lanes[finding.lane].name, finding.text, finding.fix)) + '\n';
    if (findings.size() > mostFindingsPrinted)
        text +=
            paragraph(std::format("Lesser findings, which --json lists: {}.", findings.size() - mostFindingsPrinted)) +
            '\n';
    const Recommendation advice = recommend(results, lanes);
    return text + paragraph(advice.headline + ". " + advice.reason);
}

}  // namespace

std::string textReport(const RunResults& results) {
    const RunStart& start = results.start.value();
    const Lanes inLaneOrder = summarize(results);
    const Lanes lanes = inRankOrder(inLaneOrder);
    return conditionsText(results, start) + '\n' + qualityText(results, start, lanes) + '\n' +
           faultsText(results, lanes) + '\n' + costText(start, results.kernelSource(), lanes) + traitsOf(start, lanes) +
           '\n' + adviceText(results, inLaneOrder);
}

}  // namespace kvscope
