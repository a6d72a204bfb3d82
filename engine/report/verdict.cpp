#include "engine/report/verdict.h"

#include <algorithm>
#include <format>

#include "engine/records/lane_wording.h"
#include "engine/records/weight_costs.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// An estimate: an interval narrows with the root of the text.
double windowsToSettle(const Quality& quality, double klLimit, double scoredWindows) {
    constexpr double leastGrowth = 2;
    constexpr double windowsSureOfAnInterval = 8;
    if (!quality.klInterval) return std::max(windowsSureOfAnInterval, leastGrowth * scoredWindows);
    const double reach =
        (quality.klMean < klLimit ? quality.klInterval->high : quality.klInterval->low) - quality.klMean;
    return std::ceil(scoredWindows * std::max(leastGrowth, std::pow(reach / (klLimit - quality.klMean), 2)));
}

void offerMoreText(Verdict& verdict, const RunResults& results, std::span<const LaneSummary> lanes) {
    const double limit = verdict.advice.klLimit;
    const auto scored = static_cast<double>(results.scores.size());
    std::vector<std::string> undecided;
    double wanted = 0;
    for (const int lane : verdict.advice.contenders) {
        undecided.push_back(lanes[lane].name);
        wanted = std::max(wanted, windowsToSettle(lanes[lane].quality.value(), limit, scored));
    }
    // A shard's note points to the other shards, which have more text.
    if (undecided.empty() || !results.start.value().shard.isWhole()) return;
    const int64_t mostWindows = mostTokensOffered / results.start.value().ctx;
    if (std::ssize(results.scores) >= mostWindows) {
        verdict.remarks.push_back(
            std::format("More text is offered only up to {} tokens, so take {} to lie at the limit.",
                        countText(mostTokensOffered), joined(undecided, ", ")));
        return;
    }
    verdict.windowsToTell = static_cast<int>(std::min(wanted, static_cast<double>(mostWindows)));
    verdict.remarks.push_back(
        std::format("To settle {}, try --windows {} on a text that long (an estimate, capped at {} tokens).",
                    joined(undecided, ", "), verdict.windowsToTell, countText(mostTokensOffered)));
}

void addSaving(Verdict& verdict, const LaneSummary& chosen, const LaneSummary& reference, int ctx) {
    const double saved = reference.heldPerToken - chosen.heldPerToken;
    verdict.savedBytesPerToken = saved;
    if (!(saved > 0)) return;
    verdict.remarks.push_back(std::format(
        "It saves {:.0f}% of the cache: {} a token, or {} for a sequence of {} tokens.",
        100 * saved / reference.heldPerToken, formatBytes(saved), formatBytes(saved * ctx), countText(ctx)));
}

void remarkOnWeights(Verdict& verdict, const RunStart& start, std::span<const LaneSummary> lanes) {
    const auto passes = [&](const LaneSummary& lane) { return gradeOf(lane, verdict.advice.klLimit) == Grade::Passes; };
    const std::vector<WeightCost> costs = weightCostsOf(start);
    if (costs.empty()) return;
    if (costs.size() + 1 == lanes.size()) {
        verdict.passesGate = std::ranges::any_of(lanes, passes);
        return;
    }
    verdict.remarks.emplace_back("Formats with other weights than the reference's are no candidates.");
    for (const WeightCost& cost : costs) {
        if (cost.cacheAlone != verdict.advice.lane || !lanes[cost.both].quality) continue;
        verdict.remarks.push_back(std::format("As {}, its KL is {} ({}).", lanes[cost.both].name,
                                              metrics::klMean.format(meanKlOf(lanes, cost.both)),
                                              gradeName(gradeOf(lanes[cost.both], verdict.advice.klLimit))));
    }
}

bool isMix(const LaneSummary& lane) {
    return lane.name.contains("k=");
}

void checkBaseline(Verdict& verdict, const LaneSummary& reference) {
    if (!reference.quality || reference.quality->perplexity <= nonsensePerplexity) return;
    verdict.warnings.push_back(std::format(
        "The baseline is itself nonsense on this text: the perplexity of {} is {}, and over {} a model hardly predicts "
        "a text. Agreeing with it says little. Use a text like those that the model serves, and check the checkpoint.",
        reference.name, metrics::perplexity.format(reference.quality->perplexity), nonsensePerplexity));
}

}  // namespace

Verdict verdictOf(const RunResults& results, std::span<const LaneSummary> lanes, const VerdictCriteria& criteria) {
    const RunStart& start = results.start.value();
    if (start.isDump()) return {recommend(results, lanes, criteria.klLimit)};
    const std::string& engine = criteria.engine;
    std::vector<LaneSummary> offered;
    std::vector<std::string> others;
    for (const LaneSummary& lane : lanes) {
        if (lane.hasOtherWeights && !engine.empty()) continue;
        const bool counts =
            lane.lane == 0 || engine.empty() || deploymentOf(lane.name).value_or(Deployment{}).engine == engine;
        counts ? offered.push_back(lane) : others.push_back(lane.name);
    }
    Verdict verdict{recommend(results, offered, criteria.klLimit)};
    if (offered.size() == 1 && !others.empty()) {
        verdict.advice.headline = "No format here is one of " + engine;
        verdict.advice.reason = std::format(
            "To set its formats against the limit of {} nats of KL, compare with --engine {} and no --format.",
            criteria.klLimit, engine);
    }
    if (verdict.namesAFormat()) {
        const LaneSummary& chosen = lanes[verdict.advice.lane];
        verdict.deployment = deploymentOf(chosen.name);
        addSaving(verdict, chosen, lanes.front(), start.ctx);
        verdict.passesGate = std::ranges::any_of(offered, [&](const LaneSummary& lane) {
            return start.lanes[lane.lane].mends < 0 && !lane.hasOtherWeights &&
                   gradeOf(lane, criteria.klLimit) == Grade::Passes;
        });
        if (!verdict.passesGate)
            verdict.remarks.emplace_back("It is a fix that was tried: none of the formats that were asked for passes.");
    }
    offerMoreText(verdict, results, lanes);
    remarkOnWeights(verdict, start, lanes);
    if (!others.empty())
        verdict.remarks.push_back(std::format("Left out as not a format of {}: {}.", engine, joined(others, ", ")));
    if (abilitiesOf(engine).sidesApart && std::ranges::none_of(offered, isMix)) {
        verdict.remarks.push_back(
            std::format("{0} also sets K and V apart, which may save more. Add a format such as k={0}:q8_0,v={0}:q4_0, "
                        "or use tune.",
                        engine));
    }
    checkBaseline(verdict, lanes.front());
    return verdict;
}

}  // namespace kvscope
