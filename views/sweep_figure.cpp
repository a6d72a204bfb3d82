#include <map>
#include <ranges>
#include <set>

#include "engine/records/break_even.h"
#include "views/kernel_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

// By context.
std::map<int, double> microsecondsOf(const DecodeSweep& sweep, int lane, int batch) {
    std::map<int, double> times;
    for (const SweepPoint& point : sweep.points) {
        if (point.lane == lane && point.batch == batch && point.microseconds > 0) times[point.ctx] = point.microseconds;
    }
    return times;
}

QString describeSweep(const Scene& scene, int batch, int against, double x) {
    const DecodeSweep& sweep = *scene.run->results.sweep;
    const std::map<int, double> base = microsecondsOf(sweep, against, batch);
    if (base.empty()) return {};
    const int ctx =
        std::ranges::min(base | std::views::keys, {}, [x](int each) { return std::abs(std::log(each / x)); });
    QString text = "Batch " + numberText(batch) + ", " + numberText(ctx) + " tokens of context";
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        const std::map<int, double> times = microsecondsOf(sweep, lane, batch);
        if (!times.contains(ctx)) continue;
        text += '\n' + scene.laneName(lane) + ": " + valueText(metrics::microseconds, times.at(ctx));
        if (lane != against) text += "; " + toQString(breakEvenText(breakEvenOf(sweep, lane, against, batch)));
    }
    return text;
}

QString shortText(const BreakEven& even) {
    if (even.firstAhead && even.lastBehind) return "break-even near " + numberText(std::round(even.interpolatedCtx));
    return even.firstAhead ? "ahead throughout" : "behind at the longest";
}

void addBatch(const Scene& scene, Figure& figure, int batch, int against) {
    const DecodeSweep& sweep = *scene.run->results.sweep;
    Panel& panel = figure.panels.emplace_back();
    panel.heading.name = "Batch " + numberText(batch);
    const std::map<int, double> base = microsecondsOf(sweep, against, batch);
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        Curve& curve = scene.addCurve(figure, lane);
        curve.dots = lane == scene.place.lane || base.size() == 1;
        for (const auto [ctx, time] : microsecondsOf(sweep, lane, batch)) {
            if (base.contains(ctx)) curve.add(ctx, base.at(ctx) / time);
        }
        if (lane == against || curve.x.isEmpty()) continue;
        const BreakEven even = breakEvenOf(sweep, lane, against, batch);
        const bool selected = lane == scene.place.lane;
        if (selected) panel.subheading = shortText(even);
        if (!std::isfinite(even.interpolatedCtx)) continue;
        panel.spots.push_back({{}, {even.interpolatedCtx, 1}, scene.laneColour(lane), {}, selected, true});
    }
    panel.describe = [scene, batch, against](QPointF point) { return describeSweep(scene, batch, against, point.x()); };
}

QString sweepData(const Scene& scene) {
    QString text = copiedLine({"Format", "Batch", "Context (tokens)", "Time (µs)", "Bytes", "Ceiling (µs)"});
    for (const SweepPoint& point : scene.run->results.sweep->points) {
        text += copiedLine({scene.laneName(point.lane), QString::number(point.batch), QString::number(point.ctx),
                            QString::number(point.microseconds), QString::number(point.bytes, 'f', 0),
                            QString::number(point.ceilingMicroseconds)});
    }
    return text;
}

}  // namespace

Figure sweepFigure(const Scene& scene) {
    const std::optional<DecodeSweep>& sweep = scene.run->results.sweep;
    if (!sweep || sweep->points.empty()) {
        return blankFigure(
            "Decoding by context and batch",
            "This run has no sweep yet.\n" + scene.errandText(Errand::Sweep,
                                                              "Press Sweep to time each format over contexts and "
                                                              "batches, and to find where it overtakes the baseline."));
    }
    const int against = scene.baseline.run ? 0 : scene.baseline.lane;
    Figure figure = blankFigure("Decoding speed against " + scene.laneName(against) + " by context and batch", {});
    figure.about =
        "Above 1 is faster. A ring marks a break-even point, which is interpolated; the words above a panel "
        "are of the selected format. " +
        timingSource(*scene.run, sweep->source);
    for (const std::string& note : sweep->notes) figure.about += ' ' + toQString(note);
    std::set<int> batches;
    Range contexts;
    for (const SweepPoint& point : sweep->points) {
        batches.insert(point.batch);
        contexts.include(std::max(point.ctx, 1));
    }
    Range speeds{0.9, 1.1};
    for (const int batch : batches) {
        addBatch(scene, figure, batch, against);
        figure.panels.back().x = doublingAxis("Context (tokens)", contexts);
        for (const Curve& curve : figure.panels.back().curves) {
            for (const double speed : curve.y) {
                speeds.include(0.95 * speed);
                speeds.include(1.05 * speed);
            }
        }
    }
    figure.y = axisOver("Speed-up (×)", speeds, Spacing::Linear);
    figure.legend.push_back({"○ break-even. Above each plot: " + scene.laneName(scene.place.lane), Qt::NoBrush});
    figure.data = [scene] { return sweepData(scene); };
    return figure;
}

}  // namespace kvscope
