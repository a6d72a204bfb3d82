#include "views/baseline.h"

#include "views/style.h"

namespace kvscope {

std::optional<LaneOfRun> Baseline::counterpart(const RunSnapshot& shown, int shownLane) const {
    if (lane != sameFormat) return LaneOfRun{run ? run.get() : &shown, lane};
    const auto namesake = std::ranges::find(run->lanes, shown.lanes[shownLane].name, &LaneSummary::name);
    if (namesake == run->lanes.end()) return std::nullopt;
    return LaneOfRun{run.get(), namesake->lane};
}

QString Baseline::nameOf(const LaneOfRun& counterpart) const {
    return toQString(counterpart.summary().name) + (counterpart.run == run.get() ? " in " + name : "");
}

KlDifferences klDifferences(const RunSnapshot& shown, const Baseline& baseline) {
    const RunResults& other = (baseline.run ? *baseline.run : shown).results;
    if (baseline.lane != Baseline::sameFormat) return pairedDifferences(shown.results, other, baseline.lane);
    KlDifferences differences(shown.laneCount());
    for (int lane = 0; lane < shown.laneCount(); ++lane) {
        if (const auto counterpart = baseline.counterpart(shown, lane)) {
            differences[lane] = pairedDifferences(shown.results, other, counterpart->lane)[lane];
        }
    }
    return differences;
}

}  // namespace kvscope
