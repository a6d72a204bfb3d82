#include <format>
#include <ranges>

#include "engine/records/findings.h"
#include "engine/report/report_parts.h"
#include "engine/report/reports.h"
#include "engine/report/run_tables.h"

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

std::string findingsText(const RunResults& results, std::span<const LaneSummary> lanes) {
    const std::vector<Finding> findings = findingsOf(results, lanes);
    std::string text;
    for (const Finding& finding : findings | std::views::take(mostFindingsPrinted))
        text +=
            paragraph(std::format("Finding for {}: {} {}", lanes[finding.lane].name, finding.text, finding.fix)) + '\n';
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
    return table("<<", conditionRows(results)) + notesText(start.notes) + '\n' +
           tableText(1, qualityTable(results, ranked)) + '\n' + tableText(0, faultTable(results, ranked)) + '\n' +
           tableText(0, costTable(results, ranked)) + paragraphs(traitLines(start, ranked)) + '\n' +
           findingsText(results, lanes) + verdictText(verdictOf(results, lanes, criteria));
}

}  // namespace kvscope
