#pragma once

#include "engine/records/metrics.h"
#include "views/figure.h"
#include "views/selection.h"

namespace kvscope {

// What a figure is made from. It is cheap to copy, so a panel's hover and click functions keep their own.
struct Scene {
    Run run;
    Place place;
    Selection* selection = nullptr;

    QString laneName(int lane) const;
    Key laneKey(int lane) const;
    Key laneLineKey(int lane) const;

    // What the lane is and what went wrong in it, a line each.
    QString describeLane(int lane) const;

    // A figure with one row for each lane from `firstLane` on.
    Figure figureOfLanes(const QString& title, int firstLane = 0) const;
    // A panel for a figure of all lanes: a click selects the row's lane, and a hover gives its text.
    Panel panelOfLanes(std::function<QString(int lane)> describe) const;
    // One bar a lane, from zero, with its value beside it. `unit` turns values into the axis's unit.
    Panel barsOfLanes(const Metric& metric, const std::vector<double>& values, const QString& label,
                      double unit = 1) const;

    // Says so across the row of each lane that quantized nothing.
    void markIdleRows(Panel& panel, int firstLane = 0) const;

    PlotAxis layerAxis() const;

    // For a figure with nothing to show: `comes` says when its data does, to a run that is still going.
    Figure notMeasured(const QString& title, const QString& comes) const;
};

// The item nearest to a coordinate, of `count` that lie at 0, 1, 2 and so on.
int itemAt(double coordinate, int count);

// "KL (nats)"
QString labelWithUnit(const Metric& metric);
QString valueText(const Metric& metric, double value);
QString headText(int layer, int head);

}  // namespace kvscope
