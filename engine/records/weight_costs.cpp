#include "engine/records/weight_costs.h"

#include "engine/format/weight_scheme.h"

namespace kvscope {

std::optional<WeightCost> weightCostOf(const RunStart& start, int lane) {
    const LaneInfo& reference = start.lanes.front();
    const LaneInfo& own = start.lanes[lane];
    if (own.weights == reference.weights) return {};
    const auto find = [&](const LaneInfo& weightsOf, const LaneInfo& cacheOf) -> std::optional<int> {
        const std::string cache = cacheNameOf(cacheOf.name);
        for (int other = 0; other < std::ssize(start.lanes); ++other) {
            const LaneInfo& info = start.lanes[other];
            if (info.weights == weightsOf.weights && cacheNameOf(info.name) == cache) return other;
        }
        return {};
    };
    return WeightCost{lane, find(own, reference), find(reference, own)};
}

std::vector<WeightCost> weightCostsOf(const RunStart& start) {
    std::vector<WeightCost> costs;
    for (int lane = 1; lane < std::ssize(start.lanes); ++lane) {
        if (const std::optional<WeightCost> cost = weightCostOf(start, lane)) costs.push_back(*cost);
    }
    return costs;
}

double meanKlOf(std::span<const LaneSummary> lanes, std::optional<int> lane) {
    const std::optional<Quality> quality = lane ? lanes[*lane].verdict() : std::nullopt;
    return quality ? quality->klMean : NAN;
}

}  // namespace kvscope
