#include "views/kernel_figures.h"

#include <algorithm>
#include <array>

#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

constexpr auto kernelsCome = "Kernel times come as each window ends.";

// [lane], over all windows.
std::vector<KernelTime> totalsOf(const RunSnapshot& run, const KernelKind& kind) {
    std::vector<KernelTime> totals(run.laneCount());
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        for (const KernelTime& time : kernelTotals(run.results, lane)) {
            if (time.kernel == kind.key && !run.lanes[lane].quantizedNothing()) totals[lane] = time;
        }
    }
    return totals;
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
    const std::vector<KernelTime> totals = totalsOf(*scene.run, kind);
    if (std::ranges::none_of(totals, &KernelTime::calls)) return scene.notMeasured(title, kernelsCome);

    std::vector<double> values(totals.size());
    std::ranges::transform(totals, values.begin(), valueOf);
    Figure figure = scene.figureOfLanes(title);
    Panel& panel = figure.panels.emplace_back(scene.barsOfLanes(metric, values, labelWithUnit(metric)));
    panel.describe = scene.panelOfLanes([totals, kind](int lane) { return describeTime(totals[lane], kind); }).describe;
    for (int lane = 0; lane < std::ssize(totals); ++lane) {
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

Figure kernelWindowsFigure(const Scene& scene, const KernelKind& kind) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Time of a call in each window";
    Figure figure = blankFigure(title, {});
    Panel& panel = figure.panels.emplace_back();
    Range range{0, 0};
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        Curve& curve = panel.curves.emplace_back(lanePen(lane, lane == scene.place.lane));
        if (run.lanes[lane].quantizedNothing()) continue;
        curve.dots = true;
        for (const KernelTime& time : run.results.kernels[lane]) {
            if (time.kernel != kind.key) continue;
            curve.add(time.window + 1, microsecondsPerCall(time));
            range.include(1.05 * curve.y.back());
        }
        figure.legend.push_back(scene.laneLineKey(lane));
    }
    if (range.high == 0) return scene.notMeasured(title, kernelsCome);

    panel.x = {"Window", {0.5, run.start.windows + 0.5}, Spacing::Whole};
    figure.y = axisOver(labelWithUnit(metrics::microseconds), range, Spacing::Linear);
    panel.describe = [scene, curves = panel.curves](QPointF point) {
        const int window = itemAt(point.x() - 1, scene.run->start.windows) + 1;
        QString text = QString("Window %1").arg(window);
        for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
            const double time = curves[lane].y.value(curves[lane].x.indexOf(window), NAN);
            text += '\n' + scene.laneName(lane) + ": " + valueText(metrics::microseconds, time);
        }
        return text;
    };
    return figure;
}

QString kernelConditions(const RunSnapshot& run) {
    return "Timed on " + toQString(run.start.device) + " by " + toQString(timerLabel(run.start.timer)) + ". " +
           toQString(kernelCaveat);
}

}  // namespace kvscope
