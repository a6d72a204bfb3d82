#include "views/fault_figures.h"

#include "engine/records/lane_wording.h"
#include "views/style.h"

namespace kvscope {

Figure faultsFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Values that each format lost, over K and V of all layers";
    if (run.head(0, 0, 0) == nullptr) return scene.notMeasured(title, "Counts come layer by layer.");

    Figure figure = scene.figureOfLanes(title);
    for (const Fault& fault : faults()) {
        std::vector<double> shares;
        for (const LaneSummary& lane : run.lanes) shares.push_back(fault.shareOf(lane.pooled));
        Panel& panel = figure.panels.emplace_back(scene.barsOfLanes(fault, shares, "Share (%)", 0.01));
        panel.heading.name = toQString(fault.label);
        for (const LaneSummary& lane : run.lanes) panel.rowNotes[lane.lane] = toQString(faultText(fault, lane.pooled));
        panel.describe = [scene](QPointF point) {
            return scene.describeLane(itemAt(point.y(), scene.run->laneCount()));
        };
    }
    scene.markIdleRows(figure.panels.front());
    return figure;
}

}  // namespace kvscope
