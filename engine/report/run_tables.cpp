#include "engine/report/run_tables.h"

#include <algorithm>
#include <format>

#include "engine/records/lane_wording.h"
#include "engine/report/report_parts.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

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

void addLegend(std::vector<std::string>& notes, std::span<const LaneSummary> lanes, const RunStart& start) {
    if (std::ranges::contains(lanes, Standing::WithinNoise, &LaneSummary::standing)) {
        notes.push_back(std::format("~ Within rounding noise (under {} times the floor), so listed by size. {}",
                                    noiseMargin,
                                    isExact(start) ? "" : "To rank by KL, use --compute f32 --reference fp32."));
    }
    if (std::ranges::any_of(lanes, &LaneSummary::tiedWithPrevious))
        notes.emplace_back("= Too little text was scored to tell its KL from that of the format above.");
    for (const LaneSummary& lane : lanes) {
        if (std::string warning = warningText(lane, start); !warning.empty()) notes.push_back(std::move(warning));
        // Every other lane is measured against it, and has failed with it.
        if (lane.lane == 0 && lane.standing == Standing::Failed) return notes.push_back(failedReferenceText(lane.name));
    }
}

}  // namespace

std::vector<TableRow> conditionRows(const RunResults& results) {
    const RunStart& start = results.start.value();
    std::vector<TableRow> rows;
    if (start.isDump()) {
        rows = {{"Dump", std::format("{}, {} x {} tokens", start.model, start.windows, start.ctx)}};
    } else {
        rows = {{"Model", std::format("{} ({}, {})", start.model, start.family, layersText(start))},
                {"Text", std::format("{}, {} x {} tokens, {} positions scored", start.text, start.windows, start.ctx,
                                     scoredPositions(results))}};
    }
    rows.push_back({"Device", deviceLine(start.device, start.compute, start.pageTokens)});
    rows.push_back({"Run", outcomeLine(results.end)});
    return rows;
}

RunTable qualityTable(const RunResults& results, std::span<const LaneSummary> lanes) {
    using namespace metrics;
    RunTable quality{
        "<<>>>>>",
        {{"Rank", "Format", label(klMean), "95% interval", label(klP99), label(top1Agreement), label(perplexity)}}};
    for (const LaneSummary& lane : lanes) quality.rows.push_back(qualityRow(lane));
    quality.notes.push_back(std::format("KL is in {}, against {}; lower is better. {}", klMean.unit, lanes.front().name,
                                        noiseFloorText(results.noiseFloor)));
    addLegend(quality.notes, lanes, results.start.value());
    return quality;
}

RunTable faultTable(const RunResults& results, std::span<const LaneSummary> lanes) {
    std::vector<TableRow> rows{{"Format", "Values stored"}};
    for (const Fault& fault : faults()) rows.front().push_back(label(fault));
    for (const LaneSummary& lane : lanes) {
        rows.push_back({lane.name, countText(countOf(lane.pooled, &SideStats::values))});
        for (const Fault& fault : faults()) rows.back().push_back(faultText(fault, lane.pooled));
    }
    RunTable lost{"<>>>>", std::move(rows)};
    if (std::string zeros = zeroHeadsText(results); !zeros.empty()) lost.notes.push_back(std::move(zeros));
    return lost;
}

RunTable costTable(const RunResults& results, std::span<const LaneSummary> lanes) {
    using namespace metrics;
    const RunStart& start = results.start.value();
    const KernelSource kernels = results.kernelSource();
    constexpr int heldColumn = 3;
    std::vector<TableRow> rows{{"Format", label(metrics::bitsPerValue), label(bytesPerToken), label(heldPerToken),
                                label(compression), "Decode", label(bandwidth), label(ceilingShare)}};
    for (const LaneSummary& lane : lanes) {
        const KernelTime decode = lane.decode.value_or(KernelTime{});
        rows.push_back({lane.name, metrics::bitsPerValue.format(start.lanes[lane.lane].bitsPerValue),
                        bytesPerToken.format(lane.memory ? lane.memory->bytesPerToken : NAN),
                        heldPerToken.format(lane.heldPerToken), compression.format(lane.compression),
                        microseconds.format(microsecondsPerCall(decode)), bandwidth.format(bandwidthOf(decode)),
                        ceilingShare.format(ceilingShareOf(decode))});
    }
    std::vector<std::string> notes;
    if (heldDiffersFromPages(lanes)) {
        const MemoryUse use = lanes.front().memory.value_or(MemoryUse{});
        notes.push_back(
            std::format("Per token is a quantized token's size. Held is the mean at the end of a window, with the "
                        "tokens that stay unquantized{}{}; Smaller compares that.",
                        use.stateBytes > 0 ? std::format(" and {} of recurrent states a sequence",
                                                         heldPerToken.format(static_cast<double>(use.stateBytes)))
                                           : "",
                        use.expiredBytes > 0 ? ", and without those behind a sliding window" : ""));
    } else {
        for (TableRow& row : rows) row.erase(row.begin() + heldColumn);
    }
    if (start.isDump()) {
        constexpr size_t kernelColumns = 3;
        for (TableRow& row : rows) row.resize(row.size() - kernelColumns);
    } else {
        notes.push_back(std::format(
            "Decode is one layer's attention for one token at a context of {}, timed by {}. The "
            "ceiling is the speed of only reading as many bytes. {}",
            start.ctx, timerLabel(kernels.timer) + (kernels.device == start.device ? "" : " on " + kernels.device),
            kernelCaveat));
    }
    return {'<' + std::string(rows.front().size() - 1, '>'), std::move(rows), std::move(notes)};
}

std::vector<std::string> traitLines(const RunStart& start, std::span<const LaneSummary> lanes) {
    std::vector<std::string> lines;
    for (const LaneSummary& lane : lanes) {
        const std::string traits = traitsText(start.lanes[lane.lane], start);
        if (!traits.empty()) lines.push_back(lane.name + ": " + traits);
    }
    return lines;
}

}  // namespace kvscope
