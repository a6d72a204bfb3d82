#pragma once

#include "engine/records/baseline.h"
#include "views/run_snapshot.h"

namespace kvscope {

struct LaneOfRun {
    const RunSnapshot* run = nullptr;
    int lane = 0;

    const LaneSummary& summary() const { return run->lanes[lane]; }
    bool operator==(const LaneOfRun&) const = default;
};

// What differences are taken from: a lane of the run on show, or another run.
struct Baseline {
    static constexpr int sameFormat = -1;

    Run run;       // null for the run on show
    QString name;  // of that other run
    int lane = 0;  // in the baseline's run; sameFormat sets each format against its namesake in another run

    bool isReference() const { return !run && lane == 0; }
    bool operator==(const Baseline&) const = default;

    // What a lane of the run on show is set against. None if the other run lacks its format.
    std::optional<LaneOfRun> counterpart(const RunSnapshot& shown, int shownLane) const;
    // "q8_0", or "q8_0 in old.kvs"
    QString nameOf(const LaneOfRun& counterpart) const;
};

// [lane]: its mean KL minus its counterpart's.
using KlDifferences = std::vector<std::optional<PairedDifference>>;
// Too slow for the GUI thread on a long text.
KlDifferences klDifferences(const RunSnapshot& shown, const Baseline& baseline);

}  // namespace kvscope
