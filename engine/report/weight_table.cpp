#include "engine/report/weight_table.h"

#include "engine/format/weight_scheme.h"
#include "engine/records/metrics.h"
#include "engine/records/weight_costs.h"

namespace kvscope {

RunTable weightTable(const RunStart& start, std::span<const LaneSummary> lanes) {
    RunTable costs{"<<>>>", {{"Weights", "Cache", "KL of weights", "KL of cache", "KL of both"}}};
    bool lacksALane = false;
    for (const WeightCost& cost : weightCostsOf(start)) {
        const LaneInfo& lane = start.lanes[cost.both];
        const auto klOf = [&](std::optional<int> index) { return metrics::klMean.format(meanKlOf(lanes, index)); };
        TableRow row{lane.weights.empty() ? "as stored" : lane.weights, cacheNameOf(lane.name),
                     klOf(cost.weightsAlone)};
        if (cost.weightsAlone != cost.both) row.append_range(TableRow{klOf(cost.cacheAlone), klOf(cost.both)});
        costs.rows.push_back(std::move(row));
        lacksALane |= !cost.weightsAlone || !cost.cacheAlone;
    }
    if (costs.rows.size() == 1) return costs;
    costs.notes.emplace_back(
        "Each KL is measured in a lane of its own. A lane that rounds weights does so without calibration, which GPTQ "
        "and AWQ add. Memory, times, errors by head and attribution are of the cache alone.");
    if (lacksALane) costs.notes.emplace_back("A dash marks a lane that this run lacks; --weights adds all three.");
    return costs;
}

}  // namespace kvscope
