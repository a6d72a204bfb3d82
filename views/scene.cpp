#include "views/scene.h"

#include <algorithm>

#include "engine/records/input_wording.h"
#include "engine/records/lane_wording.h"
#include "views/kernel_figures.h"
#include "views/kl_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {

Scene sceneOf(Selection& selection) {
    return {selection.run(), selection.place(), &selection, selection.baseline()};
}

Place Scene::placeAt(int lane, int layer, int head) const {
    return {lane, layer, head, place.side, place.window, place.position, place.channel};
}

std::optional<LaneOfRun> Scene::counterpart(int lane) const {
    const std::optional<LaneOfRun> other = baseline.counterpart(*run, lane);
    return baseline.isReference() || other == LaneOfRun{run.get(), lane} ? std::nullopt : other;
}

bool Scene::timesCompare() const {
    const Comparability& comparability = selection->comparability();
    return !baseline.run ||
           (comparability.sameKernelDevice && comparability.sameShape && baseline.run->start.ctx == run->start.ctx);
}

QString Scene::change(int lane, const std::function<double(const LaneOfRun&)>& figure) const {
    const std::optional<LaneOfRun> other = counterpart(lane);
    const QString text = other ? changeText(figure({run.get(), lane}), figure(*other)) : QString();
    return text.isEmpty() ? text : " · " + text;
}

Curve& Scene::addCurve(Figure& figure, int lane) const {
    if (figure.panels.size() == 1) figure.laneLegend.push_back(laneLineKey(lane));
    return figure.panels.back().curves.emplace_back(laneName(lane),
                                                    swatchPen(selection->swatchOf(lane), lane == place.lane));
}

QString Scene::laneName(int lane) const {
    return toQString(run->start.lanes[lane].name);
}

QColor Scene::laneColour(int lane) const {
    return swatchColour(selection->swatchOf(lane));
}

QColor Scene::laneColour(const LaneOfRun& source) const {
    if (source.run == run.get()) return laneColour(source.lane);
    const auto namesake = std::ranges::find(run->lanes, source.summary().name, &LaneSummary::name);
    return laneColour(namesake != run->lanes.end() ? namesake->lane : 0);
}

Key Scene::laneKey(int lane) const {
    return {laneName(lane), laneColour(lane), Qt::NoPen, lane == place.lane};
}

Key Scene::laneLineKey(int lane) const {
    return {laneName(lane), Qt::NoBrush, swatchPen(selection->swatchOf(lane), true), lane == place.lane};
}

QString Scene::describeLane(int lane) const {
    const LaneInfo& info = run->start.lanes[lane];
    const LaneSummary& summary = run->lanes[lane];
    QStringList lines{laneName(lane), toQString(info.about), toQString(traitsText(info, run->start))};
    for (const Fault& fault : faults()) {
        lines << toQString(fault.label) + ": " + toQString(faultText(fault, summary.pooled));
    }
    lines << toQString(warningText(summary, run->start));
    lines.removeAll(QString());
    return lines.join('\n');
}

Figure Scene::figureOfLanes(const QString& title, int firstLane) const {
    Figure figure = blankFigure(title, {});
    for (int lane = firstLane; lane < run->laneCount(); ++lane) figure.rows.push_back(laneKey(lane));
    return figure;
}

Panel Scene::panelOfLanes(std::function<QString(int)> describe) const {
    Panel panel;
    panel.describe = [scene = *this, describe = std::move(describe)](QPointF point) {
        const int lane = itemAt(point.y(), scene.run->laneCount());
        return scene.laneName(lane) + '\n' + describe(lane);
    };
    panel.pick = [scene = *this](QPointF point) {
        scene.selection->selectLane(itemAt(point.y(), scene.run->laneCount()));
    };
    return panel;
}

Panel Scene::barsOfLanes(const Metric& metric, const std::vector<double>& values, const QString& label,
                         double unit) const {
    Panel panel = panelOfLanes(
        [metric, values](int lane) { return toQString(metric.label) + ": " + valueText(metric, values[lane]); });
    Range range{0, 0};
    for (int lane = 0; lane < run->laneCount(); ++lane) {
        panel.rowNotes << valueText(metric, values[lane]);
        if (!std::isfinite(values[lane])) continue;
        panel.bars.push_back({lane, {0, values[lane] / unit}, laneColour(lane)});
        range.include(values[lane] / unit);
    }
    panel.x = axisOver(label, range, Spacing::Linear);
    return panel;
}

QString Scene::errandText(Errand errand, const QString& offer) const {
    const ErrandStatus& status = selection->errands().status(errand);
    if (status.mayStart()) return offer;
    return status.state == ErrandStatus::State::Working ? "It is being measured." : status.text;
}

