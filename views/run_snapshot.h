#pragma once

#include <memory>
#include <vector>

#include "engine/records/findings.h"
#include "engine/records/kl_profile.h"
#include "engine/records/metrics.h"
#include "engine/records/run_results.h"
#include "engine/report/verdict.h"
#include "views/flowing_text.h"
#include "views/magnitudes.h"
#include "views/place.h"

namespace kvscope {

// Of the scales in one layer's K or V, or of its values for a plain cast. NaN where there are none.
struct ScaleSpread {
    BinSpan span;
    double low = NAN;  // the 10th percentile
    double median = NAN;
    double high = NAN;  // the 90th
};

// A run that has started, at one moment. It is made off the GUI thread and never changes, so views, tooltips and a save
// in the background can all hold it. Work that grows with the text belongs here and not in a view.
struct RunSnapshot {
    explicit RunSnapshot(RunResults added);

    int laneCount() const { return static_cast<int>(start.lanes.size()); }
    int layerCount() const { return static_cast<int>(start.layers.size()); }

    // The layer itself if it has a cache; else the one whose cache it reads, or the nearest.
    int cachedLayerFor(int layer) const;

    bool failed(int lane) const { return lanes[lane].standing == Standing::Failed; }
    // A failed lane's wild figures must not squeeze the others'. With the reference, all have failed.
    bool setsSharedAxes(int lane) const { return !failed(lane) || failed(0); }
    bool hasScales(int lane, Side side) const { return start.lanes[lane].sides[side].scaled; }

    // Both are null until the layer is measured, and for a head that it lacks.
    const HeadStats* head(int lane, int layer, int index) const;
    const ValueStats* values(int layer, int index, Side side) const;
    // A head's scales or, for a plain cast, which has none, the values that it is given. Null if not measured,
    // or if the lane quantized nothing; empty in a layer without scales where other layers have them.
    const Histogram* scalesOrValues(int lane, int layer, int index, Side side) const;
    // Null until some of the window is scored.
    const Scores* scoresOf(int window) const;

    // NaN where the position was not scored; infinite where the logits were not finite.
    double klAt(int lane, int window, int position) const;
    // NaN where it is not measured, or where the lane leaves the values as they are.
    double valueAt(const HeadMetric& metric, const Place& place) const;
    // Of all of the lane's heads. NaN if it leaves the values as they are.
    double valueOf(const HeadMetric& metric, int lane) const;
    // The lane's worst head and token, with what the finding names in their place. For saturation, the worst cell of
    // the head's kept tensor, if there is one.
    Place placeOf(const Finding& finding) const;
    // Where to look first.
    Place focus() const;

    RunResults results;
    RunStart start;
    std::vector<LaneSummary> lanes;
    VerdictCriteria criteria;
    Verdict verdict;
    std::vector<Finding> findings;
    std::vector<WindowText> texts;
    std::vector<KlProfile> klProfiles;                                     // [lane]
    std::vector<std::vector<std::array<ScaleSpread, sideCount>>> spreads;  // [lane][layer]
    std::vector<Place> worstPlaces;  // [lane]: the head of most attention error, and the token of most KL
    std::vector<int> cachedLayers;   // those with a cache of their own, rising
    int mostHeads = 0;
};

using Run = std::shared_ptr<const RunSnapshot>;

// The attention error.
const HeadMetric& defaultMetric();

}  // namespace kvscope
