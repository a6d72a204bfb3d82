#include "views/run_snapshot.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvscope {
namespace {

// Only the second half of a window is scored, so half of these stay empty.
constexpr int klBins = 64;

KlProfile klProfileOf(const std::vector<Scores>& windows, int lane, int ctx) {
    KlProfile profile{divideUp(ctx, klBins), std::vector<Fold>(klBins)};
    for (const Scores& window : windows) {
        int position = window.firstPosition;
        for (const float kl : window.lanes[lane].kl) {
            if (std::isfinite(kl)) profile.bins.at(position / profile.positionsPerBin).add(kl);
            ++position;
        }
    }
    return profile;
}

}  // namespace

RunSnapshot::RunSnapshot(RunResults added)
    : results(std::move(added)), start(results.start.value_or(RunStart{})), lanes(summarize(results)) {
    for (int lane = 0; lane < laneCount(); ++lane) klProfiles.push_back(klProfileOf(results.scores, lane, start.ctx));
    for (const LayerInfo& layer : start.layers) mostHeads = std::max(mostHeads, layer.kvHeads);
}

const HeadStats* RunSnapshot::head(int lane, int layer, int index) const {
    const std::vector<HeadStats>& heads = results.stats[lane][layer].heads;
    return std::cmp_less(index, heads.size()) ? &heads[index] : nullptr;
}

const ValueStats* RunSnapshot::values(int layer, int index, Side side) const {
    const auto& heads = results.values[layer].heads;
    return std::cmp_less(index, heads.size()) ? &heads[index][side] : nullptr;
}

}  // namespace kvscope
