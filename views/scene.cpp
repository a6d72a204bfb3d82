#include "views/scene.h"

#include <algorithm>

#include "engine/records/lane_wording.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {

QString Scene::laneName(int lane) const {
    return toQString(run->start.lanes[lane].name);
}

Key Scene::laneKey(int lane) const {
    return {laneName(lane), laneColour(lane), Qt::NoPen, lane == place.lane};
}

Key Scene::laneLineKey(int lane) const {
    return {laneName(lane), Qt::NoBrush, lanePen(lane, true), lane == place.lane};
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

void Scene::markIdleRows(Panel& panel, int firstLane) const {
    for (int lane = firstLane; lane < run->laneCount(); ++lane) {
        if (run->lanes[lane].quantizedNothing()) panel.rowMessages[lane - firstLane] = toQString(quantizedNothingText);
    }
}

PlotAxis Scene::layerAxis() const {
    return {"Layer", rangeOfItems(run->layerCount()), Spacing::Whole};
}

Figure Scene::notMeasured(const QString& title, const QString& comes) const {
    return blankFigure(title,
                       run->results.end ? "The run ended without measuring this." : "Not measured yet. " + comes);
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

QString headText(int layer, int head) {
    return QString("layer %1, head %2").arg(layer).arg(head);
}

}  // namespace kvscope
