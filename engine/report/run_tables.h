#pragma once

#include "engine/records/summary.h"
#include "engine/report/terminal_text.h"

// The tables of a run that the terminal, the HTML page and the Markdown all show. Their rows follow `lanes`.
namespace kvscope {

struct RunTable {
    std::string alignments;      // '<' or '>' for each column
    std::vector<TableRow> rows;  // the first holds the heads; a row may be shorter
    std::vector<std::string> notes{};
};

// Pairs of a name and a value.
std::vector<TableRow> conditionRows(const RunResults& results);

RunTable qualityTable(const RunResults& results, std::span<const LaneSummary> lanes);
RunTable faultTable(const RunResults& results, std::span<const LaneSummary> lanes);
RunTable costTable(const RunResults& results, std::span<const LaneSummary> lanes);

// A line for each lane that has traits.
std::vector<std::string> traitLines(const RunStart& start, std::span<const LaneSummary> lanes);

}  // namespace kvscope
