#include "views/run_snapshot.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

#include "views/tensor_figures.h"

namespace kvscope {
namespace {

ScaleSpread spreadOf(const RunSnapshot& run, int lane, int layer, Side side) {
    Magnitudes magnitudes;
    for (int head = 0; head < run.mostHeads; ++head) magnitudes.add(run.scalesOrValues(lane, layer, head, side));
    if (magnitudes.onlyZeros()) return {};
    const auto quantile = [&](double share) { return magnitudeOfBin(magnitudes.quantileBin(share) + 0.5); };
    return {spanOf(magnitudes, run.hasScales(lane, side)), quantile(0.1), quantile(0.5), quantile(0.9)};
}

Place worstPlaceOf(const RunSnapshot& run, int lane) {
    Place worst{.lane = lane, .layer = run.cachedLayerFor(0)};
    double most = -1;
    for (int layer = 0; layer < run.layerCount(); ++layer) {
        for (int head = 0; head < run.mostHeads; ++head) {
            const double error = run.valueAt(defaultMetric(), {lane, layer, head});
            if (!(error > most)) continue;
            most = error;
            worst = {lane, layer, head};
        }
    }
    if (const auto& tokens = run.klProfiles[lane].worst; !tokens.empty()) {
        worst.window = tokens.front().window;
        worst.position = tokens.front().position;
    }
    return worst;
}

// The stretch that the run chose for its error, unlike one that was fetched.
const HeadTensor* keptTensorAt(const RunResults& results, const Place& place) {
    const auto found = std::ranges::find_if(results.tensors, [&](const auto& each) {
        return each->worst && std::tie(each->lane, each->layer, each->head, each->side) ==
                                  std::tie(place.lane, place.layer, place.head, place.side);
    });
    return found != results.tensors.end() ? found->get() : nullptr;
}

}  // namespace

const HeadMetric& defaultMetric() {
    return headMetrics().front();
}

RunSnapshot::RunSnapshot(RunResults added)
    : results(std::move(added)),
      start(results.start.value_or(RunStart{})),
      criteria(results.criteria.value_or(VerdictCriteria{})) {
    // Either half takes a tenth of a second in a large run.
    std::future<void> ofTheText = std::async([this] {
        texts = textsOf(results);
        for (int lane = 0; lane < laneCount(); ++lane)
            klProfiles.push_back(klProfileOf(results.scores, lane, start.ctx));
    });
    lanes = summarize(results);
    verdict = verdictOf(results, lanes, criteria);
    findings = findingsOf(results, lanes, criteria.engine);
    for (int layer = 0; layer < layerCount(); ++layer) {
        mostHeads = std::max(mostHeads, start.layers[layer].kvHeads);
        if (start.layers[layer].ownsCache()) cachedLayers.push_back(layer);
    }
    for (int lane = 0; lane < laneCount(); ++lane) {
        auto& layers = spreads.emplace_back();
        for (int layer = 0; layer < layerCount(); ++layer) {
            layers.push_back({spreadOf(*this, lane, layer, Keys), spreadOf(*this, lane, layer, Values)});
        }
    }
    ofTheText.get();
    for (int lane = 0; lane < laneCount(); ++lane) worstPlaces.push_back(worstPlaceOf(*this, lane));
}

int RunSnapshot::cachedLayerFor(int layer) const {
    if (const int source = start.layers[layer].kvSource; source >= 0) return source;
    return std::ranges::min(cachedLayers, {}, [layer](int each) { return std::abs(each - layer); });
}

const HeadStats* RunSnapshot::head(int lane, int layer, int index) const {
    const std::vector<HeadStats>& heads = results.stats[lane][layer].heads;
    return std::cmp_less(index, heads.size()) ? &heads[index] : nullptr;
}

const ValueStats* RunSnapshot::values(int layer, int index, Side side) const {
    const auto& heads = results.values[layer].heads;
    return std::cmp_less(index, heads.size()) ? &heads[index][side] : nullptr;
}

const Histogram* RunSnapshot::scalesOrValues(int lane, int layer, int index, Side side) const {
    if (lanes[lane].quantizedNothing()) return nullptr;
    if (hasScales(lane, side)) {
        const HeadStats* stats = head(lane, layer, index);
        return stats != nullptr ? &stats->sides[side].scales : nullptr;
    }
    const ValueStats* stats = values(layer, index, side);
    return stats != nullptr ? &stats->magnitudes : nullptr;
}

const Scores* RunSnapshot::scoresOf(int window) const {
    const auto found = std::ranges::lower_bound(results.scores, window, {}, &Scores::window);
    return found != results.scores.end() && found->window == window ? &*found : nullptr;
}

double RunSnapshot::klAt(int lane, int window, int position) const {
    const Scores* scores = scoresOf(window);
    if (scores == nullptr) return NAN;
    const std::vector<float>& kl = scores->lanes[lane].kl;
    const int index = position - scores->firstPosition;
    if (index < 0 || index >= std::ssize(kl)) return NAN;
    return std::isfinite(kl[index]) ? kl[index] : INFINITY;
}

double RunSnapshot::valueAt(const HeadMetric& metric, const Place& place) const {
    const HeadStats* stats = head(place.lane, place.layer, place.head);
    const LaneInfo& lane = start.lanes[place.lane];
    // Its error of nearly zero would set the colours' range, and pass for the format's.
    const bool idle = lanes[place.lane].quantizedNothing() || lane.skips(place.layer);
    return stats != nullptr && !idle ? metric.of(*stats, lane.sidesIn(place.layer)) : NAN;
}

double RunSnapshot::valueOf(const HeadMetric& metric, int lane) const {
    return lanes[lane].quantizedNothing() ? NAN : metric.of(lanes[lane].pooled, start.lanes[lane].sides);
}

Place RunSnapshot::placeOf(const Finding& finding) const {
    const Place& worst = worstPlaces[finding.lane];
    Place place{finding.lane,
                finding.layer.value_or(worst.layer),
                finding.head.value_or(worst.head),
                finding.side.value_or(Keys),
                worst.window,
                finding.position.value_or(worst.position),
                finding.channel.value_or(0)};
    // The statistics know no window, and a position only to its bin.
    if (const HeadTensor* tensor = finding.kind == "saturation" ? keptTensorAt(results, place) : nullptr) {
        const QPoint cell = worstCell(*tensor);
        std::tie(place.window, place.position, place.channel) = std::tuple(tensor->window, cell.x(), cell.y());
    }
    return place;
}

Place RunSnapshot::focus() const {
    if (!findings.empty()) return placeOf(findings.front());
    if (laneCount() < 2) return {};
    return std::ranges::max(std::span(worstPlaces).subspan(1), {},
                            [this](const Place& place) { return std::fmax(valueAt(defaultMetric(), place), 0.0); });
}

}  // namespace kvscope
