#pragma once

#include <memory>
#include <vector>

#include "engine/records/run_results.h"
#include "engine/records/summary.h"

namespace kvscope {

// One lane's KL over all windows, folded by position in the window.
struct KlProfile {
    int positionsPerBin = 1;
    std::vector<Fold> bins;
};

// A run that has started, at one moment. It is made off the GUI thread and never changes, so views, tooltips and a save
// in the background can all hold it. Work that grows with the text belongs here and not in a view.
struct RunSnapshot {
    explicit RunSnapshot(RunResults added);

    int laneCount() const { return static_cast<int>(start.lanes.size()); }
    int layerCount() const { return static_cast<int>(start.layers.size()); }

    bool failed(int lane) const { return lanes[lane].standing == Standing::Failed; }
    // A failed lane's wild figures must not squeeze the others'. With the reference, all have failed.
    bool setsSharedAxes(int lane) const { return !failed(lane) || failed(0); }

    // Both are null until the layer is measured, and for a head that it lacks.
    const HeadStats* head(int lane, int layer, int index) const;
    const ValueStats* values(int layer, int index, Side side) const;

    RunResults results;
    RunStart start;
    std::vector<LaneSummary> lanes;
    std::vector<KlProfile> klProfiles;  // [lane]
    int mostHeads = 0;
};

using Run = std::shared_ptr<const RunSnapshot>;

}  // namespace kvscope
