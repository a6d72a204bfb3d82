#include <algorithm>
#include <format>

#include "engine/records/metrics.h"
#include "engine/report/bench_reports.h"
#include "engine/report/bench_timing.h"
#include "engine/report/report_parts.h"
#include "engine/report/terminal_text.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

std::string clocksText(const BenchConditions& conditions) {
    if (conditions.highestClockMhz == 0) return "unknown";
    const std::string lowest =
        conditions.lowestClockMhz < conditions.highestClockMhz ? std::format("{} to ", conditions.lowestClockMhz) : "";
    const std::string throttled = conditions.throttledBy.empty()
                                      ? "not throttled"
                                      : std::format("throttled by: {}", joined(conditions.throttledBy, ", "));
    return std::format("SM {}{} MHz, memory {} MHz, {}", lowest, conditions.highestClockMhz, conditions.memoryClockMhz,
                       throttled);
}

std::string conditionsText(const BenchResults& results) {
    const BenchConditions conditions = results.conditions();
    std::vector<TableRow> rows{
        {"Device", deviceLine(results.device, results.compute, results.pageTokens)},
        {"Clocks", clocksText(conditions)},
        {"Timer", std::format("{}, {} records dropped", timerLabel(results.timer), conditions.droppedRecords)}};
    if (!results.rows.empty()) {
        const auto [queryHeads, kvHeads, headDim] = results.rows.front().heads;
        rows.push_back({"Heads", std::format("{} query and {} KV, of size {}", queryHeads, kvHeads, headDim)});
    }
    if (results.ragged) rows.push_back({"Lengths", "uniform from an eighth of the context to all of it"});
    if (results.window > 0) rows.push_back({"Window", std::format("{} tokens", results.window)});
    return table("<<", rows) + notesText(results.notes);
}

std::string percent(double share) {
    return std::format("{:.0f}%", 100 * share);
}

std::string errorCell(const BenchRow& row) {
    const double error = row.relativeError;
    return (row.passed() ? "" : "FAILED ") + (error == 0          ? "0"
                                              : std::isnan(error) ? "NaN"
                                                                  : std::format("{:.0e}", error));
}

// A table of kernel times, and one of what a call costs besides.
std::string layerText(const BenchResults& results) {
    using namespace metrics;
    std::vector<TableRow> kernels{{"Kernel", "Format", "Batch", "Ctx", std::string(microseconds.label), "Spread",
                                   "Rate", std::string(ceilingShare.label), "Error"}};
    std::vector<TableRow> calls{{"Kernel", "Format", "Batch", "Ctx", "Bytes", "Scratch", "Wall time"}};
    for (const BenchRow& row : results.rows) {
        const KernelTime time = timeOf(row);
        const TableRow front{row.kernel + (row.graph ? "+graph" : ""), row.format, std::to_string(row.batch),
                             std::to_string(row.ctx)};
        const auto add = [&](std::vector<TableRow>& rows, const TableRow& cells) {
            std::ranges::copy(cells, std::back_inserter(rows.emplace_back(front)));
        };
        add(kernels, {microseconds.format(row.microseconds), percent(row.spread),
                      row.kernel == "prefill" ? arithmeticRate.format(arithmeticRateOf(time))
                                              : bandwidth.format(bandwidthOf(time)),
                      ceilingShare.format(ceilingShareOf(time)), errorCell(row)});
        add(calls,
            {formatBytes(row.bytes), row.scratchBytes == 0 ? "-" : formatBytes(static_cast<double>(row.scratchBytes)),
             microseconds.format(row.wallMicroseconds)});
    }
    return tableOfNames(1, "<<>>>>>>>", kernels) + '\n' +
           paragraph(
               "Times are medians of one call's kernels on one layer with cold caches; the spread is their "
               "interquartile range. The ceiling is the speed of only reading as many bytes. The error is relative: "
               "of attention against f64 on the same stored values, and of store and gather against the host's "
               "arithmetic.") +
           '\n' + tableOfNames(1, "<<>>>>>", calls) + '\n' +
           paragraph(
               "Wall time is that of a call in a run of calls, with the host's work and the gaps between kernels, "
               "and with whatever stays in the device's caches.");
}

std::string breakEvenCell(const BreakEven& even) {
    if (even.lastBehind && even.firstAhead) {
        return std::format("between {} and {} (about {:.0f}, interpolated)", *even.lastBehind, *even.firstAhead,
                           even.interpolatedCtx);
    }
    if (even.firstAhead) return std::format("already at {}, the shortest measured", *even.firstAhead);
    return std::format("never, up to {}", even.lastBehind.value_or(0));
}

std::string modelText(const BenchResults& results) {
    std::vector<TableRow> rows{
        {"Format", "Batch", "Ctx", "Graph", "Tokens/s", "Spread", "Attention", "Kernel gain", "Model gain", "Error"}};
    for (const BenchRow& row : results.rows) {
        const ModelGains gains = gainsOf(results, row);
        rows.push_back({row.format, std::to_string(row.batch), std::to_string(row.ctx), row.graph ? "yes" : "no",
                        std::format("{:.1f}", tokensPerSecondOf(row)), percent(row.wallSpread),
                        percent(row.step.value_or(ModelStep{}).attentionMicroseconds / row.microseconds),
                        std::format("{:.2f}x", gains.attention), std::format("{:.2f}x", gains.model), errorCell(row)});
    }
    const std::string text =
        tableOfNames(0, "<>>>>>>>>>", rows) + '\n' +
        paragraph(std::format(
            "Tokens/s is from the median wall time of a decoding step, whose interquartile range is the spread. "
            "Attention is those kernels' share of all kernel time. Both gains are over {}: that of the attention "
            "kernels "
            "alone, and that in tokens/s. The error is that of one layer's attention, against f64.",
            results.rows.front().format));
    std::vector<TableRow> evens{{"Format", "Batch", "Breaks even at a context"}};
    for (const BreakEven& even : breakEvensOf(results))
        evens.push_back({even.format, std::to_string(even.batch), breakEvenCell(even)});
    return evens.size() == 1 ? text : text + '\n' + tableOfNames(0, "<><", evens);
}

}  // namespace

std::string textReport(const BenchResults& results) {
    const bool ofModel = !results.rows.empty() && results.rows.front().step;
    return conditionsText(results) + '\n' + (ofModel ? modelText(results) : layerText(results)) + '\n' +
           paragraph(kernelCaveat);
}

}  // namespace kvscope
