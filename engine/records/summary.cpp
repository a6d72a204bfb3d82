#include "engine/records/summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "engine/records/metrics.h"

namespace kvscope {
namespace {

// None if the lane's logits were not finite. At least one position must be scored.
std::optional<Quality> qualityOf(const RunResults& results, int lane, const KlResampling& resampling) {
    std::vector<double> kl;
    kl.reserve(scoredPositions(results));
    double logProbability = 0;
    double disagreements = 0;
    for (const Scores& window : results.scores) {
        const LaneScores& scores = window.lanes[lane];
        kl.insert(kl.end(), scores.kl.begin(), scores.kl.end());
        logProbability =
            std::accumulate(scores.targetLogProbability.begin(), scores.targetLogProbability.end(), logProbability);
        disagreements += static_cast<double>(std::ranges::count(scores.agrees, 0));
    }
    const auto positions = static_cast<double>(kl.size());
    const double klMean = std::accumulate(kl.begin(), kl.end(), 0.0) / positions;
    if (!std::isfinite(klMean + logProbability)) return std::nullopt;
    return Quality{.klMean = klMean,
                   .klInterval = resampling.mean(lane),
                   .klP99 = quantile(kl, 0.99),
                   .top1Agreement = 1 - disagreements / positions,
                   .perplexity = std::exp(-logProbability / positions)};
}

// Returns whether layers were measured and none of them, the skipped ones aside, has stored a value.
bool poolHeads(LaneSummary& lane, const std::vector<LayerStats>& layers, const LaneInfo& info) {
    bool measured = false;
    bool quantized = false;
    for (const LayerStats& layer : layers) {
        for (int head = 0; head < std::ssize(layer.heads); ++head) {
            measured = true;
            addCounts(lane.pooled, layer.heads[head]);
            for (const Side side : {Keys, Values}) {
                const SideStats& stats = layer.heads[head].sides[side];
                quantized |= stats.values > 0 && !info.sidesIn(layer.layer)[side].skipped;
                if (stats.nonFinite > 0 && !lane.firstNonFinite) lane.firstNonFinite = {layer.layer, head, side};
            }
        }
    }
    return measured && !quantized;
}

Standing standingOf(const LaneSummary& lane, bool storedNothing, const RunResults& results) {
    if (!lane.quality && !results.scores.empty()) return Standing::Failed;
    if (lane.lane == 0) return Standing::Reference;
    const bool isFinishedDump = results.start.value().isDump() && !results.partial();
    const bool isEnginesCache = results.engineCheck && results.engineCheck->cacheLane == lane.lane;
    if (isFinishedDump && storedNothing && !isEnginesCache) return Standing::Unquantized;
    if (!lane.quality) return Standing::Pending;
    // The noise floor follows the first window's last statistics. Until then, a format may yet begin.
    if (storedNothing) return results.noiseFloor || results.end ? Standing::Unquantized : Standing::Pending;
    const bool withinNoise = results.noiseFloor && lane.quality->klMean < noiseMargin * results.noiseFloor->kl;
    return withinNoise ? Standing::WithinNoise : Standing::Ranked;
}

std::optional<MemoryUse> fullest(const std::vector<MemoryUse>& uses) {
    if (uses.empty()) return std::nullopt;
    return std::ranges::max(uses, {}, &MemoryUse::tokens);
}

void assignRanks(std::vector<LaneSummary>& lanes, const KlResampling& resampling) {
    int ranked = 0;
    int previous = 0;
    for (const LaneSummary& ordered : inRankOrder(lanes)) {
        LaneSummary& lane = lanes[ordered.lane];
        if (lane.standing != Standing::WithinNoise && lane.standing != Standing::Ranked) continue;
        ++ranked;
        lane.rank = lane.standing == Standing::WithinNoise ? 1 : ranked;
        if (lane.rank > 1) {
            const std::optional<Interval> difference = resampling.difference(lane.lane, previous);
            lane.tiedWithPrevious = !difference || difference->low <= 0;
        }
        previous = lane.lane;
    }
}

}  // namespace

int64_t scoredPositions(const RunResults& results) {
    int64_t positions = 0;
    for (const Scores& window : results.scores) positions += std::ssize(window.lanes.front().kl);
    return positions;
}

std::vector<KernelTime> kernelTotals(const RunResults& results, int lane) {
    std::vector<KernelTime> totals;
    std::map<std::string_view, size_t> places;
    for (const KernelTime& time : results.kernels[lane]) {
        const auto [place, isNew] = places.try_emplace(time.kernel, totals.size());
        isNew ? totals.push_back(time) : merge(totals[place->second], time);
    }
    return totals;
}

std::vector<Site> zeroHeads(const RunResults& results) {
    std::vector<Site> sites;
    for (const LayerValues& layer : results.values) {
        for (int head = 0; head < std::ssize(layer.heads); ++head) {
            for (const Side side : {Keys, Values}) {
                const Histogram& magnitudes = layer.heads[head][side].magnitudes;
                if (magnitudes.firstBin == 0 && magnitudes.counts.size() == 1)
                    sites.push_back({layer.layer, head, side});
            }
        }
    }
    return sites;
}

std::vector<LaneSummary> summarize(const RunResults& results) {
    if (!results.start) return {};
    const KlResampling resampling(results.scores);
    std::vector<LaneSummary> lanes(results.start->lanes.size());
    for (int index = 0; index < std::ssize(lanes); ++index) {
        LaneSummary& lane = lanes[index];
        lane.lane = index;
        lane.name = results.start->lanes[index].name;
        if (!results.scores.empty()) lane.quality = qualityOf(results, index, resampling);
        lane.hasOtherWeights = results.start->lanes[index].weights != results.start->lanes.front().weights;
        const bool storedNothing =
            poolHeads(lane, results.stats[index], results.start->lanes[index]) && !lane.hasOtherWeights;
        lane.standing = standingOf(lane, storedNothing, results);
        if (lane.standing == Standing::Pending) lane.quality.reset();
        lane.memory = fullest(results.memory[index]);
        if (lane.memory) lane.heldPerToken = heldBytesPerToken(*lane.memory);
        lane.compression = lanes.front().heldPerToken / lane.heldPerToken;
        for (const KernelTime& total : kernelTotals(results, index)) {
            if (total.kernel == "decode" && !lane.quantizedNothing()) lane.decode = total;
        }
    }
    assignRanks(lanes, resampling);
    return lanes;
}

bool heldDiffersFromPages(std::span<const LaneSummary> lanes) {
    return std::ranges::any_of(lanes, [](const LaneSummary& lane) {
        return lane.memory && lane.memory->residualBytes + lane.memory->stateBytes + lane.memory->expiredBytes > 0;
    });
}

std::vector<LaneSummary> inRankOrder(std::vector<LaneSummary> lanes) {
    std::ranges::sort(lanes, {}, [](const LaneSummary& lane) {
        const double kl = lane.standing == Standing::Ranked && lane.quality ? lane.quality->klMean : 0;
        const double bytes = lane.quality && lane.heldPerToken > 0 ? lane.heldPerToken : 0;
        return std::tuple(lane.lane != 0, lane.standing, kl, bytes, lane.lane);
    });
    return lanes;
}

}  // namespace kvscope
