#include "engine/records/findings.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>

#include "engine/records/faults.h"
#include "engine/records/input_wording.h"
#include "engine/records/metrics.h"
#include "engine/records/weight_costs.h"

namespace kvscope {
namespace {

constexpr size_t mostFindingsOfAKind = 4;

// Sets findings in order: by the KL of their layer alone where that was measured, and otherwise by the lane's KL,
// shared out as the squared attention errors are.
class EffectScale {
public:
    EffectScale(const RunResults& results, std::span<const LaneSummary> lanes) : m_results(results) {
        for (const LaneSummary& lane : lanes) {
            double squares = 0;
            for (const LayerStats& layer : results.stats[lane.lane]) {
                for (const HeadStats& head : layer.heads) {
                    const double error = relativeError(head.attentionError);
                    squares += std::isfinite(error) ? error * error : 0;
                }
            }
            m_klPerSquare.push_back(lane.quality && squares > 0 ? lane.quality->klMean / squares : 1);
        }
    }

    std::pair<double, double> operator()(const Finding& finding) const {
        const double error = finding.attentionError;
        if (std::isnan(error)) return {-1, 0};
        const Attribution* parts = m_results.attributionOf(finding.lane);
        const double own = parts != nullptr && finding.layer ? parts->layers.at(*finding.layer).mean : NAN;
        return {std::isinf(error) ? error : own >= 0 ? own : m_klPerSquare[finding.lane] * error * error, error};
    }

private:
    const RunResults& m_results;
    std::vector<double> m_klPerSquare;  // by lane
};

// A fault in every layer must not bury the others.
void keepWorstOfEachKind(std::vector<Finding>& findings) {
    std::map<std::string, size_t> totals;
    for (const Finding& finding : findings) ++totals[finding.kind];
    std::map<std::string, size_t> seen;
    std::vector<Finding> kept;
    for (Finding& finding : findings) {
        const size_t place = ++seen[finding.kind];
        if (place == mostFindingsOfAKind && totals[finding.kind] > place)
            finding.text += std::format(" Lesser findings of this kind, not listed: {}.", totals[finding.kind] - place);
        if (place <= mostFindingsOfAKind) kept.push_back(std::move(finding));
    }
    findings = std::move(kept);
}

// Findings with the same cures are one ailment.
std::vector<Ailment> ailmentsOf(std::span<const Finding> findings) {
    std::vector<Ailment> ailments;
    for (const Finding& finding : findings) {
        if (finding.cures.empty()) continue;
        auto same = std::ranges::find(ailments, finding.cures, &Ailment::cures);
        if (same == ailments.end()) same = ailments.insert(same, {finding.cures, {}});
        for (const Side side : {Keys, Values}) {
            if (finding.side.value_or(side) == side)
                same->sites.push_back({finding.layer.value_or(0), finding.head.value_or(0), side});
        }
        for (const int layer : finding.moreLayers) same->sites.push_back({layer, 0, same->sites.back().side});
        if (finding.cures.front() == Cure::SinksKept)
            same->sinkToken = std::max(same->sinkToken, finding.position.value());
    }
    return ailments;
}

void addRemedies(std::vector<Finding>& findings, std::span<const Ailment> ailments, const RunResults& results,
                 std::span<const LaneSummary> lanes, std::string_view engine) {
    if (findings.empty()) return;
    const int lane = findings.front().lane;
    for (const Ailment& ailment : ailments) {
        const std::vector<Remedy> remedies = remediesFor(results, lanes, lane, ailment, engine);
        for (bool repeats = false; Finding& finding : findings) {
            if (finding.cures != ailment.cures) continue;
            finding.remedies = remedies;
            finding.repeatsRemedies = std::exchange(repeats, true);
        }
    }
    if (ailments.size() < 2) return;
    if (std::optional<Remedy> all = combinedRemedy(results, lanes, lane, ailments, engine))
        findings.front().remedies.push_back(std::move(*all));
}

std::vector<Finding> faultsOfLane(const RunResults& results, std::span<const LaneSummary> lanes, int lane) {
    std::vector<Finding> findings;
    // The faults of a cache are told once, of the lane that has the reference's weights.
    const bool repeatsACache = weightCostOf(results.start.value(), lane).value_or(WeightCost{}).cacheAlone.has_value();
    if (lane > 0 && !repeatsACache && !lanes[lane].quantizedNothing()) {
        findings = headFaults(results, lane);
        findings.append_range(costFaults(results, lanes[lane], lanes.front()));
        if (std::optional<Finding> truncation = truncationFault(results, lane)) findings.push_back(*truncation);
    }
    // No format is to blame for what was in the dump.
    const bool inDump = lane > 0 && results.start.value().isDump() && lanes.front().firstNonFinite;
    if (std::optional<Finding> nonFinite = nonFiniteFault(results, lanes[lane]); nonFinite && !inDump)
        findings.push_back(*nonFinite);
    addScaleGaps(findings, results, lane);
    return findings;
}

// What a tried fix leaves as it was has been said of the lane that it mends.
bool isInherited(const Finding& finding, int mended, std::span<const Finding> earlier) {
    return std::ranges::any_of(earlier, [&](const Finding& other) {
        return other.lane == mended && other.kind == finding.kind && other.side == finding.side;
    });
}

}  // namespace

std::string shareText(double share) {
    return headMetrics().front().format(share);
}

std::vector<Finding> findingsOf(const RunResults& results, std::span<const LaneSummary> lanes,
                                std::string_view engine) {
    const EffectScale effect(results, lanes);
    std::vector<Finding> findings;
    for (const LaneSummary& lane : lanes) {
        if (results.engineCheck && results.engineCheck->cacheLane == lane.lane) continue;
        std::vector<Finding> own = faultsOfLane(results, lanes, lane.lane);
        const int mended = results.start.value().lanes[lane.lane].mends;
        std::erase_if(own, [&](const Finding& finding) { return isInherited(finding, mended, findings); });
        std::ranges::stable_sort(own, std::greater(), std::cref(effect));
        const std::vector<Ailment> ailments = ailmentsOf(own);
        keepWorstOfEachKind(own);
        addRemedies(own, ailments, results, lanes, engine);
        findings.append_range(std::move(own));
        // Every other lane has failed with it.
        if (lane.lane == 0 && lane.standing == Standing::Failed) break;
    }
    std::ranges::stable_sort(findings, std::greater(), std::cref(effect));
    findings.insert_range(findings.begin(), engineFindingsOf(results));
    return findings;
}

}  // namespace kvscope