void Scene::markIdleRows(Panel& panel, int firstLane) const {
    for (int lane = firstLane; lane < run->laneCount(); ++lane) {
        if (run->lanes[lane].quantizedNothing()) panel.rowMessages[lane - firstLane] = toQString(quantizedNothingText);
    }
}

void Scene::alongLayers(Panel& panel) const {
    panel.x = layerAxis();
    panel.marker = place.layer;
    panel.pick = [scene = *this](QPointF point) {
        const Place& place = scene.place;
        scene.selection->select(scene.placeAt(place.lane, itemAt(point.x(), scene.run->layerCount()), place.head));
    };
}

void Scene::alongPositions(Panel& panel, int first) const {
    panel.x = {"Position in the window (tokens)", {first - 0.5, run->start.ctx - 0.5}, Spacing::Whole};
    panel.marker = place.position;
    panel.pick = [selection = selection, chosen = place](QPointF point) mutable {
        chosen.position = qRound(point.x());
        selection->select(chosen);
    };
}

PlotAxis Scene::layerAxis() const {
    const bool allCached = std::ssize(run->cachedLayers) == run->layerCount();
    const QString label =
        allCached ? "Layer"
                  : QString("Layer (%1 of %2 have a KV cache)").arg(run->cachedLayers.size()).arg(run->layerCount());
    return {label, rangeOfItems(run->layerCount()), Spacing::Whole};
}

QString Scene::absenceAt(int layer, int head) const {
    const LayerInfo& shape = run->start.layers[layer];
    if (head < shape.kvHeads) return {};
    return QString("Layer %1 ").arg(layer) +
           (shape.ownsCache() ? QString("has no head %1").arg(head) : toQString(noCacheText(shape)));
}

Figure Scene::notMeasured(const QString& title, const QString& comes) const {
    if (run->start.isDump() && (comes == scoresCome || comes == kernelsCome)) {
        return blankFigure(title, (comes == scoresCome ? toQString(noLogitsText) : "A dump has no kernel times.") +
                                      "\nA run of the model, from Start, measures this.");
    }
    return blankFigure(title,
                       run->results.end ? "The run ended without measuring this." : "Not measured yet. " + comes);
}

void describeCurves(Panel& panel, std::function<QString(double)> place, std::function<QString(double)> value) {
    panel.describe = [curves = panel.curves, place = std::move(place), value = std::move(value)](QPointF point) {
        std::optional<double> x;
        QString text;
        for (const Curve& curve : curves) {
            if (curve.x.isEmpty() || curve.name.isEmpty()) continue;
            const qsizetype index = curve.nearest(x.value_or(point.x()));
            if (!x) x = curve.x[index];
            if (curve.x[index] == x) text += '\n' + curve.name + ": " + value(curve.y[index]);
        }
        return x ? place(*x) + text : text;
    };
}

QString qualitySource(const RunSnapshot& run) {
    return (run.start.recording ? "Recording, measured on " : "Measured on ") + toQString(run.start.device) + '.';
}

QString timingSource(const RunSnapshot& run, const KernelSource& source) {
    return (run.start.recording ? "Recording, timed on " : "Timed on ") + toQString(source.device) + " by " +
           toQString(timerLabel(source.timer)) + '.';
}

QString bothSources(const RunSnapshot& run) {
    if (run.start.isDump()) return qualitySource(run);
    const KernelSource kernels = run.results.kernelSource();
    const QString quality = qualitySource(run).chopped(1);
    const QString elsewhere = kernels.device == run.start.device ? "" : " on " + toQString(kernels.device);
    return quality + "; kernels timed" + elsewhere + " by " + toQString(timerLabel(kernels.timer)) + '.';
}

int itemAt(double coordinate, int count) {
    return std::clamp(qRound(coordinate), 0, count - 1);
}

QString labelWithUnit(const Metric& metric) {
    const QString unit = metric.notation == Notation::Percent ? "%" : toQString(metric.unit);
    return toQString(metric.label) + (unit.isEmpty() ? "" : " (" + unit + ")");
}

QString valueText(const Metric& metric, double value) {
    return toQString(metric.format(value));
}

QString signedText(const Metric& metric, double difference) {
    if (!std::isfinite(difference)) return valueText(metric, -std::abs(difference));
    return (difference < 0 ? "−" : "+") + valueText(metric, std::abs(difference));
}

QString headText(int layer, int head) {
    return QString("layer %1, head %2").arg(layer).arg(head);
}

}  // namespace kvscope
