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

QString cellText(const RunSnapshot& run, const HeadMetric& metric, const Place& place) {
    return run.start.lanes[place.lane].skips(place.layer) ? "layer not quantized"
                                                          : valueText(metric, run.valueAt(metric, place));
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

Place placeOfCell(const Scene& scene, QPointF point) {
    const RunSnapshot& run = *scene.run;
    const int row = itemAt(point.y(), run.laneCount() - firstFormat);
    const double shareOfRow = (point.y() - row + rowReach) / (2 * rowReach);
    return scene.placeAt(row + firstFormat, itemAt(point.x(), run.layerCount()),
                         itemAt(shareOfRow * run.mostHeads - 0.5, run.mostHeads));
}

Figure noErrors(const Scene& scene, const QString& title) {
    if (!scene.run->results.partial()) return blankFigure(title, "This metric applies to none of the run's formats.");
    return scene.notMeasured(title, "Errors come layer by layer as the first window ends.");
}

// The reference has no error to subtract.
std::optional<LaneOfRun> subtrahend(const Scene& scene) {
    const int selected = scene.place.lane;
    const auto counterpart = scene.counterpart(selected);
    if (counterpart ? counterpart->lane >= firstFormat : scene.baseline.run != nullptr) return counterpart;
    for (const LaneSummary& other : inRankOrder(scene.run->lanes)) {
        if (other.lane >= firstFormat && other.lane != selected) return LaneOfRun{scene.run.get(), other.lane};
    }
    return std::nullopt;
}

}  // namespace

