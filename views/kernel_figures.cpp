#include "views/kernel_figures.h"

#include <algorithm>
#include <array>

#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

// Over all windows.
KernelTime totalOf(const RunSnapshot& run, int lane, const KernelKind& kind) {
    for (const KernelTime& time : kernelTotals(run.results, lane)) {
        if (time.kernel == kind.key && !run.lanes[lane].quantizedNothing()) return time;
    }
    return {};
}

// The same calls at the speed of only reading their bytes.
KernelTime atCeiling(KernelTime time) {
    time.nanoseconds = time.ceilingNanoseconds;
    return time;
}

QString describeTime(const KernelTime& time, const KernelKind& kind) {
    if (time.calls == 0) return "Not measured";
    QString text = valueText(metrics::microseconds, microsecondsPerCall(time)) + " a call, the mean of " +
                   numberText(static_cast<double>(time.calls)) + '\n' + valueText(*kind.rate, kind.rateOf(time));
    if (time.ceilingNanoseconds > 0) {
        text += ", " + valueText(metrics::ceilingShare, ceilingShareOf(time)) +
                " of the ceiling\nCeiling: " + valueText(metrics::microseconds, microsecondsPerCall(atCeiling(time))) +
                ", " + valueText(metrics::bandwidth, bandwidthOf(atCeiling(time)));
    }
    return text;
}

Figure barsFigure(const Scene& scene, const KernelKind& kind, const QString& title, const Metric& metric,
                  double (*valueOf)(const KernelTime&)) {
    std::vector<KernelTime> totals;
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) totals.push_back(totalOf(*scene.run, lane, kind));
    if (std::ranges::none_of(totals, &KernelTime::calls)) return scene.notMeasured(title, kernelsCome);

    std::vector<double> values(totals.size());
    std::ranges::transform(totals, values.begin(), valueOf);
    Figure figure = scene.figureOfLanes(title);
    Panel& panel = figure.panels.emplace_back(scene.barsOfLanes(metric, values, labelWithUnit(metric)));
    figure.about = toQString(metric.description) + " In a call, " + kind.about + '.';
    panel.describe = scene.panelOfLanes([totals, kind](int lane) { return describeTime(totals[lane], kind); }).describe;
    for (int lane = 0; lane < std::ssize(totals); ++lane) {
        if (scene.timesCompare() && !metric.higherIsBetter) {
            panel.rowNotes[lane] +=
                scene.change(lane, [&](const LaneOfRun& each) { return valueOf(totalOf(*each.run, each.lane, kind)); });
        }
        if (totals[lane].ceilingNanoseconds <= 0) continue;
        const double ceiling = valueOf(atCeiling(totals[lane]));
        panel.limits.push_back({lane, ceiling});
        panel.x.range.include(ceiling);
        if (metric.higherIsBetter) {
            panel.rowNotes[lane] += " · " + valueText(metrics::ceilingShare, ceilingShareOf(totals[lane]));
        }
    }
    panel.x.range.high *= 1.02;
    scene.markIdleRows(panel);
    if (!panel.limits.empty()) {
        const QString share = metric.higherIsBetter ? " (%: the share reached)" : "";
        figure.legend.push_back({.name = "ceiling: only reading the same bytes" + share, .fill = {}, .isLimit = true});
    }
    return figure;
}

}  // namespace

std::span<const KernelKind> kernelKinds() {
    static const std::array<KernelKind, 3> kinds{{
        {"decode", "Decode attention", "one token attends to a full window", &metrics::bandwidth, bandwidthOf},
        {"prefill", "Prefill attention", "a step's tokens attend to the cache", &metrics::arithmeticRate,
         arithmeticRateOf},
        {"store", "Quantize and store", "a step's K and V are written", &metrics::bandwidth, bandwidthOf},
    }};
    return kinds;
}

Figure kernelTimeFigure(const Scene& scene, const KernelKind& kind) {
    return barsFigure(scene, kind, QString(kind.label) + ": time of a call", metrics::microseconds,
                      microsecondsPerCall);
}

Figure kernelRateFigure(const Scene& scene, const KernelKind& kind) {
    return barsFigure(scene, kind, QString(kind.label) + ": throughput", *kind.rate, kind.rateOf);
}

}  // namespace kvscope
