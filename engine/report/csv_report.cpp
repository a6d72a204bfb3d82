#include "engine/report/csv_report.h"

#include <format>
#include <ranges>

#include "engine/records/input_wording.h"
#include "engine/records/metrics.h"
#include "engine/report/terminal_text.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using CsvRow = std::vector<std::pair<std::string_view, std::string>>;

// A spreadsheet runs a cell that starts like a formula, quoted or not.
std::string textCell(std::string_view text) {
    const std::string shown = printable(text);
    const size_t first = shown.find_first_not_of(' ');
    std::string cell = first != std::string::npos && std::string_view("=+-@").contains(shown[first]) ? "\"'" : "\"";
    for (const char letter : shown) cell.append(letter == '"' ? 2 : 1, letter);
    return cell + '"';
}

std::string numberCell(double value) {
    return std::isfinite(value) ? std::format("{:.9g}", value) : "";
}

CsvRow csvRowOf(const RunResults& results, const LaneSummary& lane, const Recommendation& advice,
                std::span<const Finding> findings) {
    using namespace metrics;
    const RunStart& start = results.start.value();
    const LaneInfo& info = start.lanes[lane.lane];
    const Quality quality = lane.verdict().value_or(Quality{NAN, std::nullopt, NAN, NAN, NAN});
    const Interval interval = quality.klInterval.value_or(Interval{NAN, NAN});
    CsvRow row{{"format", textCell(lane.name)},
               {"grade", textCell(lane.lane == 0 ? "reference" : gradeName(gradeOf(lane, advice.klLimit)))},
               {"recommended", std::format("{}", lane.lane == advice.lane)},
               {"flag", textCell(info.flag)},
               {klMean.key, numberCell(quality.klMean)},
               {"kl_low", numberCell(interval.low)},
               {"kl_high", numberCell(interval.high)},
               {"kl_limit", numberCell(advice.klLimit)},
               {klP99.key, numberCell(quality.klP99)},
               {top1Agreement.key, numberCell(quality.top1Agreement)},
               {perplexity.key, numberCell(quality.perplexity)},
               {metrics::bitsPerValue.key, numberCell(info.bitsPerValue)},
               {bytesPerToken.key, numberCell(lane.memory ? lane.memory->bytesPerToken : NAN)},
               {heldPerToken.key, numberCell(lane.heldPerToken)},
               {compression.key, numberCell(lane.compression)}};
    for (const Fault& fault : faults()) row.emplace_back(fault.key, std::to_string(countOf(lane.pooled, fault.count)));
    row.append_range(CsvRow{{"kvscope_decode_microseconds", numberCell(costOf(lane, LaneCost::DecodeTime))},
                            {"kernel_device", textCell(results.kernelSource().device)},
                            {"model", textCell(start.model)},
                            {"text", textCell(start.text)},
                            {"ctx", std::to_string(start.ctx)},
                            {"scored_positions", std::to_string(scoredPositions(results))},
                            {"partial", std::format("{}", results.partial())}});
    const auto finding = std::ranges::find(findings, lane.lane, &Finding::lane);
    const Attribution* attribution = results.attributionOf(lane.lane);
    const auto klOfOnly = [&](Side side) { return attribution != nullptr ? attribution->sides[side].mean : NAN; };
    row.append_range(CsvRow{{"model_sha256", textCell(start.modelHash)},
                            {"attention_error", numberCell(relativeError(lane.pooled.attentionError))},
                            {"first_finding", textCell(finding == findings.end() ? "" : finding->kind)},
                            {"first_finding_text", textCell(finding == findings.end() ? "" : finding->text)},
                            {"mends", textCell(info.mends < 0 ? "" : start.lanes[info.mends].name)},
                            {"kl_k_only", numberCell(klOfOnly(Keys))},
                            {"kl_v_only", numberCell(klOfOnly(Values))},
                            {"recall", numberCell(recallShare(results, lane.lane))},
                            {"weights", textCell(info.weights)}});
    return row;
}

}  // namespace

std::string csvReport(const RunResults& results, const VerdictCriteria& criteria) {
    const std::vector<LaneSummary> lanes = summarize(results);
    const Recommendation advice = verdictOf(results, lanes, criteria).advice;
    const std::vector<Finding> findings = findingsOf(results, lanes);
    std::string text;
    for (const LaneSummary& lane : lanes) {
        const CsvRow row = csvRowOf(results, lane, advice, findings);
        if (text.empty()) text = joined(row | std::views::keys, ",") + "\r\n";
        text += joined(row | std::views::values, ",") + "\r\n";
    }
    return text;
}

}  // namespace kvscope