Figure headMapFigure(const Scene& scene, const HeadMetric& metric) {
    const RunSnapshot& run = *scene.run;
    const QString title = toQString(metric.label) + " by layer and KV head";
    Figure figure = scene.figureOfLanes(title, firstFormat);
    figure.about = toQString(metric.description) + " Beside a row: its heads pooled. A skipped layer is blank.";
    Panel& panel = figure.panels.emplace_back();
    panel.x = scene.layerAxis();
    bool measured = false;
    bool alarming = false;
    for (int lane = firstFormat; lane < run.laneCount(); ++lane) {
        const int row = lane - firstFormat;
        HeatMap heat(panel.x.range, {row - rowReach, row + rowReach}, run.layerCount(), run.mostHeads);
        heat.extreme = metric.higherIsBetter ? Extreme::Lowest : Extreme::Highest;
        for (int layer = 0; layer < heat.columns; ++layer) {
            for (int head = 0; head < heat.rows; ++head) {
                heat.at(layer, head) = cellOf(metric, run.valueAt(metric, {lane, layer, head}));
                measured |= !std::isnan(heat.at(layer, head));
                alarming |= std::isinf(heat.at(layer, head));
            }
        }
        panel.heatMaps.push_back(std::move(heat));
        panel.rowNotes << valueText(metric, run.valueOf(metric, lane));
    }
    if (!measured) return noErrors(scene, title);

    if (alarming) figure.legend.push_back({"not finite", alarmColour()});
    figure.partsPerRow = run.mostHeads;
    figure.colours = colourAxis(run, metric, panel.heatMaps);
    scene.markIdleRows(panel, firstFormat);
    if (const Place place = scene.place; place.lane >= firstFormat) {
        const double headHeight = 2 * rowReach / run.mostHeads;
        panel.outline =
            QRectF(place.layer - 0.5, place.lane - firstFormat - rowReach + place.head * headHeight, 1, headHeight);
    }
    panel.pick = [scene](QPointF point) { scene.selection->select(placeOfCell(scene, point)); };
    panel.describe = [scene, metric](QPointF point) {
        Place place = placeOfCell(scene, point);
        if (QString absence = scene.absenceAt(place.layer, place.head); !absence.isEmpty()) return absence;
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

Figure differenceFigure(const Scene& scene, const HeadMetric& metric) {
    const RunSnapshot& run = *scene.run;
    const int lane = scene.place.lane;
    const std::optional<LaneOfRun> other = subtrahend(scene);
    const auto refuse = [](const QString& why) { return blankFigure("Difference between two formats", why); };
    if (lane < firstFormat) return refuse("The reference has no error of its own. Select a format.");
    if (!other && scene.baseline.run) return refuse(scene.baseline.name + " has no " + scene.laneName(lane) + '.');
    if (!other) return refuse("This run has one format. Choose a saved run as the baseline to set it against.");
    if (other->run != &run && !scene.selection->comparability().sameShape) {
        return refuse("The baseline's model has other layers or heads.");
    }

    const QString otherName = scene.baseline.nameOf(*other);
    Figure figure = blankFigure(scene.laneName(lane) + " minus " + otherName, {});
    figure.about =
        "The selected format minus the baseline or, while that is the reference, minus the best other format. "
        "A skipped layer counts as no error.";
    Panel& panel = figure.panels.emplace_back();
    panel.x = scene.layerAxis();
    figure.y = {"KV head", rangeOfItems(run.mostHeads), Spacing::Whole};
    figure.yPointsDown = true;
    const auto pairAt = [scene, metric, other = *other](int layer, int head) {
        const auto valueIn = [&](const RunSnapshot& of, int ownLane) {
            // What a format gains by skipping a layer is the very difference that is sought.
            const bool isLossless = of.start.lanes[ownLane].skips(layer) && !metric.higherIsBetter;
            return isLossless && head < of.start.layers[layer].kvHeads ? 0 : of.valueAt(metric, {ownLane, layer, head});
        };
        return std::pair(valueIn(*scene.run, scene.place.lane), valueIn(*other.run, other.lane));
    };
    HeatMap& heat = panel.heatMaps.emplace_back(panel.x.range, figure.y.range, run.layerCount(), run.mostHeads);
    heat.extreme = Extreme::FarthestFromZero;
    const bool isShare = metric.notation == Notation::Percent;
    Range sizes;
    for (int layer = 0; layer < heat.columns; ++layer) {
        for (int head = 0; head < heat.rows; ++head) {
            const auto [own, theirs] = pairAt(layer, head);
            heat.at(layer, head) = (isShare ? 100 : 1) * (own - theirs);
            sizes.include(std::abs(heat.at(layer, head)));
        }
    }
    if (sizes.empty()) return noErrors(scene, figure.title);

    if (std::ranges::any_of(heat.cells, [](double cell) { return std::isinf(cell); }))
        figure.legend.push_back({"not finite", alarmColour()});
    figure.diverges = true;
    figure.colours = signedAxis("Δ " + toQString(metric.label) + (isShare ? " (% points)" : " (dB)"), sizes.high);
    panel.outline = QRectF(scene.place.layer - 0.5, scene.place.head - 0.5, 1, 1);
    const auto placeOf = [scene](QPointF point) {
        return scene.placeAt(scene.place.lane, itemAt(point.x(), scene.run->layerCount()),
                             itemAt(point.y(), scene.run->mostHeads));
    };
    panel.pick = [selection = scene.selection, placeOf](QPointF point) { selection->select(placeOf(point)); };
    panel.describe = [=, name = scene.laneName(lane)](QPointF point) {
        const Place place = placeOf(point);
        if (QString absence = scene.absenceAt(place.layer, place.head); !absence.isEmpty()) return absence;
        const auto [own, theirs] = pairAt(place.layer, place.head);
        return QString(toQString(metric.label) + " of " + headText(place.layer, place.head) + '\n' + name + ": " +
                       valueText(metric, own) + '\n' + otherName + ": " + valueText(metric, theirs) +
                       "\nDifference: " + signedText(metric, own - theirs));
    };
    return figure;
}

Figure layerErrorFigure(const Scene& scene, const HeadMetric& metric) {
    const RunSnapshot& run = *scene.run;
    Figure figure = blankFigure(toQString(metric.label) + " along the layers", {});
    figure.about = toQString(metric.description) + " Each layer's heads are pooled.";
    Panel& panel = figure.panels.emplace_back();
    const double unit = metric.notation == Notation::Percent ? 100 : 1;
    Range range;
    for (int lane = firstFormat; lane < run.laneCount(); ++lane) {
        if (run.lanes[lane].quantizedNothing()) continue;
        const LaneInfo& info = run.start.lanes[lane];
        Curve& curve = scene.addCurve(figure, lane);
        for (const int index : run.cachedLayers) {
            const LayerStats& layer = run.results.stats[lane][index];
            HeadStats pooled;
            for (const HeadStats& head : layer.heads) addCounts(pooled, head);
            const double value = info.skips(layer.layer) ? NAN : unit * metric.of(pooled, info.sidesIn(layer.layer));
            curve.add(layer.layer, std::isfinite(value) ? value : NAN);
            curve.dots |= !layer.heads.empty() && !std::isfinite(value);
            range.include(value);
        }
    }
    if (range.empty()) return noErrors(scene, figure.title);

    const bool logarithmic = !metric.higherIsBetter && range.low > 0;
    if (!logarithmic) range = {range.low - 0.03 * range.length(), range.high + 0.03 * range.length()};
    figure.y = axisOver(labelWithUnit(metric), range, logarithmic ? Spacing::Logarithmic : Spacing::Linear);
    scene.alongLayers(panel);
    describeCurves(
        panel, [](double layer) { return "Layer " + numberText(layer); },
        [metric, unit](double y) { return valueText(metric, y / unit); });
    return figure;
}

}  // namespace kvscope
