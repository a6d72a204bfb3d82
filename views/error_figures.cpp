#include "views/error_figures.h"

#include <algorithm>
#include <limits>

#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

// The reference has no error of its own.
constexpr int firstFormat = 1;
// A nearly lossless format would otherwise squeeze all others into one colour.
constexpr double widestColourRatio = 1000;

double valueAt(const RunSnapshot& run, const HeadMetric& metric, const Place& place) {
    const HeadStats* head = run.head(place.lane, place.layer, place.head);
    const LaneInfo& lane = run.start.lanes[place.lane];
    // Its error of nearly zero would set the colours' range, and pass for the format's.
    const bool idle = run.lanes[place.lane].quantizedNothing() || lane.skips(place.layer);
    return head != nullptr && !idle ? metric.of(*head, lane.sidesIn(place.layer)) : NAN;
}

QString cellText(const RunSnapshot& run, const HeadMetric& metric, const Place& place) {
    return run.start.lanes[place.lane].skips(place.layer) ? "layer not quantized"
                                                          : valueText(metric, valueAt(run, metric, place));
}

double valueOfLane(const RunSnapshot& run, const HeadMetric& metric, int lane) {
    const LaneSummary& summary = run.lanes[lane];
    return summary.quantizedNothing() ? NAN : metric.of(summary.pooled, run.start.lanes[lane].sides);
}

// In the unit of the colour bar. A lossless head's infinite SQNR is the best there is, not an alarm.
double cellOf(const HeadMetric& metric, double value) {
    if (metric.higherIsBetter && value == INFINITY) return std::numeric_limits<double>::max();
    if (std::isinf(value)) return INFINITY;
    return metric.notation == Notation::Percent ? 100 * value : value;
}

// Errors and faults span decades; decibels and shares of codes do not.
PlotAxis colourAxis(const RunSnapshot& run, const HeadMetric& metric, const std::vector<HeatMap>& maps) {
    const bool logarithmic = !metric.higherIsBetter;
    Range range;
    Range ofFailed;
    for (int row = 0; row < std::ssize(maps); ++row) {
        Range& own = run.setsSharedAxes(row + firstFormat) ? range : ofFailed;
        for (const double cell : maps[row].cells) {
            if (cell < std::numeric_limits<double>::max() && (cell > 0 || !logarithmic)) own.include(cell);
        }
    }
    if (range.empty()) range = ofFailed;
    if (logarithmic && !range.empty()) range.low = std::max(range.low, range.high / widestColourRatio);
    return axisOver(labelWithUnit(metric), range,
                    logarithmic && !range.empty() ? Spacing::Logarithmic : Spacing::Linear);
}

Place placeAt(const Scene& scene, QPointF point) {
    const RunSnapshot& run = *scene.run;
    const int row = itemAt(point.y(), run.laneCount() - firstFormat);
    const double shareOfRow = (point.y() - row + rowReach) / (2 * rowReach);
    return {row + firstFormat, itemAt(point.x(), run.layerCount()),
            itemAt(shareOfRow * run.mostHeads - 0.5, run.mostHeads), scene.place.side};
}

double meanOf(const Fold& fold) {
    return fold.count > 0 ? static_cast<double>(fold.sum) / fold.count : NAN;
}

// A mean of zero has no place on a log axis, and leaves a gap.
Curve klCurve(const Scene& scene, int lane) {
    const KlProfile& profile = scene.run->klProfiles[lane];
    const bool selected = lane == scene.place.lane;
    Curve curve(lanePen(lane, selected));
    for (int bin = 0; bin < std::ssize(profile.bins); ++bin) {
        const Fold& fold = profile.bins[bin];
        if (fold.count == 0) continue;
        curve.add((bin + 0.5) * profile.positionsPerBin - 0.5, fold.sum > 0 ? meanOf(fold) : NAN);
        if (selected) curve.highest << (fold.sum > 0 ? fold.highest : NAN);
    }
    if (selected) curve.lowest = curve.y;
    return curve;
}

QString describeKl(const Scene& scene, double position) {
    const KlProfile& shape = scene.run->klProfiles.front();
    const int bin = itemAt((position + 0.5) / shape.positionsPerBin - 0.5, static_cast<int>(shape.bins.size()));
    QString text = QString("KL at positions %1 to %2, in nats")
                       .arg(bin * shape.positionsPerBin)
                       .arg((bin + 1) * shape.positionsPerBin - 1);
    for (int lane = firstFormat; lane < scene.run->laneCount(); ++lane) {
        const Fold& fold = scene.run->klProfiles[lane].bins[bin];
        if (fold.count == 0 || !scene.run->lanes[lane].verdict()) continue;
        text += '\n' + scene.laneName(lane) + ": mean " + valueText(metrics::klMean, meanOf(fold)) + ", largest " +
                valueText(metrics::klMean, fold.highest);
    }
    return text;
}

}  // namespace

