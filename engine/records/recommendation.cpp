#include "engine/records/recommendation.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/input_wording.h"
#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using GradedLanes = std::vector<const LaneSummary*>;

std::string klText(const LaneSummary& lane) {
    const Quality& quality = lane.quality.value();
    std::string text = metrics::klMean.format(quality.klMean);
    if (!quality.klInterval) return text;
    return std::format("{} (95%: {} to {})", text, metrics::klMean.format(quality.klInterval->low),
                       metrics::klMean.format(quality.klInterval->high));
}

std::string namesOf(const GradedLanes& lanes) {
    return joined(lanes | std::views::transform(&LaneSummary::name), ", ");
}

std::string reasonToUse(const LaneSummary& best, const GradedLanes& smaller, const std::string& reference,
                        double limit) {
    std::string reason = std::format("It is the smallest format here whose KL lies under the limit of {} nats: {}.",
                                     limit, klText(best));
    if (best.compression > 1) {
        reason +=
            std::format(" Its cache is {} smaller than {}.", metrics::compression.format(best.compression), reference);
    } else if (best.compression <= 1) {
        reason += std::format(" It saves no memory against {}.", reference);
    }
    if (!smaller.empty()) reason += std::format(" More text may show that {} passes too.", namesOf(smaller));
    return reason;
}

std::string reasonForMoreText(const GradedLanes& undecided, int64_t positions, double limit) {
    const bool hasInterval = undecided.front()->quality.value().klInterval.has_value();
    return hasInterval ? std::format("The 95% interval of {} includes the limit of {} nats of KL. Score more text.",
                                     namesOf(undecided), limit)
                       : std::format(
                             "{} scored positions give no 95% interval to set against the limit of {} nats of "
                             "KL. Score more text.",
                             countText(positions), limit);
}

std::string reasonForNone(GradedLanes failing, const RunResults& results, double limit) {
    std::string reason = std::format("No format here keeps KL under the limit of {} nats.", limit);
    std::erase_if(failing, [](const LaneSummary* lane) { return !lane->quality; });
    if (failing.empty()) return reason + " The logits of each were not finite.";
    const LaneSummary& nearest =
        *std::ranges::min(failing, {}, [](const LaneSummary* lane) { return lane->quality->klMean; });
    reason += std::format(" The nearest is {}, at {}.", nearest.name, klText(nearest));
    const bool mayBeNoise = nearest.standing == Standing::WithinNoise && !isExact(results.start.value());
    return reason +
           (mayBeNoise ? " That is within rounding noise; a run in f32 can tell." : " Try a format with more bits.");
}

}  // namespace

Grade gradeOf(const LaneSummary& lane, double klLimit) {
    if (lane.lane == 0) return Grade::None;
    if (lane.standing == Standing::Failed) return Grade::Fails;
    const std::optional<Quality> quality = lane.verdict();
    if (!quality) return Grade::None;
    if (!quality->klInterval) return Grade::Undecided;
    if (quality->klInterval->high < klLimit) return Grade::Passes;
    return quality->klInterval->low > klLimit ? Grade::Fails : Grade::Undecided;
}

std::string_view gradeName(Grade grade) {
    constexpr std::array names{"", "passes", "undecided", "fails"};
    return names.at(static_cast<size_t>(grade));
}

Recommendation recommend(const RunResults& results, std::span<const LaneSummary> lanes, double klLimit) {
    using enum Recommendation::Kind;
    if (results.start && results.start->isDump()) {
        const DumpAdvice advice = dumpAdviceOf(results);
        return {NothingToJudge, -1, klLimit, advice.headline, advice.reason};
    }
    if (!lanes.empty() && lanes.front().standing == Standing::Failed)
        return {NothingToJudge, -1, klLimit, "No format can be judged", "The reference's logits were not finite."};
    if (lanes.size() > 1 && std::ranges::all_of(lanes.subspan(1), &LaneSummary::hasOtherWeights)) {
        return {NothingToJudge, -1, klLimit, "No cache format can be judged",
                std::format("Every format here has other weights than the reference, so no KL is that of a cache "
                            "alone. Each is graded against the limit of {} nats.",
                            klLimit)};
    }
    const auto graded = [&](Grade grade) {
        GradedLanes found;
        for (const LaneSummary& lane : lanes) {
            if (!lane.hasOtherWeights && gradeOf(lane, klLimit) == grade) found.push_back(&lane);
        }
        return found;
    };
    GradedLanes undecided = graded(Grade::Undecided);
    const auto contenders = [&] {
        return undecided | std::views::transform(&LaneSummary::lane) | std::ranges::to<std::vector>();
    };
    const std::string soFar = results.partial() ? " The run is not complete." : "";
    if (const GradedLanes passing = graded(Grade::Passes); !passing.empty()) {
        const LaneSummary& best = *std::ranges::min(
            passing, {}, [](const LaneSummary* lane) { return std::pair(lane->heldPerToken, lane->quality->klMean); });
        std::erase_if(undecided, [&](const LaneSummary* lane) { return !(lane->heldPerToken < best.heldPerToken); });
        return {Use,
                best.lane,
                klLimit,
                "Use " + best.name,
                reasonToUse(best, undecided, lanes.front().name, klLimit) + soFar,
                contenders()};
    }
    if (!undecided.empty()) {
        return {NotEnoughTokens,
                -1,
                klLimit,
                "Not enough tokens to tell",
                reasonForMoreText(undecided, scoredPositions(results), klLimit) + soFar,
                contenders()};
    }
    if (const GradedLanes failing = graded(Grade::Fails); !failing.empty())
        return {NonePasses, -1, klLimit, "None of these formats passes",
                reasonForNone(failing, results, klLimit) + soFar};
    return {NothingToJudge, -1, klLimit, results.end ? "No format can be judged" : "Nothing is scored yet",
            std::format("No scored position has read a quantized token. A format passes if its KL lies under {} nats.",
                        klLimit)};
}

double costOf(const LaneSummary& lane, LaneCost cost) {
    if (cost == LaneCost::Memory) return lane.heldPerToken;
    return lane.decode ? microsecondsPerCall(*lane.decode) : NAN;
}

std::vector<int> paretoFront(std::span<const LaneSummary> lanes, LaneCost cost) {
    std::vector<std::tuple<double, double, int>> points;
    for (const LaneSummary& lane : lanes) {
        const std::optional<Quality> quality = lane.verdict();
        if (quality && !lane.hasOtherWeights && std::isfinite(costOf(lane, cost)))
            points.emplace_back(costOf(lane, cost), quality->klMean, lane.lane);
    }
    std::ranges::sort(points);
    std::vector<int> front;
    for (double leastKl = INFINITY; const auto& [amount, kl, lane] : points) {
        if (kl < leastKl) front.push_back(lane);
        leastKl = std::min(leastKl, kl);
    }
    return front;
}

}  // namespace kvscope
