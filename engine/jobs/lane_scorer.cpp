#include "engine/jobs/lane_scorer.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/jobs/corpus.h"
#include "engine/records/lane_wording.h"

namespace kvscope {
namespace {

MeasuredKl withInterval(double mean, const std::function<std::optional<Interval>()>& intervalOf) {
    if (!std::isfinite(mean)) return {};
    const Interval interval = intervalOf().value_or(Interval{NAN, NAN});
    return {mean, interval.low, interval.high};
}

PassPlan planScoring(const LoadedModel& loaded, const Format& reference, std::span<const Format> formats, int ctx,
                     Scalar compute) {
    std::vector lanes{loaded.setup.shapeOf(reference, ctx)};
    for (const Format& format : formats) {
        const CacheShape whole = loaded.setup.shapeOf(format, ctx);
        lanes.push_back(whole.from(std::min(sharedLayers(whole, lanes.front()), loaded.layerCount() - 1)));
    }
    return planPass(loaded.model.description(), std::move(lanes), windowDemand(ctx), compute, loaded.backend().info());
}

}  // namespace

int64_t LaneKls::positions() const {
    return std::ssize(m_windows) * std::ssize(m_windows.front().lanes.front().kl);
}

MeasuredKl LaneKls::of(int format) const {
    return withInterval(meanOf(format), [&] { return m_resampling.mean(format); });
}

MeasuredKl LaneKls::difference(int format, int minusFormat) const {
    return withInterval(meanOf(format) - meanOf(minusFormat),
                        [&] { return m_resampling.difference(format, minusFormat); });
}

double LaneKls::meanOf(int format) const {
    double sum = 0;
    for (const Scores& window : m_windows) sum = std::ranges::fold_left(window.lanes[format].kl, sum, std::plus());
    return sum / static_cast<double>(positions());
}

LaneKls scoreLanes(const LoadedModel& loaded, const Format& reference, std::span<const Format> formats,
                   WindowSpan windows, Scalar compute) {
    Backend& backend = loaded.backend();
    const auto ctx = static_cast<int>(windows.front().size());
    std::vector<Scores> scored(windows.size());
    const auto bytesOfGroup = [&](std::span<const Format> group) {
        const PassPlan plan = planScoring(loaded, reference, group, ctx, compute);
        return cacheBytesOf(plan) + workingBytesOf(plan, loaded.model.description());
    };
    inGroupsThatFit(loaded, formats, bytesOfGroup, [&](std::span<const Format> group, ProgressSpan progress) {
        ForwardPass pass(backend, loaded.model, planScoring(loaded, reference, group, ctx, compute));
        const int lanes = pass.plan().laneCount();
        const DeviceArray<TokenScore> scores(backend, static_cast<size_t>(lanes) * pass.plan().logitPositions);
        for (const auto& [index, tokens] : std::views::enumerate(windows)) {
            const DeviceArray<int32_t> targets(backend, tokens);
            std::vector<LaneScores>& kept = scored[index].lanes;
            kept.resize(kept.size() + group.size());
            const auto score = [&](Rows logits, Range positions) {
                backend.score(logits, lanes, targets.data() + positions.begin + 1, scores.data());
                const std::vector<TokenScore> all = scores.download(0, logits.count);
                for (int row = 0; row < logits.count; ++row) {
                    const int lane = row / positions.size();
                    if (lane > 0) kept[kept.size() - lanes + lane].kl.push_back(all[row].kl);
                    if (lane == 0 && std::isnan(all[row].kl))
                        throw std::runtime_error(failedReferenceText(reference.name));
                }
            };
            walkWindow(pass, tokens, {.seeLogits = score}, loaded.job, progress.part(index, 1, windows.size()));
        }
    });
    return LaneKls(std::move(scored));
}

}  // namespace kvscope
