#include <format>
#include <ranges>

#include "engine/records/findings.h"
#include "engine/report/fix_tables.h"
#include "engine/report/input_tables.h"
#include "engine/report/report_parts.h"
#include "engine/report/reports.h"
#include "engine/report/run_tables.h"
#include "engine/report/tuning_tables.h"
#include "engine/report/weight_table.h"

namespace kvscope {
namespace {

constexpr size_t mostFindingsPrinted = 8;

// After an empty line, if there are any.
std::string paragraphs(const std::vector<std::string>& texts) {
    std::string text = texts.empty() ? "" : "\n";
    for (const std::string& each : texts) text += paragraph(each);
    return text;
}

std::string tableText(size_t nameColumn, const RunTable& figures) {
    return tableOfNames(nameColumn, figures.alignments, figures.rows) + paragraphs(figures.notes);
}

std::string tablesText(const std::vector<RunTable>& tables) {
    std::string text;
    for (const RunTable& figures : tables) text += figures.rows.size() > 1 ? tableText(0, figures) + '\n' : "";
    return text;
}

std::string findingsText(const RunResults& results, std::span<const LaneSummary> lanes, std::string_view engine) {
    const std::vector<Finding> findings = findingsOf(results, lanes, engine);
    std::string text;
    for (const Finding& finding : findings | std::views::take(mostFindingsPrinted)) {
        text += paragraph(std::format("Finding for {}: {} {}", lanes[finding.lane].name, finding.text, finding.fix));
        for (const Remedy& remedy : finding.remedies)
            text += finding.repeatsRemedies ? "" : paragraph("- " + remedyText(remedy));
        text += '\n';
    }
    if (findings.size() > mostFindingsPrinted)
        text +=
            paragraph(std::format("Lesser findings, which --json lists: {}.", findings.size() - mostFindingsPrinted)) +
            '\n';
    return text;
}

std::string verdictText(const Verdict& verdict) {
    std::string text;
    for (const std::string& warning : verdict.warnings) text += paragraph("Warning: " + warning) + '\n';
    text += paragraph(verdict.advice.headline + ". " + verdict.advice.reason);
    for (const std::string& remark : verdict.remarks) text += paragraph(remark);
    if (!verdict.deployment) return text;
    // On a line of their own and never wrapped, to be pasted.
    const auto& [engine, flags, notes] = *verdict.deployment;
    return text + std::format("\nIn {}:\n    {}\n", engine, flags) + paragraphs(notes);
}

}  // namespace

std::string textReport(const RunResults& results, const VerdictCriteria& criteria) {
    const RunStart& start = results.start.value();
    const std::vector<LaneSummary> lanes = summarize(results);
    const std::vector<LaneSummary> ranked = inRankOrder(lanes);
    std::string text = table("<<", conditionRows(results)) + notesText(start.notes) + '\n';
    text +=
        start.isDump() ? tableText(0, dumpErrorTable(results, ranked)) : tableText(1, qualityTable(results, ranked));
    text += '\n' + tableText(0, faultTable(results, ranked)) + '\n' + tableText(0, costTable(results, ranked));
    text += paragraphs(traitLines(start, ranked)) + '\n';
    text += tablesText({weightTable(start, lanes)});
    text += tablesText(engineTables(results)) + tablesText(recallTables(results, ranked)) + attributionsText(results);
    text += findingsText(results, lanes, criteria.engine) + tablesText({fixTable(results, lanes)});
    text += verdictText(verdictOf(results, lanes, criteria));
    return results.tuning ? text + '\n' + tuningText(*results.tuning) : text;
}

}  // namespace kvscope
