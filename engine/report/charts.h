#pragma once

#include "engine/records/summary.h"

// Inline SVG with a row for each of `lanes`, styled by resources/report.html. Empty if there is nothing to draw.
namespace kvscope {

std::string klChart(std::span<const LaneSummary> lanes, double klLimit);
std::string memoryChart(std::span<const LaneSummary> lanes);
std::string layerErrorChart(const RunResults& results, std::span<const LaneSummary> lanes);
std::string positionKlChart(const RunResults& results, std::span<const LaneSummary> lanes);

}  // namespace kvscope
