#pragma once

#include "engine/records/summary.h"

namespace kvscope {

// A lane whose weights are rounded otherwise than the reference's, and the lanes that have only one of its two changes.
struct WeightCost {
    int both = 0;
    std::optional<int> weightsAlone;  // the reference's cache with its weights; it may be that lane itself
    std::optional<int> cacheAlone;    // its cache with the reference's weights; it may be the reference
};

std::optional<WeightCost> weightCostOf(const RunStart& start, int lane);
// Of every such lane.
std::vector<WeightCost> weightCostsOf(const RunStart& start);

// NaN if there is no such lane, or it has no verdict.
double meanKlOf(std::span<const LaneSummary> lanes, std::optional<int> lane);

}  // namespace kvscope