Figure headMapFigure(const Scene& scene, const HeadMetric& metric) {
    const RunSnapshot& run = *scene.run;
    const QString title = toQString(metric.label) + " by layer and KV head";
    Figure figure = scene.figureOfLanes(title, firstFormat);
    Panel& panel = figure.panels.emplace_back();
    panel.x = scene.layerAxis();
    bool measured = false;
    bool alarming = false;
    for (int lane = firstFormat; lane < run.laneCount(); ++lane) {
        const int row = lane - firstFormat;
        HeatMap heat(panel.x.range, {row - rowReach, row + rowReach}, run.layerCount(), run.mostHeads);
        heat.lowIsExtreme = metric.higherIsBetter;
        for (int layer = 0; layer < heat.columns; ++layer) {
            for (int head = 0; head < heat.rows; ++head) {
                heat.at(layer, head) = cellOf(metric, valueAt(run, metric, {lane, layer, head}));
                measured |= !std::isnan(heat.at(layer, head));
                alarming |= std::isinf(heat.at(layer, head));
            }
        }
        panel.heatMaps.push_back(std::move(heat));
        panel.rowNotes << valueText(metric, valueOfLane(run, metric, lane));
    }
    if (!measured && run.results.end && !run.results.partial()) {
        return blankFigure(title, "This metric applies to none of the run's formats.");
    }
    if (!measured) return scene.notMeasured(title, "Errors come layer by layer as the first window ends.");

    if (alarming) figure.legend.push_back({"not finite", alarmColour()});
    figure.partsPerRow = run.mostHeads;
    figure.colours = colourAxis(run, metric, panel.heatMaps);
    scene.markIdleRows(panel, firstFormat);
    if (const Place place = scene.place; place.lane >= firstFormat) {
        const double headHeight = 2 * rowReach / run.mostHeads;
        panel.outline =
            QRectF(place.layer - 0.5, place.lane - firstFormat - rowReach + place.head * headHeight, 1, headHeight);
    }
    panel.pick = [scene](QPointF point) { scene.selection->select(placeAt(scene, point)); };
    panel.describe = [scene, metric](QPointF point) {
        Place place = placeAt(scene, point);
        QString text = toQString(metric.label) + " of " + headText(place.layer, place.head);
        const int hovered = place.lane;
        for (place.lane = firstFormat; place.lane < scene.run->laneCount(); ++place.lane) {
            text += '\n' + scene.laneName(place.lane) + ": " + cellText(*scene.run, metric, place) +
                    (place.lane == hovered ? "  ◂" : "");
        }
        return text;
    };
    return figure;
}

Figure klFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "KL from " + scene.laneName(0) + " by position";
    if (run.results.scores.empty()) return scene.notMeasured(title, "The second half of each window is scored.");

    Figure figure = blankFigure(title, {});
    Panel& panel = figure.panels.emplace_back();
    Range range;
    for (int lane = firstFormat; lane < run.laneCount(); ++lane) {
        if (run.failed(lane) || run.lanes[lane].quantizedNothing()) continue;
        const Curve& curve = panel.curves.emplace_back(klCurve(scene, lane));
        for (const double kl : curve.y + curve.highest) range.include(kl);
        figure.legend.push_back(scene.laneLineKey(lane));
    }
    if (range.empty()) return blankFigure(title, "No format that quantized has a KL that is finite and above zero.");

    const int firstScored = run.results.scores.front().firstPosition;
    panel.x = {"Position in the window (tokens)", {firstScored - 0.5, run.start.ctx - 0.5}, Spacing::Whole};
    if (const double floor = run.results.noiseFloor.value_or(NoiseFloor{}).kl; floor > 0) {
        Curve& line = panel.curves.emplace_back(QPen(laneColour(0), 1, Qt::DashLine));
        line.add(panel.x.range.low, floor);
        line.add(panel.x.range.high, floor);
        range.include(floor);
        figure.legend.push_back({"noise floor", Qt::NoBrush, line.pen});
    }
    figure.y = axisOver(labelWithUnit(metrics::klMean), range, Spacing::Logarithmic);
    panel.describe = [scene](QPointF point) { return describeKl(scene, point.x()); };
    return figure;
}

}  // namespace kvscope
